"""Turns between warpgroups. Each waits at a named barrier, at which the one before it arrives."""

from __future__ import annotations

from functools import partial
from typing import assert_never

from tkc.backends.nvidia.hardware import TURN_BARRIERS, WARP_SIZE, WARPGROUP
from tkc.backends.nvidia.instructions import ptx
from tkc.backends.nvidia.instructions.thread import PtxThread
from tkc.backends.nvidia.workarounds.hide_values import end_block
from tkc.ir import turns

_MEETING = 2 * WARPGROUP * WARP_SIZE  # threads


def lower_turn(t: PtxThread, op: turns.TurnOp) -> None:
    match op:
        case turns.StartTurns():
            t.b.branch(t.b.compare("uge", t.warp(), t.num_warps - WARPGROUP), partial(_pass, t))
        case turns.TakeTurn(follows_work):
            if follows_work:
                end_block(t.b)
            _take(t)
        case turns.PassTurn():
            _pass(t)
        case turns.EndTurns():
            t.b.branch(t.b.compare("ult", t.warp(), WARPGROUP), partial(_take, t))
        case _:
            assert_never(op)


def _take(t: PtxThread) -> None:
    group = t.b.binary("udiv", t.warp(), WARPGROUP)
    ptx.emit(t.b, "bar.sync", t.b.binary("add", group, TURN_BARRIERS.start), _MEETING)


def _pass(t: PtxThread) -> None:
    b, groups = t.b, t.num_warps // WARPGROUP
    group = b.binary("udiv", t.warp(), WARPGROUP)
    if groups == 2:
        following = b.binary("xor", group, 1)
    else:
        following = b.binary("urem", b.binary("add", group, 1), groups)
    ptx.emit(b, "bar.arrive", b.binary("add", following, TURN_BARRIERS.start), _MEETING)
