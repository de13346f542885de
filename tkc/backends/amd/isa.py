"""AMD's `Isa`: what plain LLVM IR cannot say, or says with more instructions than it needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import e, log2

from tkc.backends.amd import printing
from tkc.ir import ops
from tkc.ir.types import F32, F64, Number
from tkc.lower import elementary, tanh, words
from tkc.lower.casts import confuses_halves
from tkc.lower.isa import Place, Shuffle
from tkc.lower.llvm import GLOBAL_POINTER, Scalar, integer, single, type_of, width, zero
from tkc.lower.portable import PortableIsa

_CONSTANT_POINTER = "ptr addrspace(4)"
# Where the runtime puts these, among the hidden arguments of a code object of version 5.
_BLOCK_COUNTS, _PRINTF_BUFFER = 0, 72
_SCOPES = {"cta": 'syncscope("workgroup")', "gpu": 'syncscope("agent")', "sys": ""}
_LEAST_NORMAL = 2.0**-126
_SUBNORMAL_SCALE = 2.0**24  # makes every subnormal number normal


class Amdgcn(PortableIsa):
    adds_subnormals = True
    carries_words = True  # to take a word apart is to wait for it

    def _call(self, type: str, name: str, *arguments: Scalar, pure: bool = True) -> Scalar:
        return self.b.call(type, f"llvm.amdgcn.{name}", *arguments, pure=pure)

    def _do(self, name: str) -> None:
        self.b.declarations[f"declare void @llvm.{name}()"] = None
        self.b.statement(f"call void @llvm.{name}()")

    def _hidden_argument(self, type: str, offset: int) -> Scalar:
        base = self._call(_CONSTANT_POINTER, "implicitarg.ptr")
        address = self.b.pure(base.type, "getelementptr inbounds i8, ", base, integer(offset))
        return self.b.pure(type, f"load {type}, ", address, tail=", !invariant.load !{}")

    # Threads

    def thread_id(self) -> Scalar:
        return self._call("i32", "workitem.id.x")

    def program_id(self, axis: int) -> Scalar:
        return self._call("i32", f"workgroup.id.{'xyz'[axis]}")

    def num_programs(self, axis: int) -> Scalar:
        return self._hidden_argument("i32", _BLOCK_COUNTS + 4 * axis)

    def barrier(self, threads: int) -> None:
        self._meet("s.barrier", "workgroup")

    def warp_barrier(self) -> None:
        self._meet("wave.barrier", "wavefront")

    def _meet(self, barrier: str, scope: str) -> None:
        """A barrier alone orders no memory.

        Nor do fences stop LLVM's code generator from sinking a load past them, into the block that
        uses it. It does stop at assembly that may write memory.
        """
        self.b.statement('call void asm sideeffect "", "~{memory}"()')
        self.b.statement(f'fence syncscope("{scope}") release')
        self._do(f"amdgcn.{barrier}")
        self.b.statement(f'fence syncscope("{scope}") acquire')

    def shuffle(self, mode: Shuffle, word: Scalar, lane: Scalar | int) -> Scalar:
        b, source = self.b, integer(lane) if isinstance(lane, int) else lane
        if mode == "xor":
            source = b.binary("xor", self.thread_id(), source)
        address = b.binary("mul", b.binary("and", source, self.target.warp_size - 1), 4)
        return self._call("i32", "ds.bpermute", address, word, pure=False)

    def any_lane(self, condition: Scalar) -> Scalar:
        mask = f"i{self.target.warp_size}"
        return self.b.compare("ne", self._call(mask, f"ballot.{mask}", condition, pure=False), 0)

    # Memory

    def sync_scope(self, scope: ops.Scope) -> str:
        return _SCOPES[scope]

    def atomic(
        self, op: ops.Atomic, place: Place, operands: Sequence[Scalar], *, used: bool
    ) -> Scalar | None:
        """LLVM knows which GPUs can add floats in any memory, and writes a loop for the rest."""
        if op.function != "add" or op.element not in (F32, F64):
            return super().atomic(op, place, operands, used=used)
        b, type = self.b, operands[0].type
        text = f"atomicrmw fadd {place.address}, {operands[0]} {self._ordering(op)}"
        return b.branch(place.when, lambda: [b.effect(type, text)], lambda: [zero(type)])[0]

    # Conversions

    def narrow(self, singles: Sequence[Scalar], to: Number) -> Scalar:
        vector = f"<{len(singles)} x {type_of(to)}>"
        return self.b.convert("fptrunc", words.vector(self.b, singles), vector)

    def pick_bytes(self, low: Scalar, high: Scalar, selector: Scalar) -> Scalar:
        """`v_perm_b32` numbers the bytes by bytes, and gives the signs of only some of them."""
        if selector.known is None or selector.known & 0x8888:
            return super().pick_bytes(low, high, selector)
        spread = sum((selector.known >> 4 * place & 0xF) << 8 * place for place in range(4))
        return self._call("i32", "perm", high, low, integer(spread))

    # Arithmetic

    def math(self, function: str, x: Scalar, *others: Scalar) -> Scalar:
        """The transcendental unit is good to one ulp, but takes subnormal numbers for zero."""
        b = self.b
        if function == "neg":
            return b.pure(x.type, "fneg ", x)
        if function == "sqrt_rn" or (function, x.type) == ("sqrt", "double"):
            return b.intrinsic("sqrt", x)
        exp2, reciprocal = (partial(self._call, "float", f"{name}.f32") for name in ("exp2", "rcp"))
        match function if x.type == "float" else None:
            case "exp2":
                return exp2(x)
            case "exp":
                return exp2(b.binary("fmul", x, single(log2(e))))
            case "sqrt":
                return self._root("sqrt", x, _SUBNORMAL_SCALE**-0.5)
            case "rsqrt":
                return self._root("rsq", x, _SUBNORMAL_SCALE**0.5)
            case "div":
                scale = self._scale_of_divisor(*others)
                top, bottom = (b.binary("fmul", each, scale) for each in (x, *others))
                return b.binary("fmul", top, reciprocal(bottom))
            case "tanh" | "fast_tanh":
                return tanh.tanh(b, x, exp2, reciprocal)
            case "one_plus_tanh":
                return tanh.one_plus_tanh(b, x, exp2, reciprocal)
        return elementary.call(b, function, x, *others)

    def _root(self, name: str, x: Scalar, unscale: float) -> Scalar:
        b, is_small = self.b, self.b.compare_floats("olt", x, single(_LEAST_NORMAL))
        before, after = (
            b.select(is_small, single(factor), single(1)) for factor in (_SUBNORMAL_SCALE, unscale)
        )
        root = self._call("float", f"{name}.f32", b.binary("fmul", x, before))
        return b.binary("fmul", root, after)

    def _scale_of_divisor(self, y: Scalar) -> Scalar:
        """A power of two, times which neither `y` nor its reciprocal is subnormal."""
        b, size = self.b, self.b.intrinsic("fabs", y)
        is_small = b.compare_floats("olt", size, single(_LEAST_NORMAL))
        is_large = b.compare_floats("ogt", size, single(1 / _LEAST_NORMAL))
        unless_small = b.select(is_large, single(0.25), single(1))
        return b.select(is_small, single(_SUBNORMAL_SCALE), unless_small)

    def disguise(self, op: ops.Elementwise, operands: list[list[Scalar]]) -> list[list[Scalar]]:
        if isinstance(op, ops.Bitcast) and confuses_halves(op):
            return [[self._opaque(x) for x in operands[0]]]
        return operands

    def _opaque(self, x: Scalar) -> Scalar:
        """Assembly with no instruction in it. llvmlite has no parser for any other."""
        b, bits = self.b, f"i{width(x.type)}"
        word = b.resize(b.bitcast(x, bits), "i32")
        return b.resize(b.pure("i32", 'call i32 asm "", "=v,0"(', word, tail=")"), bits)

    # Debugging

    def printer(self, count: int) -> Callable[[str, Sequence[Scalar]], None]:
        buffer = self._hidden_argument(GLOBAL_POINTER, _PRINTF_BUFFER)
        return partial(printing.printf, self.b, buffer)

    def fail(self, message: str, file: str, line: int, function: str) -> None:
        """The runtime shows what was printed only once a kernel has ended, so this says nothing."""
        self._do("trap")
