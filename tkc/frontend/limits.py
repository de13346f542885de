"""Limits that turn a runaway compilation into a quick refusal. Real kernels stay far below them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tkc.diagnostics import Span
from tkc.frontend.problems import Problem

MAX_RANK = 5
MAX_BLOCK_ELEMENTS = 1 << 20
MAX_INTEGER_BITS = 512
MAX_SEQUENCE_LENGTH = 4096  # of a string, or of a tuple with the tuples inside it
MAX_UNROLL = 4096  # iterations of one `static_range`
MAX_INLINE_DEPTH = 64
MAX_NESTING = 100  # of run-time branches and loops
MAX_STEPS = 100_000  # of one variant, after unrolling and inlining
MAX_FILE_STEPS = 1_000_000  # in all the variants of a file
MAX_VARIANTS = 1024  # of a file, counting generics and optionals


class Exhausted(Problem):
    """Too much work. The other kernels of the file are not tried: each might take as long."""


class Budget:
    """The work that one file has taken.

    A step is a statement, an expression, or an op that one emits. Each variant may take
    `MAX_STEPS`. So may all that happens between variants: constants, signatures and headers.
    """

    def __init__(self) -> None:
        self.steps = self.variants = 0
        self._deadline = MAX_STEPS

    def step(self) -> None:
        self.steps += 1
        if self.steps > self._deadline:
            raise Exhausted(
                f"unrolled and inlined, the code is over the limit of {MAX_STEPS:,} steps",
                help="a `range` loop is compiled once, however often it runs",
            )

    @contextmanager
    def for_variant(self, costs: list[int]) -> Iterator[None]:
        """Give a variant its own allowance, and append what it took to `costs`."""
        start, left = self.steps, self._deadline - self.steps
        self._deadline = start + MAX_STEPS
        try:
            yield
        finally:
            costs.append(self.steps - start)
            self._deadline = self.steps + left

    def add_variants(self, count: int, kernel: Span) -> None:
        self.variants += count
        if self.variants > MAX_VARIANTS:
            message = f"with this kernel, the file is over the limit of {MAX_VARIANTS:,} variants"
            raise Exhausted(message, kernel, help="split the file, or pick kernels with `--kernel`")

    def expect(self, steps: int, kernel: Span) -> None:
        """Refuse now, and not after a minute, if `steps` more would be too many."""
        if self.steps + steps > MAX_FILE_STEPS:
            raise Exhausted(
                f"together, the file's variants are over the limit of {MAX_FILE_STEPS:,} steps",
                kernel,
                help="compile fewer variants at a time, or unroll less",
            )
