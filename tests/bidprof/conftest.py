# SPDX-License-Identifier: GPL-2.0
import pytest
from harness import bidprof, settings


@pytest.fixture(scope="session", autouse=True)
def built():
    chosen = settings.load()
    if "bidprof" in chosen.parts:
        bidprof.build(chosen)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the user's store or servers."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BIDPROF_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path / "debuginfod"))
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)
