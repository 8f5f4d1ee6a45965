"""Every private PyTorch name that torchlib uses."""

import contextlib
import functools
import inspect
import sys
import traceback
import types
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
import torch.nn.modules.linear_cross_entropy  # defines the torch_nn ops, which PyTorch leaves until first use
from torch import _check as check
from torch import _guards
from torch._C import _disabled_torch_function_impl as no_torch_function
from torch._C._functorch import is_batchedtensor as is_batched
from torch._decomp import decomposition_table
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch._refs.linalg import matrix_norm as traceable_matrix_norm
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.onnx._internal.exporter import _flags as onnx_flags
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from torchlib._shared_settings import shared

__all__ = [
    "ELEMENTWISE_TYPE_PROMOTION_KIND",
    "MODULE_CALL",
    "FakeTensor",
    "HigherOrderOperator",
    "OpOverload",
    "TorchDispatchMode",
    "check",
    "decomposition_table",
    "elementwise_dtypes",
    "is_batched",
    "no_torch_function",
    "pytree",
    "traceable_matrix_norm",
]

_Key = torch._C.DispatchKey
_AUTOGRAD_KEYS = (
    _Key.AutogradFunctionality,
    _Key.AutogradOther,
    _Key.AutogradNestedTensor,
    _Key.ADInplaceOrView,
)
_AUTOGRAD = functools.reduce(torch._C.DispatchKeySet.__or__, map(torch._C.DispatchKeySet, _AUTOGRAD_KEYS))

MODULE_CALL = torch.nn.Module._call_impl.__code__
"""The code that is on the stack while a module runs, with the module as `self`."""
is_in_transform = torch._C._are_functorch_transforms_active
is_untraced = torch._C._is_torch_function_all_disabled
make_wrapper = torch.Tensor._make_wrapper_subclass


SCRIPTED = (torch._C.ScriptFunction, torch._C.ScriptMethod)


def op_with_schema(text: str) -> Any:
    """The overload that a node of a TorchScript graph calls, or None."""
    with contextlib.suppress(RuntimeError, AttributeError):
        schema = torch._C.parse_schema(text)
        namespace, _, name = schema.name.partition("::")
        return getattr(getattr(getattr(torch.ops, namespace), name), schema.overload_name or "default")
    return None


def quantized_op_name(function: Any) -> str | None:
    """ "linear" for `torch.ops.quantized.linear` and its overloads."""
    packet = function.overloadpacket if isinstance(function, OpOverload) else function
    is_quantized = isinstance(packet, OpOverloadPacket) and packet._qualified_op_name.startswith(
        "quantized::"
    )
    return packet.__name__ if is_quantized else None


def decomposed_quantization_ops() -> Any:
    import torch.ao.quantization.fx._decomposed  # which defines them

    return torch.ops.quantized_decomposed


def builtin_of(name: str) -> Any:
    """The function that `torch.nn.functional` calls for an op."""
    return getattr(torch._C._nn, name)


def schema_of(target: Any) -> Any:
    """The ATen schema of an op, or None for a Python function."""
    return target._schema if isinstance(target, OpOverload) else None


def storage_id(tensor: torch.Tensor) -> int:
    """Equal for tensors that share memory, fake ones included."""
    return tensor.untyped_storage()._cdata


def version_of(tensor: torch.Tensor) -> tuple[int, int]:
    """How often it has been written to, and which memory it has."""
    is_plain = tensor.layout == torch.strided and not inner_tensors(tensor)
    return 0 if tensor.is_inference() else tensor._version, storage_id(tensor) if is_plain else 0


def is_composite(target: Any) -> bool:
    """Whether eager PyTorch itself runs this op as a sequence of other ops."""
    is_dispatched = torch._C._dispatch_has_kernel(target.name())  # some overloads exist in TorchScript alone
    return is_dispatched and target._can_decompose()


