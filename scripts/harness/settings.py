# SPDX-License-Identifier: GPL-2.0
"""The make variables, checked, and the paths that follow from them."""

import hashlib
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from .process import Failure

REPO = Path(__file__).resolve().parents[2]

# The config fragments that each KERNEL= adds to base and the architecture's.
KERNELS = {
    "rust": ["build_id"],
    "stock": [],
    "debug": ["build_id", "debug"],
    "rt": ["build_id", "rt"],
    "nocache": ["build_id", "nocache"],
}
PARTS = ("kernel", "selftests", "bidprof")
SERIES_PARTS = ("1", "2", "3", "4", "5")


@dataclass(frozen=True)
class Arch:
    name: str
    image: str
    qemu: str
    debian: str
    # For a guest that cannot run the toolchain's own programs.
    foreign: bool = False
    qemu_options: tuple[str, ...] = ()
    kernel_options: tuple[str, ...] = ()


ARCHES = {
    "x86_64": Arch(
        "x86_64",
        "arch/x86/boot/bzImage",
        "x86_64",
        "amd64",
        # While the clocksource is switched, watchdog_check_skew() can spin for ever with
        # interrupts off, on a clock that has stopped.
        kernel_options=("tsc=nowatchdog",),
    ),
    "arm64": Arch(
        "arm64",
        "arch/arm64/boot/Image",
        "aarch64",
        "arm64",
        foreign=True,
        # Pseudo-NMIs are interrupts of a higher priority, which takes a GICv3.
        qemu_options=("-machine", "gic-version=3"),
        kernel_options=("irqchip.gicv3_pseudo_nmi=1",),
    ),
}


@dataclass(frozen=True)
class Settings:
    cache: Path
    # The cache, or a directory in it when the source or the compilers are the user's.
    work: Path
    arch: Arch
    kernel: str
    parts: tuple[str, ...]
    # Of the series, if not all of it is wanted.
    last_part: int | None
    ksrc: Path | None
    config: Path | None
    host_toolchain: bool
    jobs: int
    pch: bool
    command: str
    share: Path | None
    icount: bool
    kvm: bool
    cpus: int
    memory: str
    timeout: int | None
    kernel_options: tuple[str, ...]
    # Booted in place of the one that was built.
    given_image: Path | None = None

    @property
    def native(self) -> "Settings":
        """The same, for programs that run in the toolchain."""
        return replace(self, arch=ARCHES["x86_64"])

    @property
    def pristine(self) -> Path:
        return self.work / "src/pristine"

    @property
    def patched(self) -> Path:
        return self.work / "src" / self.for_part("patched")

    @property
    def source(self) -> Path:
        return self.pristine if self.kernel == "stock" else self.patched

    def for_part(self, name: str) -> str:
        """Keeps what is made from some of the series apart from what is made from all of it."""
        return f"{name}-part{self.last_part}" if self.last_part else name

    def build_dir(self, name: str) -> Path:
        return self.work / "build" / f"{self.arch.name}-{name}"

    @property
    def kernel_dir(self) -> Path:
        return self.build_dir(self.kernel if self.kernel == "stock" else self.for_part(self.kernel))

    @property
    def image(self) -> Path:
        """The last kernel that built to the end."""
        return self.given_image or self.kernel_dir / "boot-image"

    @property
    def modules(self) -> Path:
        """The root under which the modules of that kernel are, once they are built."""
        return self.image.with_name("boot-modules")

    @property
    def guest_dir(self) -> Path:
        """What the guest gets, with programs in bin/."""
        return self.build_dir("guest")

    @property
    def kselftest_dir(self) -> Path:
        return self.guest_dir / self.for_part("kselftest")

    def log(self, name: str) -> Path:
        return self.work / "logs" / f"{self.arch.name}-{name}.log"


def _choice(name: str, value: str, choices: Collection[str]) -> str:
    if value not in choices:
        raise Failure(f"{name}={value}: expected one of {', '.join(choices)}")
    return value


def only(text: str, known: Collection[str]) -> list[str]:
    """The names that ONLY= gives, which may be none."""
    names = text.replace(",", " ").split()
    if unknown := [name for name in names if name not in known]:
        raise Failure(f"ONLY={' '.join(unknown)}: expected some of {', '.join(known)}")
    return names


def _count(name: str, value: str) -> int:
    if not (value.isascii() and value.isdigit() and int(value) > 0):
        raise Failure(f"{name}={value}: expected a whole number above 0")
    return int(value)


def load(environment: Mapping[str, str] = os.environ) -> Settings:
    def get(name: str, default: str = "") -> str:
        return environment.get(name) or default

    def flag(name: str, default: str = "0") -> bool:
        return _choice(name, get(name, default), ("0", "1")) == "1"

    cache = Path(environment["CACHE"])
    host_toolchain = get("TOOLCHAIN") == "host"
    work = cache
    if host_toolchain or get("KSRC"):
        key = f"{host_toolchain} {get('KSRC_NAME', get('KSRC'))}"
        work = cache / f"custom-{hashlib.sha256(os.fsencode(key)).hexdigest()[:12]}"
    arch = ARCHES[_choice("ARCH", get("ARCH", "x86_64"), ARCHES)]
    parts = get("BUILD", " ".join(PARTS)).replace(",", " ").split()
    return Settings(
        cache=cache,
        work=work,
        arch=arch,
        kernel=_choice("KERNEL", get("KERNEL", "rust"), KERNELS),
        parts=tuple(_choice("BUILD", part, (*PARTS, "none")) for part in parts),
        last_part=int(_choice("PART", get("PART"), SERIES_PARTS)) if get("PART") else None,
        ksrc=Path(get("KSRC")) if get("KSRC") else None,
        config=Path(get("CONFIG")) if get("CONFIG") else None,
        host_toolchain=host_toolchain,
        jobs=_count("JOBS", get("JOBS", str(len(os.sched_getaffinity(0))))),
        pch=flag("PCH", "1"),
        command=get("CMD"),
        share=Path(get("SHARE")) if get("SHARE") else None,
        icount=flag("ICOUNT"),
        kvm=flag("KVM") and not arch.foreign,
        cpus=_count("CPUS", get("CPUS", "2")),
        memory=get("MEMORY", "2G"),
        timeout=_count("TIMEOUT", get("TIMEOUT")) if get("TIMEOUT") else None,
        kernel_options=tuple(get("KOPT").split()),
    )
