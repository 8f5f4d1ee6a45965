import pathlib
import re
import runpy

import pytest

ROOT = pathlib.Path(__file__).parent.parent


@pytest.mark.parametrize(
    "page", ["README.md", "docs/usage.md", "docs/migrating.md", "docs/custom-ops.md", "docs/control-flow.md"]
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    monkeypatch.chdir(tmp_path)
    (tmp_path / "example.py").write_text("\n".join(blocks), encoding="utf-8")
    runpy.run_path(str(tmp_path / "example.py"))


def test_the_demo_agrees_with_pytorch(capsys):
    runpy.run_path(str(ROOT / "examples/demo.py"), run_name="__main__")
    assert capsys.readouterr().out.count("matches PyTorch") == 3


def test_every_link_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#\s]+)[^)\s]*\)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
