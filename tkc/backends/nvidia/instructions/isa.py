"""NVIDIA's `Isa`: each of the lowering's instructions, in PTX."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from math import e, log2

from tkc.backends.nvidia.hardware import WARP_SIZE
from tkc.backends.nvidia.instructions import ptx
from tkc.backends.nvidia.target import NvidiaTarget
from tkc.backends.nvidia.workarounds import hide_values
from tkc.ir import numbers, ops
from tkc.ir.types import BF16, F32, F64, I32, U32, Number
from tkc.layout import shared
from tkc.layout.shared import Instruction
from tkc.lower import tanh
from tkc.lower.isa import Isa, Place, Shuffle
from tkc.lower.llvm import (
    TRUE,
    Function,
    Scalar,
    constant,
    integer,
    mangled,
    stored_size,
    type_of,
    width,
    zero,
)
from tkc.lower.words import pack, unpack, word_types

LIBDEVICE_PREFIX = "__nv_"
_FAST_F32 = {
    "exp2": "ex2.approx.ftz.f32",
    "sqrt": "sqrt.approx.f32",
    "rsqrt": "rsqrt.approx.f32",
    "div": "div.full.f32",
    "fast_tanh": "tanh.approx.f32",
}
_LOG2_E = constant(numbers.convert(log2(e), F32), F32)
_SHARED = "@shared"
_ALL_LANES = -1
_AND_THEN_XOR = 0xF0 & 0xCC ^ 0xAA  # `lop3` takes its function as applied to these three
_SHUFFLES = {"index": "idx", "xor": "bfly"}


class Ptx(Isa):
    target: NvidiaTarget
    narrowest_swap = 16
    folds_in_warps = (I32, U32)

    def __init__(self, target: NvidiaTarget) -> None:
        super().__init__(target)
        self.converts_f8 = target.converts_f8
        self.barrier_id: Scalar | int = 0  # each role has its own
        declared = f"external addrspace(3) global [0 x i8], align {shared.SWIZZLE_PERIOD}"
        self.b.declarations[f"{_SHARED} = {declared}"] = None

    # Threads

    def thread_id(self) -> Scalar:
        return ptx.special(self.b, "tid.x")

    def unrecognisable(self, word: Scalar) -> Scalar:
        return hide_values.copies(self.b, [word], after=self.program_id(0))[0]

    def program_id(self, axis: int) -> Scalar:
        return ptx.special(self.b, f"ctaid.{'xyz'[axis]}")

    def num_programs(self, axis: int) -> Scalar:
        return ptx.special(self.b, f"nctaid.{'xyz'[axis]}")

    def barrier(self, threads: int) -> None:
        ptx.emit(self.b, "bar.sync", self.barrier_id, threads)

    def warp_barrier(self) -> None:
        ptx.emit(self.b, "bar.warp.sync", _ALL_LANES)

    def shuffle(self, mode: Shuffle, word: Scalar, lane: Scalar | int) -> Scalar:
        opcode = f"shfl.sync.{_SHUFFLES[mode]}.b32"
        return ptx.emit(self.b, opcode, ptx.Out("i32"), word, lane, WARP_SIZE - 1, _ALL_LANES)[0]

    def any_lane(self, condition: Scalar) -> Scalar:
        """This keeps a warp together in a loop. `ptxas` takes lanes that left one by one to have
        met again too soon: before the shuffles that lead up to an `stmatrix`.
        """
        return ptx.emit(self.b, "vote.sync.any.pred", ptx.Out("i1"), condition, _ALL_LANES)[0]

    def fold_warp(self, function: ops.BinaryFunction, x: Scalar, *, signed: bool) -> Scalar:
        type = "b32" if function in ("and", "or", "xor") else "s32" if signed else "u32"
        return ptx.emit(self.b, f"redux.sync.{function}.{type}", ptx.Out("i32"), x, _ALL_LANES)[0]

    # Global memory

    def loader(self, op: ops.Load) -> Callable[[Place, Sequence[Scalar]], list[Scalar]]:
        qualifiers, hints = (".volatile.global", []) if op.volatile else self._caching(op)

        def load(place: Place, others: Sequence[Scalar]) -> list[Scalar]:
            type, count = others[0].type, len(others)
            into: list[ptx.Operand] = [ptx.Out(word) for word in word_types(type, count)]
            opcode = f"ld{qualifiers}{_suffix(len(into), stored_size(type) * count)}"
            if place.when != TRUE:
                into = [ptx.Tied(word) for word in pack(self.b, others)]
            return ptx.emit(self.b, opcode, into, place, *hints)

        return load

    def storer(self, op: ops.Store) -> Callable[[Place, Sequence[Scalar]], None]:
        qualifiers, hints = self._caching(op)

        def store(place: Place, values: Sequence[Scalar]) -> None:
            words, size = pack(self.b, values), stored_size(values[0].type) * len(values)
            ptx.emit(self.b, f"st{qualifiers}{_suffix(len(words), size)}", place, words, *hints)

        return store

    def _caching(self, op: ops.Load | ops.Store) -> tuple[str, list[Scalar]]:
        """What follows `ld` or `st`, and the operands that it adds."""
        if not (policy := self.cache_policy(op.eviction)):
            return f".global{op.cache}", []
        # PTX takes a cache operator or an L1 priority, but not both.
        return f".global{op.cache or f'.L1::{op.eviction}'}.L2::cache_hint", policy

    def cache_policy(self, eviction: ops.Eviction) -> list[Scalar]:
        """The operand of an instruction with `.L2::cache_hint`, if `eviction` needs one."""
        if eviction in ("", "evict_normal"):
            return []
        return [ptx.compute(self.b, f"createpolicy.fractional.L2::{eviction}.b64", "i64", "1.0")]

    def prefetch(self, place: Place) -> None:
        ptx.emit(self.b, "prefetch.global.L2", place)

    def atomic(
        self, op: ops.Atomic, place: Place, operands: Sequence[Scalar], *, used: bool
    ) -> Scalar | None:
        if (ending := _atomic_ending(op.function, op.number, self.target)) is None:
            return None
        opcode, nothing = f".{op.sem}.{op.scope}.global.{ending}", zero(operands[0].type)
        if _has_red(op) and not used:
            ptx.emit(self.b, "red" + opcode, place, *operands)
            return nothing
        return ptx.emit(self.b, "atom" + opcode, ptx.Tied(nothing), place, *operands)[0]

    def add_vector(
        self, op: ops.Atomic, place: Place, terms: Sequence[Scalar], *, used: bool
    ) -> list[Scalar]:
        b, is_paired = self.b, op.element.bits == 16
        words = pack(b, terms) if is_paired else list(terms)
        vector = f".v{len(words)}" if len(words) > 1 else ""
        ending = f"noftz{vector}.{op.element}x2" if is_paired else f"{vector[1:]}.f32"
        opcode, old = f".{op.sem}.{op.scope}.global.add.{ending}", [zero(x.type) for x in words]
        if _has_red(op) and not used:
            ptx.emit(b, "red" + opcode, place, words)
        else:
            old = ptx.emit(b, "atom" + opcode, [ptx.Tied(word) for word in old], place, words)
        return unpack(b, old, terms[0].type, len(terms)) if is_paired else old

    def load_relaxed(self, op: ops.Atomic, place: Place, type: str) -> Scalar:
        opcode = f"ld.relaxed.{op.scope}.global.b{width(type)}"
        return ptx.emit(self.b, opcode, ptx.Tied(zero(type)), place)[0]

    def compare_and_swap(self, op: ops.Atomic, place: Place, guess: Scalar, new: Scalar) -> Scalar:
        opcode = f"atom.{op.sem}.{op.scope}.global.cas.b{width(guess.type)}"
        return ptx.emit(self.b, opcode, ptx.Tied(guess), place, guess, new)[0]

    # Shared memory

    def shared_base(self) -> Scalar:
        return self.b.convert("ptrtoint", Scalar("ptr addrspace(3)", _SHARED), "i32")

    def load_shared(self, form: Instruction, place: Place, type: str, count: int) -> list[Scalar]:
        words = word_types(type, count)
        into = [ptx.Out(word) if place.when == TRUE else ptx.Tied(zero(word)) for word in words]
        opcode = _shared_opcode("ld", form, len(words), stored_size(type) * count)
        return ptx.emit(self.b, opcode, into, ptx.displaced(self.b, place.address), when=place.when)

    def store_shared(self, form: Instruction, place: Place, words: list[Scalar], size: int) -> None:
        ptx.emit(self.b, _shared_opcode("st", form, len(words), size), place, words)

    def add_shared(self, place: Place, term: Scalar) -> None:
        ptx.emit(self.b, "red.relaxed.cta.shared.add.u32", place, term)

    def copy_async(self, to: Scalar, source: Place, size: int, read: Scalar) -> None:
        # Only 16-byte copies may bypass L1.
        opcode = f"cp.async.{'cg' if size == shared.CHUNK else 'ca'}.shared.global"
        length_or_ignore = self.b.negate(read) if read.type == "i1" else read
        ptx.emit(self.b, opcode, ptx.Address(to), source, size, length_or_ignore)

    # Conversions

    def convert_toward_zero(self, x: Scalar, source: Number, to: Number) -> Scalar:
        rounding = {F32: ".rz", F64: ""}.get(to, ".rzi")  # widening is exact
        types = f"{to}.{source}".replace("i", "s")
        return ptx.compute(self.b, f"cvt{rounding}.{types}", type_of(to), x)

    def narrow(self, singles: Sequence[Scalar], to: Number) -> Scalar:
        b, vector = self.b, f"<{len(singles)} x {type_of(to)}>"
        if to.bits == 16:
            return b.bitcast(ptx.compute(b, f"cvt.rn.{to}x2.f32", "i32", *singles[::-1]), vector)
        opcode = f"cvt.rn.satfinite.{ptx.matrix_type(to)}x2.f32"
        pairs = (ptx.compute(b, opcode, "i16", singles[i + 1], singles[i]) for i in (0, 2))
        # `ptxas` 12.9 miscompiles `mov.b32 word, {pair, pair}`: half of the word is left unset.
        # So the pairs are joined by `prmt`, and LLVM never sees one as a 16-bit register.
        low, high = (ptx.compute(b, "mov.b32", "i32", [pair, 0]) for pair in pairs)
        return b.bitcast(ptx.compute(b, "prmt.b32", "i32", low, high, "0x5410"), vector)

    def pick_bytes(self, low: Scalar, high: Scalar, selector: Scalar) -> Scalar:
        return ptx.compute(self.b, "prmt.b32", "i32", low, high, selector)

    def xor_masked(self, base: Scalar, word: Scalar, mask: int) -> Scalar:
        """Given two constants, `ptxas` would make two instructions of it."""
        if base.known == 0:
            return super().xor_masked(base, word, mask)
        return ptx.compute(self.b, "lop3.b32", "i32", word, hex(mask), base, hex(_AND_THEN_XOR))

    def from_f8s(self, word: Scalar, source: Number) -> Scalar:
        return ptx.compute(self.b, f"cvt.rn.f16x2.{ptx.matrix_type(source)}x2", "i32", word)

    # Arithmetic

    def math(self, function: str, x: Scalar, *others: Scalar) -> Scalar:
        """A few instructions where those will do, and otherwise a call into libdevice."""
        b, is_f32 = self.b, x.type == "float"
        if function == "neg":
            # PTX's `neg` need not keep a NaN's bits, and LLVM would turn XOR into it
            bits = width(x.type)
            return ptx.compute(b, f"xor.b{bits}", x.type, x, hex(1 << bits - 1))
        if is_f32 and function == "exp":
            return self.math("exp2", b.binary("fmul", x, _LOG2_E))
        if is_f32 and function == "tanh":
            return tanh.tanh(b, x, self._exp2, self._reciprocal)
        if function == "one_plus_tanh":
            return tanh.one_plus_tanh(b, x, self._exp2, self._reciprocal)
        if is_f32 and function in _FAST_F32:
            return ptx.compute(b, _FAST_F32[function], x.type, x, *others)
        if function in ("sqrt", "sqrt_rn"):
            return ptx.compute(b, f"sqrt.rn.{mangled(x.type)}", x.type, x)
        name = LIBDEVICE_PREFIX + ("fmod" if function == "rem" else function)
        return b.call(x.type, f"{name}f" if is_f32 else name, x, *others)

    def _exp2(self, x: Scalar) -> Scalar:
        return self.math("exp2", x)

    def _reciprocal(self, x: Scalar) -> Scalar:
        return ptx.compute(self.b, "rcp.approx.ftz.f32", x.type, x)

    def divide(self, x: Scalar, y: Scalar, *, signed: bool) -> Scalar:
        return ptx.compute(self.b, f"div.{'s' if signed else 'u'}{width(x.type)}", x.type, x, y)

    def multiply_high(self, x: Scalar, y: Scalar) -> Scalar:
        return ptx.compute(self.b, f"mul.hi.u{width(x.type)}", x.type, x, y)

    def multiply_wide(self, x: Scalar, y: Scalar) -> list[Scalar]:
        """One instruction gives both. It is written in PTX, or LLVM would make it two again."""
        product = ptx.compute(self.b, "mul.wide.u32", "i64", x, y)
        return ptx.emit(self.b, "mov.b64", [ptx.Out("i32"), ptx.Out("i32")], product, pure=True)

    def disguise(self, op: ops.Elementwise, operands: list[list[Scalar]]) -> list[list[Scalar]]:
        return hide_values.disguise(self.b, op, operands)

    def copies(self, words: Iterable[Scalar], after: Scalar) -> list[Scalar]:
        return hide_values.copies(self.b, words, after)

    # Debugging, through the functions that the CUDA driver links in

    def printer(self, count: int) -> Callable[[str, Sequence[Scalar]], None]:
        b, buffer = self.b, self.b.stack_slot(f"[{count} x i64]")

        def printf(text: str, arguments: Sequence[Scalar]) -> None:
            for index, argument in enumerate(arguments):
                slot = b.pure("ptr", "getelementptr i64, ", buffer, integer(index))
                b.statement(f"store {argument}, {slot}")
            b.call("i32", "vprintf", _string(b, text), buffer, pure=False)

        return printf

    def fail(self, message: str, file: str, line: int, function: str) -> None:
        said, path, name = (_string(self.b, text) for text in (message, file, function))
        self.b.declarations["declare void @__assertfail(ptr, ptr, i32, ptr, i64)"] = None
        self.b.statement(f"call void @__assertfail({said}, {path}, i32 {line}, {name}, i64 1)")


def _string(b: Function, text: str) -> Scalar:
    return b.convert("addrspacecast", b.string(text, space=1), "ptr")


def _suffix(words: int, size: int) -> str:
    """How a load or a store of `size` bytes ends, such as `.v4.b32`."""
    return f"{f'.v{words}' if words > 1 else ''}.b{8 * size // words}"


def _shared_opcode(verb: str, form: Instruction, words: int, size: int) -> str:
    if form == "vector":
        return f"{verb}.shared{_suffix(words, size)}"
    transposed = ".trans" if form == "matrix.trans" else ""
    return f"{verb}matrix.sync.aligned.m8n8.x{words}{transposed}.shared.b16"


def _has_red(op: ops.Atomic) -> bool:
    return op.sem in ("relaxed", "release") and op.function not in ("xchg", "cas")


def _atomic_ending(function: str, element: Number, target: NvidiaTarget) -> str | None:
    """How the instruction ends, if there is one."""
    bits = element.bits
    if function == "add" and element.is_float:
        if element == BF16 and target.sm < 90:
            return None
        return f"add.noftz.{element}" if bits == 16 else f"add.{element}"
    if function == "cas" and bits >= 16:
        return f"cas.b{bits}"
    if bits < 32:
        return None
    if function in ("min", "max"):
        return None if element.is_float else f"{function}.{'s' if element.is_signed else 'u'}{bits}"
    return f"add.u{bits}" if function == "add" else f"{function.replace('xchg', 'exch')}.b{bits}"
