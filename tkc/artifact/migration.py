"""Bring the document of an earlier format up to the present one, before anything reads it.

What is not as expected is left as it is, for the reader to refuse by its place.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


def from_format_1(document: dict[str, Any]) -> None:
    """Format 1 numbered its targets, and had two keys for each kind of image."""
    document["format"] = 2
    for binary in _mappings(document.get("binaries")):
        binary["target"] = f"sm_{binary.get('sm')}"
        binary["images"] = [
            {"kind": kind, "file": binary[kind], "sha256": binary.get(f"{kind}_sha256")}
            for kind in ("cubin", "ptx")
            if binary.get(kind) is not None
        ]
    for kernel in _mappings(document.get("kernels")):
        for entry in _mappings(kernel.get("entries")):
            entry["target"] = f"sm_{entry.get('sm')}"


def _mappings(collection: object) -> Iterator[dict[str, Any]]:
    items = list(collection.values()) if isinstance(collection, dict) else collection
    if isinstance(items, list):
        yield from (item for item in items if isinstance(item, dict))
