"""Warp specialisation: the producer, its consumers, and the channels between them.

Each slot has a `full` and an `empty` mbarrier. A thread counts the slots that it has taken, and the
parity of its laps is the phase that it waits for. The producer starts a lap behind, so that its
first waits pass at once.
"""

from __future__ import annotations

from functools import partial

from tkc.backends.nvidia.hardware import WARP_SIZE
from tkc.backends.nvidia.instructions import ptx
from tkc.backends.nvidia.instructions.teams import run_teams
from tkc.backends.nvidia.instructions.thread import Cursor, PtxThread
from tkc.ir import channels
from tkc.ir.core import Value
from tkc.lower.llvm import Scalar, integer
from tkc.lower.shared_memory import address_of

_BARRIER_BYTES = 8
_CONSUMER_BARRIER, _PRODUCER_BARRIER = 1, 2


def run_roles(t: PtxThread, op: channels.Roles) -> None:
    b, team_warps, index = t.b, t.num_warps, t.index
    computing = op.teams * team_warps
    t.needs_sm90a = True
    ptx.emit(b, "fence.proxy.async.shared::cta")  # TMA must see the barriers that were set up
    if op.cluster > 1:
        ptx.emit(b, "fence.mbarrier_init.release.cluster")
        ptx.emit(b, "barrier.cluster.arrive.relaxed")  # a release here would be device-wide
        ptx.emit(b, "barrier.cluster.wait")
    else:
        ptx.emit(b, "bar.sync", 0)

    def producer() -> None:
        if op.registers:
            ptx.emit(b, "setmaxnreg.dec.sync.aligned.u32", op.registers[0])
        t.num_warps, t.isa.barrier_id = op.producer_warps, _PRODUCER_BARRIER
        t.index = b.binary("sub", index, computing * WARP_SIZE)
        t.first_warp = integer(computing)
        run = partial(t.run, op.producer, ())
        for issuer in op.regions[2:]:  # its whole warp runs that, and elects a lane for each dot
            b.branch(b.compare("eq", warp, computing + 1), partial(t.run, issuer, ()))
        if op.single:
            t.alone = True
            b.branch(b.compare("eq", warp, computing), lambda: b.branch(t.elect(), run))
        else:
            run()

    def consumer() -> None:
        if op.registers:
            ptx.emit(b, "setmaxnreg.inc.sync.aligned.u32", op.registers[1])
        t.num_warps, t.isa.barrier_id = team_warps, _CONSUMER_BARRIER
        t.index, t.first_warp, t.alone = index, integer(0), False
        if op.teams > 1:
            run_teams(t, op.consumer, _CONSUMER_BARRIER)
        else:
            t.run(op.consumer, ())

    warp = t.warp()
    b.branch(b.compare("uge", warp, computing), producer, consumer)


def barrier(t: PtxThread, channel: Value, slot: Scalar, *, full: bool) -> ptx.Address:
    assert isinstance(channel, channels.Channel)
    number = t.b.binary("add", slot, 0 if full else channel.slots)
    offset = t.b.binary("mul", number, _BARRIER_BYTES)
    return ptx.Address(t.b.binary("add", address_of(t, channel.barriers), offset))


def set_up(t: PtxThread, channel: channels.Channel) -> None:
    b, warps = t.b, channel.producer_warps or t.num_warps
    if channel.issuer == "empties":
        warps = 1
    readers = warps * channel.cluster * (WARP_SIZE if channel.each_thread else 1)

    def initialise() -> None:
        for slot in map(integer, range(channel.slots)):
            for full, arrivals in ((True, channel.fills), (False, readers)):
                address = barrier(t, channel, slot, full=full)
                ptx.emit(b, "mbarrier.init.shared::cta.b64", address, arrivals)

    b.branch(b.compare("eq", t.index, 0), initialise)
    t.warp()  # here, so that no loop that fills the channel has to shuffle for it
    for side in (channels.Acquire, channels.Await):  # one thread may do both
        t.cursors[channel, side] = Cursor(b.variable(integer(0)), b.variable(integer(0)))


def take_slot(t: PtxThread, op: channels.Acquire | channels.Await) -> Scalar:
    assert isinstance(op.channel, channels.Channel)
    b, full = t.b, isinstance(op, channels.Await)
    cursor = t.cursors[op.channel, type(op)]
    slot, lap = (b.effect("i32", f"load i32, {variable}") for variable in (cursor.slot, cursor.lap))
    address = barrier(t, op.channel, slot, full=full)
    parity = lap if full else b.binary("xor", lap, 1)
    poll = partial(ptx.repeat_until, b, "mbarrier.try_wait.parity.shared::cta.b64", address, parity)

    def wait() -> None:
        if isinstance(op, channels.Acquire) and op.must_wait:
            b.branch(t.scalar(op.must_wait), poll)
        else:
            poll()

    if op.channel.by_engine and not (full or t.alone):
        b.branch(b.compare("eq", t.warp(), t.first_warp), wait)
    else:
        wait()
    wraps = b.compare("eq", slot, op.channel.slots - 1)
    next_slot = b.select(wraps, integer(0), b.binary("add", slot, 1))
    next_lap = b.binary("xor", lap, b.resize(wraps, "i32"))
    b.statement(f"store {next_slot}, {cursor.slot}")
    b.statement(f"store {next_lap}, {cursor.lap}")
    return slot


def publish_copies(t: PtxThread, op: channels.PublishCopies) -> None:
    full = barrier(t, op.channel, t.scalar(op.slot), full=True)
    if isinstance(op, channels.PublishWrites):
        ptx.emit(t.b, "mbarrier.arrive.shared::cta.b64", "_", full)
    else:
        ptx.emit(t.b, "cp.async.mbarrier.arrive.noinc.shared::cta.b64", full)


def release(t: PtxThread, op: channels.Release) -> None:
    """Tell each program of the cluster. Usually lane `i` speaks to program `i` for its warp."""
    assert isinstance(op.channel, channels.Channel)
    b, slot, cluster = t.b, t.scalar(op.slot), op.channel.cluster
    empty, when = barrier(t, op.channel, slot, full=False), b.compare("sge", slot, 0)
    programs = list(map(integer, range(cluster)))
    if not op.channel.each_thread:
        t.isa.warp_barrier()
        programs = [b.binary("and", t.lane(), cluster - 1)]
        when = b.all(when, b.compare("ult", t.lane(), cluster))
    for program in programs:
        target, space = empty, "cta"
        if cluster > 1:
            remote = ptx.compute(b, "mapa.shared::cluster.u32", "i32", empty.base, program)
            target, space = ptx.Address(remote), "cluster"
        ptx.emit(b, f"mbarrier.arrive.shared::{space}.b64", "_", target, when=when)
