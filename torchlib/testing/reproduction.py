"""A script that shows a failure with neither torch nor torchlib installed."""

import base64

import onnx
import onnx_ir as ir
import torch

from torchlib.testing.closeness import tolerance
from torchlib.testing.reference import Reference
from torchlib.testing.settings import Pair

_BODY = """
def array(text):
    return onnx.numpy_helper.to_array(onnx.load_tensor_from_string(base64.b64decode(text))).copy()


# Through raw bytes, since NumPy has no bfloat16 of its own.
def to_runtime(x):
    kind = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(x.view(f"u{x.itemsize}"), kind)


def from_runtime(y):
    data = ctypes.string_at(y.data_ptr(), y.tensor_size_in_bytes()) if all(y.shape()) else b""
    return np.frombuffer(data, onnx.helper.tensor_dtype_to_np_dtype(y.element_type())).reshape(y.shape())


session = onnxruntime.InferenceSession(base64.b64decode(MODEL), providers=["CPUExecutionProvider"])
inputs = {spec.name: array(text) for spec, text in zip(session.get_inputs(), INPUTS)}
print("inputs", inputs)
outputs = session.run_with_ort_values(None, {name: to_runtime(x) for name, x in inputs.items()})
assert len(outputs) >= len(EXPECTED), f"only {len(outputs)} outputs"
for actual, expected, (rtol, atol) in zip(map(from_runtime, outputs), map(array, EXPECTED), TOLERANCES):
    print("actual", actual, "PyTorch", expected, sep="\\n")
    assert actual.dtype == expected.dtype, f"dtype {actual.dtype}, expected {expected.dtype}"
    assert actual.shape == expected.shape, f"shape {actual.shape}, expected {expected.shape}"
    if UNIQUE and rtol:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, atol)
    elif UNIQUE:
        np.testing.assert_array_equal(actual, expected)
"""


def script(model: onnx.ModelProto, reference: Reference, pair: Pair) -> str:
    about = f"{pair.op}{reference.sample}\n\n{onnx.printer.to_text(model)}"
    return "\n".join(
        [
            *(f"# {ascii(line)[1:-1]}".rstrip() for line in about.splitlines()),
            "\nimport base64\nimport ctypes\n\nimport numpy as np\nimport onnx\nimport onnxruntime\n",
            f"MODEL = {_literal(model.SerializeToString())}",
            f"INPUTS = [{', '.join(map(_tensor, reference.sample.tensors))}]",
            f"EXPECTED = [{', '.join(map(_tensor, reference.outputs))}]",
            f"TOLERANCES = {[tolerance(output.dtype) for output in reference.outputs]}",
            f"UNIQUE = {reference.unique}  # whether other values than PyTorch's are wrong\n",
            _BODY,
        ]
    )


def _tensor(tensor: torch.Tensor) -> str:
    tensor = tensor.detach().resolve_conj().resolve_neg()
    real = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return _literal(
        ir.to_proto(ir.tensor(real.clone(memory_format=torch.contiguous_format))).SerializeToString()
    )


def _literal(data: bytes) -> str:
    return f'"""\n{base64.encodebytes(data).decode()}"""'
