"""One launch by Triton and by its rivals, each from the same contents of the same tensors."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

import torch

from tkc.support.records import record
from tkc.tools.recording.memory import WITH_PRODUCTS, WITHOUT_PRODUCTS, Memory, excesses
from tkc.tools.recording.timing import Run, cycles_to_queue, head_start, race

TRITON = "triton"

_ROUNDS, _CALLS = 4, 6


@record
class Comparison:
    has_answer: bool  # whether Triton's launch changes anything
    errors: dict[int, float]  # by the address of each storage that differs; 1 is the limit

    @property
    def error(self) -> float:
        return max(self.errors.values(), default=0.0)


class Contest:
    def __init__(self, triton: Run, tensors: Iterable[torch.Tensor], has_products: bool) -> None:
        self.memory = Memory(tensors)
        self._runs = {TRITON: triton}
        self._tolerances = WITH_PRODUCTS if has_products else WITHOUT_PRODUCTS

    def compare(self, name: str, run: Run, outputs: Iterable[torch.Tensor]) -> Comparison:
        """If `run`, which writes `outputs`, agrees with Triton, it is entered for the race."""
        memory, triton = self.memory, self._runs[TRITON]
        expected = memory.reference(triton, outputs)
        noise = memory.errors(memory.answer(triton), expected, self._tolerances)
        errors = memory.errors(memory.answer(run), expected, self._tolerances)
        comparison = Comparison(bool(expected), excesses(errors, noise))
        if comparison.has_answer and comparison.error <= 1:
            self._runs[name] = run
        return comparison

    def race(self) -> dict[str, float]:
        self.memory.restore()
        cycles = cycles_to_queue(self._runs.values(), _CALLS)
        self.memory.restore()
        return race(self._runs, _ROUNDS, _CALLS, partial(head_start, cycles))
