"""Everyday ops are plain at static and dynamic sizes, and stay right on NaN, large means and long sums."""

import math

import pytest
import torch
from torch.nn import functional as F

from tests.helpers import Function, assert_matches, export, op_types
from tests.portability import runtimes
from tests.portability.plainness import oddities

AXES = {0: "batch", 2: "height", 3: "width"}
SLOPES = torch.rand(4)

OPS = {
    "sums": lambda x: (x.sum(), x.mean((2, 3)), x.sum(3), x.norm(), x.logsumexp(2), x.cumsum(3), x.cumsum(0)),
    "moments": lambda x: (x.var(), x.std(3), x.var((0, 2)), x.median()),
    "extremes": lambda x: (x.amax(3), x.min(), *x.max(2), x.argmax(), x.argmin(1), *x.topk(2, 1)),
    "flags": lambda x: (
        (x > 0).any(3),
        (x > 0).all(),
        (x > 0).sum(2),
        x.long().sum(),
        (x > 0).float().cumsum(3),
    ),
    "tests": lambda x: (
        x.isnan(),
        x.isinf(),
        x.isfinite(),
        x.nan_to_num(),
        x.nansum(1),
        (x > 0).tril(),
        x + 0,
    ),
    "norms": lambda x: (
        *(F.group_norm(x, 2), F.instance_norm(x), F.layer_norm(x, x.shape[2:]), F.rms_norm(x, x.shape[3:])),
        *(F.batch_norm(x, None, None, training=True), F.normalize(x, dim=3)),
    ),
    "pools": lambda x: (
        *(*F.max_pool2d(x, 2, return_indices=True), F.max_pool1d(x[0], 3), F.adaptive_avg_pool2d(x, 3)),
        *(F.adaptive_max_pool2d(x, 2), F.adaptive_max_pool2d(x, 1), F.avg_pool2d(x, 3, ceil_mode=True)),
    ),
    "resizes": lambda x: (
        *(F.interpolate(x, (11, 13)), F.interpolate(x, scale_factor=1.5, mode="bicubic")),
        *(F.grid_sample(x, x[:, :2].movedim(1, 3), align_corners=False), F.pad(x, (1, 2, 1, 0), "circular")),
    ),
    "choices": lambda x: (
        torch.where(x[:, :1] > 0, x, x[..., :1]),
        x.masked_fill(x[0, 0] > 0, -1e9),
        F.prelu(x, SLOPES),
    ),
    "arithmetic": lambda x: (x % 0.3, x // 0.3, x % 1, x // 2, x.abs().log2(), x.abs().log10(), x.sigmoid()),
    "sizes": lambda x: (
        *(x / x.size(2), x * x.size(3) ** -0.5, x / math.sqrt(x.size(3)), torch.arange(0.0, x.size(2))),
        *(torch.linspace(0, 1, x.size(2)), F.scaled_dot_product_attention(x, x, x), torch.hann_window(2000)),
    ),
    "ratios": lambda x: (
        x[:, :, : int(x.size(2) * 0.75)],
        x[..., : math.ceil(x.size(3) / 3)],
        F.interpolate(x, scale_factor=1.3),
        torch.arange(0, 3000, 0.5),
        x.sign(),
    ),
    "scatters": lambda x: (
        x.index_add(0, (x[:, 0, 0, 0] > 0).long(), x),
        x.scatter_reduce(2, (x > 0).long(), x, "amax"),
        F.embedding_bag((x.flatten() > 0).long(), x[0, :, 0], torch.arange(3)),
        F.cross_entropy(x.movedim(2, 1), (x[:, :, 0] > 0).long()),
    ),
    "spectra": lambda x: [torch.view_as_real(y) for y in (torch.fft.fft(x, dim=1), torch.fft.rfft(x, 2048))],
}


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("name", OPS)
def test_everyday_ops_are_plain(name, is_dynamic):
    example, other = (torch.randn(2, 4, 6, 7),), (torch.randn(3, 4, 9, 5),)
    program = export(OPS[name], example, [AXES] if is_dynamic else None)
    assert oddities(program) == []
    for runtime in (runtimes.installed, runtimes.oldest, runtimes.openvino):
        runtimes.assert_runs_alike(runtime, program, Function(OPS[name]), other if is_dynamic else example)


@pytest.mark.parametrize("name", ["sums", "moments", "extremes", "tests", "pools", "choices", "arithmetic"])
def test_nan_and_infinities_at_dynamic_sizes(name):
    x = torch.randn(3, 4, 9, 5)
    x[0, 0, 2, 1], x[0, 1, 0, :2], x[1, 2, :4], x[2, 0, 1, 1] = math.nan, math.nan, -math.inf, math.inf
    assert_matches(OPS[name], (torch.randn(2, 4, 6, 7),), (x,), dynamic=[AXES], tolerance=1e-5)


@pytest.mark.parametrize("length", [2047, 2049, 4_194_301])
def test_sums_of_any_length_in_each_runtime(length):
    f = lambda x: (
        x.sum(1),
        x.mean(),
        x.T.mean(0),
        x.std(1),
        x.cumsum(1),
        F.instance_norm(x[None]),
        x.norm() / 1e5,
    )
    program = export(f, (torch.randn(2, 5),), [{1: "n"}])
    ramp = torch.linspace(0, 1, length)
    for runtime in (runtimes.installed, runtimes.oldest, runtimes.openvino):
        reference = Function(lambda x: [y.float() for y in f(x.double())])
        runtimes.assert_runs_alike(
            runtime, program, reference, (torch.stack([ramp + 3, (ramp > 0.9) + 0.3]),)
        )


@pytest.mark.parametrize(
    "norm", [torch.nn.GroupNorm(1, 2), torch.nn.InstanceNorm2d(2)], ids=["group", "instance"]
)
def test_norms_of_feature_maps_with_a_large_mean(norm):
    model = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 1), norm).eval()
    torch.nn.init.ones_(model[0].weight), torch.nn.init.constant_(model[0].bias, 100)
    small, large, empty = (torch.randn(batch, 1, side, side) for batch, side in [(1, 8), (1, 1024), (0, 5)])
    others = [(large,), (empty,)] if isinstance(norm, torch.nn.GroupNorm) else [(large,)]
    assert_matches(model, (small,), *others, dynamic=[AXES], tolerance=1e-4)
    assert_matches(model, (torch.randn(1, 1, 800, 800),), (large.relu(),), dynamic=[AXES], tolerance=1e-4)


