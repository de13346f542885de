"""The last line of an imported file, which shows whether it has been edited since."""

from __future__ import annotations

import hashlib

_OPENING = b"\n# `tkc import` may replace this file until it is edited. Checksum: "


def sealed(text: str) -> bytes:
    # With a second blank line, as `tkc fmt` wants after a definition.
    return _with_checksum(f"{text}\n".encode())


def is_intact(contents: bytes) -> bool:
    return contents == _with_checksum(contents.rpartition(_OPENING)[0])


def _with_checksum(body: bytes) -> bytes:
    return body + _OPENING + hashlib.sha256(body).hexdigest()[:16].encode() + b"\n"
