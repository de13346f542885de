"""A fault as an op sees it, before the program adds where it happened."""

from __future__ import annotations

from typing import Any

import numpy as np

from tkc.interpreter.numerics import Array
from tkc.support.diagnostics import Diagnostic


class Fault(Exception):
    """`element` is the index in the op's block, if it has axes. The rest is a `Diagnostic`'s."""

    def __init__(self, message: str, element: tuple[int, ...] = (), **details: Any) -> None:
        super().__init__(message)
        self.element, self.diagnostic = element, Diagnostic(message, **details)


def nth_true(flags: Array, n: int = 0) -> tuple[int, ...]:
    """The index of the `n`th true element, in row-major order."""
    return tuple(np.argwhere(flags)[n].tolist())


def coordinates(index: tuple[int, ...]) -> str:
    return f"({', '.join(map(str, index))})"
