"""The ops that the front end emits.

Nothing is implicit here: the operands of an elementwise op have one shape and one element type,
and every broadcast and conversion is an op of its own. The docstrings are the semantics, which the
interpreter makes executable.
"""

from __future__ import annotations

from math import prod
from typing import Literal

from tkc.ir.core import (
    Effect,
    Fence,
    Observable,
    Op,
    Read,
    Region,
    Sync,
    Value,
    Write,
    define,
)
from tkc.ir.numbers import Scalar
from tkc.ir.types import (
    BF16,
    BOOL,
    F16,
    F32,
    F64,
    I8,
    I32,
    I64,
    NOTHING,
    Block,
    Element,
    Number,
    Pointer,
    Results,
    Shape,
    Type,
)

# Sources


@define
class Const(Op):
    """A scalar that `held` represents exactly (see `numbers.convert`)."""

    value: Scalar
    held: Number

    def infer(self) -> Type:
        return Block((), self.held)


@define
class Arange(Op):
    """0, 1, ... `extent - 1`."""

    extent: int

    def infer(self) -> Type:
        return Block((self.extent,), I32)


@define
class ProgramId(Op):
    axis: int

    def infer(self) -> Type:
        return Block((), I32)


@define
class NumPrograms(Op):
    axis: int

    def infer(self) -> Type:
        return Block((), I32)


# Elementwise

UnaryFunction = Literal[
    "neg", "abs", "not", "floor", "ceil", "rint", "round", "sqrt", "sqrt_rn", "rsqrt",
    "exp", "exp2", "expm1", "log", "log2", "log1p", "sin", "cos", "tanh", "erf",
]  # fmt: skip
BinaryFunction = Literal[
    "add", "sub", "mul", "div", "rem", "min", "max",
    "cdiv", "mulhi", "shl", "shr", "and", "or", "xor", "div_rn", "pow",
]  # fmt: skip
Predicate = Literal["eq", "ne", "lt", "le", "gt", "ge"]

COMMUTATIVE = ("add", "mul", "min", "max", "mulhi", "and", "or", "xor")


def _admits(function: str, element: Element) -> bool:
    match function:
        case "not" | "and" | "or" | "xor":
            return element.is_integer or element.is_bool
        case "cdiv" | "mulhi" | "shl" | "shr":
            return element.is_integer
        case "neg" | "abs" | "add" | "sub" | "mul" | "min" | "max":
            return element.is_integer or element in (F16, BF16, F32, F64)
        case "div" | "rem":
            return element.is_integer or element in (F32, F64)
    return element in (F32, F64)


class Elementwise(Op):
    """Each element of the result depends on the operands' elements at its own position alone."""


@define
class Unary(Elementwise):
    """`rint` rounds ties to even, and `round` away from zero. Integer `abs` and `neg` wrap."""

    function: UnaryFunction
    x: Value

    def infer(self) -> Type:
        self.check(_admits(self.function, self.x.element), f"`{self.function}` suits the type")
        return self.x.block


@define
class Binary(Elementwise):
    """Integers wrap. Their `div` and `rem` truncate toward zero, as does a float's `rem`.

    `cdiv` is the true ceiling, `mulhi` the high half of the unsigned product, and `shr` keeps the
    sign of a signed type. Dividing by zero, or shifting by the width or more, gives any value.
    `min` and `max` skip NaN.
    """

    function: BinaryFunction
    a: Value
    b: Value

    def infer(self) -> Type:
        self.check(_admits(self.function, self.a.element), f"`{self.function}` suits the type")
        self.expect(self.b, self.a.type)
        return self.a.block


@define
class Fma(Elementwise):
    """`a * b + c` on floats, rounded once."""

    a: Value
    b: Value
    c: Value

    def infer(self) -> Type:
        self.check(self.a.element in (F16, BF16, F32, F64), "the operands are floats")
        self.expect(self.b, self.a.type)
        self.expect(self.c, self.a.type)
        return self.a.block


@define
class Compare(Elementwise):
    """With a NaN, only `ne` holds. Pointers compare as unsigned integers."""

    predicate: Predicate
    a: Value
    b: Value

    def infer(self) -> Type:
        element = self.a.element
        self.check(not element.is_float or element.bits > 8, "8-bit floats are widened first")
        self.expect(self.b, self.a.type)
        return Block(self.a.shape, BOOL)


@define
class Select(Elementwise):
    condition: Value
    a: Value
    b: Value

    def infer(self) -> Type:
        self.expect(self.condition, Block(self.a.shape, BOOL))
        self.expect(self.b, self.a.type)
        return self.a.block


@define
class Cast(Elementwise):
    """Convert one kind of number to another, as `numbers.convert` does."""

    x: Value
    to: Number

    def infer(self) -> Type:
        self.check(isinstance(self.x.element, Number), "pointers convert by `Bitcast`")
        return Block(self.x.block.shape, self.to)


