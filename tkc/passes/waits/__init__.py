"""Wait for what is asynchronous where it is needed, and not before.

Dots, groups of copies and stores each finish in the order in which they started, and a wait says
how many of the latest may stay *pending*. A forward dataflow analysis gives each piece of work in
flight an *age*: the least number of its kind that have started since, on any path. The first op
that uses, overwrites or releases what the work holds waits with that age as its count:

    for ...:                          in flight, with ages
        s = dot(q, k)                 acc 1, s 0
        wait until 1 is pending       s 0                 the last `acc` was reading that slot
        release the previous `v`
        wait until 0 are pending                          `f` uses `s`
        acc = dot(f(s), v, g(acc))    acc 0
    wait until 0 are pending

`in_flight` is the state, `rules` says what each op needs, `plan` is the analysis and `insert` the
rewrite. What a matrix unit or its assembler asks for besides is stated by its atom.
"""

from tkc.ir import channels, transfers
from tkc.ir.core import Kernel

_ASYNCHRONOUS = (transfers.CommitCopies, transfers.StoreAsync, channels.WaitDots)


def insert_waits(kernel: Kernel) -> Kernel:
    everything = kernel.body.walk()
    if not any(isinstance(op, _ASYNCHRONOUS) or channels.is_async_dot(op) for op in everything):
        return kernel
    from tkc.passes.waits.insert import with_waits  # many kernels never need it

    return with_waits(kernel)
