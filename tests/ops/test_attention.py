import onnx
import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as attend

from tests.helpers import ENTRY_POINTS, assert_matches, export, op_types

R = torch.randn


def _decoder_inputs(batch, queries, keys):
    mask = R(batch, 1, 1, keys) > 0
    mask[:1] = False
    return R(batch, queries, 4, 8), R(batch, keys, 2, 8), R(batch, keys, 2, 8), mask


@pytest.mark.parametrize("opset", [20, 23])
def test_shared_heads_are_not_copied_and_blind_queries_give_zeros(opset):
    def repeat(x):
        return x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)

    def f(q, k, v, mask):
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        lowest = torch.where(mask, 0.0, torch.finfo(q.dtype).min)
        return (
            attend(q, repeat(k), repeat(v), mask),
            attend(q, k, v, lowest, enable_gqa=True),
            attend(q, k * 2, v, mask.float().log(), scale=-0.2, enable_gqa=True),
            attend(q, k, v, is_causal=True, enable_gqa=True),
        )

    keys = {0: "batch", 1: "keys"}
    program = assert_matches(
        f,
        *(_decoder_inputs(*sizes) for sizes in [(2, 3, 5), (3, 7, 4), (1, 1, 6)]),
        dynamic=[{0: "batch", 1: "queries"}, keys, keys, {0: "batch", 3: "keys"}],
        opset_version=opset,
    )
    assert op_types(program).count("Attention") == (4 if opset >= 23 else 0)
    assert "IsNaN" not in op_types(program)
    made = (y for node in program.model.graph if node.op_type != "Unsqueeze" for y in node.outputs)
    assert all(len(y.shape) < 5 for y in made)


def test_transformer_modules():
    class Both(nn.Module):
        def __init__(self):
            super().__init__()
            self.transformer = nn.Transformer(8, 2, 1, 1, 16, batch_first=True)
            self.attention = nn.MultiheadAttention(8, 2, add_bias_kv=True, kdim=8, batch_first=True)

        def forward(self, x, padding):
            future = nn.Transformer.generate_square_subsequent_mask(x.size(1))
            return self.transformer(x, x, tgt_mask=future, tgt_is_causal=True), self.attention(
                x, x, x, padding
            )

    inputs = [(R(b, n, 8), torch.ones(b, n, dtype=torch.bool).triu(2)) for b, n in [(2, 5), (3, 7)]]
    assert_matches(Both().eval(), *inputs, dynamic=({0: "batch", 1: "length"},) * 2)


@pytest.mark.parametrize("opset", [20, 23])
def test_onnx_ops_pass_through(opset):
    def f(q, k, past, cos, mask):
        q = torch.onnx.ops.rotary_embedding(q, cos, cos.flip(-1), interleaved=True)
        return torch.onnx.ops.attention(q, k, k, mask, past, past)[:3]

    inputs = R(2, 4, 3, 8), R(2, 2, 3, 8), R(2, 2, 2, 8), R(2, 3, 4), torch.arange(5)[None] > 1
    program = assert_matches(f, inputs, opset_version=opset)
    assert ({"Attention", "RotaryEmbedding"} <= set(op_types(program))) == (opset >= 23)


@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_symbolic_nodes(entry):
    def f(x, k):
        values, indices = torch.onnx.ops.symbolic_multi_out(
            "TopK", (x, k), {"axis": 1}, dtypes=(x.dtype, torch.int64), shapes=[(x.size(0), 2)] * 2
        )
        attributes = {"alpha": 0.5}
        return indices, torch.onnx.ops.symbolic(
            "com.microsoft::QuickGelu",
            (values,),
            attributes,
            dtype=x.dtype,
            shape=values.shape,
            version=1,
            metadata_props={"note": "kept"},
        )

    program = export(f, (R(3, 5), torch.tensor([2])), [{0: "rows"}, None], entry)
    onnx.checker.check_model(program.model_proto)
    x = R(4, 5)
    values, indices = x.topk(2)
    torch.testing.assert_close(
        tuple(program(x, torch.tensor([2]))), (indices, values * (values / 2).sigmoid())
    )
    assert [node.metadata_props["note"] for node in program.model.graph if node.domain] == ["kept"]
