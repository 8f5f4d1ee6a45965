import json
import shlex
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from torchlib.testing import Outcome, workers
from torchlib.testing.cli import main
from torchlib.testing.results import Run

pytestmark = pytest.mark.usefixtures("triple")


def sweep(*words):
    return main(["--load", "tests.harness.faults", "--jobs", "2", *map(str, words)])


def covered(path):
    return {(r.pair.op, r.pair.dtype, sample.index) for r in Run.read(path).pairs for sample in r.samples}


def test_failures_are_grouped_and_the_printed_command_reruns_one(capsys):
    assert sweep("--op", "triple.sound", "triple.w*", "--seed", 5) == 1
    heading, message, _, command, summary = capsys.readouterr().out.splitlines()
    assert heading == "WRONG triple.wrong x2 [float32 float64] static"
    assert summary == "static: 4/6 (66.7%) pairs pass; samples: 2 wrong, 10 pass"
    assert main(shlex.split(command)[4:]) == 1
    again = capsys.readouterr().out
    assert message in again
    assert "samples: 1 wrong\n" in again


def test_only_the_failures_are_rerun(tmp_path):
    sweep("--op", "triple.sound", "triple.wrong", "--json", tmp_path / "a.json")
    main(["--failed", str(tmp_path / "a.json"), "--json", str(tmp_path / "b.json")])
    assert covered(tmp_path / "b.json") == {("triple.wrong", "float32", 1), ("triple.wrong", "float64", 1)}


def test_shards_merge_into_the_whole(tmp_path):
    whole, first, second, merged = (tmp_path / name for name in "abcd")
    sweep("--op", "triple.sound", "--json", whole)
    sweep("--op", "triple.sound", "--shard", "1/2", "--json", first)
    sweep("--op", "triple.sound", "--shard", "2/2", "--json", second)
    assert sweep("--merge", first, second, "--json", merged) == 0
    assert covered(first).isdisjoint(covered(second))
    assert covered(merged) == covered(whole)


def test_an_interrupted_run_resumes(tmp_path, monkeypatch):
    run, counts = workers.Pool.run, []

    def interrupted_once(pool, tasks):
        counts.append(len(tasks))
        for result in run(pool, tasks):
            yield result
            if len(counts) == 1:
                raise KeyboardInterrupt

    monkeypatch.setattr(workers.Pool, "run", interrupted_once)
    assert sweep("--op", "triple.sound", "--report", tmp_path) == 130
    with (tmp_path / "journal.jsonl").open("a") as journal:
        journal.write('\n{"op": "cut sh')
    with pytest.raises(SystemExit):
        sweep("--op", "triple.sound", "--report", tmp_path, "--opset", 18)
    assert sweep("--op", "triple.sound", "--report", tmp_path) == 0
    assert counts == [3, 2]
    assert len(covered(tmp_path / "results.json")) == 6
    assert not (tmp_path / "journal.jsonl").exists()


def test_the_nightly_fails_on_a_wrong_result_or_a_regression_only(tmp_path, capsys):
    path, nightly = tmp_path / "old.json", ["--dtype", "float32", "--fail-on", "regression"]
    assert sweep("--op", "triple.wrong", *nightly) == 1
    assert sweep("--op", "triple.refused", *nightly, "--json", path) == 0
    assert sweep("--op", "triple.refused", *nightly, "--baseline", path) == 0
    old = Run.read(path)
    samples = old.pairs[0].samples
    samples[:] = [replace(samples[0], outcome=Outcome.REFUSED), replace(samples[1], outcome=Outcome.PASS)]
    old.save(path)
    assert sweep("--op", "triple.refused", *nightly, "--baseline", path) == 1
    assert "REGRESSED triple.refused float32 static passed, now refused" in capsys.readouterr().out


def test_reports_keep_messages_as_text(tmp_path):
    sweep("--op", "triple.sound", "triple.refused", "--dtype", "float32", "--report", tmp_path)
    junit = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert (junit.get("tests"), junit.get("failures")) == ("2", "1")
    assert "not <today> &" in junit.find(".//failure").text
    page = (tmp_path / "index.html").read_text()
    data = json.loads(page.partition('type="application/json">')[2].partition("</script>")[0])
    assert [(c["outcome"], c["passed"], c["scored"]) for c in data["cells"]] == [
        ("pass", 2, 2),
        ("refused", 1, 2),
    ]
    assert "</script>" in data["cells"][1]["details"]


@pytest.mark.parametrize(
    ("op", "dtype", "mode", "error"),
    [
        ("triple.wrong", "float64", "static", "Not equal to tolerance"),
        ("triple.runtime", "float32", "static", "Gather"),
        ("triple.baked", "bfloat16", "dynamic", "shape (4, 6), expected (7, 6)"),
    ],
)
def test_a_reproduction_stands_alone(tmp_path, op, dtype, mode, error):
    sweep("--op", op, "--dtype", dtype, "--mode", mode, "--repro", tmp_path)
    (script,) = tmp_path.iterdir()
    assert "import torch" not in script.read_text()
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1
    assert error in done.stderr


def test_unreached_overloads_are_listed(capsys):
    assert sweep("--unreached", "harness::", "--op", "triple.sound") == 0
    assert sweep("--unreached", "harness::", "--op", "triple.runtime") == 1
    assert "harness::triple translate in tests.harness.faults" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--op", "linspce"], "try linspace"),
        (["--op", "triple", "--dtype", "bool"], "none of those dtypes"),
        (["--samples", "0"], "positive"),
        (["--shard", "3/2"], "I/N"),
        (["--failed", __file__], "does not hold the results"),
        (["--load", "no_such_module"], "no_such_module"),
        (["--op", "triple.sound", "--index", "99"], "no such sample"),
    ],
)
def test_bad_arguments_are_explained(capsys, words, complaint):
    with pytest.raises(SystemExit, match="2"):
        sweep(*words)
    assert complaint in capsys.readouterr().err
