"""Write LLVM IR as text.

Pure instructions are numbered by value, and integer ones are folded, so the lowering may ask for
the same address or predicate many times and the text stays small. One whose operands all come from
outside the innermost loop goes before that loop. Control flow is structured, which makes dominance
a matter of scopes.
"""

from __future__ import annotations

import hashlib
import re
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

from tkc.ir import numbers
from tkc.ir.types import BF16, F16, F32, F64, Element, Pointer

T = TypeVar("T")
GLOBAL_POINTER = "ptr addrspace(1)"
_FLOATS: dict[Element, str] = {F16: "half", BF16: "bfloat", F32: "float", F64: "double"}
_MANGLED = {type: str(element) for element, type in _FLOATS.items()}
_WIDTHS = {"half": 16, "bfloat": 16, "float": 32, "double": 64, GLOBAL_POINTER: 64, "ptr": 64}
_UNQUOTABLE = re.compile(rb'[^ -~]|["\\]')


class Scalar(NamedTuple):
    """An LLVM value in one thread."""

    type: str
    text: str
    known: int | None = None  # its bits, if it is an integer constant
    depth: int = 0  # how many loops lie around its definition

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


def type_of(element: Element) -> str:
    """LLVM has no 8-bit floats, so those are integers. Four bits are the low half of an `i8`."""
    if isinstance(element, Pointer):
        return GLOBAL_POINTER
    if element.is_nibble:
        return "i8"
    return _FLOATS.get(element) or f"i{element.bits}"


def width(type: str) -> int:
    if type[0] == "<":
        count, _, element = type[1:-1].partition(" x ")
        return int(count) * width(element)
    return _WIDTHS.get(type) or int(type[1:])


def mangled(type: str) -> str:
    """As the name of an intrinsic has it. The only vectors that take one are pairs."""
    if type.startswith("<2 x "):
        return "v2" + mangled(type.removeprefix("<2 x ").removesuffix(">"))
    return _MANGLED.get(type, type)


