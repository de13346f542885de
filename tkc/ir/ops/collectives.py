"""Reductions, scans, sorts, histograms, exchanges and dots, in which many elements meet."""

from __future__ import annotations

from math import nan
from typing import Literal

from tkc.ir.atoms import MmaAtom, SharedFma
from tkc.ir.core import Effect, Observable, Op, Read, Region, Sync, Value, Write, define
from tkc.ir.numbers import Immediate
from tkc.ir.ops.elementwise import Binary, BinaryFunction
from tkc.ir.types import F32, F64, I8, I32, U32, U64, Block, Number, Results, Shape, Type


def _check_combiner(op: Op, inputs: tuple[Value, ...], axis: int, combine: Region) -> None:
    shape = inputs[0].shape
    op.check(all(x.shape == shape for x in inputs) and 0 <= axis < len(shape), "it has the axis")
    scalars = [Block((), x.element) for x in inputs]
    op.check([p.type for p in combine.params] == 2 * scalars, "the region takes two of each input")
    op.check([r.type for r in combine.results] == scalars, "the region gives one of each input")


def plain_function(combine: Region) -> BinaryFunction | None:
    """The function that is all that `combine` does, if it commutes and has an `identity`."""
    match combine.results:
        case (Binary("add" | "min" | "max" | "and" | "or" | "xor" as function, a, b),):
            return function if {a, b} == set(combine.params) else None
    return None


def identity(function: BinaryFunction, element: Number) -> Immediate:
    """What leaves any other operand of a `plain_function` as it is."""
    if element.is_float:
        return -0.0 if function == "add" else nan
    return {"min": element.highest, "max": element.lowest, "and": -1}.get(function, 0)


def _exchange_through(scratch: Value | None) -> tuple[Effect, ...]:
    return () if scratch is None else (Write(scratch), Sync(), Read(scratch))


@define
class Reduce(Op):
    """Fold `axis` away, in any fixed order. `combine` takes `(*left, *right)` and has no effects.

    `scratch`, the shared memory through which warps meet, is added once layouts are known.
    """

    inputs: tuple[Value, ...]
    axis: int
    combine: Region
    scratch: Value | None = None

    def infer(self) -> Type:
        _check_combiner(self, self.inputs, self.axis, self.combine)
        shape = self.inputs[0].shape
        kept = shape[: self.axis] + shape[self.axis + 1 :]
        return Results(tuple(Block(kept, x.element) for x in self.inputs))

    def effects(self) -> tuple[Effect, ...]:
        return _exchange_through(self.scratch)


@define
class Scan(Op):
    """Inclusive prefixes along `axis`. `combine` takes `(*earlier, *later)` in scan order."""

    inputs: tuple[Value, ...]
    axis: int
    combine: Region
    reverse: bool = False
    scratch: Value | None = None

    def infer(self) -> Type:
        _check_combiner(self, self.inputs, self.axis, self.combine)
        return Results(tuple(x.block for x in self.inputs))

    def effects(self) -> tuple[Effect, ...]:
        return _exchange_through(self.scratch)


@define
class Sort(Op):
    """The least `count` elements along `axis`, ascending. Later `keys` break the earlier's ties."""

    keys: tuple[Value, ...]
    axis: int
    count: int
    scratch: Value | None = None

    def infer(self) -> Type:
        shape, axis = self.keys[0].shape, self.axis
        self.check(all(x.shape == shape for x in self.keys), "the keys have one shape")
        self.check(all(x.element in (U32, U64) for x in self.keys), "the keys are unsigned words")
        self.check(0 <= axis < len(shape) and 0 < self.count <= shape[axis], "it has that many")
        kept = (*shape[:axis], self.count, *shape[axis + 1 :])
        return Results(tuple(Block(kept, x.element) for x in self.keys))

    def effects(self) -> tuple[Effect, ...]:
        return _exchange_through(self.scratch)


@define
class Histogram(Op):
    """For each number below `bins`, the wrapped sum of the `weights` whose `index` it is."""

    index: Value
    weights: Value
    bins: int

    def infer(self) -> Type:
        self.check(self.index.element == I32, "positions are `i32`")
        self.check(self.weights.shape == self.index.shape, "each position has a weight")
        self.check(self.weights.element in (I32, U32), "the weights are 32-bit integers")
        return Block((self.bins,), self.weights.element)


@define
class Exchange(Op):
    """Send `inputs` to the `programs` of the cluster, which must all come here, and give theirs.

    The results are the first program's inputs, then the second's, and so on. If `scattered`, each
    input has a row for each program, which gets only its own. It orders no access to memory.

    Copies of one do not meet each other, so a pass may repeat it only on paths that all take.
    """

    inputs: tuple[Value, ...]
    programs: int
    scattered: bool = False

    def infer(self) -> Type:
        self.check(all(x.number.bits >= I32.bits for x in self.inputs), "it moves whole words")
        has_rows = all(x.shape[:1] == (self.programs,) for x in self.inputs)
        self.check(has_rows or not self.scattered, "there is a row for each program")
        parts = tuple(Block(self.part_shape(x), x.element) for x in self.inputs)
        return Results(self.programs * parts)

    def effects(self) -> tuple[Effect, ...]:
        return Observable(), Sync()

    def part_shape(self, x: Value) -> Shape:
        return x.shape[1:] if self.scattered else x.shape


# For these, a program's warps may wait for each other.
Meeting = Reduce | Scan | Sort | Histogram | Exchange
Precision = Literal["ieee", "tf32", "tf32x3"]
_SUM_TYPES = {I8: I32, F64: F64}
_MULTIPLY_ADDS = SharedFma()


@define
class Dot(Op):
    """`acc + a @ b`, of rank 2 or batched rank 3. Later passes may put `a` or `b` in shared memory.

    `precision` applies to `f32` operands: `tf32` first rounds or truncates them to 10 mantissa
    bits. `atom` is the instruction that computes it, once `select_atoms` has chosen.

    An atom may take `scales`: for the rows of `a` and for the columns of `b`, a factor for each run
    along K, of which a `u8` is a power of two. `a` and `b` are then bytes in these `formats`.
    """

    a: Value
    b: Value
    acc: Value
    precision: Precision = "ieee"
    fast_accum: bool = False
    atom: MmaAtom = _MULTIPLY_ADDS
    scales: tuple[Value, ...] = ()
    formats: tuple[Number, ...] = ()

    def infer(self) -> Type:
        self.expect(self.acc, self.product)
        return self.acc.type

    @property
    def product(self) -> Block:
        a, b = self.a.number, self.b.number
        self.check(len(self.a.shape) == len(self.b.shape) in (2, 3), "the ranks are 2 or 3")
        *batch, m, k = self.a.shape
        n = self.b.shape[-1]
        self.check(self.b.shape == (*batch, k, n), "the extents agree")
        if self.scales:
            self.check([x.shape[0] for x in self.scales] == [m, n], "both sides have scales")
            self.check(a.bits == b.bits == 8 and len(self.formats) == 2, "they are bytes")
            return Block((m, n), F32)
        both_f8 = a.is_float and b.is_float and a.bits == b.bits == 8
        self.check(both_f8 or (a == b and (a.is_float or a == I8)), "the elements agree")
        return Block((*batch, m, n), _SUM_TYPES.get(a, F32))

    def effects(self) -> tuple[Effect, ...]:
        return tuple(Read(x) for x in (self.a, self.b) if not isinstance(x.type, Block))
