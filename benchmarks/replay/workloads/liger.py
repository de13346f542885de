"""Liger-Kernel's operators, forward and backward, at the sizes of Llama 3 8B."""

from benchmarks.replay.workloads.packages import import_alone
from benchmarks.replay.workloads.tensors import backward, data, indices, leaf

ROWS, HIDDEN, INTERMEDIATE, VOCABULARY = 16384, 4096, 14336, 128256
BATCH, TOKENS, EPSILON = 4, 4096, 1e-6


def llama() -> None:
    _run("rms_norm", "RMSNorm", leaf(ROWS, HIDDEN), leaf(HIDDEN), EPSILON)
    _run("layer_norm", "LayerNorm", leaf(ROWS, HIDDEN), leaf(HIDDEN), leaf(HIDDEN), EPSILON)
    q, k = (leaf(BATCH, TOKENS, heads, 128).transpose(1, 2) for heads in (32, 8))
    _run("rope", "Rope", q, k, data(1, TOKENS, 128), data(1, TOKENS, 128))
    _run("swiglu", "SiLUMul", leaf(TOKENS, INTERMEDIATE), leaf(TOKENS, INTERMEDIATE))
    _run("geglu", "GELUMul", leaf(TOKENS, INTERMEDIATE), leaf(TOKENS, INTERMEDIATE))
    _run("cross_entropy", "CrossEntropy", leaf(2048, VOCABULARY), indices(VOCABULARY, 2048), None)
    _run("softmax", "Softmax", leaf(ROWS, HIDDEN))
    x, residual = leaf(ROWS, HIDDEN), leaf(ROWS, HIDDEN)
    _run("fused_add_rms_norm", "FusedAddRMSNorm", x, residual, leaf(HIDDEN), EPSILON)


def _run(module: str, operator: str, *arguments: object) -> None:
    operators = import_alone(f"liger_kernel.ops.{module}", "liger_kernel", "liger_kernel.ops")
    backward(getattr(operators, f"Liger{operator}Function").apply(*arguments))
