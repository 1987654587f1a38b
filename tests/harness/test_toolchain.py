# SPDX-License-Identifier: GPL-2.0
"""Where jobs run, as an ordinary user finds it."""

import shutil
import stat
import subprocess
from pathlib import Path

from harness.settings import REPO


def test_dev_is_not_sticky():
    """If it is, `>/dev/null` fails for all but the host's root, so a run as root cannot tell."""
    assert not Path("/dev").stat().st_mode & stat.S_ISVTX


def test_host_tools_are_found_on_an_ordinary_users_path(tmp_path):
    # With the stamp in place, nothing is installed.
    (tmp_path / "venv-host").mkdir()
    shutil.copy(REPO / "configs/packages/python.pip", tmp_path / "venv-host/installed")
    environment = {"PATH": "/usr/bin:/bin", "TOOLCHAIN": "host", "CACHE": tmp_path, "KVM": "0"}
    command = [REPO / "scripts/in-toolchain", "sh", "-c", "command -v bpftool"]
    assert subprocess.run(command, env=environment, check=False).returncode == 0
