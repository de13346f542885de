"""The steps into which an `Exchange` is taken apart.

Each program writes its blocks straight into the others' shared memory, a slot for each sender:

    side = Open(mailbox)            the program's warps meet
    Send(mailbox, view, x)          into slot `view.slot + rank` of every program
    Receive(mailbox, views)         wait until all have sent
    ReadShared(slot 0), ...

No program can get two rounds ahead of another, since each round needs what every program sends.
So two barriers, used in turn, count all the rounds of a kernel. And whoever has received a round
knows that all programs had opened it, and so were done with whatever they did before. That is all
that keeps a sender from overwriting bytes in use: see `passes.select.exchanges`.

A program waits for all that is sent to it, so none ends while another may still write to it.
"""

from __future__ import annotations

from tkc.ir.core import Effect, Observable, Op, Sync, Value, Write, define
from tkc.ir.ops import Const, Statement
from tkc.ir.transfers import View
from tkc.ir.types import I32, NOTHING, U64, Block, Shared, Type
from tkc.layout.distributed import Layout

SIDES = 2


@define
class Mailbox(Op):
    """Set up the `barriers` on which each of a cluster's `programs` counts what it is sent."""

    barriers: Value
    programs: int

    def infer(self) -> Type:
        self.expect(self.barriers, Shared((SIDES,), U64))
        return self.barriers.type

    def effects(self) -> tuple[Effect, ...]:
        return (Write(self.barriers),)


@define
class Open(Op):
    """Start a round, and give its side: 0 and 1 in turn."""

    mailbox: Value

    def infer(self) -> Type:
        self.check(isinstance(self.mailbox, Mailbox), "it works on a mailbox")
        return Block((), I32)

    def effects(self) -> tuple[Effect, ...]:
        return Observable(), Sync()


@define
class Send(Op):
    """Start to write `value` to every program; or if it is `scattered`, its i-th row to program i.

    With `stores_own`, what a program sends itself is an ordinary write, which needs a barrier.
    """

    mailbox: Value
    view: Value
    value: Value
    scattered: bool = False
    stores_own: bool = False

    def infer(self) -> Type:
        self.check(isinstance(self.mailbox, Mailbox), "it works on a mailbox")
        self.check(isinstance(self.view, View), "it fills views")
        rows = (self.programs,) if self.scattered else ()
        self.expect(self.value, Block(rows + self.view.shape, self.view.element))
        return NOTHING

    def effects(self) -> tuple[Effect, ...]:
        return Observable(), Write(self.view)

    @property
    def programs(self) -> int:
        assert isinstance(self.mailbox, Mailbox)
        return self.mailbox.programs

    @property
    def is_signal(self) -> bool:
        """Whether it tells the others only that this program has come here."""
        return isinstance(self.value, Const)

    def part_layout(self, layout: Layout) -> Layout:
        """How the threads hold what one program is sent, if they hold `value` in `layout`."""
        return layout.without(0) if self.scattered else layout


@define
class Receive(Statement):
    """End the round: wait until all that the programs have sent to this one is in its `views`."""

    mailbox: Value
    views: tuple[Value, ...]


MailOp = Mailbox | Open | Send | Receive
