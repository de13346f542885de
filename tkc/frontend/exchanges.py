"""Make sure that every program of a cluster comes to each exchange, or else all would hang."""

from __future__ import annotations

from tkc.analysis.clusters import Agreement
from tkc.artifact import expressions
from tkc.artifact.expressions import Binary, Constant, Expression, Name
from tkc.frontend.errors import SourceError
from tkc.frontend.program import Grid
from tkc.ir import ops
from tkc.ir.channels import exchanging_programs
from tkc.ir.core import Kernel, Op
from tkc.ir.deadlock import polls_before_exchanges
from tkc.support.diagnostics import Note


def exchange_conditions(kernel: Kernel, grid: Grid | None) -> tuple[Expression, ...]:
    """What the launcher must check. Raises an error for all that it could not."""
    if (size := exchanging_programs(kernel)) == 1:
        return ()
    agreement = Agreement(kernel, size)
    for op in kernel.body.walk():
        if not agreement.on_path(op) and (exchange := _exchange_in(op)):
            kind = "branch" if isinstance(op, ops.If) else "loop"
            raise SourceError(
                "some programs of a cluster may not reach this call as often as the others",
                exchange.span,
                help=f"a condition or a bound may use `program_id(0) // {size}`, but not the rank,"
                " an atomic or an array that the kernel writes; mask the accesses instead",
                notes=[Note(f"they may go different ways at this {kind}", op.span)],
            )
    for poll, exchange in polls_before_exchanges(kernel):
        raise SourceError(
            "this call waits for programs that may be waiting for this one",
            exchange.span,
            help="wait for other programs only after the cluster's last exchange",
            notes=[Note("a loop before it polls here", poll.span)],
        )
    match extent := grid[0] if grid else Name(expressions.GRID[0]):
        case Constant(count) if count % size:
            message = f"a cluster of {size} programs does not divide a grid of {count}"
            first = next(op for op in kernel.body.walk() if isinstance(op, ops.Exchange))
            raise SourceError(message, first.span, help="clusters lie along the grid's first axis")
        case Constant():
            return ()
    return (Binary("==", Binary("%", extent, Constant(size)), Constant(0)),)


def _exchange_in(op: Op) -> Op | None:
    inside = (inner for region in op.regions for inner in region.walk())
    return next((inner for inner in inside if isinstance(inner, ops.Exchange)), None)
