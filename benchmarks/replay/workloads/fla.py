"""flash-linear-attention. Version 0.6.0 is written with pointers, and 0.4.2 with block pointers."""

from types import ModuleType

import torch
from torch.nn.functional import logsigmoid

from benchmarks.replay.workloads.packages import import_alone
from benchmarks.replay.workloads.tensors import backward, data, leaf

BATCH, TOKENS, HEADS, WIDTH = 2, 4096, 16, 128
PER_HEAD = BATCH, TOKENS, HEADS


def gated_delta_rule() -> None:
    """The forward alone: 0.6.0 declines the backward on Hopper with Triton 3.6."""
    operators = _operators("gated_delta_rule")
    operators.chunk_gated_delta_rule(
        *_qkv(), g=_decay(*PER_HEAD), beta=_beta(*PER_HEAD), use_qk_l2norm_in_kernel=True
    )
    decoding = 128, 1, HEADS
    operators.fused_recurrent_gated_delta_rule(
        *_qkv(decoding),
        g=_decay(*decoding),
        beta=_beta(*decoding),
        use_qk_l2norm_in_kernel=True,
        initial_state=data(128, HEADS, WIDTH, WIDTH, dtype=torch.float32),
        output_final_state=True,
    )


def block_pointers() -> None:
    run = _operators("gated_delta_rule").chunk_gated_delta_rule
    backward(run(*_qkv(), g=_decay(*PER_HEAD), beta=_beta(*PER_HEAD), use_qk_l2norm_in_kernel=True))


def delta_rule() -> None:
    run = _operators("delta_rule").chunk_delta_rule
    backward(run(*_qkv(), beta=_beta(*PER_HEAD), use_qk_l2norm_in_kernel=True))


def gla() -> None:
    backward(_operators("gla").chunk_gla(*_qkv(), g=_decay(*PER_HEAD, WIDTH, dtype=torch.bfloat16)))


def kda() -> None:
    run, decay = _operators("kda").chunk_kda, _decay(*PER_HEAD, WIDTH)
    backward(run(*_qkv(), g=decay, beta=_beta(*PER_HEAD), use_qk_l2norm_in_kernel=True))


def others() -> None:
    backward(_operators("attn").parallel_attn(*_qkv()))
    shape = 4, TOKENS, 2048
    backward(_operators("hgrn").chunk_hgrn(leaf(*shape), _decay(*shape, dtype=torch.bfloat16)))
    backward(_operators("retention").chunk_retention(*_qkv()))


def _operators(name: str) -> ModuleType:
    return import_alone(f"fla.ops.{name}", "fla.ops")


def _qkv(shape: tuple[int, int, int] = PER_HEAD) -> list[torch.Tensor]:
    return [leaf(*shape, WIDTH) for _ in range(3)]


def _decay(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return (logsigmoid(data(*shape, dtype=torch.float32)) / 16).to(dtype).requires_grad_()


def _beta(*shape: int) -> torch.Tensor:
    return data(*shape).sigmoid().requires_grad_()
