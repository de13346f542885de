"""Catch a launch that touches memory before it has waited for those that it overlaps."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tkc.host_memory import Span
from tkc.simulator.datatypes import Addresses, Indices
from tkc.simulator.fault import Fault


class Predecessors:
    """`spans` are the arrays of the launches that may still be running, with those they write."""

    def __init__(self, spans: Sequence[Span], width: int) -> None:
        self._spans = spans
        self._has_waited = np.zeros(width, bool)

    def wait(self, threads: Indices) -> None:
        self._has_waited[threads] = True

    def check(self, addresses: Addresses, size: int, threads: Indices, *, write: bool) -> None:
        """`threads` has one thread for each address, or one for them all."""
        if not self._spans or self._has_waited[threads].all():
            return
        each = np.broadcast_to(threads, addresses.shape)
        for span in (span for span in self._spans if span.writable or write):
            inside = (addresses + np.uint64(size) > span.address) & (addresses < span.end)
            if (early := inside & ~self._has_waited[each]).any():
                theirs = "writing" if span.writable else "reading"
                access = f"{'store' if write else 'load'} before `griddepcontrol.wait`"
                danger = f"an earlier launch may still be {theirs} its `{span.name}`"
                raise Fault(f"{access}, while {danger}", int(each[early.argmax()]))

    def check_exit(self) -> None:
        if self._spans and not self._has_waited.any():
            raise Fault("exit with no `griddepcontrol.wait`, which the next launch relies on")
