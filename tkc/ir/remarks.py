"""Why a decision went the slower way. Whoever decides says so, and `explain` prints it."""

from __future__ import annotations

from tkc.support.diagnostics import SourceSpan
from tkc.support.records import record


@record
class Remark:
    span: SourceSpan | None  # of the op that lost by it
    rule: str  # a clause for users, which can follow "because"
    blocker: SourceSpan | None = None  # of the op that stood in the way, if one did
