"""The steps of a launch plan, and the messages of those that can refuse a call.

Steps read and write a *scope* of named values. Beside the leaves of launch expressions, `Read`
gives these for each parameter `x`:

    x.is_array       whether it came with an element type: not None, an address or a plain number
    x.dtype, x.rank, x.is_writable, x.is_empty                                 if it is an array

A launcher also gives `T.choice`, the position of the value of each generic `T`, and the names that
stand below. A call's *form* is its generics, which of its arguments are arrays, their element
types, and whether it passes a grid.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import StrEnum
from itertools import groupby
from typing import Literal

from tkc.artifact.expressions import Expression, Name
from tkc.artifact.host_steps import MOST_ITERATIONS
from tkc.artifact.manifest import Body, Choice, Entry, Parameter
from tkc.support.records import record

HAS_GRID = Name("call.has_grid")
IS_PLAN = Name("call.is_plan")  # it only asks what would be launched, and may leave workspaces out
# These and `NUM_SMS` are known after the early steps.
TARGET, SHARED_BYTES = Name("gpu.target"), Name("gpu.shared_bytes")


@record
class Show:
    """The value of a name. From "real" on, the styles take the name of a parameter."""

    name: str
    style: Literal[
        "number", "integer", "address", "element", "generic", "target",
        "real", "presence", "side", "shape", "strides", "repetition",
    ] = "number"  # fmt: skip


@record
class Origin:
    """Where a generic or a dimension came from."""

    name: str
    deduced: str  # `%s` is the array that gave it
    otherwise: str = ""


@record
class Phrase:
    """Words that differ between the launchers' languages."""

    python: str
    c: str


Part = str | Show | Origin | Phrase
Message = tuple[Part, ...]


class Refusal(StrEnum):
    """What is said while arguments are decoded and code is chosen, for `%` and `printf`."""

    MISSING = "the argument `%s` is missing"
    NOT_A_CHOICE = "`%s` must be %s, but is "
    TUNABLE_TYPE = "`%s` must be an array, since its type is a tunable"
    REQUIRED = "it requires %s"
    NO_VARIANT = "no variant admits these arguments; they require %s"
    TOO_MANY_ITERATIONS = f"its loops are over the limit of {MOST_ITERATIONS:,} iterations"
    NO_BINARY = "nothing compiled from `%s` runs on the %s, which is %s; there is "
    OLD_DRIVER = (
        "the driver, of CUDA %d.%d, is too old for the %s compiled from `%s`, which needs CUDA "
        "%d.%d; upgrade the driver, or compile for this GPU with a `ptxas` of CUDA %d"
    )


@record
class OneOf:
    name: str
    values: tuple[int | str, ...]  # integers, or element types


@record
class Distinct:
    """No two indices of the array give one element."""

    array: Parameter


@record
class Apart:
    """The arrays share no byte, or else are one array."""

    first: Parameter
    second: Parameter


Test = Expression | OneOf | Distinct | Apart


@record
class Read:
    """Bring an argument into scope. Strides that mean nothing become dense, so that no condition
    trips on them, and the address of an empty or absent array is 0."""

    parameter: Parameter


@record
class Convert:
    """Make a scalar an integer, or round it to the float type `element`."""

    parameter: Parameter
    element: str
    overflow: Message


@record
class Let:
    """Name an extent, which must fit 64 bits."""

    name: str
    value: Expression


@record
class Check:
    test: Test
    message: Message


@record
class Deduce:
    """Bind a generic or a dimension and make `checks`, unless the caller or a step has bound it."""

    name: str
    value: Expression | None  # None: the generic's first choice
    origin: str = ""
    checks: tuple[Check, ...] = ()


@record
class When:
    """`test` reads only the call's form, so a stub settles it as it is printed."""

    test: Expression | OneOf
    steps: tuple[Step, ...]


@record
class Candidate:
    """Steps to take with an entry's constants in scope, if all its conditions hold, in order."""

    entry: Choice
    requires: Mapping[Expression, Message]
    guard: tuple[Expression, ...]
    steps: tuple[Step, ...]
    is_excuse: bool = False  # its steps only say why no entry was launched
    cost: Expression | None = None  # which must fit 64 bits


def runs_of_one_cost(case: Sequence[Candidate]) -> list[tuple[Expression, range]]:
    """Each cost, with the positions of the neighbours that have it: the entries of one variant."""
    runs, start = [], 0
    for cost, members in groupby(candidate.cost for candidate in case):
        stop = start + len(list(members))
        if cost is not None:
            runs.append((cost, range(start, stop)))
        start = stop
    return runs


CaseKey = tuple[str | int, ...]  # a target's name, and then numbers


@record
class Choose:
    """Take the first candidate that applies, of the case that the values of `selectors` name.

    Candidates that have a cost are tried from the cheapest, and in order where costs are equal.
    They stand together, after the other launches and before the excuses.

    If none applies, the refusal lists the first of each one's `requires` that fails.
    """

    selectors: tuple[str, ...]
    cases: Mapping[CaseKey, tuple[Candidate, ...]]
    no_case: Message
    setup: tuple[Step, ...]  # before each candidate's conditions


@record
class Launch:
    """If `condition` holds, launch the entry on its `args` and the grid. A plan only names it."""

    entry: Entry
    condition: Expression


@record
class Run:
    """Follow the steps of an op's body."""

    body: Body


Step = Read | Convert | Let | Check | Deduce | When | Choose | Launch | Run
