# SPDX-License-Identifier: GPL-2.0
"""Each way for a run to go wrong gives a non-zero exit. These boot the kernel."""

import dataclasses
import io
import os
import subprocess

import pytest
from harness import settings, vm


def boot(command, timeout=300, **changes):
    output = io.BytesIO()
    chosen = dataclasses.replace(settings.load(), command=command, timeout=timeout, **changes)
    return vm.boot(chosen, output), output.getvalue().decode()


def test_output_status_and_share_pass_through(tmp_path, capfd):
    share = tmp_path / "a, b=$c"
    share.mkdir()
    (share / "in").write_text("from the host")
    command = "cat /share/in; echo \" $(id -u) $(nproc)\" '$x `y`'; echo e >&2; echo o >out; exit 7"
    assert boot(command, share=share) == (7, "from the host 0 2 $x `y`\n")
    assert (share / "out").read_text() == "o\n"
    assert "\ne\n" in capfd.readouterr().err


def test_a_panic_fails(capfd):
    assert boot("echo c >/proc/sysrq-trigger")[0] == vm.CRASHED
    assert "Kernel panic" in capfd.readouterr().err


def test_a_hang_fails_and_shows_what_the_kernel_is_doing(capfd):
    assert boot("sleep 1000", timeout=20)[0] == vm.HUNG
    log = capfd.readouterr().err
    assert "hung" in log and "sysrq: Show" in log


def test_a_kernel_warning_fails_a_command_that_succeeds(capfd):
    # No test kernel can be made to WARN() on demand, so this writes what one logs.
    command = "echo '<4>WARNING: made by the test' >/dev/kmsg"
    assert boot(command)[0] == vm.WARNED
    assert "WARNING: made by the test" in capfd.readouterr().err


@pytest.mark.parametrize("text", ["echo $HOME $(id) `x`", "a'b\"c\\d #e", "$(shell touch x),;%"])
def test_make_hands_the_command_over_as_typed(text):
    rule = "show: ; @printenv CMD"
    environment = {name: value for name, value in os.environ.items() if "MAKE" not in name}
    command = ["make", "-C", settings.REPO, f"--eval={rule}", "-s", "show", f"CMD={text}"]
    assert subprocess.check_output(command, env=environment, text=True) == text + "\n"
