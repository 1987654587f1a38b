# SPDX-License-Identifier: GPL-2.0
"""The root that jobs run in."""

import stat
from pathlib import Path


def test_dev_is_not_sticky():
    """If it is, `>/dev/null` fails for all but the host's root, so a run as root cannot tell."""
    assert not Path("/dev").stat().st_mode & stat.S_ISVTX
