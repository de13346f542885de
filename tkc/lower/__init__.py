"""From block IR with layouts to the LLVM IR that each thread runs.

A block becomes a table from register (see `layout.distributed`) to scalar. `llvm` writes the text
and `ptx` the inline instructions; `thread` holds what one thread knows; `kernel` walks the ops and
hands each to the file for its family.
"""
