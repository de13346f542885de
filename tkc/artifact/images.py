"""Which of an artifact's files a GPU should load. The Python and C launchers both ask here.

The rules are those of "Binary Compatibility" and "PTX Compatibility" in the CUDA programming guide.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from tkc.artifact.manifest import Artifact, Binary
from tkc.support.records import record

_TEGRA = frozenset({87, 101, 110})  # Orin, and Thor under the names of CUDA 12 and CUDA 13


@record
class Loadable:
    """An image, with what it asks of a GPU."""

    binary: Binary
    file: str
    is_cubin: bool
    shared_bytes: int  # the most that one of its entries needs
    least_driver: int  # as `cuDriverGetVersion` counts: 12080 is CUDA 12.8

    @property
    def name(self) -> str:
        return f"{self.binary.arch} {'cubin' if self.is_cubin else 'PTX'}"

    def runs_on(self, sm: int) -> bool:
        own = self.binary.sm
        if sm <= own or not self.binary.portable:
            return sm == own
        return not self.is_cubin or (sm // 10 == own // 10 and _TEGRA.isdisjoint((own, sm)))


def images(artifact: Artifact) -> list[Loadable]:
    """The best first: cubins before PTX, which the driver must compile, and then later targets."""
    manifest, cubins, ptx = artifact.manifest, [], []
    entries = manifest.functions
    for binary in sorted(manifest.binaries, key=lambda binary: -binary.sm):
        shared = max((entry.shared_bytes for entry in entries if entry.sm == binary.sm), default=0)
        if file := binary.file("cubin"):
            driver = _driver_for_cubin(str(manifest.compiler.get("ptxas")))
            cubins.append(Loadable(binary, file, True, shared, driver))
        if file := binary.file("ptx"):
            driver = _driver_for_ptx(artifact.files[file])
            ptx.append(Loadable(binary, file, False, shared, driver))
    return cubins + ptx


def best_image(
    images: Iterable[Loadable], sm: int, shared_bytes: int, driver: int
) -> Loadable | None:
    """The first that runs and whose entries all fit `shared_bytes`, or else the least needy.

    A later GPU may have less shared memory than an earlier one: sm_120 has less than sm_100.
    """
    usable = (image for image in images if image.runs_on(sm) and image.least_driver <= driver)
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
