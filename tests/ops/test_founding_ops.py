"""Every OpInfo sample of linspace, div, clone and the convolutions, and their hard cases."""

import functools

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

from tests.helpers import ENTRY_POINTS, assert_matches, export, op_types

F = torch.nn.functional
NAMES = {"linspace", "div", "clone"} | {
    f"nn.functional.conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3)
}
DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32, torch.int64, torch.uint8]
PAIRS = [
    (info, dtype)
    for info in op_db
    if info.name in NAMES
    for dtype in DTYPES
    if info.supports_dtype(dtype, "cpu")
]


def call(info, structure, leaves, *tensors):
    remaining = iter(tensors)
    first, args, kwargs = pytree.tree_unflatten(
        [next(remaining) if torch.is_tensor(x) else x for x in leaves], structure
    )
    return info.op(first, *args, **kwargs)


@pytest.mark.parametrize(("info", "dtype"), PAIRS, ids=[f"{info.full_name}-{dtype}" for info, dtype in PAIRS])
def test_every_opinfo_sample(info, dtype):
    calls, inputs = [], []
    for sample in info.sample_inputs("cpu", dtype):
        leaves, structure = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
        calls.append(functools.partial(call, info, structure, leaves))
        inputs.append([x for x in leaves if torch.is_tensor(x)])
    run_all = lambda *groups: [f(*group) for f, group in zip(calls, groups)]
    if "conv" not in info.name or not dtype.is_floating_point:
        assert_matches(run_all, tuple(inputs))
        return
    # Eager rounds its partial sums, so a long sum is judged against eager in float64.
    exact = run_all(*pytree.tree_map(torch.Tensor.double, inputs))
    for actual, wanted in zip(export(run_all, inputs)(*inputs), exact, strict=True):
        bound = torch.finfo(dtype).eps * (0.51 if dtype.itemsize == 2 else 8) * wanted.abs().max().item()
        assert actual.dtype == dtype
        torch.testing.assert_close(actual.double(), wanted, rtol=0, atol=bound)


@pytest.mark.parametrize(
    "dtype", [None, torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.int16]
)
def test_linspace_rounds_as_pytorch_does(dtype):
    grid = [(a, b, n) for a in (0, -7, 0.3) for b in (10, -33.5, 1000) for n in (0, 1, 2, 4, 7, 31, 100)]
    exact = 0 if dtype and dtype not in (torch.float32, torch.float64) else None
    assert_matches(lambda: [torch.linspace(*case, dtype=dtype) for case in grid], (), tolerance=exact)


@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_linspace_between_tensors_ends_exactly(entry):
    spread = lambda start, end: torch.linspace(start, end, 50)[[0, -1]]
    assert_matches(
        spread, (torch.tensor(1), torch.tensor(0.7, dtype=torch.float64)), entry=entry, tolerance=0
    )


@pytest.mark.parametrize("entry", ENTRY_POINTS)
@pytest.mark.parametrize("mode", ["trunc", "floor"])
def test_integer_division_is_exact(mode, entry):
    a, b = torch.tensor([2**62 + 1, -(2**62) - 1, 7, -7, 2**24 + 1]), torch.tensor([3, 3, -2, -7, 1])
    divide = lambda a, b: (torch.div(a, b, rounding_mode=mode), torch.div(a, 2**40 + 1, rounding_mode=mode))
    assert_matches(divide, (a, b), entry=entry)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("mode", [None, "trunc", "floor"])
def test_float_division_at_the_edges(mode, dtype):
    values = torch.tensor(
        [1.0, 0.1, -0.1, 0.0, -0.0, 7.5, -3, 1000, torch.inf, -torch.inf, torch.nan], dtype=dtype
    )
    a, b = (x.contiguous() for x in torch.meshgrid(values, values, indexing="ij"))
    assert_matches(lambda a, b: [torch.div(a, c, rounding_mode=mode) for c in (b, 0.1)], (a, b))


def test_clone_emits_nothing():
    program = assert_matches(
        lambda x: x.clone().clone(memory_format=torch.channels_last) + 1, (torch.randn(1, 2, 3, 3),)
    )
    assert op_types(program) == ["Add"]


@pytest.mark.parametrize("entry", ENTRY_POINTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64])
def test_convolutions_at_other_sizes(dtype, entry):
    def convolve(x, w, b):
        return (
            F.conv2d(x, w, b, padding="same", dilation=(1, 2) if dtype.is_floating_point else 1, groups=2),
            F.conv2d(x[0], w, None, [2], [1], groups=2),
            F.conv_transpose2d(x, w, b, 2, 1, 1, groups=2),
        )

    make = lambda *shape: torch.randint(-5, 5, shape).to(dtype)
    w, b = make(4, 2, 2, 3), make(4)
    axes = [{0: "n", 2: "h", 3: "w"}, None, None]
    assert_matches(convolve, (make(2, 4, 8, 9), w, b), (make(3, 4, 11, 7), w, b), dynamic=axes, entry=entry)


def test_output_padding_beyond_the_stride():
    convolve = lambda x, w, b: F.conv_transpose1d(x, w, b, 1, 1, 2, dilation=3)
    assert_matches(convolve, (torch.randn(2, 3, 5), torch.randn(3, 2, 2), torch.randn(2)))
