"""Every private PyTorch name that torchlib uses."""

import contextlib
import functools
import importlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import sympy
import torch
import torch.nn.modules.linear_cross_entropy  # defines the torch_nn ops, which PyTorch leaves until first use
from torch import _VF as native_functions
from torch import _check as check
from torch._decomp import decomposition_table
from torch._ops import HigherOrderOperator, OpOverload
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes, is_contiguous_or_false
from torch._refs.linalg import matrix_norm as traceable_matrix_norm
from torch._subclasses import fake_impls
from torch._subclasses.fake_impls import get_fast_op_impls as symbolic_fake_kernels
from torch._subclasses.fake_impls import op_implementations_dict as fake_kernels
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental import _config as shape_config
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.onnx import _flags as onnx_settings
from torch.onnx._internal.exporter._flags import set_onnx_exporting_flag
from torch.utils import _pytree as pytree
from torch.utils._sympy.printers import PythonPrinter

__all__ = [
    "ELEMENTWISE_TYPE_PROMOTION_KIND",
    "FakeTensor",
    "FakeTensorMode",
    "HigherOrderOperator",
    "OpOverload",
    "PythonPrinter",
    "check",
    "decomposition_table",
    "elementwise_dtypes",
    "fake_kernels",
    "is_contiguous_or_false",
    "native_functions",
    "onnx_settings",
    "pytree",
    "set_onnx_exporting_flag",
    "shape_config",
    "symbolic_fake_kernels",
    "traceable_matrix_norm",
]


def schema_of(target: Any) -> Any:
    """The ATen schema of an FX target, or None for a Python function."""
    return target._schema if isinstance(target, OpOverload) else None


def storage_id(tensor: torch.Tensor) -> int:
    """Equal for tensors that share memory, fake ones included."""
    return tensor.untyped_storage()._cdata


def is_composite(target: Any) -> bool:
    """Whether eager PyTorch itself runs this op as a sequence of other ops."""
    is_dispatched = torch._C._dispatch_has_kernel(target.name())  # some overloads exist in TorchScript alone
    return is_dispatched and target._can_decompose()


def is_transform_step(target: Any) -> bool:
    """Whether an FX target is a step of `vmap` or the like, which only tracing again can remove."""
    return getattr(target, "__module__", None) == "torch._functorch.predispatch"


def is_autocast(target: Any, device: str) -> bool:
    """Whether autocast has a policy for this op."""
    return torch._C._dispatch_has_kernel_for_dispatch_key(target.name(), f"Autocast{device.upper()}")


@contextlib.contextmanager
def _entry(table: dict[Any, Any], key: Any, value: Any) -> Iterator[None]:
    earlier, table[key] = table.get(key), value
    try:
        yield
    finally:
        if earlier is None:
            table.pop(key, None)  # `run_decompositions` removes some itself
        else:
            table[key] = earlier


@contextlib.contextmanager
def shapes_from(target: Any, function: Callable[..., Any]) -> Iterator[None]:
    """A context in which tracers learn the shapes of an op's results from `function`."""
    keys = torch._C.DispatchKey

    def shapes_or(original: Callable[..., Any], *args: Any) -> Any:
        # A tracer that is still recording wants the op's decomposition.
        is_wanted = isinstance(args[0], FakeTensor) and get_proxy_mode() is None
        return (function if is_wanted else original)(*args)

    def fake_kernel(mode: Any, _target: Any, *args: Any) -> Any:
        with mode:
            return function(*args)

    with contextlib.ExitStack() as stack:
        stack.callback(target._dispatch_cache.clear)
        for key in (keys.Autograd, *([keys.CompositeImplicitAutograd] if is_composite(target) else [])):
            original = target.py_kernels.get(key) or functools.partial(target._op_dk, key)
            stack.enter_context(_entry(target.py_kernels, key, functools.partial(shapes_or, original)))
        # Inference mode goes straight to these.
        stack.enter_context(_entry(fake_kernels, target, fake_kernel))
        if target in decomposition_table:
            stack.enter_context(
                _entry(decomposition_table, target, functools.partial(shapes_or, decomposition_table[target]))
            )
        target._dispatch_cache.clear()
        yield


@contextlib.contextmanager
def overriding_composites(kernels: dict[Any, Callable[..., Any]]) -> Iterator[None]:
    """Have tracers run these functions in place of those of composite ops."""
    keys = torch._C.DispatchKey
    with contextlib.ExitStack() as undo:
        for target, kernel in kernels.items():
            key = keys.Autograd if keys.Autograd in target.py_kernels else keys.CompositeImplicitAutograd
            undo.callback(target._dispatch_cache.clear)
            undo.enter_context(mock.patch.dict(target.py_kernels, {key: kernel}))
            target._dispatch_cache.clear()
        yield


@contextlib.contextmanager
def associative_scan_as_op() -> Iterator[None]:
    """A context in which a generic associative scan of symbolic length is traced as one op."""
    from torch._higher_order_ops.utils import _maybe_compile_and_run_fn

    module = importlib.import_module("torch._higher_order_ops.associative_scan")
    unrolled = module.generic_associative_scan

    def scan(combine_many: Any, leaves: Any, **options: Any) -> Any:
        if isinstance(leaves[0].shape[0], int):
            return unrolled(combine_many, leaves, **options)
        # The op takes the caller's own function, which the generic mode has wrapped in `vmap`.
        original = inspect.getclosurevars(combine_many.keywords["combine_fn"]).nonlocals["func"]
        combine = functools.partial(combine_many, combine_fn=original)
        return _maybe_compile_and_run_fn(
            lambda xs: module.associative_scan_op(combine, xs, additional_inputs=()), leaves
        )

    with mock.patch.object(module, "generic_associative_scan", scan):
        yield


