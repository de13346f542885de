"""Where the emulator departs from AMD's manuals, and how to mend it.

Each docstring gives what the manual says, and then what the emulator does. A kernel that is right
only with these is counted apart, as part of its check is then our own reading of the manual.
"""

import functools
import inspect
import itertools
import re
import sys
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

ALL = ("cdna", "rdna3", "rdna4")


class Erratum(NamedTuple):
    architectures: tuple[str, ...]
    names: re.Pattern  # of the instructions
    when: Callable  # of an instruction's bits
    patch: Callable  # a context in which to translate it, which may give an edit of the C
    source: str


_ERRATA = []


def concerning(arch, name, word):
    return tuple(
        each
        for each in _ERRATA
        if arch in each.architectures and each.names.fullmatch(name) and each.when(word)
    )


def erratum(architectures, names, when=lambda word: True):
    def add(mend):
        source = inspect.getsource(mend).split('"""')[-1]
        _ERRATA.append(
            Erratum(architectures, re.compile(names), when, contextmanager(mend), source)
        )
        return mend

    return add


@erratum(("cdna", "rdna4"), "GLOBAL_ATOMIC_.*")
def atomics_return(emu, inst):
    """An atomic returns the old value if `SC0` is set (CDNA), or bit 0 of `TH` (RDNA 4).

    It looks only for RDNA 3's `GLC`, and so returns nothing.
    """
    returns = inst.sc0 if hasattr(inst, "sc0") else inst.th & 1
    with patch.object(type(inst), "glc", returns, create=True):
        yield


@erratum(("cdna",), "V_.*16.*_E32")
def no_half_registers(emu, inst):
    """CDNA's 16-bit instructions name whole registers, up to `v255`.

    It takes `v128` and up for the high halves of `v0` and up, as only RDNA does.
    """
    disguised = {key: 17 if n == 16 else n for key, n in inst.canonical_op_bits.items()}
    read = emu._Ctx.rsrc_dyn

    def undisguised(ctx, operand, lane, bits=32, *rest, **named):
        return read(ctx, operand, lane, 16 if bits == 17 else bits, *rest, **named)

    with (
        patch.dict(inst.canonical_op_bits, disguised),
        patch.object(emu._Ctx, "rsrc_dyn", undisguised),
    ):
        yield


@erratum(("cdna",), "V_MFMA_.*", lambda word: word >> 59 & 3)
@erratum(("cdna",), "DS_.*", lambda word: word >> 25 & 1)
def accumulation_registers(emu, inst):
    """The `ACC` bits make an MFMA's A and B, or the data of an LDS instruction, AGPRs.

    It reads VGPRs for them all the same.
    """
    kind, read = type(inst), emu._Ctx.rvgpr_dyn
    if hasattr(inst, "data0"):
        fields = [kind.data0, kind.data1]
    else:
        fields = [field for n, field in enumerate((kind.src0, kind.src1)) if inst.acc >> n & 1]

    def either(ctx, register, *rest):
        is_agpr = any(ctx.inst_field(field) in register.toposort() for field in fields)
        return (emu._Ctx.raccvgpr_dyn if is_agpr else read)(ctx, register, *rest)

    with patch.object(emu._Ctx, "rvgpr_dyn", either):
        yield


@erratum(("cdna",), "V_(ADD|SUB)_I32", lambda word: word >> 15 & 1)
def signed_saturation(emu, inst):
    """`V_ADD_I32` and `V_SUB_I32` support saturation. It knows that only by RDNA's names."""
    clamp = emu._int_clamp
    with patch.object(emu, "_int_clamp", lambda name, x: clamp(name.replace("_I", "_NC_I"), x)):
        yield


@erratum(ALL, "DS_(LOAD|READ)_.*_D16(_HI)?")
def half_loads(emu, inst):
    """A `D16` load from LDS fills half of a register, and the other half "is preserved".

    It clears the high half, and writes the low one.
    """
    start, write = 16 if inst.op.name.endswith("_HI") else 0, emu._Ctx.wvgpr_dyn

    def merged(ctx, register, lane, value, active):
        whole = emu._set_bits(ctx.rvgpr_dyn(register, lane), value, 16, start)
        return write(ctx, register, lane, whole, active)

    with patch.object(emu._Ctx, "wvgpr_dyn", merged):
        yield


