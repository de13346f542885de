"""What may be in flight at one point of a kernel, and how old it is at least."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from tkc.ir import ops, transfers
from tkc.ir.core import Op, Value

_NO_SLOT = -1


class Work(NamedTuple):
    """One thing that an unfinished `op` holds.

    With only a `name`, that is the value that stands for its result, or for its token. With a
    `buffer`, it reads the slot of that `name`, or some slot if it has none. With neither, this is
    the op as a whole.
    """

    op: Op
    name: Value | None = None
    buffer: transfers.Alloc | None = None
    is_overtaken: bool = False  # `op` has started again since
    has_crossed: bool = False  # a result has gone round a loop, or into or out of a branch

    @property
    def result(self) -> Value | None:
        return self.name if isinstance(self.op, ops.Dot) and self.buffer is None else None


Ages = dict[Work, int]


def started(ages: Ages, queue: type[Op], new: Sequence[Work]) -> Ages:
    """The ages once the op that holds `new` has joined `queue`."""
    op = new[0].op
    older = (
        (work._replace(is_overtaken=True) if work.op is op else work, age + 1)
        if isinstance(work.op, queue)
        else (work, age)
        for work, age in ages.items()
    )
    return least((*older, *((work, 0) for work in new)))


def crossing(ages: Ages, but: Container[Value]) -> Ages:
    return least(
        (work._replace(has_crossed=True) if work.result and work.result not in but else work, age)
        for work, age in ages.items()
    )


def least(pairs: Iterable[tuple[Work, int]]) -> Ages:
    """Where paths meet, whatever is in flight on either is, at the lesser of its ages."""
    ages: Ages = {}
    for work, age in pairs:
        ages[work] = min(age, ages.get(work, age))
    return ages


def renamed(
    ages: Ages, pairs: Sequence[tuple[Value, Value]], gone: Container[Value] = ()
) -> list[tuple[Work, int]]:
    """After a loop or a branch hands the first of each pair to the second, and `gone` are no more.

    A result moves to its new name. A slot or a token goes by all the names that it has had.
    """
    kept = []
    for work, age in ages.items():
        if work.name is None:
            kept.append((work, age))
            continue
        names: list[Value | None] = [new for old, new in pairs if old is work.name]
        has_moved = bool(names and work.result)
        if not has_moved and work.name not in gone:
            names.append(work.name)
        if not names and work.buffer and not _has_another_name(work, ages, pairs, gone):
            names.append(None)
        moved = work._replace(has_crossed=True) if has_moved else work
        kept += ((moved._replace(name=name), age) for name in names)
    return kept


def _has_another_name(
    slot: Work, ages: Ages, pairs: Sequence[tuple[Value, Value]], gone: Container[Value]
) -> bool:
    names = (x.name for x in ages if x._replace(name=slot.name) == slot and x.name)
    return any(name not in gone or any(old is name for old, _ in pairs) for name in names)


def may_be_one_slot(a: Value | None, b: Value) -> bool:
    """The schedule keeps a slot's number and hands it on, so two that are made apart differ."""
    return a is None or bool(_origins(a) & _origins(b) - {_NO_SLOT})


def _origins(slot: Value) -> set[object]:
    match slot:
        case ops.Const(number):
            return {number}
        case ops.Result(ops.If(_, then, otherwise), index):
            return {slot} | _origins(then.results[index]) | _origins(otherwise.results[index])
    return {slot}
