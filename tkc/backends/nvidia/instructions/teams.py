"""Two teams of computing warps, and the ordered sections that they hand to each other.

For each section, a team waits at a named barrier at which the other arrives. The place in a channel
goes through a word for each team, after that channel's barriers.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tkc.backends.nvidia.hardware import TURN_BARRIERS, WARP_SIZE
from tkc.backends.nvidia.instructions import ptx
from tkc.backends.nvidia.instructions.thread import Cursor, PtxThread
from tkc.ir import channels
from tkc.ir.core import Region
from tkc.ir.teams import SECTIONS, Section
from tkc.ir.types import U64
from tkc.layout.shared import WORD
from tkc.lower.llvm import Scalar, integer
from tkc.lower.shared_memory import address_of

# Teams take no turns, and so have those barriers: two for each section, and one over.
_SECTION_BARRIERS = {"products": TURN_BARRIERS[0], "stores": TURN_BARRIERS[2]}
_SECOND_TEAM_BARRIER = TURN_BARRIERS[4]


def run_teams(t: PtxThread, consumer: Region, own_barrier: int) -> None:
    """Each team numbers its threads as if it were alone."""
    b = t.b
    t.team = b.binary("udiv", t.warp(), t.num_warps)
    t.first_warp = b.binary("mul", t.team, t.num_warps)
    t.index = b.binary("urem", t.index, t.num_warps * WARP_SIZE)
    is_first = b.compare("eq", t.team, 0)
    t.isa.barrier_id = b.select(is_first, integer(own_barrier), integer(_SECOND_TEAM_BARRIER))
    t.is_dealt_next = b.variable(is_first)
    for section in SECTIONS:  # as if the second team had made an iteration before the first
        b.branch(b.negate(is_first), partial(leave, t, section))
    t.run(consumer, ())
    is_next = deal(t)
    for section in SECTIONS:  # so that no arrival is left over
        b.branch(is_next, partial(_meet, t, "sync", section, t.team))


def deal(t: PtxThread) -> Scalar:
    is_own = t.b.effect("i1", f"load i1, {t.is_dealt_next}")
    t.b.statement(f"store {t.b.negate(is_own)}, {t.is_dealt_next}")
    return is_own


def enter(t: PtxThread, section: Section) -> None:
    b = t.b
    _meet(t, "sync", section, t.team)
    for cursor, address in _places(t, t.team) if section == "products" else ():
        (word,) = ptx.emit(b, "ld.shared.b32", ptx.Out("i32"), address)
        place = t.shuffle("index", word, 0)  # tells `ptxas` that it is the same in every lane
        b.statement(f"store {b.binary('lshr', place, 1)}, {cursor.slot}")
        b.statement(f"store {b.binary('and', place, 1)}, {cursor.lap}")


def leave(t: PtxThread, section: Section) -> None:
    b, other = t.b, t.b.binary("xor", t.team, 1)
    for cursor, address in _places(t, other) if section == "products" else ():
        slot, lap = (b.effect("i32", f"load i32, {x}") for x in (cursor.slot, cursor.lap))
        place = b.binary("or", b.binary("shl", slot, 1), lap)
        ptx.emit(b, "st.shared.b32", address, place, when=b.compare("eq", t.index, 0))
    _meet(t, "arrive", section, other)


def _meet(t: PtxThread, how: str, section: Section, waiting_team: Scalar) -> None:
    number = t.b.binary("add", waiting_team, _SECTION_BARRIERS[section])
    ptx.emit(t.b, f"bar.{how}", number, 2 * t.num_warps * WARP_SIZE)


def _places(t: PtxThread, team: Scalar) -> Iterator[tuple[Cursor, ptx.Address]]:
    """The consumers' cursor in each channel, and the word from which `team` takes it."""
    for (channel, side), cursor in t.cursors.items():
        if isinstance(channel, channels.Channel) and side is channels.Await:
            offset = t.b.binary("add", t.b.binary("mul", team, WORD), 2 * channel.slots * U64.size)
            yield cursor, ptx.Address(t.b.binary("add", address_of(t, channel.barriers), offset))