@erratum(ALL, "V_.*_[IU]24.*")
def operands_of_24_bits(emu, inst):
    """`S0.u24` and `S0.i24` are the low 24 bits of an operand. It takes all 32."""
    text = re.sub(r"(S\d)\.u24", r"(\1.u32 & 0xffffffU)", emu.get_pcode(inst.op))
    text = re.sub(r"(S\d)\.i24", r"((\1.i32 << 8U) >> 8U)", text)
    with patch.object(emu, "get_pcode", lambda op: text):
        yield


@erratum(ALL, "V_DUAL_.*|V_.*_CO_.*|V_MAD_[IU]64_.*|V_DIV_SCALE_.*")
def reads_before_writes(emu, inst):
    """If one half of a VOPD writes a register that the other reads, the read "gets the old value".

    So too for a carry and its sum, which the pseudocode makes from the same operands.
    The emulator may write one result first, and then read that for the other.
    """

    def deferred(source):
        head, body = source.split("{", 1)
        body = re.sub(r"(\*\(data[01]_.*\)) = (.*);", r"to[n] = &\1, what[n++] = \2;", body)
        ending = "for (int i = 0; i < n; i++) *to[i] = what[i]; }"
        return f"{head}{{ unsigned *to[256], what[256], n = 0; {body.rstrip()[:-1]} {ending}"

    yield deferred


@erratum(("rdna3", "rdna4"), "V_WMMA_.*")
def constant_accumulators(emu, inst):
    """A WMMA's C matrix may be an inline constant. It reads the VGPRs of that number."""
    read = emu._Ctx.rvgpr_dyn

    def either(ctx, register, lane):
        held, operand = read(ctx, register, lane), ctx.inst_field(type(inst).src2)
        if operand not in register.toposort():
            return held
        return (operand < 256).where(ctx.rsgpr_dyn(operand & 255), held)

    with patch.object(emu._Ctx, "rvgpr_dyn", either):
        yield


@erratum(ALL, "V_NOP.*")
def no_operation(emu, inst):
    """`V_NOP` does nothing. It has no pseudocode for that, and refuses it."""
    with patch.object(emu, "get_pcode", lambda op: "D0.u32 = D0.u32"):
        yield


@erratum(ALL, "GLOBAL_ATOMIC_CMPSWAP_(X2|B64)")
def wide_swaps(emu, inst):
    """`DATA[63:0]` is the new value and `DATA[127:64]` the expected one. It reads 32 bits of it."""
    kind, parse, handler = type(inst), emu.parse_pcode, emu._INST_HANDLERS[type(inst)]

    def translate(inst, ctx):
        def with_data(text, given):
            first = ctx.inst_field(kind.vsrc if hasattr(kind, "vsrc") else kind.data)
            words = [ctx.rvgpr_dyn(first + n, given["laneId"]) for n in range(4)]
            text = text.replace("DATA[63 : 0]", "DATA").replace("DATA[127 : 64]", "DATA2")
            return parse(
                text, given | {"DATA": emu._u64(*words[:2]), "DATA2": emu._u64(*words[2:])}
            )

        with patch.object(emu, "parse_pcode", with_data):
            return handler(inst, ctx)

    with patch.dict(emu._INST_HANDLERS, {kind: translate}):
        yield


@erratum(("cdna",), "V_.*_F(16|32)_E32", lambda word: word & 0x1FF == 249)
def modifiers_of_parts(emu, inst):
    """An SDWA operand has `ABS` and `NEG` modifiers, and a float constant has the operand's width.

    It leaves out the modifiers, and gives a 16-bit instruction half of a 32-bit constant.
    """
    select, read, sides = (
        emu._sdwa_select,
        emu._Ctx.rsgpr_dyn,
        itertools.cycle(range(inst.num_srcs())),
    )
    bits = inst.canonical_op_bits["s0"] // 16 * 16

    def modified(*arguments):
        side = next(sides)
        size, minus = (getattr(inst, f"src{side}_{name}") for name in ("abs", "neg"))
        return emu._apply_src_mods(select(*arguments), 0, size, minus, bits)

    def constant(ctx, register, *rest):
        word = read(ctx, register, *rest)
        half = word.bitcast(emu.dtypes.float).cast(emu.dtypes.half)
        is_float = (register >= 240) & (register <= 248)
        return is_float.where(emu._val_to_u32(half), word) if bits == 16 else word

    with patch.object(emu, "_sdwa_select", modified), patch.object(emu._Ctx, "rsgpr_dyn", constant):
        yield


