# SPDX-License-Identifier: GPL-2.0
"""The logic of `make deb` and `make compat`."""

import gzip
import lzma

import pytest
from harness import compat, deb
from harness.compat import Outcome
from harness.process import Failure
from harness.settings import ARCHES
from harness.tally import Tally

CONFIG = b'CONFIG_SMP=y\n# CONFIG_RUST is not set\nCONFIG_LOCALVERSION="-mine"\n'


@pytest.mark.parametrize(
    "content",
    [
        CONFIG,
        gzip.compress(CONFIG),
        lzma.compress(CONFIG),
        b"\xef\xbb\xbf" + CONFIG.replace(b"\n", b"\r\n"),
        CONFIG[:-1],
    ],
    ids=["plain", "gzip", "xz", "windows", "no-newline"],
)
def test_a_config_is_read_in_any_usual_form(tmp_path, content):
    (tmp_path / "config").write_bytes(content)
    expected = {"CONFIG_SMP": "y", "CONFIG_RUST": "n", "CONFIG_LOCALVERSION": '"-mine"'}
    assert deb.read_config(tmp_path / "config") == expected


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\x7fELF\xff",
        gzip.compress(CONFIG)[:20],
        gzip.compress(CONFIG)[:10] + b"\xff" * 20,
        lzma.compress(CONFIG)[:12] + b"\xff" * 20,
        gzip.compress(CONFIG * 100_000),
    ],
    ids=["empty", "binary", "cut", "damaged-gzip", "damaged-xz", "huge"],
)
def test_what_is_no_config_is_refused(tmp_path, content):
    (tmp_path / "config").write_bytes(content)
    with pytest.raises(Failure, match="^CONFIG "):
        deb.read_config(tmp_path / "config")


def test_another_architectures_config_is_refused():
    deb.check_arch({"CONFIG_ARM64": "y"}, ARCHES["arm64"])
    with pytest.raises(Failure, match="add ARCH=arm64"):
        deb.check_arch({"CONFIG_ARM64": "y"}, ARCHES["x86_64"])


def test_a_distributions_config_is_adapted_once():
    theirs = {
        "CONFIG_LOCALVERSION": '"-mine"',
        "CONFIG_MODVERSIONS": "y",
        "CONFIG_SYSTEM_TRUSTED_KEYS": '"debian/canonical-certs.pem"',
    }
    changes = deb.adapt(theirs)
    assert changes == {
        "CONFIG_LOCALVERSION": '"-mine-build-id"',
        "CONFIG_GENKSYMS": "n",
        "CONFIG_GENDWARFKSYMS": "y",
        "CONFIG_SYSTEM_TRUSTED_KEYS": '""',
    }
    assert deb.adapt(theirs | changes) == {"CONFIG_LOCALVERSION": '"-mine-build-id"'}


def test_upstreams_results_are_read_with_their_reasons():
    output = "x:PASS:y 0 nsec\nf:SKIP:no PMU\n#3  a:SKIP\n#4/1 b/c:OK\n#4/2 b/d:FAIL\n#4  b:FAIL\n"
    assert compat.parse(output) == {
        "a": Outcome("SKIP", "no PMU"),
        "b/c": Outcome("OK"),
        "b/d": Outcome("FAIL"),
    }


@pytest.mark.parametrize(
    ("stock", "ours", "count"),
    [
        ("OK", "OK", Tally(passed=1)),
        ("FAIL", "OK", Tally(passed=1)),
        ("SKIP", "SKIP", Tally(skipped=1)),
        ("OK", "SKIP", Tally(failed=1)),
        ("OK", "FAIL", Tally(failed=1)),
        ("FAIL", "FAIL", Tally(failed=1)),
    ],
)
def test_what_passes_on_stock_must_pass(stock, ours, count):
    assert compat.judge(Outcome(stock), Outcome(ours)) == count