def run_composite(target: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Make the calls that a composite op is made of. A Python form of it takes symbolic sizes."""
    if _Key.CompositeImplicitAutograd in target.py_kernels:
        return target.decompose(*args, **kwargs)
    with torch._C.DisableTorchFunction():  # or a mode would be asked about the op itself
        return target.decompose(*args, **kwargs)


def inner_tensors(tensor: torch.Tensor) -> dict[str, torch.Tensor]:
    """Those that a wrapper subclass, such as a quantised weight, is made of."""
    names = tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else ()
    return {name: getattr(tensor, name) for name in names}


def module_tables(module: torch.nn.Module) -> tuple[dict[str, Any], ...]:
    """The dicts in which a module keeps its parameters, buffers and children."""
    tables = module._parameters, module._buffers, module._modules
    return tuple(
        table if isinstance(table, dict) else dict(table.items()) for table in tables
    )  # TorchScript's


def unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    """The module that `torch.compile` or a data-parallel wrapper stands for."""
    wrappers = torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel
    inner = module.module if isinstance(module, wrappers) else module_tables(module)[2].get("_orig_mod")
    return module if inner is None else unwrapped(inner)


def is_differentiating() -> bool:
    """Whether `torch.func.grad`, `jvp` or a transform made of them is running."""
    kinds = torch._C._functorch.TransformType
    return any(
        layer.key() in (kinds.Grad, kinds.Jvp) for layer in torch._C._functorch.get_interpreter_stack()
    )


def is_autograd_on() -> bool:
    return not torch._C._dispatch_tls_is_dispatch_key_excluded(_Key.AutogradFunctionality)


def below_autograd() -> Any:
    """A context in which composite ops such as `linear` reach a dispatch mode whole."""
    return torch._C._ExcludeDispatchKeyGuard(_AUTOGRAD)


def plain_dispatch() -> Any:
    """A context without autograd, autocast or transforms. It also undoes what a dispatch mode turns off."""
    keys = torch._C.DispatchKeySet
    return torch._C._ForceDispatchKeyGuard(
        keys(_Key.BackendSelect), _AUTOGRAD | keys(_Key.AutocastCPU) | keys(_Key.AutocastCUDA)
    )


class untraced:
    """A context in which this thread's ops really run. It is entered for every call, so it is a class."""

    __slots__ = ("dispatch", "function")

    def __enter__(self) -> None:
        self.dispatch, self.function = torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction()
        self.dispatch.__enter__()
        self.function.__enter__()

    def __exit__(self, *_: Any) -> None:
        self.function.__exit__(None, None, None)
        self.dispatch.__exit__(None, None, None)


@contextlib.contextmanager
def intercepting(functions: Any, ops: Any, with_autograd: bool = False) -> Iterator[None]:
    """Send this thread's torch functions to one mode, and its ATen calls to another.

    A dispatch mode's own `__enter__` sets globals, which two threads would leave set for good.
    """
    included = torch._C._dispatch_tls_local_include_set()
    excluded = torch._C._dispatch_tls_local_exclude_set().remove(_Key.Python).remove(_Key.PythonTLSSnapshot)
    excluded = excluded - _AUTOGRAD if with_autograd else excluded | _AUTOGRAD
    with torch._C._ForceDispatchKeyGuard(included, excluded), torch._C._EnableTorchFunction():
        torch._C._push_on_torch_dispatch_stack(ops)
        try:
            with functions:
                yield
        finally:
            torch._C._pop_torch_dispatch_stack(None)


_compiler: Any = torch.compiler
_HAS_THREAD_FLAGS = hasattr(_compiler, "_session_flags")
"""Newer versions keep the compiler's two flags for each thread."""


@shared
def _process_flags() -> Iterator[None]:
    with contextlib.ExitStack() as flags:
        flags.enter_context(mock.patch.object(onnx_flags, "_is_onnx_exporting", True))
        if not _HAS_THREAD_FLAGS:
            flags.enter_context(
                mock.patch.multiple(_compiler, _is_compiling_flag=True, _is_exporting_flag=True)
            )
        yield


def _thread_flags() -> Any:
    if _HAS_THREAD_FLAGS:
        return _compiler._session_flags(_compiler._IS_COMPILING, _compiler._IS_EXPORTING)
    return contextlib.nullcontext()


class _InKernel(FakeTensorMode):
    """Compiled functions run as they were written while their thread is inside a fake tensor's kernel."""

    in_kernel_invocation, shape_env = True, None


@contextlib.contextmanager
def exporting() -> Iterator[None]:
    """Have `is_compiling()`, `is_exporting()` and `is_in_onnx_export()` say yes, and `torch.compile` idle.

    Models ask those three in order to leave out what can't be exported.
    """
    kernel = object.__new__(_InKernel)  # the constructor would import the compiler
    with (
        _process_flags(),
        _thread_flags(),
        _guards.tracing(types.SimpleNamespace(fake_mode=kernel, extract_stack=list)),
    ):
        yield


def is_in_generic_scan() -> bool:
    """Whether `associative_scan(combine_mode="generic")` is running. Its Python recurses on the length."""
    module = sys.modules.get("torch._higher_order_ops.associative_scan")
    frames = (frame for frame, _ in traceback.walk_stack(None))
    return module is not None and any(
        frame.f_code is module.generic_associative_scan.__code__ for frame in frames
    )


@shared
def associative_scan_as_op() -> Iterator[None]:
    """Have a generic scan of symbolic length call the op, for which PyTorch has no hook."""
    module: Any = sys.modules["torch._higher_order_ops.associative_scan"]

    def scan(combine_many: Any, leaves: Any, **options: Any) -> Any:
        if not isinstance(leaves[0].shape[0], torch.SymInt):
            return unrolled(combine_many, leaves, **options)
        # The op takes the caller's own function, which the generic mode has wrapped in `vmap`.
        original = inspect.getclosurevars(combine_many.keywords["combine_fn"]).nonlocals["func"]
        combine = functools.partial(combine_many, combine_fn=original)
        return pytree.tree_leaves(module.associative_scan_op(combine, leaves, additional_inputs=()))

    unrolled = module.generic_associative_scan
    with mock.patch.object(module, "generic_associative_scan", scan):
        yield


def dimension_hint_kind(dim: Any) -> str | None:
    """ "AUTO", "DYNAMIC" or "STATIC" for `Dim.AUTO` and its like."""
    return dim.type.name if isinstance(dim, torch.export.dynamic_shapes._DimHint) else None


def collected_shapes(collection: Any) -> dict[int, Any]:
    """What a `ShapesCollection` says of each tensor, by the tensor's id."""
    return collection._shapes


def guard_sources(program: Any) -> list[str]:
    """The conditions that an ExportedProgram puts on its inputs, as Python expressions."""
    return program._guards_code


def as_python(expression: Any) -> str:
    """The text of one of PyTorch's sympy expressions."""
    from torch.utils._sympy.printers import PythonPrinter

    return PythonPrinter().doprint(expression)


def stock_tensor(opset: Any, **fields: Any) -> Any:
    """A value of the kind that `torch.onnx.export` passes to translation functions."""
    from torch.onnx._internal.exporter._tensors import SymbolicTensor

    return SymbolicTensor(opset, **fields)


def stock_recorder(opset: Any) -> Any:
    """The evaluator under which `torch.onnx.export` calls translation functions."""
    from torch.onnx._internal.exporter._building import OpRecorder

    return OpRecorder(opset, {})


def stock_op_names() -> set[Any]:
    """The ops that `torch.onnx.export` translates without decomposing them."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    return set(ONNXRegistry.from_torchlib().functions)
