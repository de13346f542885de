"""The ops by which one launch of an op overlaps the next."""

from __future__ import annotations

from tkc.ir.core import define
from tkc.ir.ops import Ordering


@define
class AdmitSuccessor(Ordering):
    """The next launch may start, once every program of this one has said so or has ended."""


@define
class AwaitPredecessor(Ordering):
    """Wait until the earlier launches have ended, and what they wrote can be seen."""