def stored_size(type: str) -> int:
    """In bytes. A `bool` in memory is one."""
    return max(width(type) // 8, 1)


def integer(value: int, type: str = "i32") -> Scalar:
    value %= 1 << width(type)
    return Scalar(type, str(value), value)


def zero(type: str) -> Scalar:
    return integer(0, type) if type[0] == "i" else Scalar(type, "zeroinitializer")


def constant(value: numbers.Immediate, element: Element) -> Scalar:
    assert not isinstance(element, Pointer)
    type, pattern = type_of(element), numbers.bit_pattern(value, element)
    if element in (F32, F64):  # both are written as doubles
        return Scalar(type, "0x" + struct.pack(">d", value).hex())
    if element in (F16, BF16):
        return Scalar(type, f"0x{'H' if element == F16 else 'R'}{pattern:04X}")
    return integer(pattern, type)


def single(value: float) -> Scalar:
    """The nearest `f32`."""
    return constant(numbers.convert(float(value), F32), F32)


TRUE, FALSE = integer(1, "i1"), integer(0, "i1")

_FOLDS: dict[str, Callable[[int, int], int]] = {
    "add": int.__add__,
    "sub": int.__sub__,
    "mul": int.__mul__,
    "and": int.__and__,
    "or": int.__or__,
    "xor": int.__xor__,
}


def quoted(text: str) -> str:
    escaped = _UNQUOTABLE.sub(lambda byte: b"\\%02X" % byte[0][0], text.encode())
    return f'"{escaped.decode()}"'


class Function:
    """The body of one function, and the declarations that it needs."""

    has_byte_vectors = True  # or else bytes are packed into words by shifts

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.stack_slots: list[str] = []
        self.structures: dict[str, None] = {}
        self.declarations: dict[str, None] = {}
        self.location = ""  # the `!dbg` suffix of what is emitted now
        self._count = 0
        self._label = "entry"
        self.loop_depth = 0
        # What goes before the innermost loop, unless there is none or a branch lies between.
        self._hoisted: list[str] | None = None
        self._memo: dict[Hashable, Any] = {}
        self._definitions: dict[Scalar, tuple[str, Sequence[Scalar]]] = {}

    # Instructions

    def statement(self, text: str) -> None:
        self.lines.append(f"  {text}{self.location}")

    def effect(self, type: str, text: str) -> Scalar:
        result = Scalar(type, f"%{self._fresh('v')}", depth=self.loop_depth)
        self.statement(f"{result.text} = {text}")
        return result

    def pure(self, type: str, head: str, *operands: Scalar, tail: str = "") -> Scalar:
        """An instruction with no effects. Every value that it reads must be among `operands`."""
        return self._numbered(type, f"{head}{', '.join(map(str, operands))}{tail}", operands)

    def _numbered(self, type: str, text: str, operands: Sequence[Scalar]) -> Scalar:
        if (found := self._memo.get(text)) is None:
            found = self.effect(type, text)
            if self._hoisted is not None and all(x.depth < self.loop_depth for x in operands):
                self._hoisted.append(self.lines.pop())
                found = Scalar(type, found.text, depth=self.loop_depth - 1)
            self._memo[text] = found
            self._definitions[found] = text, operands
        return found

    def definition(self, x: Scalar) -> tuple[str, Sequence[Scalar]]:
        """The opcode and the operands of the pure instruction that made `x`, if one did."""
        text, operands = self._definitions.get(x, ("", ()))
        return text.partition(" ")[0], operands

    def recall(self, key: Hashable) -> Any:
        """What `remember` was given for `key` at a point that dominates this one, or `None`."""
        return self._memo.get(key)

    def remember(self, key: Hashable, value: T) -> T:
        self._memo.setdefault(key, value)
        return value

    def call(self, type: str, name: str, *arguments: Scalar, pure: bool = True) -> Scalar:
        self.declarations[f"declare {type} @{name}({', '.join(x.type for x in arguments)})"] = None
        if pure:
            return self.pure(type, f"call {type} @{name}(", *arguments, tail=")")
        return self.effect(type, f"call {type} @{name}({', '.join(map(str, arguments))})")

    def intrinsic(self, name: str, *operands: Scalar) -> Scalar:
        """One of LLVM's functions whose operands and result all have one type."""
        return self.call(operands[0].type, f"llvm.{name}.{mangled(operands[0].type)}", *operands)

    def structure(self, fields: Sequence[str]) -> str:
        """A named type. Spelled out for each `field`, a long one would make the text quadratic."""
        name = "%" + quoted(", ".join(f"{len(list(run))} x {x}" for x, run in groupby(fields)))
        self.structures[f"{name} = type {{{', '.join(fields)}}}"] = None
        return name

    def field(self, type: str, whole: Scalar, index: int) -> Scalar:
        return self.pure(type, "extractvalue ", whole, tail=f", {index}")

    def string(self, text: str, space: int) -> Scalar:
        """A pointer to a constant C string, in an address space."""
        name = f"@text_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
        data = f"[{len(text.encode()) + 1} x i8] c{quoted(text + chr(0))}"
        self.declarations[f"{name} = private addrspace({space}) constant {data}"] = None
        return Scalar(f"ptr addrspace({space})", name)

    def stack_slot(self, type: str) -> Scalar:
        name = f"%{self._fresh('slot')}"
        self.stack_slots.append(f"  {name} = alloca {type}, align 8")
        return Scalar("ptr", name)

    def variable(self, initial: Scalar) -> Scalar:
        """A place for a value that changes. LLVM makes it a register."""
        slot = self.stack_slot(initial.type)
        self.statement(f"store {initial}, {slot}")
        return slot

    def binary(self, name: str, a: Scalar, b: Scalar | int) -> Scalar:
        if isinstance(b, int):
            b = integer(b, a.type)
        if a.known is not None and name in _FOLDS:
            if b.known is not None:
                return integer(_FOLDS[name](a.known, b.known), a.type)
            if name != "sub":
                a, b = b, a
        if b.known is not None:
            ones = (1 << width(a.type)) - 1
            if b.known == {"mul": 1, "udiv": 1, "sdiv": 1, "and": ones}.get(name, 0):
                return a
            if b.known == {"mul": 0, "and": 0, "or": ones}.get(name):
                return b
        return self._numbered(a.type, f"{name} {a}, {b.text}", (a, b))

    def compare(self, predicate: str, a: Scalar, b: Scalar | int) -> Scalar:
        if isinstance(b, int):
            b = integer(b, a.type)
        return self._numbered("i1", f"icmp {predicate} {a}, {b.text}", (a, b))

    def compare_floats(self, predicate: str, a: Scalar, b: Scalar) -> Scalar:
        return self._numbered("i1", f"fcmp {predicate} {a}, {b.text}", (a, b))

    def all(self, *conditions: Scalar) -> Scalar:
        result = TRUE
        for condition in dict.fromkeys(conditions):
            result = self.binary("and", result, condition)
        return result

    def any(self, *conditions: Scalar) -> Scalar:
        result = FALSE
        for condition in dict.fromkeys(conditions):
            result = self.binary("or", result, condition)
        return result

    def negate(self, condition: Scalar) -> Scalar:
        return self.binary("xor", condition, 1)

    def select(self, condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
        if condition.known is not None or a == b:
            return a if condition.known else b
        return self.pure(a.type, "select ", condition, a, b)

    def convert(self, name: str, x: Scalar, to: str) -> Scalar:
        return x if x.type == to else self.pure(to, f"{name} ", x, tail=f" to {to}")

    def resize(self, x: Scalar, to: str, *, signed: bool = False) -> Scalar:
        """An integer, truncated or extended."""
        bits = width(x.type)
        if x.known is not None:
            is_negative = signed and x.known >> bits - 1
            return integer(x.known - (1 << bits) if is_negative else x.known, to)
        return self.convert("trunc" if width(to) < bits else "sext" if signed else "zext", x, to)

    def bitcast(self, x: Scalar, to: str) -> Scalar:
        if x.type == to:
            return x
        if x.type == GLOBAL_POINTER:
            return self.bitcast(self.convert("ptrtoint", x, "i64"), to)
        if to == GLOBAL_POINTER:
            return self.convert("inttoptr", self.bitcast(x, "i64"), to)
        return self.convert("bitcast", x, to)

    # Control flow

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Forget, afterwards, the values made inside."""
        size = len(self._memo)
        yield
        while len(self._memo) > size:
            self._memo.popitem()

    def branch(
        self,
        condition: Scalar,
        then: Callable[[], Sequence[Scalar] | None],
        otherwise: Callable[[], Sequence[Scalar] | None] = lambda: None,
        *,
        rare: bool = False,
    ) -> list[Scalar]:
        if condition.known is not None:
            return list((then if condition.known else otherwise)() or ())
        if rare:
            condition = self.unlikely(condition)
        first, second, after = (self._fresh(name) for name in ("then", "else", "join"))
        self.statement(f"br {condition}, label %{first}, label %{second}")
        arms = []
        outer, self._hoisted = self._hoisted, None
        for label, arm in ((first, then), (second, otherwise)):
            self._start(label)
            with self.scope():
                arms.append([(value, self._label) for value in arm() or ()])
            self.statement(f"br label %{after}")
        self._start(after)
        self._hoisted = outer
        pairs = list(zip(*arms, strict=True))
        merged = {pair: self._phi(*pair) for pair in dict.fromkeys(pairs)}
        return [merged[pair] for pair in pairs]

    def unlikely(self, condition: Scalar) -> Scalar:
        return self.call("i1", "llvm.expect.i1", condition, FALSE)

    def leave(self) -> None:
        """Return from the function."""
        self.statement("ret void")
        self._start(self._fresh("unreached"))

    def _phi(self, first: tuple[Scalar, str], second: tuple[Scalar, str]) -> Scalar:
        (a, x), (b, y) = first, second
        if a == b:
            return a
        return self.effect(a.type, f"phi {a.type} [{a.text}, %{x}], [{b.text}, %{y}]")

    def loop(
        self,
        init: Sequence[Scalar],
        body: Callable[[list[Scalar]], tuple[Scalar, Sequence[Scalar]]],
    ) -> list[Scalar]:
        """Run `body` until the condition that it gives, beside the next values, is false."""
        before, head, after = self._label, self._fresh("loop"), self._fresh("done")
        preheader, outer, hoisted = len(self.lines), self._hoisted, list[str]()
        self._hoisted, self.loop_depth = hoisted, self.loop_depth + 1
        self.statement(f"br label %{head}")
        self._start(head)
        phis = len(self.lines)
        carried = [
            Scalar(value.type, f"%{self._fresh('v')}", depth=self.loop_depth) for value in init
        ]
        with self.scope():
            again, following = body(carried)
        self.lines[phis:phis] = [
            f"  {x.text} = phi {x.type} [{first.text}, %{before}], [{then.text}, %{self._label}]"
            for x, first, then in zip(carried, init, following, strict=True)
        ]
        self.lines[preheader:preheader] = hoisted
        self._hoisted, self.loop_depth = outer, self.loop_depth - 1
        self.statement(f"br {again}, label %{head}, label %{after}")
        self._start(after)
        return [value._replace(depth=min(value.depth, self.loop_depth)) for value in following]

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def _start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self._label = label
