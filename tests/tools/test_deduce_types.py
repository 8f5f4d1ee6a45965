import pytest
import torch

from tools import deduce_types
from tools.deduce_types import contradictions, deduce
from torchlib.authoring import Bool, TAny, TFloat, TFloat2, TInt, TReal, dtypes, op, torch_op
from torchlib.authoring.registry import all_overloads, overloads_of


def test_every_annotation_holds():
    scripted = {overload.function: overload for overload in all_overloads() if overload.scripted}
    assert scripted
    assert [f"{o.name}: {text}" for o in scripted.values() for text in contradictions(o)] == []


def test_constraints_travel_along_the_body():
    def body(mask: TAny, x: TAny, y: TAny, other: TAny) -> TAny:
        return op.Where(mask, op.Sin(x), y + op.CastLike(other, y)), x < 0

    found = deduce(body)
    assert found["x"] is found["y"] is found["result 0"]
    assert found["x"].allowed == dtypes.FLOATS
    assert found["mask"].allowed == found["result 1"].allowed == dtypes.BOOL
    assert found["other"].allowed == deduce_types.REAL


def test_a_number_does_not_tie_its_users_together():
    def body(x: TAny, y: TAny, scale: float) -> TAny:
        return x * scale, y * scale, op.Cast(x, to=torch.int32)

    found = deduce(body)
    assert found["x"] is not found["y"]
    assert found["result 2"].allowed == {torch.int32}


def test_branches_and_loops_tie_values_together():
    def body(x: TAny, y: TAny, flag: Bool, count: int) -> TAny:
        if flag:
            total = x
        else:
            total = y
        for _ in range(count):
            total = op.Sqrt(total)
        return total

    found = deduce(body)
    assert found["x"] is found["y"] is found["result 0"]
    assert found["y"].allowed == dtypes.FLOATS


def test_legalisation_adds_what_can_be_widened():
    def body(x: TAny) -> TAny:
        return op.Neg(x)

    assert torch.uint8 not in deduce(body)["x"].allowed
    assert torch.uint8 in deduce(body, legalised=True)["x"].allowed


def too_wide(self: TInt, other: TInt) -> TInt:
    return op.Sin(self) + other


def untied(self: TFloat, other: TFloat2) -> TFloat:
    return self + other


def wrong_result(self: TReal, other: TReal) -> TReal:
    return self < other


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (too_wide, "which the body cannot take"),
        (untied, "self and other have one dtype"),
        (wrong_result, "which the body cannot give"),
    ],
)
def test_a_false_annotation_is_found(function, complaint):
    torch_op("aten::atan2")(function)
    assert complaint in "\n".join(contradictions(overloads_of("aten::atan2")[-1]))


def test_command(capsys):
    torch_op("aten::atan2")(untied)
    deduce_types.main(["aten::atan2"])
    assert "untied\n  self = other = result 0: bfloat16" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        deduce_types.main(["aten::no_such_op"])
