"""TorchScript, eager int8 modules and sparse matrices."""

import pytest
import torch

import torchlib
from tests.helpers import Function, assert_matches, export, op_types

pytestmark = pytest.mark.filterwarnings("ignore")
nn, R, N = torch.nn, torch.randn, [{0: "n"}]
ROWS = [(R(n, 4),) for n in (3, 6, 1)]


def gate(x: torch.Tensor, width: int = 2):
    for i in range(x.size(0)):
        if x[i].sum() > 0:
            x = x + i
    while x.abs().max() > 2:
        x = x / 2
    return x[:, :width].to(torch.float64).tanh() / x.shape[0], torch.zeros(x.shape, dtype=x.dtype)


def count(x: torch.Tensor) -> int:
    return x.size(0) * 2


class Flat(nn.Sequential):
    def forward(self, x):
        return super().forward(x.view(x.size(0), -1)) * x.size(0)


def layers():
    return nn.Linear(4, 5), nn.BatchNorm1d(5), nn.GELU(), nn.Dropout(), nn.LayerNorm(5)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.jit.script(gate),
        lambda: lambda x: x * torch.jit.script(count)(x),
        lambda: torch.jit.script(nn.Sequential(*layers()).eval()),
        lambda: torch.jit.freeze(torch.jit.script(nn.Sequential(*layers()).eval())),
        lambda: torch.jit.trace(Flat(*layers()).eval(), ROWS[0]),
        lambda: torch.jit.script(nn.GRUCell(4, 3).eval()),
    ],
)
def test_torchscript_holds_at_other_sizes(make):
    assert_matches(Function(make()), *ROWS, dynamic=[N], tolerance=1e-4)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.quant, self.dequant = torch.ao.quantization.QuantStub(), torch.ao.quantization.DeQuantStub()
        self.conv, self.norm, self.relu = nn.Conv2d(2, 2, 3, padding=1), nn.BatchNorm2d(2), nn.ReLU()
        self.skip, self.pool = torch.ao.nn.quantized.FloatFunctional(), nn.MaxPool2d(2)
        self.line, self.head = nn.Conv1d(2, 2, 2), nn.Sequential(nn.Linear(16, 3), nn.ReLU(inplace=True))

    def forward(self, x):
        x = self.quant(x)
        x = self.pool(self.skip.add_relu(x, self.relu(self.norm(self.conv(x)))))
        return self.dequant(self.head(self.line(torch.flatten(x, 2)).reshape(x.size(0), -1)))


def test_a_statically_quantised_model():
    torch.manual_seed(0)
    model = torch.ao.quantization.fuse_modules(Residual().eval(), ["conv", "norm", "relu"])
    model.qconfig = torch.ao.quantization.get_default_qconfig(torch.backends.quantized.engine)
    (model := torch.ao.quantization.prepare(model))(R(64, 2, 6, 6))
    model = torch.ao.quantization.convert(model)
    step = model.head[0].scale  # a value within one rounding of a tie may land on the next level
    program = assert_matches(model, (R(2, 2, 6, 6),), (R(5, 2, 6, 6),), dynamic=N, tolerance=1.01 * step)
    stored = {name: str(x.dtype) for name, x in program.model.graph.initializers.items()}
    assert (stored["conv.weight"], "QuantizeLinear" in op_types(program)) == ("INT8", True)


@pytest.mark.parametrize("dtype", [torch.qint8, torch.float16])
def test_a_dynamically_quantised_model(dtype):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2)).eval()
    model = torch.ao.quantization.quantize_dynamic(model, {nn.Linear}, dtype)
    assert_matches(model, *ROWS, (torch.zeros(2, 4),), dynamic=N, tolerance=1e-4)


@pytest.mark.parametrize("layer", [nn.LSTM(4, 3), nn.GRU(4, 3, 2, batch_first=True, bidirectional=True)])
def test_a_dynamically_quantised_recurrent_layer(layer):
    torch.manual_seed(0)
    layer.reset_parameters()
    model = torch.ao.quantization.quantize_dynamic(nn.Sequential(layer).eval())
    assert_matches(model, (R(5, 2, 4),), (R(7, 3, 4),), dynamic=[{0: "a", 1: "b"}], tolerance=1e-4)


def test_a_model_from_quantisation_aware_training():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 3))
    model.qconfig = torch.ao.quantization.get_default_qat_qconfig(torch.backends.quantized.engine)
    (model := torch.ao.quantization.prepare_qat(model))(R(9, 4))
    with pytest.raises(torchlib.CaptureError, match="observers are still on"):
        export(model.eval(), ROWS[0])
    assert_matches(model.apply(torch.ao.quantization.disable_observer), *ROWS, dynamic=N, tolerance=1e-4)


MATRIX = R(5, 4).relu()


@pytest.mark.parametrize("matrix", [MATRIX.to_sparse(), MATRIX.to_sparse_csr()])
@pytest.mark.parametrize(
    "use",
    [
        lambda a, x: torch.sparse.mm(a, x.T),
        lambda a, x: a @ x.T + a.to_dense().sum() + a.shape[0],
        lambda a, x: x @ (a * 2).t() + nn.functional.linear(x[None], a),
        lambda a, x: torch.addmm(x[:, 0], a, x.T, beta=2),
    ],
)
def test_a_sparse_matrix_of_the_model(matrix, use):
    assert_matches(lambda x: use(matrix, x), *ROWS, dynamic=N)


def test_a_sparse_tensor_made_from_the_inputs():
    def model(x):
        places = torch.stack([x.argmax(1), x.argmin(1)])
        made = torch.sparse_coo_tensor(places, x[:, 0], (4, 4))
        return made.to_dense(), torch.sparse.mm(made.coalesce(), x.T)

    assert_matches(model, *ROWS, dynamic=N)


def test_what_a_sparse_tensor_cannot_do_is_refused():
    model = lambda x: torch.sparse_coo_tensor(x.argmax(1)[None], x[:, 0], (4,)).coalesce().values()
    with pytest.raises(torchlib.CaptureError, match="values of a sparse tensor has no translation"):
        export(model, ROWS[0])
