"""The figures of NVIDIA's GPUs. Options are checked against them before the compiler is loaded."""

from __future__ import annotations

from typing import NamedTuple

from tkc.support.targets import TARGETS

WARP_SIZE = 32
LANE_BITS = 5
WARPGROUP = 4  # warps
MAX_THREADS = 1024
REGISTER_FILE = 65536  # per multiprocessor
SCHEDULERS = 4  # in a multiprocessor; each has its own part of the register file
REGISTER_STEP = 8  # a thread gets registers in multiples of this
MAX_THREAD_REGISTERS = 255
TENSOR_COLUMNS, LEAST_TENSOR_COLUMNS = 512, 32  # of Blackwell's tensor memory: all, and one share
DOT_BARRIERS = 4  # at most so many of its dots are in flight, but for the issuer's
# A program has 16 named barriers. The first three are the whole program's and the two roles'.
TURN_BARRIERS, WARPGROUP_BARRIERS = range(3, 8), range(8, 16)  # of each, one for a warpgroup


class Chip(NamedTuple):
    shared_kib: int  # that one program may use
    ptx_version: int  # the first that has it
    resident_warps: int  # the most on one multiprocessor, as `cuda_occupancy.h` gives them
    resident_programs: int


CHIPS = {
    80: Chip(163, 80, 64, 32),
    86: Chip(99, 80, 48, 16),
    89: Chip(99, 81, 48, 24),
    90: Chip(227, 81, 64, 32),
    100: Chip(227, 86, 64, 32),
    103: Chip(227, 88, 64, 32),
    120: Chip(99, 87, 48, 24),
}
SUPPORTED = tuple(sm for sm in CHIPS if f"sm_{sm}" in TARGETS)  # 103 has only a target with `a`


def thread_registers(warps: int) -> int:
    """The most that each thread of a program can have. Warps go to the schedulers in turn."""
    share = REGISTER_FILE // (WARP_SIZE * (warps + -warps % SCHEDULERS))
    return min(share - share % REGISTER_STEP, MAX_THREAD_REGISTERS)
