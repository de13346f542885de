"""Move the sums of Blackwell's dots out of registers, and into tensor memory.

Until here a dot is a value like any other, and the scheduler and the layouts treat it so.

issuer      which loops a warp of their own can run
columns     where each sum and each operand lies
assign      the rewrite: the writes and reads that bring a block where its next user needs it
stream      reads that go a part at a time, and the release of each slot after its last read
"""

from dataclasses import replace

from tkc.backends.nvidia.passes.tensor_memory.assign import assign
from tkc.backends.nvidia.passes.tensor_memory.columns import Columns, is_tensor_dot
from tkc.backends.nvidia.passes.tensor_memory.issuer import Issuing
from tkc.backends.nvidia.passes.tensor_memory.stream import stream_reads
from tkc.ir.core import Kernel
from tkc.passes.canonical.dead_code import remove_dead_code


def use_tensor_memory(kernel: Kernel) -> Kernel:
    if not any(map(is_tensor_dot, kernel.body.walk())):
        return kernel
    issuing = Issuing(kernel)
    assigned = assign(kernel, issuing, Columns(kernel, issuing.slots))
    streamed = stream_reads(remove_dead_code(assigned))
    return replace(streamed, remarks=(*kernel.remarks, *issuing.remarks))
