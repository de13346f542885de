"""Have a `wgmma` copy its left operand first, where `ptxas` would otherwise lose it.

`ptxas` 12.9 and 13.0 may give the left operands of a loop's dots the same registers, even if
one was computed before the loop and is needed in every iteration:

    q = scale * load(...)
    for ...:
        s = dot(q, k)               from the second iteration on, this would read `p`
        p = softmax(s)
        acc = dot(p, v, acc)
"""

from __future__ import annotations

from dataclasses import replace

from tkc.analysis.carried_operands import replaced_operands, unconverted
from tkc.analysis.demands import is_block
from tkc.backends.nvidia.atoms import Wgmma
from tkc.backends.nvidia.register_writes import is_written_after
from tkc.ir import ops, transfers
from tkc.ir.core import Kernel, Op
from tkc.ir.rewrite import with_attribute


def renew_operands(kernel: Kernel) -> Kernel:
    loops = (op for op in kernel.body.walk() if isinstance(op, ops.For | ops.Loop))
    atoms = {dot: atom for loop in loops for dot, atom in _copying(loop).items()}
    return with_attribute(kernel, "atom", atoms)


def _copying(loop: ops.AnyLoop) -> dict[Op, Wgmma]:
    """One that seems to be made anew may, once folded, be partly an older one."""
    body = loop.body
    atoms: dict[ops.Dot, Wgmma] = {
        op: replace(op.atom, copies_left=True)
        for op in body.walk()
        if isinstance(op, ops.Dot) and isinstance(op.atom, Wgmma) and is_block(op.a)
    }
    if len(atoms) < 2:
        return {}
    anew: list[Op] = [x for x in body.walk() if isinstance(x, ops.Dot | transfers.ReadShared)]
    for inner in (op for op in (loop, *body.walk()) if isinstance(op, ops.AnyLoop)):
        replaced = replaced_operands(inner).items()
        anew += [unconverted(dot.a) for dot, x in replaced if is_written_after(x, anew, body)]
    return {op: atom for op, atom in atoms.items() if not is_written_after(op.a, anew, body)}
