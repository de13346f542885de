"""The one way to write a PTX instruction. Nobody numbers an operand by hand.

    emit(b, "ld.global.v2.b32", [Tied(x), Tied(y)], Place(pointer, inside))

gives `@$4 ld.global.v2.b32 {$0, $1}, [$5];` and returns the new `x` and `y`. A list is a vector
operand, and an `int` or a `str` stands as it is. A `Place` is an address that brings its `when`.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count

from tkc.ir.types import F32, I8, Number
from tkc.lower.isa import Place
from tkc.lower.llvm import TRUE, Function, Scalar, quoted, width
from tkc.support.records import record

_CONSTRAINTS = {1: "b", 16: "h", 32: "r", 64: "l"}  # by width
_FURTHEST_OFFSET = 1 << 23  # that an instruction holds; negative numbers lie beyond
_FLOAT_CONSTRAINTS = {"float": "f", "double": "d"}


@record
class Out:
    """A register that the instruction writes."""

    type: str


@record
class Tied:
    """A register that holds `value` before, and that the instruction may update."""

    value: Scalar


@record
class Address:
    base: Scalar
    coordinates: Sequence[Scalar] = ()  # in a tensor map
    offset: int = 0


def displaced(b: Function, address: Scalar) -> Address:
    """With its constant term apart. LLVM might make that an `or`, which takes an instruction."""
    match b.definition(address):
        case "add", [base, Scalar(known=int(offset))] if offset < _FURTHEST_OFFSET:
            return Address(base, offset=offset)
    return Address(address)


Operand = Scalar | Out | Tied | Address | Place | int | str | Sequence["Operand"]


def constraint(type: str) -> str:
    return _FLOAT_CONSTRAINTS.get(type) or _CONSTRAINTS[width(type)]


def matrix_type(element: Number) -> str:
    """How the tensor cores' instructions, and the conversions that feed them, name a type."""
    return {F32: "tf32", I8: "s8"}.get(element) or str(element).removeprefix("f8")


def special(b: Function, name: str) -> Scalar:
    """A special register that never changes, such as `tid.x`."""
    return b.call("i32", f"llvm.nvvm.read.ptx.sreg.{name}")


def emit(
    b: Function,
    opcode: str,
    *operands: Operand,
    when: Scalar = TRUE,
    pure: bool = False,
    pinned: Sequence[Scalar] = (),
) -> list[Scalar]:
    """Give the registers that the instruction wrote, in order.

    The instruction does not name the `pinned` registers, but LLVM takes it to update them, and so
    cannot move their other uses across it.
    """
    when = next((x.when for x in operands if isinstance(x, Place)), when)
    guard: list[Operand] = [] if when == TRUE else [when]
    statement = _Statement([*operands, *guard], pinned)
    texts = list(map(statement.render, operands))
    prefix = "".join(f"@{statement.render(condition)} " for condition in guard)
    return statement.finish(b, f"{prefix}{opcode} {', '.join(texts)}".rstrip() + ";", pure=pure)


def repeat_until(b: Function, opcode: str, *operands: Operand) -> None:
    """Spin on an instruction whose result, a predicate, comes before `operands`."""
    statement = _Statement(operands, ())
    test = f"{opcode} done, {', '.join(map(statement.render, operands))};"
    statement.finish(b, f"{{ .reg .pred done; again: {test} @!done bra again; }}", pure=False)


class _Statement:
    """Numbers the operands as LLVM wants them: all that are written, then all that are read."""

    def __init__(self, operands: Sequence[Operand], pinned: Sequence[Scalar]) -> None:
        self.written: list[Out | Tied] = []
        _collect(operands, self.written)
        self.written += map(Tied, pinned)
        self.read = [(str(i), x.value) for i, x in enumerate(self.written) if isinstance(x, Tied)]
        self.numbers = count()

    def render(self, operand: Operand) -> str:
        match operand:
            case Scalar(type):
                self.read.append((constraint(type), operand))
                return f"${len(self.written) + len(self.read) - 1}"
            case Out() | Tied():
                return f"${next(self.numbers)}"
            case Place(address):
                return f"[{self.render(address)}]"
            case Address(base, coordinates, offset):
                inside = self.render(base) + (f"+{offset}" if offset else "")
                return f"[{inside}, {self.render(coordinates)}]" if coordinates else f"[{inside}]"
            case int() | str():
                return str(operand)
        return "{" + ", ".join(map(self.render, operand)) + "}"

    def finish(self, b: Function, text: str, *, pure: bool) -> list[Scalar]:
        types = [x.type if isinstance(x, Out) else x.value.type for x in self.written]
        codes = [f"={constraint(type)}" for type in types] + [code for code, _ in self.read]
        return assembly(b, text, codes, types, [value for _, value in self.read], pure=pure)


def _collect(operands: Sequence[Operand], written: list[Out | Tied]) -> None:
    for operand in operands:
        if isinstance(operand, Out | Tied):
            written.append(operand)
        elif isinstance(operand, list):
            _collect(operand, written)


def assembly(
    b: Function,
    text: str,
    constraints: Sequence[str],
    results: Sequence[str],
    inputs: Sequence[Scalar],
    *,
    pure: bool,
) -> list[Scalar]:
    """Inline assembly whose operands are already numbered."""
    type = b.structure(results) if len(results) > 1 else results[0] if results else "void"
    if pure:
        head = f'call {type} asm {quoted(text)}, "{",".join(constraints)}"('
        whole = b.pure(type, head, *inputs, tail=") nounwind memory(none)")
    else:
        codes, operands = ",".join([*constraints, "~{memory}"]), ", ".join(map(str, inputs))
        # Without `convergent`, LLVM may copy a barrier into both arms of a branch.
        call = f'call {type} asm sideeffect {quoted(text)}, "{codes}"({operands}) convergent'
        if not results:
            b.statement(call)
            return []
        whole = b.effect(type, call)
    if len(results) == 1:
        return [whole]
    return [b.field(part, whole, index) for index, part in enumerate(results)]


def compute(b: Function, opcode: str, type: str, *operands: Operand) -> Scalar:
    """An instruction with one result and no effects."""
    return emit(b, opcode, Out(type), *operands, pure=True)[0]
