"""Printing, static assertions, promises, and the escape to PTX."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tkc.frontend.builtins.registry import builtin
from tkc.frontend.context import Context
from tkc.frontend.problems import Problem, blaming, count
from tkc.frontend.values import (
    Operand,
    Value,
    as_integer,
    as_operand,
    describe,
    is_constant,
    mismatch,
    show,
)
from tkc.ir import ops
from tkc.ir.core import Op
from tkc.ir.types import Number, Pointer


@builtin()
def print_(b: Context, *values: Value) -> None:
    texts, printed = [""], []
    for piece in _pieces(values, " "):
        if isinstance(piece, str):
            texts[-1] += piece
        else:
            texts.append("")
            printed.append(piece)
    b.emit(ops.Print(tuple(texts), tuple(b.together(*printed))))


def _pieces(values: tuple[Value, ...], separator: str) -> Iterator[str | Op]:
    for position, value in enumerate(values):
        yield separator if position else ""
        if isinstance(value, str | Op):
            yield value
        elif is_constant(value):
            yield show(value)
        elif isinstance(value, tuple):
            yield from ("(", *_pieces(value, ", "), ")")
        else:
            raise mismatch("something to print", value)


@builtin()
def static_print(b: Context, *values: Value) -> None:
    b.printed.append(" ".join(each if isinstance(each, str) else show(each) for each in values))


@builtin()
def static_assert(b: Context, cond: Value, msg: str = "") -> None:
    if not is_constant(cond):
        advice = "`assert` checks a run-time condition, and `require` one on the arguments"
        raise Problem(f"expected a constant, found {describe(cond)}", help=advice, blames="cond")
    if not cond:
        raise Problem(f"static assertion failed{msg and ': '}{msg}", blames="cond")


@builtin()
def assume(b: Context, cond: Op) -> None:
    if cond.shape:
        with blaming("cond"):
            raise mismatch("a scalar condition", cond)
    b.emit(ops.Assume(b.truth(cond)))


@builtin()
def multiple_of(b: Context, x: Operand, values: Value) -> Operand:
    numbers = _per_axis(x, values)
    if isinstance(x, Op):
        return b.emit(ops.Promise(x, numbers, (1,) * len(numbers)))
    if x % numbers[0]:
        raise Problem(f"{x} is not a multiple of {numbers[0]}", blames="x")
    return x


@builtin()
def max_contiguous(b: Context, x: Operand, values: Value) -> Operand:
    numbers = _per_axis(x, values)
    return b.emit(ops.Promise(x, (1,) * len(numbers), numbers)) if isinstance(x, Op) else x


def _per_axis(x: Operand, values: Value) -> tuple[int, ...]:
    counts = isinstance(x, Op) and (x.element.is_integer or isinstance(x.element, Pointer))
    if not counts and not isinstance(x, int):
        with blaming("x"):
            raise mismatch("integers or pointers", x)
    with blaming("values"):
        numbers = tuple(map(as_integer, values if isinstance(values, tuple) else (values,)))
        axes = max(len(x.shape), 1) if isinstance(x, Op) else 1
        if len(numbers) != axes or min(numbers) < 1:
            raise Problem(f"expected {count(axes, 'positive number')}: one for each axis")
    return numbers


_CONSTRAINT = re.compile(r"(=?)(?:(?<==)&?[bchrlfd]|(?<!=)[bchrlfdn])")


@builtin()
def inline_asm_elementwise(
    b: Context, asm: str, constraints: str, args: Value, dtype: Value, is_pure: bool, pack: int
) -> Value:
    with blaming("args"):
        inputs = b.together(*map(as_operand, args if isinstance(args, tuple) else (args,)))
    outputs = []
    for element in dtype if isinstance(dtype, tuple) else (dtype,):
        if not isinstance(element, Number):
            with blaming("dtype"):
                raise mismatch("an element type", element)
        outputs.append(element)
    if not 1 <= pack <= _MAX_PACK or pack & pack - 1:
        raise Problem(
            f"`pack` must be a power of two, up to the limit of {_MAX_PACK}", blames="pack"
        )
    constraints = constraints.replace(" ", "")
    _check_operands(
        asm,
        constraints,
        sum(_registers(element, pack) for element in outputs),
        sum(_registers(x.element, pack) for x in inputs),
    )
    op = ops.InlineAsm(asm, constraints, tuple(inputs), tuple(outputs), pack, is_pure)
    results = b.results(op)
    return results if isinstance(dtype, tuple) else results[0]


_MAX_PACK = 64


def _registers(element: Number | Pointer, pack: int) -> int:
    """Elements narrower than 32 bits share registers."""
    return pack if element.bits >= 32 else -(-pack * element.bits // 32)


def _check_operands(asm: str, constraints: str, outputs: int, inputs: int) -> None:
    """LLVM aborts on operands that do not match, so find them while there is a span to blame."""
    codes = [code for code in constraints.split(",") if code and not code.startswith("~")]
    matches = [_CONSTRAINT.fullmatch(code) for code in codes]
    if [match and match[1] for match in matches] != ["="] * outputs + [""] * inputs:
        raise Problem(
            f"the constraints must name {count(outputs, 'output')}, then {count(inputs, 'input')}",
            help='one for each register, as in "=r,r"',
            blames="constraints",
        )
    for escape in re.findall(r"\$(\$|[0-9]{1,9}|\{[0-9]{1,9}\}|\{:uid\}|.?)", asm):
        number = escape.strip("{}")
        if number not in ("$", ":uid") and not (number.isdecimal() and int(number) < len(codes)):
            raise Problem(f"there is no operand `${escape}`", blames="asm")