def test_any_and_all_of_nothing_need_no_workaround():
    f = lambda x: ((x > 0).any(), (x > 0).all(), (x > 0).any(1), (x > 0).all(1))
    assert_matches(f, (torch.randn(2, 3),), (torch.randn(2, 0),), dynamic=[{1: "n"}], target="onnx")


@pytest.mark.parametrize("opset", [13, 17, 18, 20])
def test_gelus_that_share_their_half(opset):
    def f(x):
        half = 0.5 * x
        by_hand = half * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
        return by_hand + half, F.gelu(x) + F.gelu(x, approximate="tanh")

    assert_matches(f, (torch.randn(2, 3),), opset_version=opset)
    assert_matches(lambda x: f(x + 1), (torch.randn(2, 3),), opset_version=opset)


def test_a_model_that_returns_none_loads():
    program = export(lambda x: None, (torch.ones(2),))
    assert program(torch.ones(2)) == ()
    for runtime in (runtimes.oldest, runtimes.openvino):
        assert runtime(program.model_proto, [[torch.ones(2).numpy()]]) == [[0]]


@pytest.mark.parametrize(
    ("conv", "pool"), [((7, 2, 3), (3, 2, 1)), ((3, 1, 1), (2, 2, 0)), ((3, 1, 1), (3, 2, 1))]
)
@pytest.mark.parametrize("channels", [16, 48])
def test_a_classifier_keeps_nan_from_any_pixel_through_a_plain_max_pool(conv, pool, channels):
    nn = torch.nn
    stem = nn.Conv2d(1, channels, *conv), nn.ReLU(), nn.MaxPool2d(*pool)
    model = nn.Sequential(*stem, nn.Conv2d(channels, 8, 3, 2, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
    program = export(model, (torch.randn(2, 1, 9, 9),), [AXES])
    assert "AveragePool" not in op_types(program)
    one_nan_each = lambda n: (torch.ones(n * n, n * n).fill_diagonal_(math.nan).view(-1, 1, n, n),)
    for runtime in (runtimes.installed, runtimes.oldest):
        runtimes.assert_runs_alike(runtime, program, model, *map(one_nan_each, range(9, 21)))


def test_ratios_of_sizes_round_as_python_does():
    def f(x):
        n, factors = x.size(0), (0.7, 1.3, 0.1, 0.35, 2 / 3, 1.1, 0.5)
        return [(int(y), math.floor(y), math.ceil(y)) for y in (n / 7, *(n * c for c in factors))]

    assert_matches(f, *((torch.ones(n),) for n in range(5, 400)), dynamic=[{0: "n"}])


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.bfloat16])
def test_empty_results_keep_their_shape(dtype):
    f, args = lambda x: (x * 2, x.new_zeros(2, 0), x.sort(0)[1], x.sum(0)), (torch.ones(0, 3, dtype=dtype),)
    program = assert_matches(f, args)
    if dtype != torch.bfloat16:  # which NumPy cannot hand over
        runtimes.assert_runs_alike(runtimes.openvino, program, Function(f), args)


@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_padding_only_when_needed_takes_no_branch(mode):
    def f(x):
        if (extra := 6 - x.size(2)) > 0:
            x = F.pad(x, (0, extra), mode)
        return x * 2

    program = assert_matches(f, *((torch.randn(2, 3, n),) for n in (5, 4, 6, 9)), dynamic=[{2: "n"}])
    assert oddities(program) == []
