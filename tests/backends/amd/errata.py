"""Where the emulator departs from AMD's manuals, and how to mend it.

Each docstring gives what the manual says, and then what the emulator does. A kernel that is right
only with these is counted apart, as part of its check is then our own reading of the manual.
"""

import inspect
import re
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

ALL = ("cdna", "rdna3", "rdna4")


class Erratum(NamedTuple):
    architectures: tuple[str, ...]
    names: re.Pattern  # of the instructions
    bits: int  # of which such an instruction must have one set, if there are any
    patch: Callable  # a context in which to translate it, which may give an edit of the C
    source: str


_ERRATA = []


def concerning(arch, name, word):
    return tuple(
        each
        for each in _ERRATA
        if arch in each.architectures and each.names.fullmatch(name)
        if not each.bits or word & each.bits
    )


def erratum(architectures, names, bits=0):
    def add(mend):
        source = inspect.getsource(mend).split('"""')[-1]
        _ERRATA.append(
            Erratum(architectures, re.compile(names), bits, contextmanager(mend), source)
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


@erratum(("cdna",), "V_MFMA_.*", bits=3 << 59)
@erratum(("cdna",), "DS_.*", bits=1 << 25)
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


@erratum(("cdna",), "V_(ADD|SUB)_I32", bits=1 << 15)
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
    """An instruction with two results makes both from the registers as they were before it.

    It may write one of them first, and then read that as an operand of the other.
    """

    def deferred(source):
        head, body = source.split("{", 1)
        body = re.sub(r"(\*\(data[01]_.*\)) = (.*);", r"to[n] = &\1, what[n++] = \2;", body)
        ending = "for (int i = 0; i < n; i++) *to[i] = what[i]; }"
        return f"{head}{{ unsigned *to[256], what[256], n = 0; {body.rstrip()[:-1]} {ending}"

    yield deferred


@erratum(("rdna3", "rdna4"), "V_WMMA_.*")
def constant_accumulators(emu, inst):
    """The C matrix of a WMMA may be an inline constant. It reads the VGPRs of that number."""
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
