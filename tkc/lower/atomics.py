"""Atomic updates. Of the threads that hold an element, only its owner acts.

What the hardware lacks, such as a float maximum, is a compare-and-swap loop. The whole warp stays
in it until every lane is done. Lanes that left one by one might not meet again before the
next instruction that needs the whole warp, such as a shuffle.
"""

from __future__ import annotations

from tkc.analysis.vectorization import width
from tkc.ir import ops
from tkc.ir.types import F32
from tkc.lower import arithmetic, global_memory
from tkc.lower.isa import Place
from tkc.lower.llvm import GLOBAL_POINTER, Function, Scalar, integer, single
from tkc.lower.thread import Registers, Thread

# From here up, a term absorbs a subnormal number, and cancels to none.
_TINY_TERM = 2.0**-100


def atomic(t: Thread, op: ops.Atomic) -> Registers:
    layout = t.layout(op)
    if layout.shape and width(op, t.known, t.target).vector(layout) > 1:
        return _add_vectors(t, op)
    pointers, masks, values = (t.registers(x, layout) for x in (op.pointer, op.mask, op.value))
    expected = t.registers(op.expected, layout) if op.expected else None
    old = {}
    for register in layout.registers:
        when = t.b.all(t.is_owner(layout), t.is_element(layout, register), masks[register])
        operands = (
            [values[register]] if expected is None else [expected[register], values[register]]
        )
        place = Place(pointers[register], when)
        if op.function == "add" and op.number == F32 and t.isa.adds_subnormals:
            old[register] = _add_flushing(t, op, place, values[register])
        else:
            native = t.isa.atomic(op, place, operands, used=bool(t.users[op]))
            old[register] = native or _swap_loop(t, op, place, operands)
    return old


def _add_flushing(t: Thread, op: ops.Atomic, place: Place, term: Scalar) -> Scalar:
    """The language flushes subnormals, and the hardware does not. Only a tiny term can tell."""
    b = t.b
    is_tiny = b.compare_floats("olt", b.intrinsic("fabs", term), single(_TINY_TERM))
    usual, tiny = (Place(place.address, b.all(place.when, x)) for x in (b.negate(is_tiny), is_tiny))
    old = t.isa.atomic(op, usual, [term], used=bool(t.users[op]))
    assert old is not None

    def slowly() -> list[Scalar]:
        return [b.select(is_tiny, _swap_loop(t, op, tiny, [term]), old)]

    return b.branch(t.isa.any_lane(tiny.when), slowly, lambda: [old], rare=True)[0]


def _add_vectors(t: Thread, op: ops.Atomic) -> Registers:
    values, old = t.registers(op.value, t.layout(op)), Registers()
    for vector in global_memory.vectors(t, op, owners_only=True):
        terms = [values[register] for register in vector.registers]
        found = t.isa.add_vector(op, vector.whole, terms, used=bool(t.users[op]))
        old.update(zip(vector.registers, found, strict=True))
    return old


def _swap_loop(t: Thread, op: ops.Atomic, place: Place, operands: list[Scalar]) -> Scalar:
    """An element narrower than any swap is updated within the aligned word that holds it."""
    b, bits = t.b, max(op.number.bits, t.isa.narrowest_swap)
    type, own, word = operands[0].type, f"i{op.number.bits}", f"i{bits}"
    pointer, shift = place.address, integer(0, word)
    if own != word:
        address, within = b.bitcast(pointer, "i64"), bits // 8 - 1
        shift = b.resize(b.binary("shl", b.binary("and", address, within), 3), word)
        pointer = b.bitcast(b.binary("and", address, ~within), GLOBAL_POINTER)

    def element(held: Scalar) -> Scalar:
        return b.bitcast(b.resize(b.binary("lshr", held, shift), own), type)

    def attempt(carried: list[Scalar]) -> tuple[Scalar, list[Scalar]]:
        guess, pending = carried
        old = element(guess)
        change = b.binary("xor", b.bitcast(old, own), b.bitcast(_new(t, op, old, operands), own))
        wanted = b.binary("xor", guess, b.binary("shl", b.resize(change, word), shift))
        seen = t.isa.compare_and_swap(op, Place(pointer, pending), guess, wanted)
        failed = b.compare("ne", seen, guess)
        return t.isa.any_lane(failed), [seen, failed]

    first = t.isa.load_relaxed(op, Place(pointer, place.when), word)
    return element(b.loop([first, place.when], attempt)[0])


def _new(t: Thread, op: ops.Atomic, old: Scalar, operands: list[Scalar]) -> Scalar:
    b, value = t.b, operands[-1]
    if op.function == "xchg":
        return value
    if op.function == "cas":
        found, expected = (b.bitcast(x, f"i{op.number.bits}") for x in (old, operands[0]))
        return b.select(b.compare("eq", found, expected), value, old)
    if op.function == "add" and op.number == F32:
        return _flushed(b, b.binary("fadd", _flushed(b, old), _flushed(b, value)))
    if op.number.is_float:
        return arithmetic.float_binary(t, op.function, old, value, fuses=False)
    return arithmetic.integer_binary(t, op.function, old, value, signed=op.number.is_signed)


def _flushed(b: Function, x: Scalar) -> Scalar:
    """An `f32` with no exponent keeps only its sign."""
    word = b.bitcast(x, "i32")
    is_tiny = b.compare("eq", b.binary("and", word, 0x7F800000), 0)
    return b.bitcast(b.select(is_tiny, b.binary("and", word, 0x80000000), word), x.type)
