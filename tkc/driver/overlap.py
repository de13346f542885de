"""Which entries of a kernel that an op launches may start before the launch before them has ended.

Programs that start early go wherever there is room, and not evenly. If two that each stream a long
loop land on one multiprocessor while another gets none, the launch loses more than it gains. So an
entry with channels starts early only if its programs cannot share a multiprocessor, and one that
has no more programs than there are multiprocessors is given enough shared memory to see to that.
"""

from __future__ import annotations

from collections.abc import Collection

from tkc.analysis.dependence import operand_loads
from tkc.analysis.points_to import PointsTo
from tkc.artifact.expressions import NUM_SMS, Binary, Constant, Expression
from tkc.ir.core import Kernel
from tkc.ir.target import Target
from tkc.ir.transfers import allocations, shared_bytes

_LARGEST_EVEN_CLUSTER = 2  # a larger one leaves some multiprocessors over in each group of them


def could_crowd(kernel: Kernel, target: Target) -> bool:
    streams = any(buffer.channel and buffer.slots > 1 for buffer in allocations(kernel))
    return streams and shared_bytes(kernel) < lone_bytes(target)


def lone_bytes(target: Target) -> int:
    """The least shared memory with which a program has its multiprocessor to itself."""
    return target.shared_share(2) + target.multiprocessor.shared_step


def most_lone_programs(cluster: int) -> Expression:
    """How many are sure to run at once, if each has its own multiprocessor."""
    if cluster <= _LARGEST_EVEN_CLUSTER:
        return NUM_SMS
    return Binary("//", Binary("*", NUM_SMS, Constant(3)), Constant(4))


def streams_settled(kernel: Kernel, settled: Collection[str]) -> bool:
    """Whether an operand of a dot could be fetched before the wait."""
    points_to = PointsTo(kernel)
    return any(points_to[load.pointer] <= set(settled) for load in operand_loads(kernel))
