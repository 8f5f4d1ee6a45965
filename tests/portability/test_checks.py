"""A run-time check fails in every runtime, also after `program.optimize()`."""

import pytest
import torch

from tests.helpers import Function, assert_matches, export
from tests.portability import runtimes

R = torch.randn


def on_a_size(x):
    assert x.shape[0] > 4
    return x.reshape(-1) * 2


def on_a_value(x):
    torch._assert_async((x > -100).all())
    return x


CASES = {
    "size": (on_a_size, [{0: "n"}], (R(6, 2),), (R(3, 2),)),
    "value": (on_a_value, None, (R(6, 2),), (R(6, 2) - 200,)),
    "one name": (torch.add, [{0: "n"}, {0: "n"}], (R(3, 2), R(3, 2)), (R(3, 2), R(1, 2))),
}


@pytest.mark.parametrize("is_optimised", [False, True])
@pytest.mark.parametrize("runtime", [runtimes.installed, runtimes.oldest, runtimes.openvino])
@pytest.mark.parametrize("name", CASES)
def test_a_check_fails_everywhere(name, runtime, is_optimised):
    function, dynamic, good, bad = CASES[name]
    program = export(function, good, dynamic)
    if is_optimised:
        program.optimize()
    runtimes.assert_runs_alike(runtime, program, Function(function), good)
    with pytest.raises(RuntimeError, match="check failed"):
        runtime(program.model_proto, [[x.numpy() for x in bad]])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.bool, torch.uint8, torch.complex64])
def test_an_input_of_any_dtype_carries_a_check(dtype):
    square = lambda n: ((R(n, n) > 0).to(dtype),)
    program = assert_matches(lambda x: x * 3, square(3), square(2), dynamic=[{0: "n", 1: "n"}])
    with pytest.raises(Exception, match="one name"):
        program(torch.ones(2, 3, dtype=dtype))


@pytest.mark.parametrize("count", [1, 2])
def test_a_check_survives_an_empty_output(count):
    def f(x):
        assert x.shape[0] < 5
        return (x.new_zeros(0, 2), x.new_ones(1))[:count]

    program = assert_matches(f, (R(3),), dynamic=[{0: "n"}])
    with pytest.raises(Exception, match="check failed"):
        program(R(7))
