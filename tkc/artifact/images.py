"""Which of an artifact's files a GPU should load. The Python and C launchers both ask here.

A GPU goes by the name of its architecture: `sm_87`, `gfx942`, or `spirv` for whatever OpenCL runs.
NVIDIA's rules are those of "Binary Compatibility" and "PTX Compatibility" in the CUDA programming
guide. Other vendors' images run only on their own targets.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable

from tkc.artifact.manifest import Artifact, Binary, ImageKind
from tkc.support.records import record
from tkc.support.targets import capability, vendor

_TEGRA = frozenset({87, 101, 110})  # Orin, and Thor under the names of CUDA 12 and CUDA 13
_KIND_NAMES = {"cubin": "cubin", "ptx": "PTX", "spv": "module", "hsaco": "code object"}


@record
class Loadable:
    """An image, with what it asks of a GPU."""

    binary: Binary
    file: str
    kind: ImageKind
    shared_bytes: int  # the most that one of its entries needs
    least_driver: int  # as `cuDriverGetVersion` counts: 12080 is CUDA 12.8

    @property
    def name(self) -> str:
        return f"{self.binary.arch} {_KIND_NAMES[self.kind]}"

    def runs_on(self, gpu: str) -> bool:
        if vendor(gpu) != "nvidia" or vendor(self.binary.target) != "nvidia":
            return gpu == self.binary.target
        own, sm = capability(self.binary.target), capability(gpu)
        if sm <= own or not self.binary.portable:
            return sm == own
        return self.kind == "ptx" or (sm // 10 == own // 10 and _TEGRA.isdisjoint((own, sm)))


def images(artifact: Artifact) -> list[Loadable]:
    """The best first: machine code before PTX, which the driver must compile, and later targets
    before earlier ones. Of two for one GPU, the one that runs nowhere else is made for it.
    """
    manifest, found = artifact.manifest, []
    entries = manifest.functions
    for binary in manifest.binaries:
        shared = max((x.shared_bytes for x in entries if x.target == binary.target), default=0)
        for image in binary.images:
            driver = 0
            if image.kind == "cubin":
                driver = _driver_for_cubin(str(manifest.compiler.get("ptxas")))
            elif image.kind == "ptx":
                driver = _driver_for_ptx(artifact.files[image.file])
            found.append(Loadable(binary, image.file, image.kind, shared, driver))
    return sorted(
        found, key=lambda x: (x.kind == "ptx", -capability(x.binary.target), x.binary.portable)
    )


def best_image(
    images: Iterable[Loadable], gpu: str, shared_bytes: int, driver: int = sys.maxsize
) -> Loadable | None:
    """The first that runs and whose entries all fit `shared_bytes`, or else the least needy.

    A later GPU may have less shared memory than an earlier one: sm_120 has less than sm_100.
    """
    usable = (image for image in images if image.runs_on(gpu) and image.least_driver <= driver)
    return min(usable, key=lambda image: max(image.shared_bytes, shared_bytes), default=None)


def _driver_for_cubin(ptxas: str) -> int:
    """A cubin loads on any driver of its assembler's major version, and on later ones."""
    found = re.match(r"(\d{1,3})\.", ptxas)
    return 1000 * int(found[1]) if found else 0


def _driver_for_ptx(ptx: bytes) -> int:
    """The release that brought its ISA, from "PTX Release History" in the PTX manual."""
    found = re.search(rb"^\.version (\d{1,3})\.(\d{1,2})", ptx, re.MULTILINE)
    if not found:
        return 0
    major, minor = int(found[1]), int(found[2])
    if major == 8 and minor >= 6:  # CUDA 12.6 brought no new ISA
        minor += 1
    return 1000 * (major + 4) + 10 * minor
