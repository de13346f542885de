"""Intel's GPUs, and CPUs under Intel's runtime, through SPIR-V for OpenCL."""

EMITTER = "tkc.backends.intel.emit"  # the module that runs in LLVM's process
NEEDS = ()  # llvmlite has the target, and the device's driver does the rest
