"""The block IR: what one program of the grid does to whole blocks.

It is SSA with structured control flow. An op is its own result, and is never changed once made,
so a pass builds a new kernel from the old one (`rewrite`).

    types       elements, blocks and shared buffers
    core        what every op has, regions and kernels
    ops         the ops that the front end emits
    transfers   those that passes add: shared memory, conversions and asynchronous copies
    channels    those of warp specialisation, and the waits for asynchronous dots
    op_set      the closed union of them all
    atoms       the instructions that compute a dot
    target      what the passes know of a GPU
    builder     makes ops in order
    counting    the tests that a `For` makes, as ops
    numbers     constants as their element type holds them
    rewrite     the walk that passes share
    verifier    the invariants, with `waits` for those of asynchronous ops
    text        a text form, for `--emit ir` and for tests
"""
