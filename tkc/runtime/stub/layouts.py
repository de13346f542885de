"""Remembered answers about layouts, of which a few come again and again, wherever they lie."""

from __future__ import annotations

import functools

from tkc.runtime import overlap
from tkc.runtime.device import Array

REMEMBERED = 1024

Layout = tuple[str, tuple[int, ...], tuple[int, ...]]  # the element type, shape and strides

repeats = functools.lru_cache(REMEMBERED)(overlap.repeats)


@functools.lru_cache(REMEMBERED)
def span(layout: Layout) -> int:
    return len(array(layout, 0).span)


@functools.lru_cache(REMEMBERED)
def clash(a: Layout, b: Layout, distance: int, pointer: bool) -> bool:
    return overlap.overlap_in_part(array(a, 0), array(b, distance), pointer=pointer)


def array(layout: Layout, address: int) -> Array:
    return Array(*layout, address, gpu=None, writable=True)
