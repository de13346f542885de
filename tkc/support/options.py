"""How one entry is to be scheduled."""

from __future__ import annotations

from tkc.support.records import record


@record
class Options:
    """What `options(...)`, a `variant` line or a flag may pin. `None` lets the compiler choose."""

    num_warps: int | None = None
    num_stages: int | None = None
    cluster: int | None = None  # programs along the first axis that share tiles and values
    fast_only: bool | None = None  # calls that its fast entry does not admit go to other variants


def option_violation(name: str, value: object) -> str | None:
    """Say what `value` should have been, if the option cannot take it."""
    if name == "fast_only":
        return None if type(value) is bool else "`True` or `False`"
    number = value if type(value) is int else 0
    if name == "num_warps":
        return None if number in (1, 2, 4, 8, 16, 32) else "a power of two from 1 to 32"
    if name == "cluster":
        return None if number in (1, 2, 4, 8) else "1, 2, 4 or 8"
    return None if 1 <= number <= 16 else "an integer from 1 to 16"
