"""Follow CONTRIBUTING.md as a newcomer would."""

import importlib
import re
import shlex
from pathlib import Path

from torchlib.testing import cli

GUIDE = (Path(__file__).parents[2] / "CONTRIBUTING.md").read_text()


def test_the_example_works(tmp_path, monkeypatch, capsys):
    blocks = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
    (tmp_path / "guide_example.py").write_text("\n".join(blocks))
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("guide_example")

    for line in re.findall(r"^python -m (.*)", GUIDE, re.MULTILINE):
        module, *words = shlex.split(line)
        if module == "torchlib.testing":
            # A built-in translation of the same op would be shadowed by the example, and so unreached.
            words = [word.replace("aten::fmax", "guide_example") for word in words]
            assert cli.main([*words, "--load", "guide_example"]) == 0, capsys.readouterr().out
        else:
            importlib.import_module(module).main(words)
    printed = capsys.readouterr().out
    assert "def aten_fmax(self: TAny, other: TAny) -> TAny:" in printed
    assert "aten_fmax_float\n  self = other = result 0" in printed
    assert "CONTRADICTION" not in printed

    assert cli.main(["--op", "fmax", "--dtype", "int8", "--load", "guide_example"]) == 0
    assert "8 pass, 1 skip" in capsys.readouterr().out