@define
class Bitcast(Elementwise):
    """The same bits as another type. This is also how pointers convert."""

    x: Value
    to: Element

    def infer(self) -> Type:
        self.check(self.x.element.bits == self.to.bits, "the width stays")
        return Block(self.x.block.shape, self.to)


@define
class Offset(Elementwise):
    """`pointer`, moved by `index` elements."""

    pointer: Value
    index: Value

    def infer(self) -> Type:
        self.check(isinstance(self.pointer.element, Pointer), "the base is a pointer")
        self.expect(self.index, Block(self.pointer.shape, I64))
        return self.pointer.block


@define
class Promise(Elementwise):
    """`x`, with the author's word on it for each axis (a scalar has one entry). 1 says nothing.

    `contiguous`: each aligned group of that many elements counts up by one.
    `multiple`: it divides each element that is not its predecessor plus one (bytes for pointers).
    """

    x: Value
    multiple: tuple[int, ...]
    contiguous: tuple[int, ...]

    def infer(self) -> Type:
        axes = max(len(self.x.shape), 1)
        self.check(len(self.multiple) == len(self.contiguous) == axes, "each axis has an entry")
        self.check(self.x.element.is_integer or isinstance(self.x.element, Pointer), "it counts")
        return self.x.block


@define
class InlineAsm(Op):
    """PTX applied to `pack` elements at a time, with Triton's conventions for its operands."""

    text: str
    constraints: str
    inputs: tuple[Value, ...]
    outputs: tuple[Number, ...]
    pack: int
    pure: bool

    def infer(self) -> Type:
        shape = self.inputs[0].shape if self.inputs else ()
        self.check(all(x.shape == shape for x in self.inputs), "the inputs have one shape")
        return Results(tuple(Block(shape, element) for element in self.outputs))

    def effects(self) -> tuple[Effect, ...]:
        return () if self.pure else (Observable(),)


# Shapes


@define
class Splat(Op):
    scalar: Value
    extents: Shape

    def infer(self) -> Type:
        self.check(not self.scalar.block.shape and bool(self.extents), "a scalar becomes a block")
        return Block(self.extents, self.scalar.element)


@define
class Broadcast(Op):
    """Stretch axes of extent 1. The rank stays."""

    x: Value
    extents: Shape

    def infer(self) -> Type:
        self.check(len(self.x.shape) == len(self.extents), "the rank stays")
        pairs = zip(self.x.shape, self.extents, strict=True)
        self.check(all(old in (1, new) for old, new in pairs), "only unit axes stretch")
        return Block(self.extents, self.x.element)


@define
class Reshape(Op):
    """The same elements in row-major order. Either side may be a scalar."""

    x: Value
    extents: Shape

    def infer(self) -> Type:
        self.check(self.x.block.numel == prod(self.extents), "the number of elements stays")
        return Block(self.extents, self.x.element)


@define
class Permute(Op):
    """Axis `i` of the result is axis `order[i]` of `x`."""

    x: Value
    order: tuple[int, ...]

    def infer(self) -> Type:
        self.check(sorted(self.order) == list(range(len(self.x.shape))), "it is a permutation")
        return Block(tuple(self.x.shape[axis] for axis in self.order), self.x.element)


@define
class Join(Op):
    """Stack `a` and `b` along a new last axis."""

    a: Value
    b: Value

    def infer(self) -> Type:
        self.expect(self.b, self.a.type)
        return Block((*self.a.shape, 2), self.a.element)


@define
class Split(Op):
    """`x[..., half]`, where the last axis has extent 2."""

    x: Value
    half: int

    def infer(self) -> Type:
        self.check(self.x.shape[-1:] == (2,) and self.half in (0, 1), "the last axis is a pair")
        return Block(self.x.shape[:-1], self.x.element)


@define
class Take(Op):
    """The elements of `x` at the row-major positions `index`. A position outside gives zero."""

    x: Value
    index: Value

    def infer(self) -> Type:
        self.check(self.index.element == I32 and bool(self.x.shape), "`i32`s index a block")
        return Block(self.index.shape, self.x.element)


# Reductions, scans and products


def _check_combiner(op: Op, inputs: tuple[Value, ...], axis: int, combine: Region) -> None:
    shape = inputs[0].shape
    op.check(all(x.shape == shape for x in inputs) and 0 <= axis < len(shape), "it has the axis")
    scalars = [Block((), x.element) for x in inputs]
    op.check([p.type for p in combine.params] == 2 * scalars, "the region takes two of each input")
    op.check([r.type for r in combine.results] == scalars, "the region gives one of each input")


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


Precision = Literal["ieee", "tf32", "tf32x3"]


