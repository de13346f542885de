"""A Hugging Face checkpoint of a Llama-style model, arranged for the ops of `model.tk`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch

import tkc

SOURCE = Path(__file__).with_name("model.tk")


class Weights(NamedTuple):
    """In the order of the ops' parameters."""

    table: torch.Tensor
    qkv: torch.Tensor
    projection: torch.Tensor
    gate_up: torch.Tensor
    down: torch.Tensor
    head: torch.Tensor
    turns: torch.Tensor


def pair_rows(matrix: torch.Tensor, size: int) -> torch.Tensor:
    """In each run of `size` rows, put row `i` of the second half after row `i` of the first."""
    return matrix.unflatten(0, (-1, 2, size // 2)).transpose(1, 2).flatten(0, 2)


def after_norm(matrix: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return (matrix.float() * weight.float()).bfloat16()


@torch.no_grad()
def arrange(model: Any, length: int) -> Weights:
    """From a `LlamaForCausalLM`, for sequences of up to `length` tokens."""
    config, body = model.config, model.model
    is_plain = config.model_type == "llama" and config.hidden_act == "silu"
    if not is_plain or config.attention_bias or config.mlp_bias or config.head_dim not in (64, 128):
        raise ValueError(
            "this example runs Llama models with SiLU, no biases and heads of 64 or 128"
        )

    def matrices(layer: Any) -> tuple[torch.Tensor, ...]:
        attention, mlp = layer.self_attn, layer.mlp
        turned = torch.cat([attention.q_proj.weight, attention.k_proj.weight])
        qkv = torch.cat([pair_rows(turned, config.head_dim), attention.v_proj.weight])
        gate_up = torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight])
        return (
            after_norm(qkv, layer.input_layernorm.weight),
            attention.o_proj.weight.bfloat16(),
            after_norm(pair_rows(gate_up, len(gate_up)), layer.post_attention_layernorm.weight),
            mlp.down_proj.weight.bfloat16(),
        )

    layers = map(torch.stack, zip(*map(matrices, body.layers), strict=True))
    cosines, sines = body.rotary_emb(torch.zeros(()), torch.arange(length)[None])
    turns = torch.stack([cosines[0], sines[0]], dim=1)[..., : config.head_dim // 2].contiguous()
    head = after_norm(model.lm_head.weight, body.norm.weight)
    return Weights(body.embed_tokens.weight.detach().bfloat16(), *layers, head, turns)


def load_ops(device: str, head_size: int, folder: Path, sm: int = 90) -> Any:
    """`device` is "cuda", "opencl", "sim" or "interpret". The last two take the target `sm`."""
    defines = {"D": head_size}
    if device == "interpret":
        return tkc.interpret(SOURCE, defines=defines, sm=sm)
    target = {"cuda": "native", "opencl": "spirv"}.get(device, sm)
    manifest = tkc.compile(SOURCE, target=target, defines=defines, out_dir=folder, jobs=None)
    # A GPU behind OpenCL would be sent a copy of the weights for each token.
    return tkc.load(manifest, device="opencl:cpu" if device == "opencl" else device)


class Sequences:
    """A batch of sequences that grow together, with their cache."""

    def __init__(self, ops: Any, weights: Weights, batch: int, eps: float) -> None:
        self.ops, self.weights, self.eps = ops, weights, eps
        (layers, fused, _), (self.limit, _, half) = weights.qkv.shape, weights.turns.shape
        key_heads = (fused - weights.projection.shape[2]) // (4 * half)
        self.cache = weights.table.new_zeros(2, layers, batch, key_heads, self.limit, 2 * half)
        self.positions = weights.table.new_zeros(batch, dtype=torch.int32)
        self.length = 0

    def start(self, prompts: torch.Tensor) -> torch.Tensor:
        """The logits after `prompts`, which is `[batch, tokens]`."""
        logits = self.ops.prefill(prompts.to(self.positions), *self.weights, *self.cache, self.eps)
        self.length = prompts.shape[1]
        return logits

    def add(self, tokens: torch.Tensor) -> torch.Tensor:
        if self.length == self.limit:
            raise ValueError(f"the cache is full, at {self.limit} tokens")
        self.positions.fill_(self.length)
        self.length += 1
        tokens = tokens.to(self.positions)
        return self.ops.decode(tokens, self.positions, *self.weights, *self.cache, self.eps)


def greedy(sequence: Sequences, prompt: list[int]) -> Iterator[int]:
    """The likeliest token, again and again, until the cache is full."""
    token = sequence.start(torch.tensor([prompt])).argmax(1)
    yield int(token)
    while sequence.length < sequence.limit:
        token = sequence.add(token).argmax(1)
        yield int(token)


def export(weights: Weights, eps: float, file: BinaryIO) -> None:
    """For `main.c`: `eps`, and then each tensor's rank, shape and elements."""
    file.write(torch.tensor(eps).numpy().tobytes())
    for tensor in weights:
        file.write(torch.tensor([tensor.ndim, *tensor.shape]).numpy().tobytes())
        file.write(tensor.contiguous().view(torch.uint8).numpy())
