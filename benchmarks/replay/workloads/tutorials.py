"""Triton's tutorials."""

import ast
import functools
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

import torch

from benchmarks.replay import sources
from benchmarks.replay.workloads import tensors
from benchmarks.replay.workloads.tensors import address_table, backward

data = functools.partial(tensors.data, dtype=torch.float16)
leaf = functools.partial(tensors.leaf, dtype=torch.float16)

_FOR_ITS_OWN_TESTS = "pytest", "proton", "CublasLt"


def attention() -> None:
    run = _definitions(sources.ATTENTION, "_attention")._attention.apply
    for causal, width in ((True, 128), (False, 64)):
        q, k, v = (leaf(4, 16, 4096, width, scale=0.5) for _ in range(3))
        out = run(q, k, v, causal, width**-0.5, False)  # with block pointers
        # Autograd would refuse this backward, which returns one `None` too few.
        with torch.no_grad():
            out.grad_fn.apply(torch.randn_like(out))
    # The kernel with descriptors has the right offsets only for a batch of one.
    q, k, v = (data(1, 64, 4096, 128, scale=0.5) for _ in range(3))
    run(q, k, v, True, 128**-0.5, True)


def layer_norm() -> None:
    run = _definitions(sources.LAYER_NORM, "LayerNorm").LayerNorm.apply
    backward(run(leaf(8192, 4096), (4096,), leaf(4096), leaf(4096), 1e-5))


def matmul() -> None:
    _definitions(sources.MATMUL, "matmul").matmul(data(4096, 4096), data(4096, 4096), "leaky_relu")
    tutorial = _definitions(sources.PERSISTENT_MATMUL, "matmul_descriptor_persistent")
    a, b = data(4096, 4096), data(8192, 4096)
    tutorial.matmul(a, b.T)
    tutorial.matmul_persistent(a, b.T)
    tutorial.matmul_tma(a, b, warp_specialize=False)
    tutorial.matmul_tma_persistent(a, b, warp_specialize=False)
    tutorial.matmul_descriptor_persistent(a, b, warp_specialize=False)
    a, b = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn)
    tutorial.matmul_tma_persistent(a, b, warp_specialize=False)


def grouped_matmul() -> None:
    tutorial = _definitions(sources.GROUPED_MATMUL, "grouped_matmul_tma_kernel")
    side, heights = 2048, (4096, 2048, 1024, 512)

    def grid(constants: dict[str, int]) -> tuple[int]:
        return (constants["NUM_SM"],)

    def arguments() -> tuple[object, ...]:
        a, c = (address_table([data(height, side) for height in heights]) for _ in range(2))
        b = address_table([data(side, side) for _ in heights])
        sizes = a.new_tensor([(height, side, side) for height in heights], dtype=torch.int32)
        return a, b, c, sizes, torch.full_like(sizes, side), len(heights)

    tutorial.grouped_matmul_kernel[grid](*arguments())
    tutorial.grouped_matmul_tma_kernel[grid](*arguments(), FP8=False, NUM_SM=tutorial.num_sms())


@functools.cache
def _definitions(tutorial: sources.Tutorial, last: str) -> ModuleType:
    """A tutorial as far as the definition of `last`. What follows tests it and draws plots."""
    spec = importlib.util.find_spec(tutorial.name)
    body = ast.parse(Path(spec.origin).read_text(encoding="utf-8")).body
    end = [getattr(statement, "name", None) for statement in body].index(last) + 1
    kept = [x for x in body[:end] if not any(word in ast.unparse(x) for word in _FOR_ITS_OWN_TESTS)]
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    exec(compile(ast.Module(kept, []), spec.origin, "exec"), vars(module))
    return module
