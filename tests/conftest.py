import sys
from pathlib import Path

import pytest

# `python -m pytest` puts the checkout first, where `trtdoctor` lacks `checks` and `reports`.
sys.path[:] = [
    entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parents[1]
]


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, tmp_path_factory, monkeypatch):
    """Every test works in an empty folder, and all share one cache that is not the user's."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COLUMNS", raising=False)
    monkeypatch.setenv("TRTDOCTOR_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))


def pytest_runtest_setup(item):
    from commands import why_no_gpu

    if item.get_closest_marker("gpu") and why_no_gpu():
        pytest.skip(why_no_gpu())