def python_dispatcher() -> Any:
    """A context in which composite ops run their symbolic-shape implementations."""
    from torch._dispatch.python import enable_python_dispatcher

    return enable_python_dispatcher()


def user_error() -> type[Exception]:
    """What `torch.export` raises when the declared dynamic shapes need refining."""
    from torch._dynamo.exc import UserError

    return UserError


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


def size_source(index: int) -> Any:
    """What a shape environment needs in order to create a symbol."""
    from torch._dynamo.source import ConstantSource

    return ConstantSource(f"size{index}")


@contextlib.contextmanager
def intercepting_guards(
    answer: Callable[[Any, bool], bool | None], note: Callable[[Any, bool], None]
) -> Iterator[None]:
    """Settle a comparison by `answer(expression, outcome in the example)`, unless that gives None.

    Tell `note(condition, is_requirement)` of each condition that a trace comes to rely on.
    """
    evaluate, evaluate_expr, log = ShapeEnv.evaluate_sym_node, ShapeEnv.evaluate_expr, ShapeEnv._log_guard

    def evaluate_unless_moot(self: Any, node: Any, *args: Any, **kwargs: Any) -> Any:
        given = (
            answer(node.expr, bool(node._hint)) if node.pytype is bool and node._hint is not None else None
        )
        return evaluate(self, node, *args, **kwargs) if given is None else sympy.sympify(given)

    def evaluate_unless_sorting(self: Any, *args: Any, **kwargs: Any) -> Any:
        # To merge the results of `cond`, PyTorch sorts their strides.
        is_sorting = sys._getframe(1).f_globals.get("__name__") == "torch._inductor.utils"
        with self.suppress_guards() if is_sorting else contextlib.nullcontext():
            return evaluate_expr(self, *args, **kwargs)

    def log_and_note(self: Any, prefix: str, condition: Any, forcing_spec: bool) -> None:
        if prefix in ("eval", "runtime_assert"):
            note(condition, prefix != "eval")
        log(self, prefix, condition, forcing_spec)

    with mock.patch.multiple(
        ShapeEnv,
        evaluate_sym_node=evaluate_unless_moot,
        evaluate_expr=evaluate_unless_sorting,
        _log_guard=log_and_note,
    ):
        yield


@contextlib.contextmanager
def broadcasting_as_in_the_example() -> Iterator[set[Any]]:
    """Require of a size that broadcasts in the example that it is 1, and collect those sizes.

    The short cut for binary ops would deny that a size such as `min(1, n // 2)` is 1, and then fail.
    """
    infer_size, ones = fake_impls.infer_size, set()
    in_example = lambda size: size.node.hint if isinstance(size, torch.SymInt) else size

    def infer(a: Any, b: Any) -> Any:
        for pair in zip(reversed(a), reversed(b)):
            for size, other in (pair, pair[::-1]):
                if (
                    isinstance(size, torch.SymInt)
                    and size.node.hint == 1
                    and in_example(other) not in (1, None)
                ):
                    ones.add(size.node.expr)
                    check(size == 1)
        return infer_size(a, b)

    with mock.patch.object(fake_impls, "infer_size", infer):
        yield ones


@contextlib.contextmanager
def contiguity_without_example() -> Iterator[None]:
    """Have a tensor count as contiguous only if it is so at every size.

    PyTorch's C++ otherwise asks the example. A batch of 1, or a crop that happens to take nothing off, would
    then stay fixed for the sake of a memory layout that ONNX does not have.
    """
    has_hint = SymNode.has_hint

    def has_hint_for_python(node: Any) -> bool:
        return "has_hint" in sys._getframe(1).f_code.co_names and has_hint(node)

    with mock.patch.object(SymNode, "has_hint", has_hint_for_python):
        yield


def guard_sources(program: Any) -> list[str]:
    """The conditions that an ExportedProgram puts on its inputs, as Python expressions."""
    return program._guards_code


@contextlib.contextmanager
def memoised_size_arithmetic() -> Iterator[None]:
    """Inside ops, a trace works out the same strides and contiguity in sympy thousands of times."""
    results: dict[Any, dict[str, Any]] = {}

    def memoised(compute: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        def look_up(a: Any, b: Any) -> Any:
            if type(b) is not SymNode or a._hint is None or b._hint is None or get_proxy_mode():
                return compute(a, b)
            key = compute, a.shape_env, a._expr, a.pytype, b._expr, b.pytype
            if key not in results:
                results[key] = dict(vars(compute(a, b)))
            node = object.__new__(SymNode)  # a new one each time, since tracers tell nodes by identity
            vars(node).update(results[key])
            return node

        return look_up

    names = ("add", "sub", "mul", "eq", "ne", "lt", "le", "gt", "ge", "and_", "or_", "sym_max")
    methods: dict[str, Any] = {f"_{name}": memoised(getattr(SymNode, f"_{name}")) for name in names}
    with mock.patch.multiple(SymNode, **methods):
        yield


@contextlib.contextmanager
def cheaper_bookkeeping() -> Iterator[None]:
    """Spare a trace working out each node's memory format, which nothing reads, and its frames anew."""
    frame = functools.cache(traceback.FrameSummary)  # the nodes share most of their stacks

    def stack(frames: list[dict[str, Any]], skip: int) -> traceback.StackSummary:
        return traceback.StackSummary(frame(f["filename"], f["line"], f["name"]) for f in frames[skip:][::-1])

    describe = functools.partial(proxy_tensor._extract_tensor_metadata, include_contiguity=False)
    with (
        mock.patch.object(proxy_tensor, "_extract_tensor_metadata", describe),
        mock.patch("torch.utils._traceback._extract_symbolized_tb", stack),
    ):
        yield
