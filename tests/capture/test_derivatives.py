"""Derivatives that `forward` takes are part of the graph."""

import pytest
import torch

import torchlib
from tests.helpers import Function, assert_matches, export

nn, F, R, func = torch.nn, torch.nn.functional, torch.randn, torch.func
torch.manual_seed(0)
NET = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 8), nn.SiLU(), nn.Linear(8, 2))
POINTS = [(R(n, 3),) for n in (4, 7, 1)]


def gradient(function, order=1):
    @torch.enable_grad()
    def model(x):
        x = x.detach().requires_grad_()
        y = function(x)
        for _ in range(order):
            (y,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
        return y.detach()

    return model


@torch.enable_grad()
def by_backward(x):
    x = x.detach().requires_grad_()
    NET.zero_grad()
    NET(x).square().sum().backward()
    return x.grad


class Snap(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.round()

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0] / g.shape[0]


@torch.enable_grad()
def through_a_branch(x):
    x = x.detach().requires_grad_()
    y = NET(x) if x.sum() > 0 else x.square()
    return torch.autograd.grad(y.sum(), x)[0]


@torch.enable_grad()
def through_a_choice_of_leaves(x):
    a, b = (y.detach().requires_grad_() for y in (x, x * 2))
    y = (a if x.sum() > 0 else b).square() + a
    return torch.autograd.grad(y.sum(), a)[0], y


@pytest.mark.parametrize(
    "function",
    [
        gradient(NET),
        gradient(NET, order=2),
        gradient(lambda x: (x[:, None] - x[None]).square().sum(-1).add(1).sqrt()),
        gradient(lambda x: torch.cat([x[1:, :2].exp(), x[torch.arange(len(x)) // 2, 1:]]).norm(dim=-1)),
        gradient(Snap.apply),
        by_backward,
        through_a_branch,
        through_a_choice_of_leaves,
        func.grad(lambda x: NET(x).square().sum()),
        func.vmap(func.jacrev(NET)),
        func.vmap(func.hessian(lambda x: NET[:3](x).sum())),
        lambda x: torch.autograd.functional.jacobian(NET, x),
        lambda x: torch.autograd.functional.hessian(lambda x: NET[:3](x).sum(), x[0]),
        lambda x: func.jvp(NET, (x,), (x.cos(),))[1],
        lambda x: torch.autograd.functional.jacobian(lambda x: NET(x).sum(0), x),
    ],
)
def test_a_derivative_holds_at_other_sizes(function):
    assert_matches(function, *POINTS, (-POINTS[0][0],), dynamic=[{0: "n"}], tolerance=1e-4)


BLOCK = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval()
LAYERS = [
    nn.Conv2d(4, 2, 3, stride=2, padding=1),
    nn.Conv2d(4, 4, (3, 2), dilation=2, groups=2),
    nn.ConvTranspose2d(4, 2, 3, stride=2, padding=1, output_padding=1),
    nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 2, 3), nn.MaxPool1d(2)),
    nn.Sequential(nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
    nn.Sequential(nn.GroupNorm(2, 4), nn.GELU(), nn.AvgPool2d(3, 2, 1, count_include_pad=False)),
    nn.Sequential(nn.ReflectionPad2d(1), nn.LeakyReLU(), nn.AdaptiveAvgPool2d((2, 3))),
    nn.Sequential(nn.Softplus(), nn.Upsample(scale_factor=2), nn.AdaptiveAvgPool2d(1)),
    nn.Sequential(nn.Upsample(scale_factor=1.5, mode="bilinear"), nn.Softmax(1)),
    Function(lambda x: BLOCK(x.flatten(2).mT)),
]


@pytest.mark.parametrize("layer", LAYERS)
def test_the_backward_pass_of_a_layer(layer):
    inputs = [(R(batch, 4, *picture),) for batch, *picture in ((2, 8, 6), (3, 7, 9), (1, 6, 5))]
    assert_matches(gradient(layer.eval()), *inputs, dynamic=[{0: "b", 2: "h", 3: "w"}], tolerance=1e-3)


@pytest.mark.parametrize("layer", LAYERS[:3])
def test_the_gradients_of_a_convolution_s_weights(layer):
    model = torch.enable_grad()(lambda x: torch.autograd.grad(layer(x).sin().sum(), [*layer.parameters()]))
    assert_matches(model, (R(2, 4, 8, 6),), (R(2, 4, 8, 6),), tolerance=1e-3)


def test_an_export_leaves_no_gradient_behind():
    model = Function(by_backward)
    model.net = NET
    NET.zero_grad()
    export(model, POINTS[0])
    assert [parameter.grad for parameter in NET.parameters()] == [None] * 6


def test_a_derivative_through_a_loop_is_refused():
    def halved(x):
        while x.abs().sum() > 1:
            x = x / 2
        return x

    with pytest.raises(torchlib.CaptureError, match="a derivative or a vmap would have to pass through it"):
        export(gradient(halved), POINTS[0])
