# SPDX-License-Identifier: GPL-2.0
"""`make test-releases`: the series against upstream's trees.

It is made against one point release with Debian's patches, whose lines can end up as context.
"""

import lzma
import re
import tempfile
from pathlib import Path

from . import patches, roots, series, settings, source
from .process import Failure, main, run
from .settings import Settings
from .tally import Tally


def tarballs(index: str) -> list[str]:
    """Upstream's tarballs from our base on, in an index of Debian's source packages."""
    pattern = rf"\b(linux_{re.escape(source.RELEASE)}\.(\d+)\.orig\.tar\.xz)\b"
    points = dict(re.findall(pattern, index))
    return [name for name, point in points.items() if int(point) >= source.BASE]


def _download(chosen: Settings, path: str, into: Path) -> Path:
    file = into / Path(path).name
    url = f"{roots.mirror().rstrip('/')}/{path}"
    run(f"Fetching {file.name}", ["curl", "-fsSL", "-o", file, url], chosen.log("releases"))
    return file


def _check(chosen: Settings, name: str) -> None:
    edited = {f"*/{path}" for patch in patches.load() for path in patch.edits}
    with tempfile.TemporaryDirectory(dir=chosen.cache) as directory:
        tree = Path(directory)
        tarball = _download(chosen, f"pool/main/l/linux/{name}", tree)
        members = ["--wildcards", "--no-wildcards-match-slash", *edited]
        unpack = ["tar", "-x", "--strip-components=1", "-f", tarball.name, *members]
        run("Unpacking it", unpack, chosen.log("releases"), cwd=tree)
        series.write(tree, tree / "series")


def _run() -> int:
    chosen = settings.load()
    tally = Tally()
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        index = _download(chosen, f"dists/{roots.STABLE}-backports/main/source/Sources.xz", scratch)
        if not (names := tarballs(lzma.decompress(index.read_bytes()).decode())):
            raise Failure(f"Debian's mirror has no Linux {source.VERSION} or later")
        for number, name in enumerate(names, start=1):
            try:
                _check(chosen, name)
                tally += Tally.report(True, number, f"the series applies to {name}")
            except Failure as failure:
                tally += Tally.report(False, number, f"{name}: {failure}")
    return tally.finish()


if __name__ == "__main__":
    main(_run)
