"""Exchanges within a cluster, by `st.async`.

Each side is an mbarrier that takes one arrival, its own program's, and counts the bytes that land.
Every program is sent as many bytes as it sends. A thread counts its rounds: the low bit is the
side, and the next is the phase to wait for.
"""

from __future__ import annotations

from typing import assert_never

from tkc.backends.nvidia.instructions import ptx
from tkc.backends.nvidia.instructions.thread import PtxThread
from tkc.ir import channels, mailbox, transfers
from tkc.ir.core import Kernel, Value
from tkc.ir.types import U64
from tkc.layout import bits, shared
from tkc.layout.distributed import Layout
from tkc.lower import words
from tkc.lower.isa import Place
from tkc.lower.llvm import Scalar, integer, width, zero
from tkc.lower.shared_memory import address_of, element_address
from tkc.lower.thread import Registers

_HAS_MET = 4  # in the count of rounds: all the programs are known to have set up their barriers
_SEND = "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes"


def lower_mail(t: PtxThread, op: mailbox.MailOp, kernel: Kernel) -> Registers | None:
    match op:
        case mailbox.Mailbox():
            _set_up(t, op, kernel)
        case mailbox.Open():
            return {0: _open(t)}
        case mailbox.Send():
            _send(t, op)
        case mailbox.Receive():
            _receive(t, op)
        case _:
            assert_never(op)
    return None


def _set_up(t: PtxThread, op: mailbox.Mailbox, kernel: Kernel) -> None:
    """Only the first round waits for the other programs to start, unless the roles must."""
    b = t.b

    def initialise() -> None:
        for side in range(mailbox.SIDES):
            address = ptx.Address(_barrier(t, op, integer(side)))
            ptx.emit(b, "mbarrier.init.shared::cta.b64", address, 1)

    b.branch(b.compare("eq", t.index, 0), initialise)
    roles_meet = any(isinstance(x, channels.Roles) and x.cluster > 1 for x in kernel.body.ops)
    if not roles_meet:
        ptx.emit(b, "fence.mbarrier_init.release.cluster")
        ptx.emit(b, "barrier.cluster.arrive.relaxed")
    t.rounds = b.variable(integer(_HAS_MET if roles_meet else 0))


def _open(t: PtxThread) -> Scalar:
    b, rounds = t.b, _rounds(t)
    b.branch(b.compare("eq", rounds, 0), lambda: _await_others(t))
    t.barrier()
    t.sent_bytes = 0
    return b.binary("and", rounds, 1)


def _await_others(t: PtxThread) -> None:
    ptx.emit(t.b, "barrier.cluster.wait")


def _send(t: PtxThread, op: mailbox.Send) -> None:
    b, held, shared_layout = t.b, t.layout(op), transfers.shared_layout(op.view)
    block, rank = t.registers(op.value, held), ptx.special(b, "cluster.ctarank")
    # The first axis of this layout is the program that an element goes to.
    layout = held if op.scattered else _to_every_program(held, op.programs)
    part, within_part = layout.without(0), bits.volume(op.view.shape) - 1
    vector = bits.span(shared.plan_access(part, shared_layout, matrices=False).moved)
    size = len(vector) * op.value.element.size
    own_slot = b.binary("mul", rank, transfers.allocation(op.view).slot_bytes)
    slot = b.binary("add", address_of(t, op.view), own_slot)
    barrier = _barrier(t, op.mailbox, b.binary("and", _rounds(t), 1))
    firsts = [register for register in layout.registers if not register & vector[-1]]
    for first in firsts:
        register = first if op.scattered else first & within_part
        packed = words.pack(b, [block.get(register | r, zero(block[0].type)) for r in vector])
        program, when = t.coordinate(layout, 0, first), t.is_owner(layout)
        if op.stores_own:
            is_own = b.compare("eq", program, rank)
            address = element_address(t, slot, shared_layout, part.thread, first & within_part)
            t.isa.store_shared("vector", Place(address, b.all(when, is_own)), packed, size)
            when = b.all(when, b.negate(is_own))
        there, signalled = (_mapped(t, x, program) for x in (slot, barrier))
        address = element_address(t, there, shared_layout, part.thread, first & within_part)
        _store(t, Place(address, when), packed, signalled)
    senders = 1 << sum(map(bool, layout.thread))
    to_each = len(firsts) * size * senders // op.programs
    t.sent_bytes += to_each * (op.programs - 1 if op.stores_own else op.programs)


def _to_every_program(held: Layout, programs: int) -> Layout:
    """Threads that hold copies share out the programs."""
    shape = (programs, *held.shape)
    layout = held.reshaped(shape)
    idle = (index for index, base in enumerate(held.thread) if not base)
    for index, bit in zip(idle, bits.bits_of(bits.field(shape, 0)), strict=False):
        layout = layout.with_thread_base(index, bit)
    return layout


def _mapped(t: PtxThread, address: Scalar, program: Scalar) -> Scalar:
    return ptx.compute(t.b, "mapa.shared::cluster.u32", "i32", address, program)


def _store(t: PtxThread, place: Place, packed: list[Scalar], barrier: Scalar) -> None:
    type, signalled = f"b{width(packed[0].type)}", ptx.Address(barrier)
    if len(packed) == 1:
        ptx.emit(t.b, f"{_SEND}.{type}", place, packed[0], signalled)
    else:
        ptx.emit(t.b, f"{_SEND}.v{len(packed)}.{type}", place, packed, signalled)


def _receive(t: PtxThread, op: mailbox.Receive) -> None:
    b, rounds = t.b, _rounds(t)
    barrier = ptx.Address(_barrier(t, op.mailbox, b.binary("and", rounds, 1)))
    opcode, is_first = "mbarrier.arrive.expect_tx.shared::cta.b64", b.compare("eq", t.index, 0)
    ptx.emit(b, opcode, "_", barrier, t.sent_bytes, when=is_first)
    parity = b.binary("and", b.binary("lshr", rounds, 1), 1)
    ptx.repeat_until(b, "mbarrier.try_wait.parity.shared::cta.b64", barrier, parity)
    following = b.binary("and", b.binary("add", rounds, 1), _HAS_MET - 1)
    b.statement(f"store {b.binary('or', following, _HAS_MET)}, {t.rounds}")


def _rounds(t: PtxThread) -> Scalar:
    return t.b.effect("i32", f"load i32, {t.rounds}")


def _barrier(t: PtxThread, box: Value, side: Scalar) -> Scalar:
    assert isinstance(box, mailbox.Mailbox)
    return t.b.binary("add", address_of(t, box.barriers), t.b.binary("mul", side, U64.size))
