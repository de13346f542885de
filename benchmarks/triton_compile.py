"""Compile one of `triton_kernels` and exit: Triton's side of `compile_time.py`.

The only argument is a JSON object with `kernel`, `sm`, `types`, `constants` and `options`. Neither
PyTorch nor a GPU is needed, and no launcher is built.
"""

import json
import sys

import triton
import triton_kernels
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

WARP_SIZE = 32


def compile_kernel(kernel: str, sm: int, types: dict, constants: dict, options: dict) -> None:
    function = getattr(triton_kernels, kernel)
    signature = {name: types.get(name, "constexpr") for name in function.arg_names}
    # What Triton's launcher finds out about aligned arguments, and what tkc's fast entries assume.
    aligned = {
        (position,): [["tt.divisibility", 16]]
        for position, type in enumerate(signature.values())
        if type == "i32" or type.startswith("*")
    }
    source = ASTSource(function, signature, constants, aligned)
    triton.compile(source, GPUTarget("cuda", sm, WARP_SIZE), options)


if __name__ == "__main__":
    compile_kernel(**json.loads(sys.argv[1]))
    if "torch" in sys.modules:
        sys.exit("Triton imported PyTorch, whose time must not count against it")
