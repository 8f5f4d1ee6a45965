"""BERT, a Llama-style decoder and a ResNet at each opset."""

import functools

import onnx
import pytest
import torch
import transformers
from torch.utils import _pytree as pytree

import torchlib
from benchmarks.models import image_case, llama, text_case
from tests.helpers import assert_matches, op_types
from torchlib.authoring import from_pair, op, to_pair
from torchlib.graph.signatures import NEWEST_OPSET

OPSETS = [13, 17, 18, 20, 23, NEWEST_OPSET]


def bert():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2}
    return text_case(transformers.BertModel(transformers.BertConfig(vocab_size=500, **sizes)))


def resnet():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 2])
    return image_case(transformers.ResNetForImageClassification(config), resizable=True)


MODELS = {"bert": bert, "llama": lambda: llama(layers=1), "resnet": resnet}


@functools.cache
def built(name):
    case = MODELS[name]()
    return case, functools.partial(
        torchlib.export, case.model, case.inputs(2, 7), dynamic_shapes=case.dynamic_shapes
    )


def expected(case, inputs):
    with torch.no_grad():
        return tuple(pytree.tree_leaves(case.model(*inputs)))


@pytest.mark.parametrize("opset", OPSETS)
@pytest.mark.parametrize("name", MODELS)
def test_each_opset_is_emitted_directly(name, opset):
    case, export = built(name)
    program = export(opset_version=opset)
    proto = program.model_proto
    onnx.checker.check_model(proto, full_check=True)
    assert [(entry.domain, entry.version) for entry in proto.opset_import] == [("", opset)]
    assert proto.ir_version == onnx.helper.find_min_ir_version_for(proto.opset_import)
    for inputs in (case.inputs(3, 11), case.inputs(1, 1)):
        torch.testing.assert_close(program(*inputs), expected(case, inputs), rtol=1e-4, atol=1e-4)
    if name == "llama":
        assert ({"Attention", "RMSNormalization", "RotaryEmbedding"} <= set(op_types(program))) == (
            opset >= 23
        )


def test_a_decoder_starts_from_an_empty_cache():
    case, export = built("llama")
    ids, mask, past = case.inputs(2, 4)
    inputs = ids, mask[:, :4].contiguous(), pytree.tree_map(lambda x: x[:, :, :0], past)
    torch.testing.assert_close(export()(*inputs), expected(case, inputs), rtol=1e-4, atol=1e-4)


def test_chosen_function_ops_are_expanded():
    model = torch.nn.Sequential(torch.nn.LayerNorm(6), torch.nn.GELU(), torch.nn.GELU("tanh"))
    program = assert_matches(
        model, (torch.randn(2, 6) + 20,), expand=["LayerNormalization", "Gelu"], tolerance=1e-5
    )
    assert not {"LayerNormalization", "Gelu"} & set(op_types(program))
    with pytest.raises(ValueError, match="Conv"):
        torchlib.export(model, (torch.randn(2, 6),), expand=["Conv"])


def test_an_op_that_is_too_new_names_the_lowest_opset_that_works():
    @torch.library.custom_op("opsets::spectrum", mutates_args=())
    def spectrum(x: torch.Tensor) -> torch.Tensor:
        return torch.fft.fft(x)

    spectrum.register_fake(lambda x: torch.empty_like(x))
    torchlib.torch_op("opsets::spectrum", trace_only=True)(lambda x: from_pair(op.DFT(to_pair(x))))
    args = (torch.randn(1, 4, dtype=torch.complex64),)
    with pytest.raises(torchlib.ExportError, match="DFT needs opset 17"):
        assert_matches(spectrum, args, opset_version=13)
    assert_matches(spectrum, args, opset_version=17)


def test_empty_tensors_keep_their_shape_at_opset_13():
    fold = lambda x: x.reshape(x.shape[1], 2, x.shape[0], x.shape[2] // 2).tril()
    axes = [{0: "a", 1: "b"}]
    assert_matches(
        fold,
        (torch.randn(2, 3, 4),),
        (torch.randn(0, 3, 4),),
        (torch.randn(0, 0, 4),),
        dynamic=axes,
        opset_version=13,
    )
