"""Capturing recurrent layers at any length, and packed sequences.

To learn the shapes of a recurrent op's results, `torch.export` runs it step by step. That is slow, fixes the
length at the example's, and fails where lengths depend on data. While a model is captured, these ops only
make tensors of the right shapes.
"""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from torchlib._torch import FakeTensor, associative_scan_as_op, check, native_functions, shapes_from

aten = torch.ops.aten


def _layer(x: torch.Tensor, hx: Any, *options: Any) -> tuple[torch.Tensor, ...]:
    *_, bidirectional, batch_first = options
    state = hx if isinstance(hx, list | tuple) else [hx]
    x = x.transpose(0, int(batch_first))  # time comes first in memory
    steps = x.new_empty([*x.shape[:-1], state[0].shape[-1] * (1 + bidirectional)])
    return steps.transpose(0, int(batch_first)), *(part.new_empty(part.shape) for part in state)


def _packed_layer(x: torch.Tensor, _batch_sizes: torch.Tensor, *others: Any) -> tuple[torch.Tensor, ...]:
    return _layer(x, *others, False)


def _positive(count: torch.Tensor) -> Any:
    size = count.item()
    check(size >= 1)
    return size


def _pack(x: torch.Tensor, lengths: torch.Tensor, batch_first: bool) -> tuple[torch.Tensor, ...]:
    longest = _positive(lengths[0])
    check(longest <= x.shape[batch_first])
    return x.new_empty([_positive(lengths.sum()), *x.shape[2:]]), lengths.new_empty([longest])


def _unpack(
    x: torch.Tensor, batch_sizes: torch.Tensor, batch_first: bool, _fill: Any, length: int
) -> tuple[torch.Tensor, ...]:
    batch = _positive(batch_sizes[0])
    padded = x.new_empty([length or batch_sizes.shape[0], batch, *x.shape[1:]])
    return padded.transpose(0, int(batch_first)), batch_sizes.new_empty([batch])


def _unpack_to_any_length(
    x: torch.Tensor, batch_sizes: torch.Tensor, batch_first: bool, fill: Any, length: Any
) -> tuple[torch.Tensor, ...]:
    """The op itself takes no symbolic length."""
    if isinstance(length, int):
        return aten._pad_packed_sequence(x, batch_sizes, batch_first, fill, length)
    padded, lengths = aten._pad_packed_sequence(x, batch_sizes, batch_first, fill, 0)
    margins = [0, 0] * (x.dim() - batch_first) + [0, length - batch_sizes.shape[0]]
    return torch.constant_pad_nd(padded, margins, fill), lengths


def _unless_packed(check_arguments: Callable[..., None]) -> Callable[..., None]:
    """The check reads the batch size of a packed sequence, which is not known yet."""

    def check_forward_args(module: Any, x: Any, hidden: Any, batch_sizes: Any) -> None:
        if not isinstance(batch_sizes, FakeTensor):
            check_arguments(module, x, hidden, batch_sizes)

    return check_forward_args


@contextlib.contextmanager
def recurrent_shapes() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for layer in (aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu):
            stack.enter_context(shapes_from(layer.input, _layer))
            stack.enter_context(shapes_from(layer.data, _packed_layer))
        stack.enter_context(shapes_from(aten._pack_padded_sequence.default, _pack))
        stack.enter_context(shapes_from(aten._pad_packed_sequence.default, _unpack))
        stack.enter_context(
            mock.patch.object(native_functions, "_pad_packed_sequence", _unpack_to_any_length)
        )
        stack.enter_context(associative_scan_as_op())
        for kind in (torch.nn.RNNBase, torch.nn.LSTM):
            lenient = _unless_packed(kind.check_forward_args)
            stack.enter_context(mock.patch.object(kind, "check_forward_args", lenient))
        # PyTorch's own layers trip its check for assigned attributes.
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", r"The tensor attributes (\S+_flat_weights\[\d+\],? )+were assigned")
        yield
