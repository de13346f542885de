"""The error that the parts of the simulator raise among themselves."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray


class Fault(Exception):
    """What went wrong, and in which thread. The caller that knows the instruction adds it."""

    def __init__(self, message: str, thread: int | None = None) -> None:
        super().__init__(message)
        self.thread = thread


def forbid(broken: NDArray[np.bool_], threads: NDArray[np.intp], message: str) -> None:
    """Fault in the first of `threads` for which `broken` holds."""
    if broken.any():
        raise Fault(message, int(threads[broken.argmax()]))