@define
class Dot(Op):
    """`acc + a @ b`, of rank 2 or batched rank 3. Later passes may put `a` or `b` in shared memory.

    `precision` applies to `f32` operands: `tf32` first rounds or truncates them to 10 mantissa
    bits. `unit` is the hardware that `select_units` chose.
    """

    a: Value
    b: Value
    acc: Value
    precision: Precision = "ieee"
    fast_accum: bool = False
    unit: Literal["", "fma", "mma", "wgmma"] = ""

    def infer(self) -> Type:
        a, b = self.a.number, self.b.number
        self.check(len(self.a.shape) == len(self.b.shape) in (2, 3), "the ranks are 2 or 3")
        *batch, m, k = self.a.shape
        n = self.b.shape[-1]
        self.check(self.b.shape == (*batch, k, n), "the extents agree")
        both_f8 = a.is_float and b.is_float and a.bits == b.bits == 8
        self.check(both_f8 or (a == b and (a.is_float or a == I8)), "the elements agree")
        self.expect(self.acc, Block((*batch, m, n), {I8: I32, F64: F64}.get(a, F32)))
        return self.acc.type

    def effects(self) -> tuple[Effect, ...]:
        return tuple(Read(x) for x in (self.a, self.b) if not isinstance(x.type, Block))


# Global memory


@define
class Tile(Op):
    """The addresses of a box in a tensor, computed without overflow. See also `InBounds`.

    Along each axis of the tensor the box starts at `starts` and has `sizes` elements; a size of 0
    means one element and no axis in the result. `extents` and `starts` are `i32` or `i64`.
    """

    base: Value
    extents: tuple[Value, ...]
    strides: tuple[Value, ...]
    starts: tuple[Value, ...]
    sizes: tuple[int, ...]

    def infer(self) -> Type:
        self.check(isinstance(self.base.element, Pointer), "the base is a pointer")
        self.check(not any(x.shape for x in self.operands), "the operands are scalars")
        ranks = {len(self.extents), len(self.strides), len(self.starts), len(self.sizes)}
        self.check(len(ranks) == 1, "each axis is described")
        self.check(all(x.element == I64 for x in self.strides), "strides are `i64`")
        self.check(all(x.element in (I32, I64) for x in self.extents + self.starts), "they index")
        return Block(tuple(size for size in self.sizes if size), self.base.element)


@define
class InBounds(Op):
    """Which elements of `tile`, a `Tile` op, lie inside its tensor."""

    tile: Value

    def infer(self) -> Type:
        self.check(isinstance(self.tile, Tile), "the operand is a tile")
        return Block(self.tile.shape, BOOL)


class Access(Op):
    """An op that touches global memory at each of `pointer` where `mask` holds."""

    pointer: Value
    mask: Value

    @property
    def races(self) -> bool:
        """Whether other programs may rightly be changing what it reads."""
        return False

    @property
    def accessed(self) -> Block:
        element = self.pointer.element
        if not isinstance(element, Pointer):
            raise self.error(f"needs pointers, not `{self.pointer.type}`")
        self.expect(self.mask, Block(self.pointer.shape, BOOL))
        return Block(self.pointer.shape, element.pointee)


Eviction = Literal["", "evict_first", "evict_normal", "evict_last"]


@define
class Load(Access):
    """Read one element per pointer; where `mask` is false, yield `other` instead."""

    pointer: Value
    mask: Value
    other: Value
    cache: Literal["", ".ca", ".cg", ".cs", ".cv"] = ""
    eviction: Eviction = ""
    volatile: bool = False

    def infer(self) -> Type:
        self.expect(self.other, self.accessed)
        return self.other.type

    @property
    def races(self) -> bool:
        return self.volatile or self.cache == ".cv"

    def effects(self) -> tuple[Effect, ...]:
        return (Read(self.pointer), Observable()) if self.races else (Read(self.pointer),)


@define
class Store(Access):
    pointer: Value
    mask: Value
    value: Value
    cache: Literal["", ".wb", ".cg", ".cs", ".wt"] = ""
    eviction: Eviction = ""

    def infer(self) -> Type:
        self.expect(self.value, self.accessed)
        return NOTHING

    def effects(self) -> tuple[Effect, ...]:
        return (Write(self.pointer),)


@define
class Prefetch(Access):
    """A hint that the elements will soon be read."""

    pointer: Value
    mask: Value

    def infer(self) -> Type:
        self.check(isinstance(self.accessed, Block), "it has pointers and a mask")
        return NOTHING

    def effects(self) -> tuple[Effect, ...]:
        return (Observable(),)


AtomicFunction = Literal["add", "max", "min", "and", "or", "xor", "xchg", "cas"]


