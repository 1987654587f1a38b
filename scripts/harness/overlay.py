# SPDX-License-Identifier: GPL-2.0
"""The patched kernel tree: hard links to the pristine one, with our files laid over them."""

import hashlib
import shutil
import tempfile
from pathlib import Path

from . import patches, source
from .process import Failure, locked, run, write_if_changed
from .settings import REPO, Settings

# In-tree path -> (content, mode)
Files = dict[str, tuple[bytes, int]]


def read(path: Path) -> tuple[bytes, int]:
    return path.read_bytes(), 0o755 if path.stat().st_mode & 0o100 else 0o644


def copy_edited(series: list[patches.Patch], pristine: Path, tree: Path) -> list[str]:
    """Gives `tree` those of the kernel's own files that `series` edits, and returns their names."""
    edited = {name: patch.name for patch in series for name in patch.edits}
    for name, patch_name in edited.items():
        if not (pristine / name).is_file():
            raise Failure(f"patches/{patch_name} does not apply: this kernel has no {name}")
    patches.copy(edited, pristine, tree)
    return list(edited)


def contents(pristine: Path, repo: Path = REPO, count: int | None = None) -> Files:
    """Every file that the first `count` patches (by default, all) add or edit, as they leave it."""
    whole = patches.load(repo)
    series = whole[:count]
    later = whole[len(series) :]
    added = {*patches.new_files(repo)} - {name for patch in later for name in patch.adds}
    if taken := sorted(name for name in added if (pristine / name).exists()):
        raise Failure(f"this kernel already has {taken[0]}, which the series adds")
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        edited = copy_edited(series, pristine, scratch)
        for patch in series:
            patch.apply_edits(scratch)
        patches.write_new_files(scratch, later, repo)
        return {name: read(scratch / name) for name in (*edited, *sorted(added))}


def lay(files: Files, pristine: Path, tree: Path) -> None:
    """Makes `tree` differ from `pristine` in exactly `files`."""
    manifest = tree.with_name(tree.name + ".files")
    before = set(manifest.read_text().splitlines()) if manifest.is_file() else set()
    # Listed before it is written, so that a later run can undo an interrupted one.
    write_if_changed(manifest, "\n".join(sorted(before | files.keys())).encode())
    for name in before - files.keys():
        if (pristine / name).is_file():
            write_if_changed(tree / name, *read(pristine / name))
        else:
            (tree / name).unlink(missing_ok=True)
    for name, (content, mode) in files.items():
        write_if_changed(tree / name, content, mode)
    write_if_changed(manifest, "\n".join(sorted(files)).encode())


def link_tree(settings: Settings, tree: Path) -> None:
    """Makes `tree` a copy of the pristine source that takes no space."""
    partial = tree.with_name(tree.name + ".new")
    shutil.rmtree(partial, ignore_errors=True)
    run("Linking the source", ["cp", "-al", settings.pristine, partial], settings.log("overlay"))
    partial.rename(tree)


def update(settings: Settings) -> Files:
    source.fetch(settings)
    with locked(settings.patched):
        files = contents(settings.pristine, count=len(patches.load(last_part=settings.last_part)))
        if not settings.patched.is_dir():
            link_tree(settings, settings.patched)
        lay(files, settings.pristine, settings.patched)
    return files


def digest(files: Files, skip: tuple[str, ...] = ()) -> str:
    """Changes whenever a file does whose path starts with none of `skip`."""
    total = hashlib.sha256()
    for name, (content, mode) in sorted(files.items()):
        if not name.startswith(skip):
            total.update(f"{name} {mode} {len(content)}\n".encode() + content)
    return total.hexdigest()
