"""Why a decision went the slower way. Whoever decides says so, and `explain` prints it."""

from __future__ import annotations

from typing import Literal

from tkc.support.diagnostics import SourceSpan
from tkc.support.records import record

Decision = Literal[
    "atom",  # which instruction a dot gets
    "scales",  # whether the matrix unit applies its operands' scales
    "sides",  # whether its operands change places
    "parts",  # whether its warps share the depth
    "space",  # whether its operand goes from registers to shared memory
    "engine",  # whether the copy engine can make an access
    "copier",  # whether it should, or the threads' own copies are faster
    "lead",  # whether a load is made in an earlier iteration
    "depth",  # how many slots its channel has
    "role",  # whether a producer makes it
    "flight",  # how long a dot is left running
    "turns",  # whether the groups of warps take turns in a loop
    "issuer",  # whether a warp of its own runs a loop of products
    "overlap",  # whether a loop's epilogue runs beside its next products
]


@record
class Remark:
    span: SourceSpan | None  # of the op that lost by it; `None` if it concerns the whole kernel
    rule: str  # a clause for users, which can follow "because"
    blocker: SourceSpan | None = None  # of the op that stood in the way, if one did
    decision: Decision | None = None  # unset while an analysis hands it to whoever asked

    def on(self, decision: Decision) -> Remark:
        return Remark(self.span, self.rule, self.blocker, decision)
