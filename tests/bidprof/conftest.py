# SPDX-License-Identifier: GPL-2.0
import os

import guests
import pytest
from harness import bidprof, settings

# These have make targets of their own.
collect_ignore = ["arm64", "slow"]


@pytest.fixture(scope="session", autouse=True)
def built():
    chosen = settings.load()
    if "bidprof" in chosen.parts:
        bidprof.build(chosen.native)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the user's store or servers."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BIDPROF_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path / "debuginfod"))
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    return guests.make_files(tmp_path_factory.mktemp("files"))


@pytest.fixture(scope="session")
def guest(files):
    """Its clock counts instructions, so the host's load does not change what is sampled."""
    return guests.boot(files, os.environ.get("SCENARIOS", "scenario_"), icount=True)


@pytest.fixture(scope="session")
def two_cpus(files):
    return guests.boot(files, "two_cpus_", icount=False, cpus=2)
