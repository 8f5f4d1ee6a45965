import pytest
import torch

from benchmarks.models import REAL_MODELS
from tests.helpers import ENTRY_POINTS, assert_matches


@pytest.mark.parametrize("entry", ENTRY_POINTS)
@pytest.mark.parametrize("name", REAL_MODELS)
@torch.no_grad()  # which torch.onnx.export needs for T5
def test_matches_at_other_sizes(name, entry):
    case = REAL_MODELS[name]()
    program = assert_matches(
        case.model,
        case.inputs(2, 7),
        case.inputs(3, 11),
        case.inputs(1, 5),
        dynamic=case.dynamic_shapes,
        entry=entry,
        tolerance=1e-3,
    )
    assert program.model.graph.outputs[0].shape[0] == "batch"
