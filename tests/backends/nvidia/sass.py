"""Read a cubin for what `ptxas` can do wrong to a `wgmma` whose left operand is in registers.

The simulator runs PTX, so without a GPU only the machine code shows these faults.
"""

import re
import subprocess
from dataclasses import dataclass
from importlib import metadata

_INSTRUCTION = re.compile(r"\s*/\*[0-9a-f]{4,}\*/\s+(@\S+ )?\s*(\S+?)( .*?)?\s*;")
_PREDICATE_FIRST = ("SHFL", "ATOM", "ATOMG", "LOP3")
_WRITE_NOTHING = ("BAR", "WARPSYNC", "NANOSLEEP", "RET", "BRX")
_MOST_GROUPS = 8  # that a wait may leave pending


@dataclass(frozen=True)
class _Instruction:
    guarded: bool
    opcode: str
    operands: list[str]

    def __str__(self):
        return f"`{self.opcode} {', '.join(self.operands)}`"

    @property
    def left_operand(self):
        return _registers(self.operands[1], 4) if "GMMA" in self.opcode else set()

    @property
    def commits(self):
        return "GMMA" in self.opcode and "gsb0" in self.operands

    @property
    def written(self):
        name, *modifiers = self.opcode.split(".")
        second = name in _PREDICATE_FIRST and self.operands[0].startswith("P")
        count = 0 if name in _WRITE_NOTHING else _width(name, modifiers)
        return _registers(self.operands[second], count)


def _registers(operand, count):
    found = re.fullmatch(r"R(\d+)(\.reuse)?", operand)
    return set(range(int(found[1]), int(found[1]) + count)) if found else set()


def _width(name, modifiers):
    if name.endswith("GMMA"):
        return int(modifiers[0].split("x")[1]) // 2
    if name == "LDSM" and modifiers[-1] in ("2", "4"):
        return int(modifiers[-1])
    if name in ("HMMA", "IMMA") or "128" in modifiers:
        return 4
    wide = name in ("DADD", "DMUL", "DFMA") or (name == "CS2R" and "32" not in modifiers)
    return 2 if wide or {"64", "WIDE"} & set(modifiers) else 1


class _Function:
    def __init__(self, text):
        self.code, labels = [], {}
        for line in text.splitlines():
            if line.endswith(":"):
                labels[f"`({line[:-1]})"] = len(self.code)
            elif found := _INSTRUCTION.match(line):
                operands = (found[3] or "").strip().split(", ")
                self.code.append(_Instruction(bool(found[1]), found[2], operands))
        self.written = [each.written for each in self.code]
        self.after, self.before = [[] for _ in self.code], [[] for _ in self.code]
        for index, each in enumerate(self.code):
            jumps = each.opcode.startswith("BRA")
            ends = each.opcode.startswith(("EXIT", "RET")) or (jumps and len(each.operands) == 1)
            goes_on = (each.guarded or not ends) and index + 1 < len(self.code)
            for target in [index + 1] * goes_on + ([labels[each.operands[-1]]] if jumps else []):
                self.after[index].append(target)
                self.before[target].append(index)

    def faults(self):
        products = {i: each for i, each in enumerate(self.code) if each.left_operand}
        sources = {i: {r: self._sources(i, r) for r in products[i].left_operand} for i in products}
        for index, product in products.items():
            if early := self._write_in_flight(index):
                yield f"{early} writes the left operand of {product} before its wait"
            for other in products:
                # The other's operand, written further on, comes round a loop in place of its own.
                shared = sources[index].keys() & sources[other].keys()
                pairs = ((sources[other][r], sources[index][r]) for r in shared)
                late = any(theirs < own and min(theirs, default=0) > index for theirs, own in pairs)
                # A product after the loop rightly takes what the last iteration made for the next.
                if late and self._leads_to(other, index):
                    yield f"{product} may be given the left operand of {products[other]}"

    def _leads_to(self, start, goal):
        queue, seen = [start], {start}
        for index in queue:
            queue += (new := set(self.after[index]) - seen)
            seen |= new
        return goal in seen

    def _write_in_flight(self, product):
        held = self.code[product].left_operand
        queue = [(product, 0)]  # each instruction, and the groups that were closed before it
        seen = set(queue)
        for index, groups in queue:
            each = self.code[index]
            # Like any instruction, a product may put its result where its operand was.
            if self.written[index] & held and (index, groups) != queue[0]:
                return each
            if each.opcode.startswith("WARPGROUP.DEPBAR") and groups > int(each.operands[1], 16):
                continue
            groups = min(groups + each.commits, _MOST_GROUPS)
            queue += (new := {(following, groups) for following in self.after[index]} - seen)
            seen |= new
        return None

    def _sources(self, reader, register):
        """The writes of `register` that may be the last before `reader`."""
        queue, found = list(self.before[reader]), set()
        seen = set(queue)
        for index in queue:
            if register in self.written[index]:
                found.add(index)
            else:
                queue += (new := set(self.before[index]) - seen)
                seen |= new
        return found


def functions(cubin):
    """The disassembly of each entry, by its symbol."""
    files = metadata.files("nvidia-cuda-nvdisasm")
    program = next(file.locate() for file in files if file.name == "nvdisasm")
    command = [program, "--print-code", "--no-dataflow", cubin]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    _, *parts = re.split(r"^\.text\.(\w+):$", listing, flags=re.MULTILINE)
    return dict(zip(parts[::2], map(_Function, parts[1::2]), strict=True))


def operand_faults(cubin):
    """A sentence for each, with its entry."""
    entries = functions(cubin).items()
    return [f"{name}: {fault}" for name, function in entries for fault in function.faults()]


def products(cubin):
    """How many `wgmma`s give a result. `ptxas` rightly drops those whose result is not needed."""
    code = (each for function in functions(cubin).values() for each in function.code)
    return sum("GMMA" in each.opcode and bool(each.written) for each in code)
