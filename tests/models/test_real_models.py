import pytest

from benchmarks.models import REAL_MODELS
from tests.helpers import assert_matches


@pytest.mark.parametrize(
    ("name", "entry"), [*((name, "direct") for name in REAL_MODELS), ("minilm", "table"), ("llama", "table")]
)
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