@contextmanager
def _as_c(emu, inst, expression, *operands):
    """Have the result be an expression in C, of operands that are named as in the pseudocode."""
    result = re.search(r"D0\.(\w+)", emu.get_pcode(inst.op))[1]
    dtype = sys.modules[emu.parse_pcode.__module__].DTYPES[result]
    custom = {"in_c": lambda *xs: emu.UOp(emu.Ops.CUSTOM, dtype, xs, arg=expression)}
    text = f"D0.{result} = in_c({', '.join(operands)})"
    with patch.dict(emu._FUNCS, custom), patch.object(emu, "get_pcode", lambda op: text):
        yield


def _float_type(inst):
    return re.findall("F(?:16|32|64)", inst.op.name)[-1].lower()


@erratum(ALL, "[SV]_CVT_[IU]32_F(32|64).*")
def saturating_conversions(emu, inst):
    """Values that are out of range "(including infinity) saturate. NAN is converted to 0."

    It leaves those to C, which does not define them.
    """
    low, high = (-(2**31), 2**31 - 1) if "_I32" in inst.op.name else (0, 2**32 - 1)
    clamped = f"(long)({{0}} != {{0}} ? 0 : __builtin_fmin(__builtin_fmax({{0}}, {low}), {high}))"
    with _as_c(emu, inst, clamped, f"S0.{_float_type(inst)}"):
        yield


@erratum(ALL, "[SV]_RNDNE_.*")
def nearest_integers(emu, inst):
    """The result is "the nearest even integer".

    The emulator adds a half in the operand's own type, which rounds once before that.
    """
    with _as_c(emu, inst, "__builtin_rint({0})", f"S0.{_float_type(inst)}"):
        yield


@erratum(ALL, "V_LDEXP_F(32|64).*")
def exact_scaling(emu, inst):
    """It is to be compared "with the ldexp() function in C". The emulator's power may overflow."""
    with _as_c(emu, inst, "__builtin_ldexp({0}, {1})", f"S0.{_float_type(inst)}", "S1.i32"):
        yield


@erratum(ALL, "V_.*(MIN|MAX).*_F16.*")
def extremes_of_halves(emu, inst):
    """`V_MIN_F16` and `V_MAX_F16` give the other operand if one is a quiet NaN.

    Where the pseudocode of another instruction calls one of them, it leaves that out.
    """
    functions, is_nan = emu._FUNCS, emu._FUNCS["isNAN"]

    def guarded(plain):
        def pair(a, b):
            return is_nan(a).where(b, is_nan(b).where(a, plain(a, b)))

        return lambda *operands: functools.reduce(pair, operands)

    names = [name for name in functions if re.fullmatch(r"v_m(in|ax)3?(_num)?_f16", name)]
    with patch.dict(functions, {name: guarded(functions[name]) for name in names}):
        yield


@erratum(("rdna3", "rdna4"), "V_WMMA_F32_.*", lambda word: word >> 61 & 7 or word >> 8 & 7)
def signs_of_matrices(emu, inst):
    """`NEG` and `NEG_HI` negate the low and high halves of A and B. It leaves them out.

    For C, they mean minus and the magnitude.
    """
    read, kind = emu._Ctx.rvgpr_dyn, type(inst)

    def signed(ctx, register, lane):
        word = read(ctx, register, lane)
        for n, field in enumerate((kind.src0, kind.src1, kind.src2)):
            if ctx.inst_field(field) in register.toposort():
                low, high = inst.neg >> n & 1, inst.neg_hi >> n & 1
                if field is kind.src2:
                    return emu._apply_src_mods(word, 0, high, low)
                return word ^ (low << 15 | high << 31)
        return word

    with patch.object(emu._Ctx, "rvgpr_dyn", signed):
        yield


@erratum(("cdna",), "GLOBAL_ATOMIC_ADD_F64")
def whole_old_value(emu, inst):
    """It returns the double that was in memory. The emulator returns its low 32 bits."""
    text = emu.get_pcode(inst.op).replace("RETURN_DATA =", "RETURN_DATA.f64 =")
    with patch.object(emu, "get_pcode", lambda op: text):
        yield
