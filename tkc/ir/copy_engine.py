"""A unit that copies whole tiles from global to shared memory, at the word of one thread.

It is all that a schedule needs to know of such a unit. A back end derives its own, and a `Target`
that has one holds it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from tkc.ir.builder import Builder
from tkc.ir.core import Value
from tkc.ir.ops import Load
from tkc.ir.remarks import Remark
from tkc.layout.shared import SharedLayout

if TYPE_CHECKING:
    from tkc.analysis.axis_info.analysis import AxisAnalysis


class CopyEngine(ABC):
    """Masked elements arrive as zero bits, whatever a load's `other` is."""

    @abstractmethod
    def could_load(self, load: Load) -> bool:
        """Whether the form of `load` suits the engine, so that some guard would let it make it."""

    @abstractmethod
    def shared_layout(self, load: Load, known: AxisAnalysis) -> SharedLayout | Remark:
        """How the engine would lay `load` out, or why it cannot make it."""

    @abstractmethod
    def fill(self, b: Builder, load: Load, channel: Value, view: Value, when: Value | None) -> None:
        """Emit a `FillSlot` for each of the `pieces` of `load`, each one of its slot's fills.

        `load` itself is not emitted, but its operands must be valid here.
        """
