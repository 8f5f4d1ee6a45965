import pytest

from tools.scaffold import main, scaffold
from torchlib.authoring.registry import overloads_of


@pytest.mark.parametrize(
    "name",
    [
        "lerp.Tensor",
        "convolution",
        "index.Tensor",
        "uniform",
        "topk",
        "randint.low",
        "contiguous",
        "sum.dim_IntList",
        "split.Tensor",
        "max_pool2d",
        "linalg_vector_norm",
        "scaled_dot_product_attention",
    ],
)
def test_the_scaffold_fits_the_schema(name):
    exec(scaffold(name), {"__name__": "scaffolded"})  # registration checks it against the schema
    assert overloads_of(f"aten::{name}")[-1].function.__module__ == "scaffolded"


def test_types_and_options():
    assert '@torch_op("aten::lerp.Scalar", promote=COMMON)' in scaffold("aten::lerp.Scalar")
    assert "(self: TAny, dim: int, index: Int64) -> TAny:" in scaffold("index_select")
    assert "size: Sequence[Size]" in scaffold("view")


def test_a_misspelt_op_gets_a_suggestion(capsys):
    with pytest.raises(SystemExit):
        main(["index_selct"])
    assert "did you mean aten::index_select" in capsys.readouterr().err
