# SPDX-License-Identifier: GPL-2.0
"""What a reviewer expects of the real series, and of each of its parts."""

import re

import pytest
from harness import kernel, matrix, overlay, patches, settings, source

PARTS = patches.parts()
MANUAL = "Documentation/bpf/build_id/"
OPTIONS = ["CONFIG_BUILD_ID_RUST", "CONFIG_INODE_BUILD_ID", "CONFIG_UNWIND_USER_EH_FRAME"]
# Names that belong to each part from the second on.
NAMES = [
    r"BUILD_ID_RUST|build_id/stats|STATS_FILE|\.rs\b",
    r"INODE_BUILD_ID|build_id_cache|WITH_CACHE|has_cache|bpf_file_build_id",
    r"UNWIND_USER_EH_FRAME|unwind_eh_frame|bpf_unwind_user_stack",
    r"user_stack_of_task|bpf_unwind_task_stack|unwind/task_stack",
]


@pytest.fixture(scope="module", params=range(1, len(PARTS) + 1))
def so_far(request):
    """A part's number, and the text of each file that the series has touched by its end."""
    chosen = settings.load()
    source.fetch(chosen)
    files = overlay.contents(chosen.pristine, count=len(patches.load(last_part=request.param)))
    return request.param, {name: content.decode() for name, (content, _) in files.items()}


@pytest.mark.parametrize("part", PARTS, ids=lambda part: part.name)
def test_a_part_has_its_own_tests_and_documentation(part):
    added = [name for patch in part.patches for name in patch.adds]
    assert any(name.endswith("_test.c") for name in added)
    assert any(name.startswith(MANUAL) for name in added)


@pytest.mark.parametrize("part", PARTS, ids=lambda part: part.name)
def test_a_part_adds_each_file_whole(part):
    added = {name for patch in part.patches for name in patch.adds}
    assert [patch.name for patch in part.patches if added & patch.amendments.keys()] == []


def test_a_part_names_nothing_of_a_later_one(so_far):
    number, files = so_far
    ours = {name: files[name] for name in patches.new_files() if name in files}
    for part, names in enumerate(NAMES, start=2):
        users = [name for name, text in ours.items() if re.search(names, text)]
        assert bool(users) == (part <= number), users


def test_a_part_refers_only_to_pages_that_it_has(so_far):
    _, files = so_far
    pages = {name.removeprefix(MANUAL)[:-4] for name in files if name.startswith(MANUAL)}
    listed = re.findall(r"^   ([\w-]+)$", files[f"{MANUAL}index.rst"], re.MULTILINE)
    assert {"index", *listed} == pages
    for name, text in files.items():
        assert set(re.findall(rf"{MANUAL}([\w-]+)\.rst", text)) <= pages, name
        if name.startswith(MANUAL):
            assert set(re.findall(r":doc:`(?:[^<`]*<)?([\w-]+)", text)) <= pages, name


def test_maintainers_covers_every_new_file(so_far):
    _, files = so_far
    listed = tuple(re.findall(r"^F:\t(\S*[^/\s]/\S+)$", files["MAINTAINERS"], re.MULTILINE))
    folders = tuple(entry for entry in listed if entry.endswith(("build_id/", "user_stack/")))
    ours = [name for name in patches.new_files() if name in files]
    assert ours
    assert [name for name in ours if name not in listed and not name.startswith(folders)] == []


def test_each_fix_names_the_commit_that_it_fixes():
    fixes = [patch for patch in PARTS[0].patches if re.match("bpf:|lib/", patch.message)]
    assert len(fixes) == 5
    for patch in fixes:
        assert re.search(r'^Fixes: [0-9a-f]{12} \(".+"\)$', patch.message, re.MULTILINE), patch.name
        assert "RUST" not in "".join(patch.edits.values()), patch.name


@pytest.mark.parametrize("number", range(1, len(PARTS) + 1))
def test_an_option_is_on_from_the_part_that_adds_it(number):
    expected = OPTIONS[: number - 1]
    wanted = kernel.wanted_config(settings.load({"CACHE": "/nowhere", "PART": str(number)}))
    assert [option for option in OPTIONS if wanted[option] == "y"] == expected
    assert wanted["CONFIG_RUST"] == ("y" if expected else "n")
    case = list(matrix.each_patch(patches.load()))[len(patches.load(last_part=number)) - 1]
    assert [option for option in OPTIONS if option in case.config] == expected


def test_the_unwinder_is_built_from_the_patch_in_which_x86_opts_in():
    series = patches.load()
    first = next(case for case in matrix.each_patch(series) if OPTIONS[-1] in case.config)
    assert "HAVE_UNWIND_USER_EH_FRAME" in series[first.count - 1].edits["arch/x86/Kconfig"]
