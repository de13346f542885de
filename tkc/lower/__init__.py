"""From block IR with layouts to the LLVM IR that each thread runs, for any vendor.

A block becomes a table from register (see `layout.distributed`) to scalar. `llvm` writes the text;
`thread` holds what one thread knows; `kernel` walks the ops and hands each to the file for its
family; `module` gathers the entries.

A back end derives two classes. Its `Isa` writes single instructions, on scalars. Its
`KernelLowering` writes the kernel's header, and lowers the ops that have no neutral form.
`portable` has both, with all that plain LLVM IR can say.
"""
