"""Which of an artifact's files a GPU should load. The Python and C launchers both ask here.

The rules are those of "Binary Compatibility" and "PTX Compatibility" in the CUDA programming guide.
"""

from __future__ import annotations

from collections.abc import Iterable

from tkc.artifact.manifest import Binary
from tkc.records import record

_TEGRA = frozenset({87, 101, 110})  # Orin, and Thor under the names of CUDA 12 and CUDA 13


@record
class Image:
    """A cubin or a PTX file."""

    binary: Binary
    file: str
    is_cubin: bool

    @property
    def name(self) -> str:
        return f"{self.binary.arch} {'cubin' if self.is_cubin else 'PTX'}"

    def runs_on(self, sm: int) -> bool:
        own = self.binary.sm
        if sm <= own or not self.binary.portable:
            return sm == own
        return not self.is_cubin or (sm // 10 == own // 10 and _TEGRA.isdisjoint((own, sm)))


def images(binaries: Iterable[Binary]) -> list[Image]:
    """The best first: cubins before PTX, which the driver must compile, and then later targets."""
    latest = sorted(binaries, key=lambda binary: -binary.sm)
    cubins = [Image(binary, binary.cubin, True) for binary in latest if binary.cubin]
    return cubins + [Image(binary, binary.ptx, False) for binary in latest if binary.ptx]


def best_image(binaries: Iterable[Binary], sm: int) -> Image | None:
    return next((image for image in images(binaries) if image.runs_on(sm)), None)