@define
class Atomic(Access):
    """Update each element exactly once, and yield its old value (0 where `mask` is false).

    `cas` stores `value` if the element has the bits of `expected`. Elements are numbers of any
    type but `bool` and the 8-bit floats; `and`, `or` and `xor` need integers.
    """

    function: AtomicFunction
    pointer: Value
    mask: Value
    value: Value
    expected: Value | None = None
    sem: Literal["relaxed", "acquire", "release", "acq_rel"] = "acq_rel"
    scope: Literal["cta", "gpu", "sys"] = "gpu"

    def infer(self) -> Type:
        self.expect(self.value, self.accessed)
        self.expect(self.expected, self.accessed)
        self.check((self.function == "cas") == (self.expected is not None), "only `cas` expects")
        function = "add" if self.function in ("xchg", "cas") else self.function
        element = self.value.element
        self.check(_admits(function, element) and not element.is_bool, "it suits the type")
        return self.value.type

    @property
    def races(self) -> bool:
        return True

    def effects(self) -> tuple[Effect, ...]:
        release = [Fence(acquires=False)] * (self.sem in ("release", "acq_rel"))
        acquire = [Fence(releases=False)] * (self.sem in ("acquire", "acq_rel"))
        return (*release, Write(self.pointer), *acquire)


@define
class Barrier(Op):
    """Every earlier access of the program takes effect before any later one."""

    def infer(self) -> Type:
        return NOTHING

    def effects(self) -> tuple[Effect, ...]:
        return (Sync(),)


# Control flow


def _check_carried(op: Op, init: tuple[Value, ...], *sides: tuple[Value, ...]) -> Results:
    types = tuple(value.block for value in init)
    op.check(all(tuple(x.type for x in side) == types for side in sides), "the paths agree")
    return Results(types)


@define
class If(Op):
    condition: Value
    then: Region
    otherwise: Region

    def infer(self) -> Type:
        self.expect(self.condition, Block((), BOOL))
        return _check_carried(self, self.then.results, self.otherwise.results)


@define
class For(Op):
    """Python's `for i in range(start, stop, step)`, on `i32` or `i64`. A zero step never runs.

    The body takes `(i, *carried)` and gives the next `carried`. The results are the last ones.
    """

    start: Value
    stop: Value
    step: Value
    init: tuple[Value, ...]
    body: Region

    def infer(self) -> Type:
        self.check(self.start.type in (Block((), I32), Block((), I64)), "it counts in a scalar")
        for other in (self.stop, self.step, self.body.params[0]):
            self.expect(other, self.start.type)
        return _check_carried(self, self.init, self.carried, self.following)

    @property
    def carried(self) -> tuple[Value, ...]:
        return self.body.params[1:]

    @property
    def following(self) -> tuple[Value, ...]:
        """What `carried` will be in the next iteration."""
        return self.body.results


@define
class Loop(Op):
    """A do-while loop: the body takes `carried` and gives `(again, *carried)`."""

    init: tuple[Value, ...]
    body: Region

    def infer(self) -> Type:
        self.expect(self.body.results[0], Block((), BOOL))
        return _check_carried(self, self.init, self.carried, self.following)

    @property
    def carried(self) -> tuple[Value, ...]:
        return self.body.params

    @property
    def following(self) -> tuple[Value, ...]:
        return self.body.results[1:]


@define
class Result(Op):
    """One result of an op whose type is `Results`."""

    source: Value
    index: int

    def infer(self) -> Type:
        if not isinstance(self.source.type, Results):
            raise self.error("needs an op with several results")
        return self.source.type.parts[self.index]


# Debugging and promises


class Statement(Op):
    """An op that is kept for its own sake, and gives nothing."""

    def effects(self) -> tuple[Effect, ...]:
        return (Observable(),)


@define
class Assume(Statement):
    """The author's word that a scalar condition holds here."""

    condition: Value

    def infer(self) -> Type:
        self.expect(self.condition, Block((), BOOL))
        return NOTHING


@define
class Assert(Statement):
    """Fault with `message` unless every element of `condition` holds."""

    condition: Value
    message: str

    def infer(self) -> Type:
        self.check(self.condition.element == BOOL, "the condition is `bool`")
        return NOTHING


@define
class Print(Statement):
    """Print `texts` with `values`, which have one shape, between them: a line for each element.

    A line reads `pid (1, 0, 0) idx (3, 2) ` (no `idx` for scalars) and then the text. Integers
    and `bool`s are decimal, floats are C's `%g`, and pointers are `0x%x`.
    """

    texts: tuple[str, ...]
    values: tuple[Value, ...]

    def infer(self) -> Type:
        self.check(len(self.texts) == len(self.values) + 1, "texts surround the values")
        self.check(len({x.shape for x in self.values}) <= 1, "the values have one shape")
        return NOTHING
