"""Each kind of fault is caught, is called by its name, and costs only its own sample."""

import pytest
import torch

from tests.harness.faults import planted
from torchlib.capture.tracer.tracer import Tracer
from torchlib.testing import Outcome, assert_consistent, opinfo, pipeline, plant, skip, xfail
from torchlib.testing.catalog import Catalog
from torchlib.testing.settings import Pair, Settings
from torchlib.testing.sweep import sweep
from torchlib.testing.trial import Task
from torchlib.testing.workers import TIMEOUT, Pool

pytestmark = pytest.mark.usefixtures("triple")


def run(info, *rules, dtype="float32", mode="static", timeout=TIMEOUT, **options):
    settings = Settings(**options)
    with Pool(Catalog([info], rules), timeout=timeout) as pool:
        return sweep(pool, [Task(Pair(info.name, dtype, mode), settings)], settings)


def samples(*args, **options):
    return run(*args, **options).pairs[0].samples


def outcomes(*args, **options):
    return [sample.outcome for sample in samples(*args, **options)]


def is_faulty(sample):
    return sample.args[0] != ""


@pytest.mark.parametrize(
    ("fault", "outcome", "message"),
    [
        ("value", "wrong", "wrong values"),
        ("refusal", "refused", "not <today>"),
        ("bug", "bug", "KeyError: 'oops'"),
        ("runtime", "runtime-error", "Gather"),
        ("crash", "crash", "export died (SIGSEGV)"),
    ],
)
def test_a_fault_costs_one_sample(fault, outcome, message):
    before, faulty, after = samples(planted("", fault, ""))
    assert (before.outcome, faulty.outcome, after.outcome) == ("pass", outcome, "pass")
    assert message in faulty.message
    assert ("faults.py" in faulty.traceback) == (outcome == "bug")


def test_a_hang_is_stopped():
    (sample,) = samples(planted("hang"), timeout=5)
    assert sample.outcome == "crash"
    assert "hung" in sample.message


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda y: [y.double()], "wrong dtype"),
        (lambda y: [y[None]], "wrong shape"),
        (lambda y: [], "wrong number of outputs"),
    ],
)
def test_a_wrong_dtype_or_shape(monkeypatch, spoil, message):
    # Planted after the exporter, whose own checks would stop it.
    load = pipeline.load
    monkeypatch.setattr(pipeline, "load", lambda *args: lambda batch: spoil(*load(*args)(batch)))
    (sample,) = samples(planted(""))
    assert sample.outcome == "wrong"
    assert sample.message.startswith(message)


def test_float64_is_held_to_its_own_precision():
    assert outcomes(planted("float32"), dtype="float32") == ["pass"]
    assert outcomes(planted("float32"), dtype="float64") == ["wrong"]


@pytest.mark.parametrize(
    ("fault", "outcome"),
    [("baked size", "wrong"), ("baked check", "runtime-error"), ("empty", "runtime-error")],
)
def test_the_dynamic_mode_runs_at_other_sizes(fault, outcome):
    assert outcomes(planted(fault)) == ["pass"]
    sound, faulty = samples(planted("", fault), mode="dynamic")
    assert (sound.outcome, faulty.outcome) == ("pass", outcome)
    assert sound.other_sizes >= 10
    assert "when run on" in faulty.message


