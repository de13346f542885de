"""What TorchInductor generates for blocks of three models, and for FlexAttention."""

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention

from benchmarks.replay.workloads.tensors import DEVICE, backward, data, indices, leaf


def flex() -> None:
    q, k, v = (leaf(4, 16, 4096, 64) for _ in range(3))
    backward(_compiled(flex_attention)(q, k, v, block_mask=_causal_mask(4096)))


def gpt() -> None:
    d, tokens, words = 768, 1024, 50304
    embeddings = (words, d), (tokens, d)
    norms = (d,), (d,), (d,), (d,)
    layers = (3 * d, d), (3 * d,), (4 * d, d), (4 * d,), (d, 4 * d)
    weights = [leaf(*x, scale=0.03 if len(x) > 1 else 1) for x in (*embeddings, *norms, *layers)]
    backward(_compiled(_gpt_block)(indices(words, 8, tokens), indices(words, 8, tokens), *weights))


def llama() -> None:
    d, wide, tokens = 2048, 8192, 2048
    layers = (d, d), (d // 4, d), (d // 4, d), (d, d), (wide, d), (wide, d), (d, wide)
    weights = [leaf(d), leaf(d), *(leaf(*shape, scale=0.02) for shape in layers)]
    cos, sin = data(tokens, 128), data(tokens, 128)
    backward(_compiled(_llama_block)(leaf(4, tokens, d), cos, sin, *weights))


def resnet() -> None:
    with torch.autocast(DEVICE, torch.bfloat16):
        out = _resnet_block()(leaf(64, 64, 112, 112))
    backward(out)


@functools.cache
def _compiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return torch.compile(function, dynamic=False)


@functools.cache
def _causal_mask(tokens: int) -> BlockMask:
    return create_block_mask(lambda b, h, q, k: q >= k, None, None, tokens, tokens, device=DEVICE)


def _gpt_block(tokens: Tensor, labels: Tensor, *weights: Tensor) -> Tensor:
    table, positions, gain1, bias1, gain2, bias2, qkv, qkv_bias, up, up_bias, down = weights
    batch, length = tokens.shape
    x = F.dropout(F.embedding(tokens, table) + positions, 0.1)
    h = F.linear(F.layer_norm(x, x.shape[-1:], gain1, bias1), qkv, qkv_bias)
    q, k, v = h.view(batch, length, 3, -1, 64).permute(2, 0, 3, 1, 4)
    places = torch.arange(length, device=tokens.device)
    scores = (q @ k.mT * 0.125).masked_fill(places[:, None] < places, float("-inf"))
    x = x + (scores.softmax(-1) @ v).transpose(1, 2).reshape(x.shape)
    h = F.layer_norm(x, x.shape[-1:], gain2, bias2)
    x = x + F.linear(F.gelu(F.linear(h, up, up_bias)), down)
    return F.cross_entropy(F.linear(x, table).flatten(0, 1).float(), labels.flatten())


def _llama_block(x: Tensor, cos: Tensor, sin: Tensor, *weights: Tensor) -> Tensor:
    def rotated(y: Tensor) -> Tensor:
        return y * cos + torch.cat((-y[..., 64:], y[..., :64]), -1) * sin

    gain1, gain2, wq, wk, wv, wo, gate, up, down = weights
    batch, length, _ = x.shape
    h = _rms_norm(x, gain1)
    q, k, v = (F.linear(h, w).view(batch, length, -1, 128).transpose(1, 2) for w in (wq, wk, wv))
    k, v = (y.repeat_interleave(4, 1) for y in (rotated(k), v))
    o = F.scaled_dot_product_attention(rotated(q), k, v, is_causal=True)
    x = x + F.linear(o.transpose(1, 2).reshape(x.shape), wo)
    h = _rms_norm(x, gain2)
    return x + F.linear(F.silu(F.linear(h, gate)) * F.linear(h, up), down)


def _rms_norm(x: Tensor, gain: Tensor) -> Tensor:
    wide = x.float()
    return gain * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


@functools.cache
def _resnet_block() -> Callable[..., Tensor]:
    return _compiled(_Bottleneck().to(DEVICE))


class _Bottleneck(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pool = nn.MaxPool2d(3, 2, 1)
        self.skip = nn.Sequential(*_convolution(64, 256, 1))
        self.main = nn.Sequential(*_convolution(64, 64, 3), nn.ReLU(), *_convolution(64, 256, 1))

    def forward(self, x: Tensor) -> Tensor:
        x = self.pool(x.relu())
        return (self.main(x) + self.skip(x)).relu().mean((2, 3))


def _convolution(inputs: int, outputs: int, size: int) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False), nn.BatchNorm2d(outputs)
