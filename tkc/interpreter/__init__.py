"""The block IR on NumPy. It defines the language, and is the reference for every pass.

A block is one array, so there are no threads, and layouts mean nothing. Where the language allows
several results, the interpreter gives the most exact: math is computed in `f64` and rounded once.

    numerics      how elements are held, converted and rounded
    elementwise   arithmetic, math and comparisons
    collectives   reductions, scans, dots and gathers
    memory        tiles, loads, stores and atomics
    in_flight     asynchronous copies and dots, which land at their waits
    mail          what the programs of a cluster send each other
    faults        what an op raises
    debugging     promises, assertions and printing
    inline_asm    PTX, which the simulator runs
    program       one program: the `match` over every op
    grid          all the programs of a launch, taking turns
    races         which accesses of different programs nothing orders
    overflow      where a signed overflow goes
    checking      a launch with those two watching, for `tkc check`
    device        the interpreter behind the launcher
"""

from tkc.interpreter.grid import run_kernel

__all__ = ["run_kernel"]
