"""What the programs of a cluster have sent, until each has collected it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable

from tkc.interpreter.collectives import Arrays


class Mail:
    """A key names one round of one cluster."""

    def __init__(self) -> None:
        self.posted = 0
        self._sent = defaultdict[Hashable, dict[int, Arrays]](dict)  # and then by rank
        self._collected = Counter[Hashable]()

    def post(self, key: Hashable, rank: int, blocks: Arrays) -> None:
        self._sent[key][rank] = blocks
        self.posted += 1

    def collect(self, key: Hashable, programs: int) -> list[Arrays] | None:
        """What each program sent, in order; `None` until all have."""
        if len(sent := self._sent[key]) < programs:
            return None
        self._collected[key] += 1
        if self._collected[key] == programs:
            del self._sent[key], self._collected[key]
        return [sent[rank] for rank in range(programs)]
