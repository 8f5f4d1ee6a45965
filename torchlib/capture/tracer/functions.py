"""The mode that sees each torch function before PyTorch's C++ does."""

import functools
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch.overrides import TorchFunctionMode, redispatch_function

from torchlib._torch import (
    HigherOrderOperator,
    below_autograd,
    is_autograd_on,
    is_differentiating,
    is_in_generic_scan,
    is_in_transform,
    quantized_op_name,
)
from torchlib.capture.tracer import control_flow, derivatives, quantized, sparse
from torchlib.capture.tracer.methods import HANDLERS
from torchlib.capture.tracer.plain_numbers import PlainNumbers, plain_places
from torchlib.capture.tracer.rows import Rows
from torchlib.capture.tracer.tensor import Traced

if TYPE_CHECKING:
    from torchlib.capture.tracer.tracer import Tracer

_PLAIN_KINDS = {torch.Tensor, Traced, torch.nn.Parameter}
_OWN_KINDS = (Rows, sparse.Coordinates, quantized.Quantized)
_MAKERS: dict[Any, Callable[..., Any]] = {
    torch.sparse_coo_tensor: sparse.from_entries,
    **quantized.FUNCTIONS,
}


class NeedsSizesInCpp(BaseException):  # not an Exception, which the model might catch
    """C++ is about to compute with sizes, so the trace has to be made again."""

    def __init__(self) -> None:
        self.is_in_generic_scan = is_in_generic_scan()


def _stand_in(function: Any, kinds: Any, args: Any) -> Callable[..., Any] | None:
    """What computes a function of sparse or quantised tensors, or of a list of dynamic length."""
    if function in _MAKERS:
        return _MAKERS[function]
    if name := quantized_op_name(function):
        return functools.partial(quantized.call, name)
    if function in sparse.FUNCTIONS and any(map(sparse.is_sparse, args)):
        return sparse.FUNCTIONS[function]
    for kind in kinds:
        if kind not in _PLAIN_KINDS and issubclass(kind, _OWN_KINDS):
            return lambda *args, **kwargs: kind.__torch_function__(function, kinds, args, kwargs)
    return None


class Functions(TorchFunctionMode):
    def __init__(self, tracer: "Tracer") -> None:
        self.tracer, self.plain_numbers = tracer, PlainNumbers()
        self.is_calling = False
        """Whether the ATen calls now arriving are those of a function that Python called."""
        self.autocast: torch.dtype | None = None
        """That of the CPU, as it was for the last such function. A dispatch mode always finds it off."""

    def __torch_function__(self, function: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (
            is_autograd_on() and not self.tracer.differentiates
        ):  # `torch.inference_mode(False)` turns it on again
            with below_autograd():
                return self.__torch_function__(function, kinds, args, kwargs)
        if is_in_transform():
            if is_differentiating():
                derivatives.need_autograd()
            self.tracer.need_sizes_in_cpp()
        if isinstance(function, HigherOrderOperator):
            derivatives.refuse_through(f"the higher-order op {function.name()}", args)
            with self:
                return control_flow.translate(self.tracer, function, args, kwargs)
        if stand_in := _stand_in(function, kinds, args):
            with self:
                return stand_in(*args, **kwargs)
        if not _PLAIN_KINDS.issuperset(kinds):  # a subclass has the first word
            return self.call(function, args, kwargs)
        if handler := HANDLERS.get(function) or (
            self.tracer.differentiates and derivatives.HANDLERS.get(function)
        ):
            with self:
                return handler(*args, **kwargs)
        # The calls inside a Python function come here too. A method's call of `super()` would never get out.
        if type(function) is types.FunctionType and vars(torch.Tensor).get(function.__name__) is not function:
            with self:
                return redispatch_function(function, kinds, args, kwargs)
        return self.call(function, args, kwargs)

    def call(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Leave a call to PyTorch."""
        was_calling, self.is_calling = self.is_calling, True
        self.autocast = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
        try:
            if plain_places(function) and not is_in_transform():
                return self.plain_numbers.call(function, args, kwargs)
            return function(*args, **kwargs)
        finally:
            self.is_calling = was_calling
