"""Faults to plant in any PTX that uses `tcgen05`. Each is a pattern and what replaces it."""

import re
from unittest import mock

from tkc.support.errors import KernelFault

_GUARD = r"(?P<guard>@!?%?\w+\s+)?"
_ADDRESS = r"\[\s*(?P<value>%?\w+)"
_MMA = r"tcgen05\.mma\S*\s+"
_SKIP = r"[^,;]+,\s*"  # one operand
_VALUE = r"(?P<value>%?\w+)"


def _without(opcode):
    return rf"{_GUARD}{opcode}[^;]*;", lambda _: ""


def _changed(before, operation, operand, bits=32):
    """Pass through `operation` the operand that `before` ends with, as the group `value`."""

    def replace(match):
        start, end = (place - match.start() for place in match.span("value"))
        compute = f"{operation}{bits} planted, {match['value']}, {operand};"
        return f"{{ .reg .b{bits} planted; {compute} {match[0][:start]}planted{match[0][end:]} }}"

    return rf"{_GUARD}{before}[^;]*;", replace


def _shared_descriptor(mask):
    return _changed(f"{_MMA}{_SKIP * 2}{_VALUE}", "xor.b", hex(mask), 64)  # that of B


def _instruction_descriptor(mask):
    return _changed(f"{_MMA}{_SKIP * 3}{_VALUE}", "xor.b", hex(mask))


def _moved(opcode, lanes=0, columns=0):
    return _changed(rf"tcgen05\.{opcode}\.[^[;]*{_ADDRESS}", "add.u", (lanes << 16) + columns)


FAULTS = {
    # Waits and fences.
    "no wait::ld": _without(r"tcgen05\.wait::ld"),
    "no wait::st": _without(r"tcgen05\.wait::st"),
    "no commit": _without(r"tcgen05\.commit"),
    "no fence before": _without(r"tcgen05\.fence::before"),
    "no fence after": _without(r"tcgen05\.fence::after"),
    "no wait on an mbarrier": (r"mbarrier\.try_wait\S*\s+(%?\w+)[^;]*;", r"mov.pred \1, 1;"),
    "a wait for the other phase": _changed(
        rf"mbarrier\.try_wait\S*\s+{_SKIP * 2}{_VALUE}", "xor.b", 1
    ),
    "two commits": (rf"{_GUARD}tcgen05\.commit[^;]*;", r"\g<0> \g<0>"),
    "no barriers": _without(r"\bbar(rier)?\.sync"),
    # Descriptors.
    "another swizzle": _shared_descriptor(1 << 62),
    "another start": _shared_descriptor(1),
    "another stride": _shared_descriptor(1 << 38),
    "a descriptor of Hopper's": _shared_descriptor(1 << 46),
    "A transposed": _instruction_descriptor(1 << 15),
    "B transposed": _instruction_descriptor(1 << 16),
    "another type of A": _instruction_descriptor(1 << 7),
    "another type of D, or byte of the scales": _instruction_descriptor(1 << 4),
    "another M": _instruction_descriptor(0xC << 24),
    "a narrower N": _changed(f"{_MMA}{_SKIP * 3}{_VALUE}", "sub.u", 1 << 17),
    "no accumulation": (r"(tcgen05\.mma[^;]*,)[^,;]*;", r"\1 0;"),
    # Lanes and columns.
    "ld from the next warp's lanes": _moved("ld", lanes=32),
    "ld from 16 lanes on": _moved("ld", lanes=16),
    "ld from the next column": _moved("ld", columns=1),
    "st to the next warp's lanes": _moved("st", lanes=32),
    "st to the next column": _moved("st", columns=1),
    "ld of another shape": (r"(tcgen05\.ld\.sync\.aligned\.)32x32b", r"\g<1>16x64b"),
    "D from 16 lanes on": _moved("mma", lanes=16),
    "D from the next column": _moved("mma", columns=1),
    "A from the next column": _changed(rf"{_MMA}{_SKIP}{_ADDRESS}", "add.u", 1),
    "scales from the next column": _changed(rf"{_MMA}{_SKIP * 4}{_ADDRESS}", "add.u", 1),
    "cp to the next column": _moved("cp", columns=1),
    # Allocation.
    "no alloc": _without(r"tcgen05\.alloc"),
    "no dealloc": _without(r"tcgen05\.dealloc"),
    "two allocs": (rf"{_GUARD}tcgen05\.alloc[^;]*;", r"\g<0> \g<0>"),
    "two deallocs": (rf"{_GUARD}tcgen05\.dealloc[^;]*;", r"\g<0> \g<0>"),
    "half the columns": _changed(rf"tcgen05\.(de)?alloc\S*\s+{_SKIP}{_VALUE}", "shr.u", 1),
    "alloc with no permit": (
        rf"{_GUARD}tcgen05\.alloc[^;]*;",
        r"\g<guard> tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned; \g<0>",
    ),
}


def mutants(ptx):
    """Each fault that `ptx` has a place for, by name, planted in all those places."""
    planted = {name: re.sub(*fault, ptx) for name, fault in FAULTS.items()}
    return {name: text for name, text in planted.items() if text != ptx}


@mock.patch("tkc.simulator.scheduler._IDLE_ROUNDS", 20)  # these kernels poll only mbarriers
def missed_faults(ptx, check):
    """`check(ptx, seed)` runs the text with shuffled warps, and asserts a right result."""
    check(ptx, 0)
    planted, missed = mutants(ptx), []
    assert len(planted) >= 30
    for seed, (name, text) in enumerate(planted.items()):
        try:
            check(text, seed)
            missed.append(name)
        except (KernelFault, AssertionError) as caught:
            print(f"{name}: {caught}")
            assert "unsupported" not in str(caught), "the fault must be one that would assemble"
    return missed
