"""The body of an op, as data: the steps that a launcher follows on the host.

Steps have two kinds of variable beside the op's parameters. An integer is a name in launch
expressions. A *base* is an address: that of an array parameter, of a result, or one that `Allocate`
or `Alias` has set. Views and nested ops leave no step, since the compiler has made them formulas.

As in `manifest`, each field is a key of the file, so the annotations are not postponed.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import field
from typing import Literal

from tkc.artifact.expressions import Expression
from tkc.support.records import record

ALIGNMENT = 256  # of the workspace, and of each block in it
MOST_ITERATIONS = 1_000_000  # of one call's loops, all told


@record
class View:
    """A tensor. Its offset from the base and its strides are in elements."""

    kind: Literal["view"] = field(default="view", kw_only=True)
    base: str
    type: str
    offset: Expression
    shape: tuple[Expression, ...]
    strides: tuple[Expression, ...]


@record
class Integer:
    kind: Literal["integer"] = field(default="integer", kw_only=True)
    value: Expression


@record
class Real:
    kind: Literal["real"] = field(default="real", kw_only=True)
    value: float


@record
class Passed:
    """A pointer or a float scalar of the op, as its caller gave it."""

    kind: Literal["passed"] = field(default="passed", kw_only=True)
    name: str


Operand = View | Integer | Real | Passed


@record
class Let:
    """Set an integer, which must fit 64 bits."""

    kind: Literal["let"] = field(default="let", kw_only=True)
    name: str
    value: Expression


@record
class Require:
    """Refuse the call unless the condition holds. `values` are for the message."""

    kind: Literal["require"] = field(default="require", kw_only=True)
    condition: Expression
    place: str
    message: str
    values: Mapping[str, Expression]


@record
class Allocate:
    """Set a base to the lowest aligned block of the workspace that is clear of some others.

    Those are the blocks that the bases in `keep` point into. Any other is no longer needed.
    """

    kind: Literal["allocate"] = field(default="allocate", kw_only=True)
    name: str
    bytes: Expression
    keep: tuple[str, ...] = ()


@record
class Alias:
    """Set a base to another."""

    kind: Literal["alias"] = field(default="alias", kw_only=True)
    name: str
    base: str


@record
class Call:
    """Launch one of the manifest's `callees`. What `args` leaves out is absent, or a default."""

    kind: Literal["call"] = field(default="call", kw_only=True)
    callee: str
    place: str
    args: Mapping[str, Operand]

    @property
    def kernel(self) -> str:
        return source_name(self.callee)


@record
class Serialize:
    """No launch of this call may overlap another. It comes before the first."""

    kind: Literal["serialize"] = field(default="serialize", kw_only=True)


@record
class If:
    kind: Literal["if"] = field(default="if", kw_only=True)
    condition: Expression
    then: tuple["Step", ...]
    otherwise: tuple["Step", ...]


@record
class For:
    """As Python's `for name in range(start, stop, step)`, but a step of 0 runs nothing."""

    kind: Literal["for"] = field(default="for", kw_only=True)
    name: str
    start: Expression
    stop: Expression
    step: Expression
    body: tuple["Step", ...]


Step = Let | Require | Allocate | Alias | Call | Serialize | If | For
Steps = tuple[Step, ...]


def walk(steps: Steps) -> Iterator[Step]:
    """Every step at any depth, each before those that it contains."""
    for step in steps:
        yield step
        if isinstance(step, If):
            yield from walk(step.then + step.otherwise)
        elif isinstance(step, For):
            yield from walk(step.body)


def calls(steps: Steps) -> Iterator[Call]:
    return (step for step in walk(steps) if isinstance(step, Call))


def memory_of(steps: Steps) -> Callable[[Operand | None], set[str]]:
    """A function that gives each base or parameter that an operand may stand for."""
    aliases = [step for step in walk(steps) if isinstance(step, Alias)]
    found = defaultdict[str, set[str]](set)
    while pending := [x for x in aliases if not {x.base, *found[x.base]} <= found[x.name]]:
        for alias in pending:
            found[alias.name] |= {alias.base, *found[alias.base]}

    def memory(operand: Operand | None) -> set[str]:
        if isinstance(operand, View):
            return {operand.base, *found[operand.base]}
        return {operand.name} if isinstance(operand, Passed) else set()

    return memory


def source_name(callee: str) -> str:
    """A callee is named for its kernel and its target, and numbered, as in `matmul@sm_90.0`."""
    return callee.partition("@")[0]
