"""The escape to PTX."""

from __future__ import annotations

import re

from tkc.frontend.builtins.registry import builtin
from tkc.frontend.context import Context
from tkc.frontend.errors import SourceError, blaming, count
from tkc.frontend.values import Object, as_operand, as_tuple, mismatch
from tkc.ir import ops
from tkc.ir.types import Number, Pointer
from tkc.support.targets import vendor

_MAX_PACK = 64
_CONSTRAINT = re.compile(r"(=?)(?:(?<==)&?[bchrlfd]|(?<!=)[bchrlfdn])")


@builtin()
def inline_asm_elementwise(
    b: Context, asm: str, constraints: str, args: Object, dtype: Object, is_pure: bool, pack: int
) -> Object:
    if vendor(target := b.translation.target) != "nvidia":
        advice = "put it under `if SM >= 80:`, which holds only on NVIDIA's targets"
        raise SourceError(f"inline assembly is PTX, which {target} cannot run", help=advice)
    with blaming("args"):
        inputs = b.together(*map(as_operand, as_tuple(args)))
    outputs = []
    for element in as_tuple(dtype):
        if not isinstance(element, Number):
            raise mismatch("an element type", element, blames="dtype")
        outputs.append(element)
    if any(element.is_nibble for element in (*outputs, *(x.element for x in inputs))):
        advice = "pack them into bytes, with `.to(u8, bitcast=True)`"
        raise SourceError("inline assembly has no operands of 4 bits", help=advice)
    if not 1 <= pack <= _MAX_PACK or pack & pack - 1:
        raise SourceError(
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


def _registers(element: Number | Pointer, pack: int) -> int:
    """Elements narrower than 32 bits share registers."""
    return pack if element.bits >= 32 else -(-pack * element.bits // 32)


def _check_operands(asm: str, constraints: str, outputs: int, inputs: int) -> None:
    """LLVM aborts on operands that do not match, so find them while there is a span to blame."""
    codes = [code for code in constraints.split(",") if code and not code.startswith("~")]
    matches = [_CONSTRAINT.fullmatch(code) for code in codes]
    if [match and match[1] for match in matches] != ["="] * outputs + [""] * inputs:
        raise SourceError(
            f"the constraints must name {count(outputs, 'output')}, then {count(inputs, 'input')}",
            help='one for each register, as in "=r,r"',
            blames="constraints",
        )
    for escape in re.findall(r"\$(\$|[0-9]{1,9}|\{[0-9]{1,9}\}|\{:uid\}|.?)", asm):
        number = escape.strip("{}")
        if number not in ("$", ":uid") and not (number.isdecimal() and int(number) < len(codes)):
            raise SourceError(f"there is no operand `${escape}`", blames="asm")
