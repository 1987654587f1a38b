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


def contents(pristine: Path, repo: Path = REPO, series: list[patches.Patch] | None = None) -> Files:
    """Every file that the series (by default, the whole) adds or edits, as it ends up."""
    added = [name for patch in series for name in patch.adds] if series else patches.new_files(repo)
    series = series or patches.load(repo)
    edited = {name: patch.name for patch in series for name in patch.edits}
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        for name, patch_name in edited.items():
            if not (pristine / name).is_file():
                raise Failure(f"patches/{patch_name} does not apply: this kernel has no {name}")
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(pristine / name, scratch / name)
        for patch in series:
            patch.apply_edits(scratch)
        files = {name: read(scratch / name) for name in edited}
    for name in added:
        if (pristine / name).exists():
            raise Failure(f"this kernel already has {name}, which the series adds")
        files[name] = read(repo / name)
    return files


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
        files = contents(settings.pristine)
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