def test_sizes_that_the_capture_excludes_are_no_failure():
    # Eager takes any length, but the capture holds for even ones only, and Reshape fails on the others.
    halve = lambda x: x.reshape(2, x.shape[0] // 2) if x.shape[0] % 2 == 0 else x
    (sample,) = samples(opinfo("halve", halve, lambda make: [(make(6),)]), mode="dynamic")
    assert sample.outcome == "pass"
    assert sample.other_sizes == 2  # 12 and 0


def test_a_broadcast_dimension_is_captured():
    info = opinfo("mul", torch.mul, lambda make: [(make(5, 1), make(5)), (make(1, 0, 3), make(3))])
    assert [(s.outcome, s.other_sizes > 0) for s in samples(info, mode="dynamic")] == [("pass", True)] * 2


def test_the_extreme_mode_plants_nan():
    assert outcomes(planted("nan"), plant("triple"), mode="extreme") == ["pass", "wrong", "pass"]


def test_rejections_are_counted_apart():
    calls = lambda make: [(make(2), "eager"), (make(2), "export"), (make(2), "")]
    how = {"eager": lambda x: x.view(3), "export": lambda x: x if x.sum() > 0 else None, "": lambda x: x * 2}
    result = run(opinfo("picky", lambda x, key: how[key](x), calls))
    assert [s.outcome for s in result.pairs[0].samples] == ["rejected", "refused", "pass"]
    assert not result.ok
    result = run(opinfo("picky", lambda x, key: how[key](x), calls), exporter="program")
    assert [s.message.partition(":")[0] for s in result.pairs[0].samples] == ["eager", "torch.export", ""]
    assert result.counts == {Outcome.REJECTED: 2, Outcome.PASS: 1}
    assert result.ok


@pytest.mark.parametrize("mode", ["static", "dynamic"])
def test_a_crash_in_our_capture_is_not_a_rejection(monkeypatch, mode):
    assert outcomes(planted(""), mode=mode) == ["pass"]
    monkeypatch.setattr(Tracer, "call", lambda *_: 1 / 0)
    assert outcomes(planted(""), mode=mode) == ["refused"]


def test_a_dimension_that_becomes_static_is_a_failure():
    (sample,) = samples(
        opinfo("scaled", lambda x: x * len([*x]), lambda make: [(make(4, 3),)]), mode="dynamic"
    )
    assert sample.outcome == "runtime-error"
    assert sample.message.startswith("a dimension has become static")


def test_a_broken_generator_is_a_bug():
    assert outcomes(opinfo("broken", torch.neg, lambda make: [1 / 0])) == ["bug"]


@pytest.mark.parametrize(
    "options", [{"exporter": "table"}, {"exporter": "program"}, {"runtime": "reference"}, {"opset": 13}]
)
def test_other_paths(options):
    assert outcomes(planted("", "value"), **options) == ["pass", "wrong"]


def test_stock_does_not_use_our_translations():
    assert outcomes(planted(""), exporter="stock") == ["refused"]


def test_skip_applies_per_sample():
    rule = skip("triple", matcher=is_faulty, dtypes=[torch.float32], reason="undefined")
    assert outcomes(planted("", "value"), rule) == ["pass", "skip"]
    assert outcomes(planted("", "value"), rule, dtype="float64") == ["pass", "wrong"]


def test_xfail_accepts_only_the_failure_that_it_names():
    rules = [xfail("triple", "refused", "not <today>", reason="later")]
    found = outcomes(planted("refusal", "", "value", "runtime"), *rules)
    assert found == ["xfail", "stale-xfail", "wrong", "runtime-error"]
    assert outcomes(planted("refusal"), xfail("triple", "refused", "other words", reason="later")) == [
        "refused"
    ]


def test_a_stale_xfail_fails_the_run():
    rule = xfail("triple", "crash", "SIGSEGV", reason="later")
    assert run(planted("crash"), rule).ok
    assert not run(planted(""), rule).ok


def test_a_matcher_that_matches_nothing_fails_the_run():
    result = run(planted(""), skip("triple", matcher=is_faulty, reason="undefined"))
    assert result.unmatched == ["triple: undefined"]
    assert not result.ok


@pytest.mark.parametrize(
    "declare",
    [
        lambda: xfail("triple", "wrong", "wrong values", reason="close enough"),
        lambda: xfail("triple", "refused", "", reason="any error"),
        lambda: skip("triple", reason=" "),
        lambda: skip("triple", dtypes=["float"], reason="misspelt"),
    ],
)
def test_rules_that_would_hide_faults_cannot_be_declared(declare):
    with pytest.raises(ValueError):
        declare()


def test_users_can_check_their_own_ops():
    assert assert_consistent(planted("")).counts == {Outcome.PASS: 6}
    with pytest.raises(AssertionError, match="WRONG triple"):
        assert_consistent(planted("value"), dtypes=[torch.float32])
    with pytest.raises(AssertionError, match="no sample scored"):
        assert_consistent(planted(""), rules=[skip("triple", reason="everything")])
    with pytest.raises(AssertionError, match="no such op"):
        assert_consistent(planted(""), dtypes=["float32"], rules=[skip("tripple", reason="misspelt")])
