# SPDX-License-Identifier: GPL-2.0
"""test_python.py on conda-forge's builds, which `make test-bidprof-pythons` has installed."""

import re

import guests
import pytest
import test_python
from guests import samples
from harness.settings import REPO

PYTHONS = REPO / "out/pythons"
SHARED = "standard_library reused 256_frames any_instruction other_libraries folded blocked"
pattern = f"test.*({'|'.join(SHARED.split())})"
globals().update({name: it for name, it in vars(test_python).items() if re.match(pattern, name)})


@pytest.fixture(scope="module", params=[11, 12, 13, 14])
def version(request):
    return (3, request.param)


@pytest.fixture(scope="module")
def guest(files, version):
    name = "{}.{}".format(*version)
    prefix = PYTHONS / name
    environment = f"PYTHON={prefix}/bin/python3 LIBPYTHON={prefix}/lib/libpython{name}.so"
    scenarios = " ".join(f"scenario_python_{it}" for it in ("marks", "shapes", "hung"))
    return guests.boot(files, scenarios, environment, icount=True)


def test_no_step_of_a_scenario_failed(guest):
    assert guest.text("errors") == ""


def test_other_builds_keep_their_native_frames_and_say_why(files):
    causes = {"3.10": "and this is older", "3.14t": "cannot be read in a free-threaded build"}
    programs = " ".join(f"{PYTHONS}/{it}/bin/python{it}" for it in causes)
    guest = guests.boot(files, "unsupported_pythons", f"PYTHONS='{programs}'", icount=True)
    for name, cause in causes.items():
        stacks, summary = guest.report(f"python{name}")
        assert cause in summary
        assert samples(stacks, "_PyEval_EvalFrameDefault") > 0 and not samples(stacks, "<module>")
