"""SPIR-V's `Isa`: what plain LLVM IR lacks, as the builtins that LLVM's target knows."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial

from tkc.backends.intel.function import SpirvFunction
from tkc.backends.intel.target import SUB_GROUP_SIZE
from tkc.ir import ops
from tkc.ir.types import F32, F64, I32, U32, Number
from tkc.lower import elementary, tanh
from tkc.lower.isa import Place, Shuffle
from tkc.lower.llvm import GLOBAL_POINTER, Scalar, constant, integer, single, type_of, width, zero
from tkc.lower.portable import PortableIsa

FAILED = Scalar(GLOBAL_POINTER, "%failed")  # the last parameter of an entry that asserts

# From the SPIR-V specification, "Scope <id>" and "Memory Semantics <id>".
_WORK_GROUP, _SUB_GROUP = integer(2), integer(3)
_SCOPES = {"sys": integer(0), "gpu": integer(1), "cta": _WORK_GROUP}
_ACQUIRE, _RELEASE, _ACQUIRE_RELEASE, _BOTH_MEMORIES = 0x2, 0x4, 0x8, 0x300
_FENCE = integer(_ACQUIRE_RELEASE | _BOTH_MEMORIES)
_REDUCE = integer(0)  # "Group Operation"

_SYNC_SCOPES = {"cta": 'syncscope("workgroup")', "gpu": 'syncscope("device")', "sys": ""}
_SHUFFLES = {"index": "sub_group_shuffle", "xor": "sub_group_shuffle_xor"}
_OPENCL_NAMES = {"rem": "fmod", "sqrt_rn": "sqrt"}
_TOO_ROUGH = ("sin", "cos", "erf", "log")  # for the language, in the CPU runtime's library
_CONSTANT_SPACE = 2
_LONG_LONG = re.compile("%%|%ll")


class Spirv(PortableIsa):
    b: SpirvFunction
    function = SpirvFunction
    folds_in_warps = (I32, U32, F32)
    folds_partly = True
    pairs_halves = False

    # Threads

    def lane(self) -> Scalar:
        return self.b.builtin("i64", "get_local_id", integer(0))

    def warp(self) -> Scalar:
        return self.b.builtin("i64", "get_local_id", integer(1))

    def thread_id(self) -> Scalar:
        b = self.b
        first = b.binary("mul", self.warp(), SUB_GROUP_SIZE)
        return b.resize(b.binary("add", first, self.lane()), "i32")

    def program_id(self, axis: int) -> Scalar:
        return self.b.resize(self.b.builtin("i64", "get_group_id", integer(axis)), "i32")

    def num_programs(self, axis: int) -> Scalar:
        return self.b.resize(self.b.builtin("i64", "get_num_groups", integer(axis)), "i32")

    def barrier(self, threads: int) -> None:
        self.b.collective("void", "__spirv_ControlBarrier", _WORK_GROUP, _WORK_GROUP, _FENCE)

    def warp_barrier(self) -> None:
        self.b.collective("void", "__spirv_ControlBarrier", _SUB_GROUP, _WORK_GROUP, _FENCE)

    def shuffle(self, mode: Shuffle, word: Scalar, lane: Scalar | int) -> Scalar:
        lane = integer(lane) if isinstance(lane, int) else lane
        return self.b.collective("i32", _SHUFFLES[mode], word, lane)

    def any_lane(self, condition: Scalar) -> Scalar:
        return self.b.collective("i1", "__spirv_GroupAny", _SUB_GROUP, condition)

    def fold_warp(self, function: ops.BinaryFunction, x: Scalar, *, signed: bool) -> Scalar:
        """On a CPU this takes less time than one shuffle."""
        b = self.b
        if function in ("and", "or", "xor"):
            name = f"NonUniformBitwise{function.title()}"
        elif function == "add":
            name = "FAdd" if x.type == "float" else "IAdd"
        elif x.type == "float":
            return self._fold_extremes(function, x)
        else:
            name = f"{'S' if signed else 'U'}{function.title()}"
        return b.collective(x.type, f"__spirv_Group{name}", _SUB_GROUP, _REDUCE, x)

    def _fold_extremes(self, function: ops.BinaryFunction, x: Scalar) -> Scalar:
        """OpenCL does not say what becomes of a NaN, so floats go as integers in the same order.

        A NaN goes as the integer that loses to all others, and that comes back as a NaN.
        """
        b = self.b

        def flipped(word: Scalar) -> Scalar:
            return b.binary("xor", word, b.binary("lshr", b.binary("ashr", word, 31), 1))

        losing = integer(I32.lowest if function == "max" else I32.highest)
        key = b.select(b.compare_floats("uno", x, x), losing, flipped(b.bitcast(x, "i32")))
        return b.bitcast(flipped(self.fold_warp(function, key, signed=True)), x.type)

    def sync_scope(self, scope: ops.Scope) -> str:
        return _SYNC_SCOPES[scope]

    # Memory

    def in_memory(self, count: int, size: int) -> str:
        """Under a mask, the CPU runtime has instructions for one integer, and none for a vector."""
        return "i64" if size == 8 else super().in_memory(count, size)

    def pointer(self, place: Place, type: str) -> Scalar:
        """Only in this form does the CPU runtime see one wide access, and not a gather."""
        if not place.is_run:
            return place.address
        start = place.address
        return self.b.pure(start.type, f"getelementptr {type}, ", start, self.lane())

    def load_afresh(self, pointer: Scalar, type: str) -> Scalar:
        """A volatile load may be served by a stale cache. An atomic one takes a whole word."""
        b, address = self.b, self.b.bitcast(pointer, "i64")
        if width(type) >= 32:
            return b.collective(type, "__spirv_AtomicLoad", pointer, _SCOPES["sys"], integer(0))
        word = self.load_afresh(b.bitcast(b.binary("and", address, ~3), GLOBAL_POINTER), "i32")
        start = b.binary("mul", b.binary("and", b.resize(address, "i32"), 3), 8)
        return b.resize(b.binary("lshr", word, start), type)

    def load_relaxed(self, op: ops.Atomic, place: Place, type: str) -> Scalar:
        """LLVM makes a plain load of its own atomic one."""
        return self.read(place, [zero(type)], width(type) // 8, races=True)[0]

    def update(self, op: ops.Atomic, type: str, instruction: str) -> Scalar:
        """LLVM leaves out which memory an atomic orders, so that it orders none. Fences do."""
        fence = partial(self.b.collective, "void", "__spirv_MemoryBarrier", _SCOPES[op.scope])
        if op.sem in ("release", "acq_rel"):
            fence(integer(_RELEASE | _BOTH_MEMORIES))
        old = super().update(op, type, instruction)
        if op.sem in ("acquire", "acq_rel"):
            fence(integer(_ACQUIRE | _BOTH_MEMORIES))
        return old

    # Conversions

    def saturate(self, x: Scalar, to: Number) -> Scalar:
        """The CPU runtime lacks some of the saturating conversions that it vectorizes into."""
        b, type, source = self.b, type_of(to), F32 if x.type == "float" else F64
        is_low = b.compare_floats("ole", x, constant(float(to.lowest), source))
        is_high = b.compare_floats("oge", x, constant(float(to.highest + 1), source))
        is_outside = b.any(is_low, is_high, b.compare_floats("uno", x, x))
        inside = b.select(is_outside, zero(x.type), x)
        whole = b.convert("fptosi" if to.is_signed else "fptoui", inside, type)
        lowest, highest = integer(to.lowest, type), integer(to.highest, type)
        return b.select(is_low, lowest, b.select(is_high, highest, whole))

    # Arithmetic

    def math(self, function: str, x: Scalar, *others: Scalar) -> Scalar:
        b = self.b
        if function == "neg":  # a NaN keeps its other bits
            raw = b.bitcast(x, f"i{width(x.type)}")
            return b.bitcast(b.binary("xor", raw, 1 << width(x.type) - 1), x.type)
        if function == "div":
            return b.binary("fdiv", x, *others)
        if function == "one_plus_tanh":
            fallen = self.math("exp", b.binary("fmul", x, single(-2)))
            return b.binary("fdiv", single(2), b.binary("fadd", fallen, single(1)))
        if x.type == "float" and function in ("tanh", "fast_tanh"):
            return tanh.tanh(b, x, partial(self.math, "exp2"), partial(b.binary, "fdiv", single(1)))
        if x.type == "float" and function in _TOO_ROUGH:
            return elementary.call(b, function, x)
        return b.builtin(x.type, f"__spirv_ocl_{_OPENCL_NAMES.get(function, function)}", x, *others)

    def multiply_high(self, x: Scalar, y: Scalar) -> Scalar:
        return self.b.builtin(x.type, "__spirv_ocl_u_mul_hi", x, y)

    # Debugging

    def printer(self, count: int) -> Callable[[str, Sequence[Scalar]], None]:
        return self._printf

    def _printf(self, text: str, arguments: Sequence[Scalar]) -> None:
        b = self.b
        text = _LONG_LONG.sub(lambda found: "%l" if found[0] == "%ll" else found[0], text)
        array = b.string(text, _CONSTANT_SPACE)
        string = b.pure(array.type, "getelementptr i8, ", array, integer(0))  # SPIR-V's have types
        b.declarations[f"declare spir_func i32 @printf({string.type}, ...)"] = None
        passed = ", ".join(map(str, (string, *map(self._as_printed, arguments))))
        b.effect("i32", f"call spir_func i32 ({string.type}, ...) @printf({passed})")

    def _as_printed(self, x: Scalar) -> Scalar:
        """Not every device has `f64`, and all print an `f32`."""
        opcode, operands = self.b.definition(x)
        if opcode == "fpext":
            return operands[0]
        return self.b.bitcast(x, "i64") if x.type == GLOBAL_POINTER else x

    def fail(self, message: str, file: str, line: int, function: str) -> None:
        """OpenCL has no trap, so the launcher is told through memory."""
        place = [self.program_id(axis) for axis in range(3)]
        text = f"{file}:{line}: {function}: assertion failed: {message}".replace("%", "%%")
        self._printf(f"pid (%u, %u, %u) {text}\n", place)
        self.b.statement(f"store i32 1, {FAILED}")

    def stop_if_any(self, failed: Scalar) -> None:
        """A thread that left alone would keep the others at their next barrier."""
        b = self.b
        b.branch(b.collective("i1", "__spirv_GroupAny", _WORK_GROUP, failed), b.leave)
