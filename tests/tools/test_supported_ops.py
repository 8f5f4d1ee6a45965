import pytest

from tools import supported_ops


def test_the_page_is_current():
    is_current = supported_ops.PAGE.read_text() == supported_ops.render()
    assert is_current, "run python -m tools.supported_ops"


def test_check_notices_a_stale_page(tmp_path):
    page = tmp_path / "page.md"
    supported_ops.main([], page)
    supported_ops.main(["--check"], page)
    page.write_text(page.read_text().replace("`rsqrt`", ""))
    with pytest.raises(SystemExit, match="out of date"):
        supported_ops.main(["--check"], page)


def test_promotion_counts_towards_the_dtypes():
    (row,) = (line for line in supported_ops.render().splitlines() if "`rsqrt`" in line)
    assert row.startswith(("| all", "| bool, integer, float"))
