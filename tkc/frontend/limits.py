"""Limits that turn a runaway compilation into a quick refusal. Real kernels stay far below them."""

MAX_RANK = 5
MAX_BLOCK_ELEMENTS = 1 << 20
MAX_INTEGER_BITS = 512
MAX_SEQUENCE_LENGTH = 4096  # of a string, or of a tuple with the tuples inside it
MAX_UNROLL = 4096  # iterations of one `static_range`
MAX_INLINE_DEPTH = 64
MAX_NESTING = 100  # of run-time branches and loops
MAX_STEPS = 100_000  # expressions and statements in one variant, after unrolling and inlining
MAX_VARIANTS = 1024  # of one kernel, counting generics and optionals
