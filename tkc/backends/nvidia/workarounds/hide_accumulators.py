"""Keep `ptxas` from knowing any bit of what an accumulator holds before its `wgmma`.

`ptxas` 12.9 may take such bits to hold after the `wgmma` too, and so finds that this is zero:

    acc = zeros(...)
    for ...:
        acc = dot(a, b, acc)
    where(mask, dot(c, d, acc), 0)

This works on the PTX, since only there is it settled what shares a register with a result: LLVM may
put a constant in one that the `wgmma` does not even read.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

_WGMMA = "wgmma.mma_async"
_FUNCTION_START = re.compile(
    r"^(?=\.visible \.entry |(?:\.weak |\.visible )?\.func\b)", re.MULTILINE
)
_REGISTER = re.compile(r"%r\d+")
_FLOAT = re.compile(r"\b0f[0-9A-F]{8}\b")
_DEFINITION = re.compile(
    r"(?=[@a-z])(?P<guard>@\S+\s+)?(?<![\w.:%])(?P<opcode>[a-z][\w.:]*+)\s++"
    r"(?P<results>%r\d+|\{[^{};]*\})(?P<inputs>[^;]*);"
)
# If nothing is known of one input, nothing is known of the result.
_SPREADS = re.compile(r"mov\.b32|(add|sub|mul|fma)(\.\w+)*\.f32")

# The hidden zero of `hide_values`. The odd factor hides that the shift clears the high bits.
_PROLOGUE = """
	.reg .b32 %hidden, %hidden_zero;
	mov.u32 %hidden_zero, %ctaid.x;
	popc.b32 %hidden_zero, %hidden_zero;
	shr.u32 %hidden_zero, %hidden_zero, 6;
	mul.lo.u32 %hidden_zero, %hidden_zero, 0x61C88647;"""


def hide_accumulators(ptx: str) -> str:
    if _WGMMA not in ptx:
        return ptx
    return "".join(map(_hide_in_function, _FUNCTION_START.split(ptx)))


def _hide_in_function(text: str) -> str:
    definitions = list(_DEFINITION.finditer(text))
    sums, pieces, end = _sums(definitions), list[str](), 0
    for definition in definitions:
        pieces += text[end : definition.start()], _hidden(definition, sums)
        end = definition.end()
    hidden = "".join(pieces) + text[end:]
    return text if hidden == text else hidden.replace("\n{", "\n{" + _PROLOGUE, 1)


def _hidden(definition: re.Match[str], sums: set[str]) -> str:
    """The statement, and what it takes to leave no known bit in any of `sums`."""
    statement = definition[0]
    exposed = [each for each in _REGISTER.findall(definition["results"]) if each in sums]
    if not exposed or _WGMMA in statement or sums.intersection(_spread(definition)):
        return statement
    # A mask's constant can be hidden once, for all the registers that it may replace.
    constants = _FLOAT.findall(statement)
    masks = definition["opcode"] == "selp.f32" and not definition["guard"] and len(constants) == 1
    if masks and sums.intersection(_REGISTER.findall(definition["inputs"])):
        before = f"mov.b32 %hidden, {constants[0]};{_hide('%hidden')}\n\t"
        return before + statement.replace(constants[0], "%hidden")
    return statement + "".join(map(_hide, exposed))


def _hide(register: str) -> str:
    return f"\n\txor.b32 {register}, {register}, %hidden_zero;"


def _sums(definitions: Iterable[re.Match[str]]) -> set[str]:
    """The accumulators, and the registers through which one dot's result reaches another."""
    accumulators: set[str] = set()
    later: dict[str, list[str]] = defaultdict(list)
    earlier: dict[str, list[str]] = defaultdict(list)
    for definition in definitions:
        results = definition["results"]
        if definition["opcode"].startswith(_WGMMA):
            accumulators.update(_REGISTER.findall(results))
        for source in _spread(definition):
            later[source].append(results)
            earlier[results].append(source)
    return _reached(accumulators, later) & _reached(accumulators, earlier)


def _spread(definition: re.Match[str]) -> list[str]:
    """The inputs of which any one, if it is hidden, hides the result."""
    spreads = _SPREADS.fullmatch(definition["opcode"])
    return _REGISTER.findall(definition["inputs"]) if spreads else []


def _reached(start: set[str], steps: dict[str, list[str]]) -> set[str]:
    queue, seen = list(start), set(start)
    for register in queue:
        new = set(steps[register]) - seen
        queue += new
        seen |= new
    return seen
