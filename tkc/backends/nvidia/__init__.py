"""NVIDIA's GPUs, through PTX and `ptxas`."""

EMITTER = "tkc.emit_ptx"  # the module that runs in LLVM's process
NEEDS = ()  # its tools come with tkc itself
