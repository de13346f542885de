"""The ops that the front end emits, a file for each family.

Nothing is implicit here: the operands of an elementwise op have one shape and one element type,
and every broadcast and conversion is an op of its own. The docstrings are the semantics, which the
interpreter makes executable.
"""

from tkc.ir.ops.collectives import Dot, Exchange, Histogram, Meeting, Precision, Reduce, Scan, Sort
from tkc.ir.ops.control import AnyLoop, For, If, Loop, Result
from tkc.ir.ops.elementwise import (
    COMMUTATIVE,
    Binary,
    BinaryFunction,
    Bitcast,
    Cast,
    Compare,
    Elementwise,
    Fma,
    InlineAsm,
    Offset,
    Predicate,
    Promise,
    Select,
    Unary,
    UnaryFunction,
)
from tkc.ir.ops.memory import (
    Access,
    Atomic,
    AtomicFunction,
    Barrier,
    Eviction,
    InBounds,
    Load,
    Prefetch,
    Scope,
    Store,
    Tile,
)
from tkc.ir.ops.shapes import (
    Broadcast,
    Cat,
    Join,
    Pack,
    Permute,
    Reshape,
    Slice,
    Splat,
    Split,
    Take,
    Unpack,
)
from tkc.ir.ops.sources import Arange, Const, NumPrograms, ProgramId
from tkc.ir.ops.statements import Assert, Assume, Ordering, Print, Statement

__all__ = [
    "COMMUTATIVE", "Access", "AnyLoop", "Arange", "Assert", "Assume", "Atomic", "AtomicFunction",
    "Barrier", "Binary", "BinaryFunction", "Bitcast", "Broadcast", "Cast", "Cat", "Compare",
    "Const", "Dot", "Elementwise", "Eviction", "Exchange", "Fma", "For", "Histogram", "If",
    "InBounds", "InlineAsm", "Join", "Load", "Loop", "Meeting", "NumPrograms", "Offset", "Ordering",
    "Pack", "Permute", "Precision", "Predicate", "Prefetch", "Print", "ProgramId", "Promise",
    "Reduce", "Reshape", "Result", "Scan", "Scope", "Select", "Slice", "Sort", "Splat", "Split",
    "Statement", "Store", "Take", "Tile", "Unary", "UnaryFunction", "Unpack",
]  # fmt: skip
