import pytest

from torchlib.authoring import TAny, op, torch_op
from torchlib.testing.fuzzing.__main__ import fuzz
from torchlib.testing.fuzzing.judging import Verdict, shrink
from torchlib.testing.fuzzing.programs import Program, generate


@pytest.mark.parametrize("start", range(0, 200, 50))
def test_random_programs_match_eager(start):
    findings = [*map(fuzz, range(start, start + 50))]
    assert [finding.message for finding in findings if finding.is_failure] == []
    assert sum(finding.matched for finding in findings) > 100


def test_odd_seeds_write_branches_and_loops():
    text = "".join(generate(seed).source for seed in range(1, 40, 2))
    assert all(word in text for word in ("elif", "while", "enumerate", "break", "continue", "append"))


def test_a_seed_gives_one_program():
    assert generate(7) == generate(7) != generate(8)


def test_a_planted_fault_is_found_and_shrunk():
    @torch_op("aten::neg")
    def forgets_the_sign(self: TAny) -> TAny:
        return op.Identity(self)

    statements = ["a = x + 1", "b = x[1:]", "c = -a", "d = b * 2"]
    program = Program({"x": ("float32", ("n",))}, {"n": 4}, statements, ["d", "c"], 20)
    smallest, finding = shrink(program, [{"n": 6}])
    assert (finding.verdict, smallest.statements, smallest.results) == (
        Verdict.WRONG,
        ["a = x + 1", "c = -a"],
        ["c"],
    )
