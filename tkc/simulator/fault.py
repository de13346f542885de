"""The error that the parts of the simulator raise among themselves."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from tkc.simulator.syntax import Statement


class Fault(Exception):
    """What went wrong. Unless it says otherwise, it is of the running thread and statement."""

    def __init__(self, message: str, thread: int | None = None, at: Statement | None = None):
        super().__init__(message)
        self.thread, self.statement = thread, at


def forbid(broken: NDArray[np.bool_], threads: NDArray[np.intp], message: str) -> None:
    """Fault in the first of `threads` for which `broken` holds."""
    if broken.any():
        raise Fault(message, int(threads[broken.argmax()]))
