"""A relay: one word of shared memory between a `full` and an `empty` mbarrier.

Each thread keeps the parity of the scalars that it has come to. One consumer writes the word, and
every thread of the producer reads it and says so.
"""

from __future__ import annotations

from typing import assert_never

from tkc.backends.nvidia.instructions import ptx
from tkc.backends.nvidia.instructions.thread import PtxThread
from tkc.ir import relay
from tkc.ir.core import Value
from tkc.ir.types import U64
from tkc.lower.llvm import Scalar, integer, type_of, width
from tkc.lower.shared_memory import address_of
from tkc.lower.thread import Registers

_FULL, _EMPTY, _SCALAR = range(relay.WORDS)
_WAIT = "mbarrier.try_wait.parity.shared::cta.b64"
_ARRIVE = "mbarrier.arrive.shared::cta.b64"


def lower_relay(t: PtxThread, op: relay.RelayOp) -> Registers | None:
    match op:
        case relay.Relay():
            _set_up(t, op)
        case relay.Post():
            _post(t, op)
        case relay.Collect():
            return {0: _collect(t, op)}
        case _:
            assert_never(op)
    return None


def _set_up(t: PtxThread, op: relay.Relay) -> None:
    def initialise() -> None:
        for barrier, arrivals in ((_FULL, 1), (_EMPTY, op.threads)):
            ptx.emit(t.b, "mbarrier.init.shared::cta.b64", _word(t, op, barrier), arrivals)

    t.b.branch(t.b.compare("eq", t.index, 0), initialise)
    t.relayed = t.b.variable(integer(0))


def _post(t: PtxThread, op: relay.Post) -> None:
    b, parity, value = t.b, _next_parity(t), t.scalar(op.value)
    bits = b.resize(b.bitcast(value, f"i{width(value.type)}"), "i64")

    def write() -> None:
        ptx.emit(b, "st.shared.b64", _word(t, op.relay, _SCALAR), bits)
        ptx.emit(b, _ARRIVE, "_", _word(t, op.relay, _FULL))

    def wait_and_write() -> None:
        # The whole warp waits: one lane that spun alone could leave it divided.
        ptx.repeat_until(b, _WAIT, _word(t, op.relay, _EMPTY), b.binary("xor", parity, 1))
        b.branch(t.elect(), write)

    b.branch(b.compare("eq", t.warp(), t.first_warp), wait_and_write)


def _collect(t: PtxThread, op: relay.Collect) -> Scalar:
    b, type = t.b, type_of(op.held)
    ptx.repeat_until(b, _WAIT, _word(t, op.relay, _FULL), _next_parity(t))
    (bits,) = ptx.emit(b, "ld.shared.b64", ptx.Out("i64"), _word(t, op.relay, _SCALAR))
    ptx.emit(b, _ARRIVE, "_", _word(t, op.relay, _EMPTY))
    return b.bitcast(b.resize(bits, f"i{width(type)}"), type)


def _next_parity(t: PtxThread) -> Scalar:
    parity = t.b.effect("i32", f"load i32, {t.relayed}")
    t.b.statement(f"store {t.b.binary('xor', parity, 1)}, {t.relayed}")
    return parity


def _word(t: PtxThread, op: Value, index: int) -> ptx.Address:
    assert isinstance(op, relay.Relay)
    return ptx.Address(t.b.binary("add", address_of(t, op.words), index * U64.size))
