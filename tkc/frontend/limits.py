"""Limits that turn a runaway compilation into a quick refusal. Real kernels stay far below them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import sqrt
from typing import TypeVar

from tkc.frontend.errors import SourceError
from tkc.support.diagnostics import SourceSpan

MAX_RANK = 6
MAX_BLOCK_ELEMENTS = 1 << 20
MAX_INTEGER_BITS = 512
MAX_SEQUENCE_LENGTH = 4096  # of a string, or of a tuple with the tuples inside it
MAX_UNROLL = 4096  # iterations of one `static_range`
MAX_INLINE_DEPTH = 64
MAX_NESTING = 100  # of run-time branches and loops
MAX_OP_NESTING = 40  # the same, in an op: each takes two levels of the manifest
MAX_STEPS = 100_000  # of one variant, after unrolling and inlining
ITEMS_PER_STEP = 128  # a long tuple, or a scope with many variables, takes longer to handle
HEADER_STEPS = 1_000  # about what the grid and the cost of a tiled matmul take
MAX_FILE_STEPS = 1_000_000  # in all the variants of a file
MAX_VARIANTS = 1024  # of a file, counting generics and optionals

_Item = TypeVar("_Item")


class Exhausted(SourceError):
    """Too much work. The other kernels of the file are not tried: each might take as long."""


class Budget:
    """The work that one file has taken.

    A step is a statement, an expression, or an op that one emits. Each variant may take
    `MAX_STEPS`. So may all that comes before the variants: constants, signatures and headers, with
    `HEADER_STEPS` more for each variant, since each has headers of its own.

    Taking `MAX_FILE_STEPS` is too slow a way to learn that a file needs more. So the variants are
    compiled in an order that makes the first ones a fair sample, and the total is forecast.
    """

    def __init__(self) -> None:
        self._steps = self._variants = 0
        self._deadline = MAX_STEPS
        self._costs: list[int] = []

    def step(self, count: int = 1) -> None:
        self._steps += count
        if self._steps > self._deadline:
            raise Exhausted(
                f"unrolled and inlined, the code is over the limit of {MAX_STEPS:,} steps",
                help="a `range` loop is compiled once, however often it runs",
            )

    def allow_headers(self) -> None:
        self._deadline = min(self._deadline + HEADER_STEPS, MAX_FILE_STEPS + MAX_STEPS)

    def add_variants(self, count: int, kernel: SourceSpan) -> None:
        self._variants += count
        if self._variants > MAX_VARIANTS:
            message = f"with this kernel, the file is over the limit of {MAX_VARIANTS:,} variants"
            raise Exhausted(message, kernel, help="split the file, or pick kernels with `--kernel`")

    @contextmanager
    def for_variant(self, remaining: int, kernel: SourceSpan) -> Iterator[None]:
        """Give a variant its allowance, unless the `remaining` ones, with it, will be too much."""
        if self._steps + remaining * self._typical_cost() > MAX_FILE_STEPS:
            raise Exhausted(
                f"together, the file's variants are over the limit of {MAX_FILE_STEPS:,} steps",
                kernel,
                help="compile fewer variants at a time, or unroll less",
            )
        start, self._deadline = self._steps, self._steps + MAX_STEPS
        yield
        self._costs.append(self._steps - start)

    def _typical_cost(self) -> float:
        """The mean less its standard error, to err on the low side; 0 for too small a sample."""
        total, n = sum(self._costs), len(self._costs)
        if total <= MAX_STEPS:
            return 0
        variance = sum((cost - total / n) ** 2 for cost in self._costs) / (n - 1)
        return total / n - sqrt(variance / n)


def sampling_order(items: Sequence[_Item]) -> list[_Item]:
    """The items, first one first, such that those up to any point are spread evenly over all."""
    golden_ratio = (1 + sqrt(5)) / 2
    return [items[i] for i in sorted(range(len(items)), key=lambda i: i * golden_ratio % 1)]
