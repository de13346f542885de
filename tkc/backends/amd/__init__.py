"""AMD's GPUs, through LLVM's AMDGPU target and `lld`."""

EMITTER = "tkc.backends.amd.emit"  # the module that runs in LLVM's process
NEEDS = ("ziglang",)  # for its assembler and its `lld`
