"""Where each element of a block lives in shared memory."""

from __future__ import annotations

from dataclasses import dataclass

from tkc.layout.bits import Shape


@dataclass(frozen=True)
class SharedLayout:
    shape: Shape
    offsets: tuple[int, ...]
