"""An ahead-of-time compiler from a block language to GPUs' binaries.

    manifest = tkc.compile("matmul.tk", sm=[80, 90], out_dir="build")
    kernels = tkc.load(manifest)
    kernels.matmul(a, b, c)

The names below are the whole public interface.
"""

from tkc.api import check, compile, copy_runtime, interpret, link, load
from tkc.support.errors import (
    ArtifactError,
    CompileError,
    CompileWarning,
    DeviceError,
    Error,
    KernelFault,
    LaunchError,
)
from tkc.version import VERSION

__version__ = VERSION

__all__ = [
    "ArtifactError",
    "CompileError",
    "CompileWarning",
    "DeviceError",
    "Error",
    "KernelFault",
    "LaunchError",
    "__version__",
    "check",
    "compile",
    "copy_runtime",
    "interpret",
    "link",
    "load",
]
