"""The block IR: what one program of the grid does to whole blocks.

It is SSA with structured control flow. An op is its own result, and is never changed once made,
so a pass builds a new kernel from the old one (`rewrite`).

    types       elements, blocks and shared buffers
    core        what every op has, regions and kernels
    ops         the ops that the front end emits
    staging     the ops that later passes add: shared memory and asynchronous copies
    hopper      those for Hopper: rings, roles, TMA and waits for `wgmma`
    builder     makes ops in order
    counting    the tests that a `For` makes, as ops
    numbers     constants as their element type holds them
    origins     which argument a pointer comes from
    rewrite     the walk that passes share
    verifier    the invariants
    text        a text form that parses back
"""
