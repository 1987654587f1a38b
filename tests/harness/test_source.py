# SPDX-License-Identifier: GPL-2.0
"""Where the unpatched tree comes from when it is not Debian's package: KSRC, or a tarball."""

import os
import shutil
import subprocess
import time
from unittest import mock

import pytest
from harness import process, settings, source
from harness.process import Failure

LONG_AGO = (1_000_000_000, 1_000_000_000)


def makefile(point):
    return f"VERSION = 7\nPATCHLEVEL = 3\nSUBLEVEL = {point}\n".encode()


@pytest.fixture
def linux(tmp_path):
    tree = tmp_path / "my linux"
    process.write_if_changed(tree / "Makefile", makefile(source.BASE))
    process.write_if_changed(tree / "fs/inode.c", b"one")
    os.utime(tree / "fs/inode.c", LONG_AGO)
    return tree


def fetch(tmp_path, **variables):
    chosen = settings.load({"CACHE": str(tmp_path / "cache"), **variables})
    source.fetch(chosen)
    return chosen


def test_a_changed_file_is_newer_than_what_was_built_from_it(tmp_path, linux):
    fetch(tmp_path, KSRC=str(linux))
    (linux / "fs/inode.c").write_text("two")
    os.utime(linux / "fs/inode.c", LONG_AGO)
    copy = fetch(tmp_path, KSRC=str(linux)).pristine / "fs/inode.c"
    assert copy.read_text() == "two"
    assert copy.stat().st_mtime > time.time() - 3600


def test_building_in_the_users_tree_outdates_nothing(tmp_path, linux):
    chosen = fetch(tmp_path, KSRC=str(linux))
    chosen.patched.mkdir()
    (linux / "fs/inode.o").touch()
    os.utime(linux / "fs", LONG_AGO)
    fetch(tmp_path, KSRC=str(linux))
    assert chosen.patched.is_dir()
    assert not (chosen.pristine / "fs/inode.o").exists()


def test_an_interrupted_comparison_outdates_nothing(tmp_path, linux, monkeypatch):
    chosen = fetch(tmp_path, KSRC=str(linux))
    chosen.patched.mkdir()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(source, "run", mock.Mock(side_effect=KeyboardInterrupt))
        fetch(tmp_path, KSRC=str(linux))
    fetch(tmp_path, KSRC=str(linux))
    assert chosen.patched.is_dir()


@pytest.fixture
def without_apt(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/apt-get").symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", f"{tmp_path}/bin", prepend=":")
    monkeypatch.setattr(source, "TARBALL_URL", (tmp_path / "linux.tar.xz").as_uri())


def test_the_tarball_stands_in_for_debians_package(tmp_path, linux, without_apt):
    subprocess.run(["tar", "-cJf", "linux.tar.xz", linux.name], cwd=tmp_path, check=True)
    assert (fetch(tmp_path).pristine / "fs/inode.c").read_text() == "one"


@pytest.fixture
def older_cache(tmp_path, linux, without_apt):
    subprocess.run(["tar", "-cJf", "linux.tar.xz", linux.name], cwd=tmp_path, check=True)
    chosen = fetch(tmp_path)
    (chosen.pristine / "Makefile").write_bytes(makefile(source.BASE - 1))
    (chosen.pristine / "fs/inode.c").write_text("old")
    chosen.patched.mkdir()
    return chosen


def test_a_cache_of_an_older_release_is_brought_up_to_date(tmp_path, older_cache):
    chosen = older_cache
    process.write_if_changed(chosen.kernel_dir / "inputs.stamp", b"")
    fetch(tmp_path)
    assert (chosen.pristine / "fs/inode.c").read_text() == "one"
    assert (chosen.pristine / "fs/inode.c").stat().st_mtime > time.time() - 3600
    assert not chosen.patched.exists()
    assert not (chosen.kernel_dir / "inputs.stamp").exists()


@pytest.mark.parametrize("copied", [["Makefile"], ["Makefile", "fs/inode.c"]])
def test_an_interrupted_update_is_finished(tmp_path, linux, older_cache, monkeypatch, copied):
    chosen = older_cache

    def interrupt_rsync(what, command, *arguments, **options):
        if command[0] != "rsync":
            return process.run(what, command, *arguments, **options)
        for name in copied:
            shutil.copy(linux / name, chosen.pristine / name)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(source, "run", interrupt_rsync)
        fetch(tmp_path)
    fetch(tmp_path)
    assert (chosen.pristine / "fs/inode.c").read_text() == "one"
    assert not chosen.patched.exists()


def test_with_neither_the_message_names_ksrc(tmp_path, without_apt):
    with pytest.raises(Failure, match="KSRC=dir"):
        fetch(tmp_path)
