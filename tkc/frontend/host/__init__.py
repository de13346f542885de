"""Ops: host code, run at compile time as a kernel's body is, but into the manifest's steps.

ops           an op's variants, and its results
footprints    what it writes, and what its launches may read early
tracer        statements, and the inlining of helpers and of other ops
expressions   an expression
builtins      what an op may call beside kernels, ops and helpers
calls         match a call's arguments to a signature
callees       the kernels that calls reach, each compiled only for those calls
views         indices, slices, transposes and reshapes, as formulas
copies        of the results that cannot be made in their places
flow          run-time branches and loops, and the values that pass through them
lifetimes     which blocks of the workspace are still needed
steps         the list of steps that is being written
values        what all of them share
"""
