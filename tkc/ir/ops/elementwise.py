"""Arithmetic, comparisons and conversions, element by element."""

from __future__ import annotations

from typing import Literal

from tkc.ir.core import Effect, Observable, Op, Value, define
from tkc.ir.types import (
    BF16,
    BOOL,
    F16,
    F32,
    F64,
    I64,
    Block,
    Element,
    Number,
    Pointer,
    Results,
    Type,
)

UnaryFunction = Literal[
    "neg", "abs", "not", "floor", "ceil", "rint", "round", "sqrt", "sqrt_rn", "rsqrt",
    "exp", "exp2", "expm1", "log", "log2", "log1p", "sin", "cos", "tanh", "erf",
    "fast_tanh", "one_plus_tanh",
]  # fmt: skip
BinaryFunction = Literal[
    "add", "sub", "mul", "div", "rem", "min", "max",
    "cdiv", "mulhi", "shl", "shr", "and", "or", "xor", "div_rn", "pow",
]  # fmt: skip
Predicate = Literal["eq", "ne", "lt", "le", "gt", "ge"]

COMMUTATIVE = ("add", "mul", "min", "max", "mulhi", "and", "or", "xor")
# The functions and predicates that are operators of the language, on integers.
SYMBOLS = {
    "add": "+", "sub": "-", "mul": "*", "div": "//", "rem": "%",
    "shl": "<<", "shr": ">>", "and": "&", "or": "|", "xor": "^",
    "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
}  # fmt: skip


def admits(function: str, element: Element) -> bool:
    """Whether the IR has `function` on this type. The front end widens the others first."""
    if element.is_nibble:
        return False
    match function:
        case "not" | "and" | "or" | "xor":
            return element.is_integer or element.is_bool
        case "cdiv" | "mulhi" | "shl" | "shr":
            return element.is_integer
        case "neg" | "abs" | "add" | "sub" | "mul" | "min" | "max":
            return element.is_integer or element in (F16, BF16, F32, F64)
        case "div" | "rem":
            return element.is_integer or element in (F32, F64)
        case "fast_tanh" | "one_plus_tanh":
            return element == F32
    return element in (F32, F64)


class Elementwise(Op):
    """Each element of the result depends on the operands' elements at its own position alone."""


@define
class Unary(Elementwise):
    """`rint` rounds ties to even, and `round` away from zero. Integer `abs` and `neg` wrap."""

    function: UnaryFunction
    x: Value

    def infer(self) -> Type:
        self.check(admits(self.function, self.x.element), f"`{self.function}` suits the type")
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
        self.check(admits(self.function, self.a.element), f"`{self.function}` suits the type")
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
        is_narrow = element.is_nibble or (element.is_float and element.bits == 8)
        self.check(not is_narrow, "8-bit floats and 4-bit types are widened first")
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
    It says nothing across runs: along an axis, longer than 1, that has none while another has.
    `nonnegative` is the word of an entry's guard.
    """

    x: Value
    multiple: tuple[int, ...]
    contiguous: tuple[int, ...]
    nonnegative: bool = False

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
