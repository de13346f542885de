"""Turns: an order among the groups of warps that share the tensor cores.

The groups of a role form a ring, round which one turn is handed. From a `TakeTurn` to the next
`PassTurn`, a group runs after the one before it and before the one after it.
"""

from __future__ import annotations

from tkc.ir.core import define
from tkc.ir.ops import Ordering


@define
class StartTurns(Ordering):
    """Offer the turn to the first group."""


@define
class TakeTurn(Ordering):
    """Wait until the group before this one has passed the turn.

    If it `follows_work`, that must be kept from an assembler, which would do it in the turn.
    """

    follows_work: bool = False


@define
class PassTurn(Ordering):
    """Offer the turn to the next group. The first comes after the last."""


@define
class EndTurns(Ordering):
    """The first group takes the turn for good, so that no offer is left over."""


TurnOp = StartTurns | TakeTurn | PassTurn | EndTurns
