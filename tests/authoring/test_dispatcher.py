"""One test for each dispatch rule, on custom ops whose overloads reveal which one ran."""

from collections.abc import Sequence
from typing import TypeVar

import onnxscript
import pytest
import torch
from onnxscript import DOUBLE, FLOAT, INT64, opset18

import torchlib
from tests.helpers import ENTRY_POINTS, assert_matches, export, op_types
from torchlib import op, torch_op
from torchlib.authoring import COMMON, TAny, TComplex, TFloat, TInt, TReal, Value, cast, matching, registry
from torchlib.authoring.dispatcher import _choose, dispatch, recording
from torchlib.authoring.scripting import compile_script
from torchlib.graph.builder import Builder
from torchlib.testing import reach

LIBRARY = torch.library.Library("rules", "DEF")
LIBRARY.define(
    "f(Tensor x, Tensor? bias=None, *, str? mode=None, Scalar alpha=1, bool fresh=False) -> Tensor"
)
LIBRARY.impl(
    "f",
    lambda x, bias=None, mode=None, alpha=1, fresh=False: x * alpha + (0 if bias is None else bias),
    "CompositeExplicitAutograd",
)
f = torch.ops.rules.f


def chosen(dtype=torch.float32, opset=20, **kwargs):
    with Builder(opset).active() as builder, recording() as used:
        x = cast(builder.input(dtype.to_real(), (2,)), dtype)
        assert dispatch("rules::f", (x,), kwargs).dtype == dtype
    return used[0].name


def register_plain():
    @torch_op("rules::f")
    def plain(x: TFloat) -> TFloat:
        return op.Identity(x)


def test_every_builtin_overload_fits_its_schema_and_compiles():
    overloads = reach.overloads(["torchlib.ops."])
    assert overloads
    for overload in overloads:
        registry.check(overload, registry.overloads_of(overload.op_name))
        assert not overload.scripted or compile_script(overload.function).outputs


def test_rule_1_an_overload_without_the_attribute_is_no_candidate():
    register_plain()
    with pytest.raises(torchlib.DispatchError, match="no parameter for mode"):
        chosen(mode="floor")
    with pytest.raises(torchlib.DispatchError, match="no parameter for bias"):
        chosen(bias=1.0)


@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_rule_2_an_optional_input_accepts_none(entry):
    @torch_op(f.default, trace_only=True)
    def biased(x: TFloat, bias: TFloat | None) -> TFloat:
        return x if bias is None else x + bias

    assert_matches(lambda x: (f(x), f(x, None), f(x, x)), (torch.randn(3),), entry=entry)


def test_rule_3_an_absent_attribute_takes_the_overloads_default():
    @torch_op("rules::f")
    def moded(x: TFloat, mode: str = "negate") -> TFloat:
        if mode == "negate":
            x = -x
        return x

    x = torch.randn(3)
    program = export(lambda x: (f(x), f(x, mode="keep")), (x,))
    torch.testing.assert_close(program(x), (-x, x))
    assert "If" not in op_types(program)


def test_rule_4_none_counts_as_absent():
    seen = []

    def note(x, mode):
        seen.append(mode)
        return x

    @torch_op("rules::f")
    def moded(x: TFloat, mode: str = "default") -> TFloat:
        return note(x, mode)

    assert chosen(mode=None) == "moded"
    assert seen == ["default"]
    register_plain()
    assert (chosen(mode=None), chosen(), chosen(mode="a")) == ("plain", "plain", "moded")


def test_rule_5_a_keyword_at_its_schema_default_is_harmless():
    register_plain()
    assert chosen(fresh=False, alpha=1) == "plain"
    with pytest.raises(torchlib.DispatchError, match="fresh"):
        chosen(fresh=True)


def test_rule_6_the_nearest_match_needs_lossless_conversions():
    @torch_op("rules::f")
    def single(x: FLOAT, alpha: float = 1.0) -> FLOAT:
        return x * alpha

    assert chosen(torch.float16, alpha=2) == "single"
    for dtype in (torch.float64, torch.int32):
        with pytest.raises(torchlib.DispatchError, match="accepts float32"):
            chosen(dtype)

    @torch_op("rules::f")
    def double(x: DOUBLE, alpha: float = 1.0) -> DOUBLE:
        return x * alpha

    assert [chosen(d) for d in (torch.bfloat16, torch.float32, torch.float64)] == [
        "single",
        "single",
        "double",
    ]


def test_rule_6_scalars_are_not_squeezed_through_float32():
    @torch_op("rules::f")
    def scaled(x: TReal, alpha: float = 1.0) -> TReal:
        return x * alpha * 1

    scale = lambda n, x: (f(n, alpha=2**53 + 1), f(x, alpha=0.1))
    assert_matches(scale, (torch.tensor([1, -3]), torch.randn(3, dtype=torch.float64)), tolerance=0)


