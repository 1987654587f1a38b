# SPDX-License-Identifier: GPL-2.0
"""`bidprof record`, end to end: scenarios/ records in one guest, and this reports outside it.

KERNEL= chooses the guest's kernel.
"""

import re
from collections import Counter

import pytest
from guests import hits, samples, spinners
from harness import settings
from reading import WHOLE
from support import bidprof, build_id


def test_no_step_of_a_scenario_failed(guest, two_cpus):
    assert guest.text("errors") == two_cpus.text("errors") == ""


def test_threads_and_children_are_followed_and_nothing_else(guest):
    stacks = guest.stacks("family", status=7)
    assert samples(stacks, r"^spin;.*in_thread;outer;hot\b") > 0
    assert spinners(stacks) == {"first"}
    assert samples(stacks, r"^(third|bidprof)") == 0


def test_summary(guest):
    total = guest.stacks("family", status=7).total()
    pattern = rf"{total} samples in [\d.]+ s, 0 lost, ([\d.]+)% raw frames"
    raw = re.search(pattern, guest.log("family", 7))[1]
    assert f" {raw}% raw frames" in guest.report("family", status=7)[1]


def test_all_processes(guest):
    assert "third" in spinners(guest.stacks("all"))


def test_hundreds_of_short_lived_processes(guest):
    stacks = guest.stacks("short_lived")
    assert samples(stacks, ";main;outer;hot_static") >= 60
    assert samples(stacks, rf"{guest.id_of('static')}\+") <= stacks.total() / 20


def test_deleted_binary(guest):
    assert spinners(guest.stacks("deleted")) == {"doomed"}


def test_running_child_whose_binary_was_deleted_before(guest):
    assert spinners(guest.stacks("deleted_before")) == {"doomed_early"}


def test_binary_replaced_and_rewritten_at_the_same_path(guest):
    assert spinners(guest.stacks("replaced")) == {"old", "new", "rewritten"}


@pytest.mark.parametrize(
    ("name", "program"),
    [
        ("container", "boxed"),
        ("container_long_id", "boxed_long_id"),
        ("container_running", "boxed_early"),
        ("overlay", "layered"),
    ],
)
def test_container_whose_path_holds_another_binary_on_the_host(guest, name, program):
    assert spinners(guest.stacks(name)) == {program}
    stored = {path.parent.name + path.stem for path in guest.out.glob("store/.build-id/??/*")}
    assert guest.id_of(program) in stored and guest.id_of("host") not in stored


def test_id_of_a_process_in_a_container(guest):
    log = guest.log("id_pid")
    assert f"{guest.id_of('boxed_early')}  /tmp/app\n" in log
    assert build_id("/usr/lib/x86_64-linux-gnu/libc.so.6") in log and "[vdso]" in log


def test_recording_from_inside_a_pid_namespace(guest):
    assert spinners(guest.stacks("inside")) == {"first", "third"}


def test_binary_that_was_not_in_the_page_cache(guest):
    assert spinners(guest.stacks("cold")) == {"cold"}


def test_stripped_binary_with_its_debug_file(guest):
    stacks, summary = guest.report("stripped")
    assert spinners(stacks) == set()
    assert re.search(rf"{guest.id_of('stripped')} .*no file has this ID", summary)
    assert spinners(guest.stacks("stripped", "--symbols", guest.share / "debug")) == {"stripped"}
    assert ";main;outer;hot_stripped" in guest.log("system_debug")


def test_no_id_a_short_id_32_bits_and_generated_code(guest):
    stacks = guest.stacks("odd")
    assert spinners(stacks) == {"no_id", "short_id", "compat"}
    assert samples(stacks, r";run_generated;0x[0-9a-f]+$") > 0


def test_no_frame_outlives_an_exec(guest):
    stacks, summary = guest.report("same_addresses")
    for name, expected in (("layered", 100), ("twin", 100), ("static", 200)):
        own = samples(stacks, rf"^{name};.*;main;outer;hot_{name}\b")
        assert own == samples(stacks, rf"^{name};.*hot_") == pytest.approx(expected, rel=0.1)
    assert 45 < float(re.search(r"([\d.]+)% raw frames", summary)[1]) < 62


def test_a_flood_of_stacks_of_changing_depth_is_recorded_whole(guest):
    stacks, summary = guest.report("flood")
    depths = Counter()
    for stack, count in stacks.items():
        assert ";main;deep_writes;" in stack
        depths[stack.count("write_at_depth")] += count
    assert depths == {41: 4350, 111: 150} and " 0 lost" in summary


def test_deep_stacks_among_short_ones_keep_their_ids(guest):
    stacks, summary = guest.report("changing_depth")
    assert samples(stacks, r"(;write_at_depth){60}") >= 5
    assert float(re.search(r"([\d.]+)% raw frames", summary)[1]) < 4


def test_vdso_is_named_from_the_recording_alone(guest):
    guest.log("vdso")
    table = bidprof("report", guest.out / "vdso.bid").stdout
    assert re.search(r"\[vdso\] +(__vdso_)?(time|clock_gettime)\n", table)


def test_short_stacks_are_pointed_out(guest):
    assert re.search("cut short .* most in frameless", guest.report("no_frame_pointers")[1])
    summary = guest.report("frame_pointers")[1]
    assert "cut short" not in summary and "at 499 Hz" in summary
    assert "limit of 127 user frames" in guest.report("deep")[1]


def test_stacks_are_whole_without_frame_pointers_or_the_kernel_is_blamed(guest):
    stacks, log = guest.stacks("unwound"), guest.log("unwound")
    if settings.load().kernel in ("stock", "nocache"):
        assert "CONFIG_UNWIND_USER_EH_FRAME=y" in log and "whole stacks" not in log
        return
    assert samples(stacks, "^frameless;_start;.*;main;outer;hot_frameless") > 90
    ends = [it.end for it in guest.read("unwound").samples if it.end]
    share = float(re.search(r"([\d.]+)% whole stacks", log)[1])
    assert 90 < share == pytest.approx(100 * ends.count(WHOLE) / len(ends), abs=2)


