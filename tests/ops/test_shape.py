"""Shape ops where sizes, strides or bits make them hard."""

import pytest
import torch

import torchlib
from tests.helpers import ENTRY_POINTS, Function, assert_matches

F, R, T = torch.nn.functional, torch.randn, torch.tensor


def test_windows_rolls_and_repeats_at_other_sizes():
    def arrange(x, counts):
        windows = [x.unfold(dim, *how) for dim in (1, 2) for how in [(3, 1), (12, 8), (4, 4), (9, 2)]]
        rolled = x.roll((5, -x.size(1) // 2), (1, 0)), x.roll(40, -1), x.roll(3)
        return windows, rolled, x.repeat_interleave(2, -1), x.repeat_interleave(counts, 0)

    axes = [{0: "n", 1: "h", 2: "w"}, {0: "n"}]
    others = (R(1, 12, 13), T([0])), (R(0, 21, 30), T([], dtype=torch.int64))
    assert_matches(arrange, (R(3, 29, 36), T([2, 0, 3])), *others, dynamic=axes)


@pytest.mark.parametrize("opset", [13, 20])
def test_padding_that_also_crops(opset):
    modes, amounts = ("constant", "reflect", "replicate", "circular"), [(-2, 3, 1, -1), (2, 1, 0, 3)]
    pad = lambda x: [F.pad(x, pad, mode) for mode in modes for pad in amounts]
    axes = [{0: "n", 2: "h", 3: "w"}]
    assert_matches(
        pad, (R(2, 2, 6, 7),), (R(0, 2, 5, 9),), (R(1, 2, 4, 5),), dynamic=axes, opset_version=opset
    )


def test_a_split_keeps_its_number_of_pieces():
    split = lambda x: (x.chunk(3), x.split(4))
    program = assert_matches(split, (R(11),), (R(9),), (R(12),), dynamic=[{0: "n"}])
    with pytest.raises(Exception, match="check failed"):
        program(R(13))


def test_squeeze_does_not_keep_an_axis_that_eager_drops():
    axes, returned = [{0: "n"}], lambda x: (x.squeeze().sigmoid(), x.squeeze(0))
    assert_matches(returned, (R(3, 1),), (R(1, 1),), (R(0, 1),), dynamic=axes)
    used = lambda x: x.squeeze(0).sum(0)
    assert_matches(used, (R(3, 2),), (R(1, 2),), dynamic=axes)
    assert_matches(used, (R(1, 2),), (R(3, 2),), dynamic=axes)


@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_as_strided_reads_in_the_order_of_memory(entry):
    read = lambda x: (x + 1).permute(2, 0, 1).as_strided((2, 3), (5, 2), 1)
    assert_matches(read, (R(2, 3, 4),), entry=entry)


def test_as_strided_reaches_beyond_its_view():
    def write(x):
        y = x.t() * 1
        row = y[1]
        row.as_strided((2, 2), (y.stride(1), 1)).mul_(2)
        return y, row, row.as_strided_scatter(x[0, :2], (2,), (2,), 1), y.clone().fill_diagonal_(3)

    assert_matches(write, (R(4, 4),))
    strided = lambda x: x[1:].as_strided((x.size(0) - 2, 2, 3), (x.stride(0), x.stride(0), 1))
    assert_matches(strided, (R(5, 4),), (R(7, 3),), dynamic=[{0: "n", 1: "d"}])


def test_changing_strides_in_place():
    restride = lambda x: (
        x.clone().as_strided_((2, 2), (1, 4)),
        x.clone().t().resize_(5),
        x.clone().resize_(2),
    )
    assert_matches(restride, (R(3, 4),))


def test_as_strided_outside_an_input_is_refused():
    with pytest.raises(torchlib.ExportError, match="outside"):
        torchlib.export(Function(lambda x: x.as_strided((4,), (1,), 0)), (R(8)[2:],))


@pytest.mark.parametrize("opset", [20, 26])
def test_bits_of_floats(opset):
    pairs = [
        (torch.float16, torch.int16),
        (torch.bfloat16, torch.int16),
        (torch.float32, torch.int32),
        (torch.float64, torch.int64),
    ]

    def telling(dtype, bits):
        info, limits = torch.finfo(dtype), torch.iinfo(bits)
        edges = T([0, 1, 1 - info.eps / 2, info.max, info.tiny, info.tiny * info.eps, torch.inf], dtype=dtype)
        drawn = torch.randint(limits.min, limits.max, (200,), dtype=bits).view(dtype).nan_to_num()
        return torch.cat([edges, -edges, drawn, T([torch.nan, 2], dtype=dtype).abs()])

    floats = [telling(*pair) for pair in pairs]
    integers = [x.view(bits) for x, (_, bits) in zip(floats, pairs)]

    def reinterpret(floats, integers):
        encoded = [x.view(to) for x in floats for to in (torch.uint8, torch.int64)]
        decoded = [x.view(dtype) for x, (dtype, _) in zip(integers, pairs)]
        return encoded, decoded, [1 / x[:8:7] for x in decoded]

    assert_matches(reinterpret, (floats, integers), tolerance=0, opset_version=opset)


def test_integer_ranges_equal_eager():
    ends = [(a, b) for a in (0, -7, 100) for b in (10, -33, 49, 1000)]
    spaced = lambda: [torch.linspace(*pair, n, dtype=torch.int64) for pair in ends for n in (12, 23, 45, 50)]
    assert_matches(spaced, ())
    assert_matches(lambda: [torch.arange(0.5, 5.5, 1.5, dtype=d) for d in (torch.int32, torch.int64)], ())


def test_a_write_through_an_expanded_tensor_reaches_its_base():
    def write(x):
        y = x.clone()
        wide = y.expand(3, -1)
        wide[0, 1:].add_(1)
        first, second = torch.broadcast_tensors(y[:1], y[1:])
        second.mul_(2)
        return y, wide, first

    assert_matches(write, (R(4),), (R(6),), dynamic=[{0: "n"}])


def test_a_squeezed_output_carries_a_late_check():
    def last_axis_dropped(x, y):
        rows = x[2 : y.shape[0]]
        return (rows if rows.shape[0] > 1 else -rows).squeeze(-1)

    args, dynamic = (R(4, 1, 1), R(1, 2, 2)), [["n", "k", "k"], {0: "k"}]
    assert_matches(last_axis_dropped, args, (R(3, 2, 2), R(2, 2, 2)), dynamic=dynamic)