def test_rule_7_the_error_lists_every_mismatch_of_every_overload():
    register_plain()

    @torch_op("rules::f")
    def counted(x: INT64, alpha: int) -> INT64:
        return x * alpha

    with pytest.raises(torchlib.DispatchError) as caught:
        chosen(torch.bool, alpha=0.5, fresh=True)
    _, first, second = str(caught.value).splitlines()
    assert all(part in first for part in ("plain", "x is bool", "alpha", "fresh"))
    assert all(
        part in second for part in ("counted", "x is bool", "alpha is float, but it accepts int", "fresh")
    )


def test_decisions_are_cached_and_messages_are_lazy(monkeypatch):
    register_plain()
    torch_op("rules::f", when={"mode": "a"}, trace_only=True)(lambda x: x)
    monkeypatch.setattr(matching.Match, "explain", lambda _: pytest.fail("formatted"))
    chosen()
    misses = _choose.cache_info().misses
    chosen()
    assert _choose.cache_info().misses == misses


def test_overloads_differ_by_value_by_kind_and_by_opset():
    register_plain()

    @torch_op("rules::f", when={"mode": ("a", "b")})
    def lettered(x: TFloat) -> TFloat:
        return -x

    @torch_op("rules::f", since=21)
    def recent(x: TFloat) -> TFloat:
        return -x

    @torch_op("rules::f")
    def imaginary(x: TComplex) -> TComplex:
        return -x

    assert [chosen(mode="b"), chosen(opset=21), chosen(), chosen(torch.complex64)] == [
        "lettered",
        "recent",
        "plain",
        "imaginary",
    ]


def test_inputs_that_share_a_variable_must_agree():
    @torch_op("rules::f")
    def biased(x: TAny, bias: TAny) -> TAny:
        return x + bias

    with pytest.raises(torchlib.ExportError, match="must match"):
        export(f, (torch.ones(2), torch.ones(2, dtype=torch.int64)))


def wrong_name(x: TFloat, beta: float) -> TFloat: ...
def wrong_type(x: TFloat, mode: Sequence[int]) -> TFloat: ...
def no_tensor(alpha: float) -> TFloat: ...


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("aten::no_such_op", wrong_name, "there is no op"),
        ("aten::add.Tensr", wrong_name, "overloads of add are"),
        ("relu", wrong_name, "not of the form"),
        ("rules::f", wrong_name, "no argument 'beta'"),
        ("rules::f", wrong_type, "'mode' is declared as a list of int"),
        ("rules::f", no_tensor, "lacks the required argument 'x'"),
    ],
)
def test_a_wrong_declaration_is_a_clear_error(name, function, message):
    with pytest.raises(torchlib.RegistrationError, match=message):
        torch_op(name)(function)


def test_ambiguous_overloads_are_an_error_but_redefinition_is_not():
    register_plain()
    register_plain()
    with pytest.raises(torchlib.RegistrationError, match="twin and plain are ambiguous"):

        @torch_op("rules::f")
        def twin(x: TReal) -> TReal:
            return -x


@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_a_user_overrides_a_builtin_op(entry):
    @torch_op("aten::relu")
    def negated(self: TFloat) -> TFloat:
        return -self

    x = torch.randn(3)
    torch.testing.assert_close(export(torch.relu, (x,), entry=entry)(x), (-x,))


@onnxscript.script()
def doubled(x: FLOAT) -> FLOAT:
    return opset18.Add(x, x)


TOnnx = TypeVar("TOnnx", bound=FLOAT | DOUBLE)


@pytest.mark.parametrize("trace_only", [False, True])
def test_bodies_may_use_onnx_scripts_own_opsets_and_functions(trace_only):
    @torch_op("rules::f", trace_only=trace_only)
    def halved(x: TOnnx) -> TOnnx:
        return opset18.Mul(doubled(x), 0.5)

    assert "CastLike" not in op_types(assert_matches(f, (torch.randn(3),)))


@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_scripted_control_flow_on_tensors(entry):
    @torch_op("rules::f", promote=COMMON)
    def repeated(x: TInt, alpha: int) -> TInt:
        total = x * 0
        for _ in range(alpha):
            if op.ReduceSum(x, keepdims=0) != 0:
                total = total + x
        return total

    program = assert_matches(
        lambda x: f(x, alpha=3), (torch.tensor([1, 2]),), (torch.tensor([0, 0]),), entry=entry
    )
    assert {"If", "Loop"} <= set(op_types(program))


def test_a_result_of_the_wrong_dtype_or_rank_is_an_error():
    @torch_op("rules::f", trace_only=True)
    def faulty(x: Value, fresh: bool = False) -> Value:
        return x[None] if fresh else cast(x, torch.int32)

    for fresh in (False, True):
        with pytest.raises(torchlib.ExportError, match=r"where PyTorch gives float32\[3\]"):
            export(lambda x, fresh=fresh: f(x, fresh=fresh), (torch.randn(3),))