def test_kernel_frames_and_id(guest):
    assert samples(guest.stacks("kernel"), r"^dd;.+;do_syscall_64;.*vfs_read;read_zero") > 0
    chosen = settings.load()
    identity = build_id(chosen.build_dir(chosen.kernel) / "vmlinux")
    assert guest.log("id_kernel") == f"{identity}  [kernel]\n"
    assert bytes.fromhex(identity) in (guest.out / "kernel.bid").read_bytes()


def test_ctrl_c_leaves_a_whole_file(guest):
    assert spinners(guest.stacks("interrupted")) == {"third"}
    assert "still runs" not in guest.log("interrupted")


def test_a_kill_leaves_what_was_written(guest):
    stacks, summary = guest.report("killed", status=137)
    assert spinners(stacks) == {"first"} and "cut off" in summary


def test_a_full_disk_leaves_what_was_written(guest):
    assert "No space left" in guest.log("full", 1)
    stacks, summary = guest.report("full", status=1)
    assert stacks.total() > 0 and "cut off" in summary


def test_a_full_store_costs_only_a_warning(guest):
    assert re.search("cannot keep /tmp/bin/first .*No space left", guest.log("full_store"))
    assert spinners(guest.stacks("full_store", "--symbols", guest.share / "bin")) == {"first"}


def test_duration_ends_the_command(guest):
    guest.stacks("timed")
    assert "still runs" not in guest.log("timed")


def test_live_line_only_on_a_terminal(guest):
    assert re.search(r"\r\x1b\[K\d+ samples? in [\d.]+ s, 0 lost", guest.log("live"))
    assert "\r" not in guest.log("all")


def test_every_sample_is_recorded_or_counted_as_lost(guest):
    stacks, summary = guest.report("lost")
    lost = int(re.search(r"(\d+) lost", summary)[1])
    assert lost > 0 and stacks.total() + lost == 30000


def test_the_example(guest):
    assert hits(guest.stacks("example")) == {
        ("big", "big"): 7,
        ("kretprobe/vfs_write", "failing"): 3,
    }


def test_a_stack_is_recorded_just_when_a_program_returns_non_zero(guest):
    assert hits(guest.stacks("object")) == {
        ("kprobe/vfs_write", "small"): 30,
        ("kprobe/vfs_write", "failing"): 3,
        ("uprobe//tmp/bin/spin:write_once", "big"): 7,
        ("tracepoint/syscalls/sys_enter_write", "big"): 7,
    }


def test_probe_points_without_an_object(guest):
    each_write = ("kretprobe/vfs_write", "named", "tracepoint/syscalls/sys_enter_write")
    writes = {"small": 30, "big": 7, "failing": 3}
    assert hits(guest.stacks("points")) == {
        ("uprobe//tmp/bin/spin:write_big+4", "big"): 1,
        ("uretprobe//tmp/bin/spin:write_small", None): 1,
        **{(probe, caller): count for probe in each_write for caller, count in writes.items()},
    }


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent_function", r"program extra \(kprobe/zz_absent\): the kernel has no such function"),
        ("bad_syntax", r"program extra \(x=vfs_read\+zz\): .zz. is not an offset"),
        ("unsafe", r"(?s)cannot load .*unsafe.o.*processed \d+ insns.*'wild'"),
        ("plain", "none of its programs can record .* BIDPROF_PROBE"),
        ("not_bpf", "not a BPF object"),
        ("absent_tracepoint", "sched/nothing: the kernel has no such tracepoint"),
        ("absent_symbol", "spin:nothing: .*no such function"),
        (
            "bad_offset",
            r"vfs_write\+0x7fffffff: the kernel has no such function, or it is not that long",
        ),
        ("absent_process", "there is no process 999999"),
        ("too_fast", "perf_event_max_sample_rate"),
        ("no_btf", "CONFIG_DEBUG_INFO_BTF=y"),
        ("unprivileged", "run it with sudo"),
    ],
)
def test_refusal_names_the_cause_and_leaves_no_file(guest, name, message):
    assert re.search(message, guest.log(name, 1))
    assert not (guest.out / f"{name}.bid").exists()


def test_the_default_rate_follows_a_lower_limit_of_the_kernels(guest):
    stacks, summary = guest.report("rate_limit")
    assert "at 250 Hz" in summary and samples(stacks, ";main;outer;hot") > 0


def test_a_failed_probe_leaves_nothing_attached_and_runs_nothing(guest):
    before, during, after = (guest.log(f"attached_{it}") for it in ("before", "during", "after"))
    assert re.search(r"^\d+: perf_event", during, re.MULTILINE) and "vfs_truncate" in during
    assert before == after
    assert not (guest.out / "ran").exists()


def test_a_failed_start_keeps_the_former_recording(guest):
    assert "cannot run nothing" in guest.log("absent_command", 1)
    assert (guest.out / "absent_command.bid").read_text() == "precious\n"


def test_two_capabilities_are_enough(guest):
    assert spinners(guest.stacks("capable", "--symbols", guest.share / "bin")) == {"first"}


def test_the_user_behind_sudo_can_report(guest):
    assert ";main;outer;hot_first" in guest.log("sudo")
    assert (guest.out / "owned_by_root").read_text() == ""


def test_raw_frames_are_named_when_events_come_from_two_cpus(two_cpus):
    stacks = two_cpus.stacks("two_cpus")
    assert samples(stacks, r"^layered;.*main;write_(small|big|failing);") == 4 * 40
