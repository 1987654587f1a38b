# SPDX-License-Identifier: GPL-2.0
"""Debian's programs: stacks beside eu-stack's, and wall time. See scenarios/services.sh."""

import re
import shutil
import tempfile
from collections import Counter, defaultdict

import guests
import pytest
from guests import samples
from reading import KERNEL, PYTHON, Read
from support import BIDPROF, bidprof, output

PROGRAMS = ["postgres", "redis-server", "memcached", "nginx", "xz", "python3"]
NOBODY = 65534


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    share = tmp_path_factory.mktemp("files")
    (share / "bin").mkdir()
    shutil.copy(BIDPROF, share / "bin")
    # initdb takes minutes under emulation, and refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, NOBODY)
        initdb = ["/usr/lib/postgresql/17/bin/initdb", "--no-sync", "--auth=trust", "cluster"]
        output(*initdb, cwd=folder, user=NOBODY, group=NOBODY)
        output("tar", "-cf", "files.tar", "bin", "-C", folder, "cluster", cwd=share)
    return guests.boot(share, "services_", icount=False, cpus=2)


def proc_files(path):
    """For each kind of file and each thread, the words of its lines."""
    files = defaultdict(lambda: defaultdict(list))
    for tid, name, line in re.findall(r"/task/(\d+)/(\w+):(.*)", path.read_text()):
        files[name][int(tid)].append(line.split())
    return files["syscall"], files["user_stack"]


def elfutils_stacks(path):
    threads = re.findall(r"TID (\d+):\n((?:#.*\n)*)", path.read_text())
    return {int(tid): [int(it, 16) for it in re.findall(r"0x\w+", text)] for tid, text in threads}


def judge(folder, program):
    """Counts the threads that eu-stack found in the system call that /proc had shown."""
    syscalls, stacks = proc_files(folder / f"{program}.proc")
    recorded = {it.tid: it.frames for it in Read(folder / f"{program}.bid").samples}
    counts = Counter()
    for tid, truth in elfutils_stacks(folder / f"{program}.eu").items():
        counts["threads"] += 1
        if not truth or syscalls[tid] and syscalls[tid][0][-1] != hex(truth[0]):
            continue
        frames = [it for it in stacks[tid] if it[0].startswith("0x")]
        addresses = [int(it[0], 16) for it in frames]
        offsets = [it.offset for it in recorded[tid] if it.kind not in (KERNEL, PYTHON)]
        counts["blocked"] += 1
        counts["frames"] += len(truth)
        counts["equal"] += addresses == truth and stacks[tid][-1] == ["end:", "whole"]
        counts["false"] += addresses != truth[: len(addresses)]
        counts["bidprof agrees"] += offsets == [int(it[2], 16) for it in frames if it[2] != "-"]
    return counts


@pytest.mark.parametrize("cache", ["warm", "dropped"])
def test_blocked_threads_have_the_stacks_that_elfutils_finds(guest, cache):
    total = Counter()
    for program in PROGRAMS:
        counts = judge(guest.out / cache, program)
        print(f"\n{cache}, {program}: {dict(counts)}", end="")
        assert counts["blocked"] >= max(2, 0.75 * counts["threads"])
        total.update(counts)
    assert total["blocked"] >= 100 and total["false"] == 0
    assert min(total["equal"], total["bidprof agrees"]) >= 0.99 * total["blocked"]


def test_the_kernel_had_to_read_the_dropped_tables(guest):
    before, after = map(int, guest.text("table_reads").split()[1::2])
    print(f"\n{after - before} reads of tables")
    assert after - before >= len(PROGRAMS)


def test_one_query_runs_and_the_other_waits(guest):
    seconds = guest.read("postgres").duration / 1e9
    report = ["report", guest.out / "postgres.bid", "--store", guest.out / "store"]
    for options in (["--by", "process"], ["--sort", "total"]):
        result = bidprof(*report, *options)
        print(f"\n{result.stdout}{result.stderr}")

    for name, cause in [
        ("regex", r";pg_regexec(?!.*\[waiting)"),
        ("locked", r";heap_update;XactLockTableWait;.*;\[waiting\];"),
    ]:
        stacks = guest.stacks("postgres", "--pid", guest.text(f"{name}_pid").strip())
        assert stacks.total() / 1e6 == pytest.approx(seconds, rel=0.05)
        assert samples(stacks, cause) > 0.8 * stacks.total(), stacks.most_common(3)


def test_no_step_of_a_scenario_failed(guest):
    assert guest.text("errors") == ""
