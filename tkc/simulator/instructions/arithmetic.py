"""Instructions that go from registers to registers."""

from __future__ import annotations

import numpy as np

from tkc.simulator.cluster import Cluster
from tkc.simulator.datatypes import PRED, TYPES, Array, Type, unsigned
from tkc.simulator.formulas import formula_for
from tkc.simulator.formulas.compare import comparison
from tkc.simulator.formulas.integer import multiply_high
from tkc.simulator.instruction import Instruction, decodes
from tkc.simulator.lanes import Lanes
from tkc.simulator.program import Register

CARRY = "carry flag"  # a register that no text declares, or can name


def pure(instruction: Instruction) -> None:
    formula = formula_for(instruction.statement.opcode)
    instruction.modifiers.take_prefixed("")  # the formula has judged them
    target, *sources = instruction.operands
    write, compute = instruction.write(target, formula.result).set, formula.compute
    match [instruction.read(*pair) for pair in zip(sources, formula.sources, strict=True)]:
        # Most of what runs comes through here, so the usual arities avoid building a list.
        case [a]:
            instruction.step(lambda c, lanes: write(c, lanes, compute(a(c))))
        case [a, b]:
            instruction.step(lambda c, lanes: write(c, lanes, compute(a(c), b(c))))
        case readers:
            instruction.step(lambda c, lanes: write(c, lanes, compute(*[r(c) for r in readers])))


@decodes("mov")
def _move(instruction: Instruction) -> None:
    target, source = instruction.operands
    moved = instruction.modifiers.type()
    if target[0] == "{":
        _unpack(instruction, moved)
        return
    write = instruction.write(target, moved)
    if source[0] == "{":
        names = instruction.vector(source)
        read_parts = instruction.read_rows(names, TYPES[f"b{moved.bits // len(names)}"])
        instruction.step(lambda c, lanes: write.set(c, lanes, read_parts(c).ravel()))
        return
    read, origin = instruction.read(source, moved), instruction.symbol(source)
    if isinstance(origin, Register):
        instruction.allow_in_flight(target, source)

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        write.set(cluster, lanes, read(cluster))
        if cluster.warpgroups and isinstance(origin, Register):
            for number in lanes.warpgroups:
                cluster.warpgroups[number].move(write.slot, origin.slot)
        if cluster.transfers and isinstance(origin, Register):
            for warp in cluster.transfers.keys() & lanes.warps:
                cluster.transfers[warp].move(write.slot, origin.slot)


def _unpack(instruction: Instruction, whole: Type) -> None:
    names = instruction.vector(instruction.operands[0])
    part = TYPES[f"b{whole.bits // len(names)}"]
    writes = [instruction.write(name, part) for name in names]
    read = instruction.read(instruction.operands[1], whole)

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        parts = read(cluster).view(part.storage).reshape(-1, len(writes)).T.copy()
        for write, values in zip(writes, parts, strict=True):
            write.set(cluster, lanes, values)


@decodes("setp")
def _set_predicate(instruction: Instruction) -> None:
    test = comparison(instruction.modifiers)
    first, second = instruction.write_pair(instruction.operands[0], PRED)
    a, b = (instruction.read(text, test.operand) for text in instruction.operands[1:3])
    other = instruction.read(instruction.operands[3], PRED) if test.connective else None

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        truth = test.relation(a(cluster), b(cluster))
        # The second predicate is the upper half's result, or else the first one's complement.
        results = [truth[::2], truth[1::2]] if test.operand.is_packed else [truth, ~truth]
        if test.connective and other:
            results = [test.connective(result, other(cluster)) for result in results]
        first.set(cluster, lanes, results[0])
        if second:
            second.set(cluster, lanes, results[1])


@decodes("add.cc", "sub.cc", "mad.lo.cc", "mad.hi.cc", "addc", "subc", "madc")
def _with_carry(instruction: Instruction) -> None:
    """`add.cc`, `addc` and their kin. After a subtraction the flag holds the borrow."""
    modifiers = instruction.modifiers
    subtract, uses_flag = modifiers.name.startswith("sub"), modifiers.name.endswith("c")
    sets_flag, high = modifiers.has("cc"), modifiers.has("hi")
    modifiers.take_prefixed("cc", "lo", "hi")  # unless they were part of the decoder's key
    operand = modifiers.type()
    write = instruction.write(instruction.operands[0], operand)
    write_flag = instruction.write(CARRY, PRED)
    readers = [instruction.read(text, operand) for text in instruction.operands[1:]]
    read_flag = instruction.read(CARRY if uses_flag else "0", PRED)

    @instruction.step
    def run(cluster: Cluster, lanes: Lanes) -> None:
        *factors, addend = (read(cluster) for read in readers)
        first: Array = factors[0]
        if len(factors) == 2:
            first = multiply_high(*factors) if high else np.multiply(*factors)
        a, b = (term.view(unsigned(operand.size)) for term in (first, addend))
        carry = read_flag(cluster)
        partial = a - b if subtract else a + b
        total = partial - carry if subtract else partial + carry
        write.set(cluster, lanes, total)
        if sets_flag:
            wrapped = (a < b) | (total > partial) if subtract else (partial < a) | (total < partial)
            write_flag.set(cluster, lanes, wrapped)
