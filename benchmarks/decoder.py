"""One decoding step of `examples/llama/` with random weights, beside PyTorch and `torch.compile`.

    python -m benchmarks.decoder          on a GPU, about two minutes
    python -m benchmarks.decoder --dry    a tiny model on the simulator; checks, and times nothing

Each contender is one CUDA graph, from the tokens to the logits. The floor is the time to read the
weights and the cache once, at the rate of a large copy (bytes read plus bytes written).
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

import tkc
from examples.llama import llama

EPS = 1e-5
TOLERANCE = 0.05


class Shape(NamedTuple):
    layers: int
    width: int
    heads: int
    key_heads: int
    hidden: int
    vocabulary: int
    context: int = 1024

    @property
    def head_size(self) -> int:
        return self.width // self.heads


MODELS = {"1B": Shape(16, 2048, 32, 8, 8192, 128256), "8B": Shape(32, 4096, 32, 8, 14336, 128256)}
TINY = Shape(2, 256, 4, 2, 256, 96, context=100)


def randn(*shape: int, scale: float = 1.0) -> Tensor:
    return torch.empty(shape, dtype=torch.bfloat16).normal_(0, scale)


def matrix(rows: int, columns: int) -> Tensor:
    return randn(rows, columns, scale=columns**-0.5)


class Layer(NamedTuple):
    first_norm: Tensor
    second_norm: Tensor
    qkv: Tensor
    projection: Tensor
    gate_up: Tensor
    down: Tensor


class Model:
    """Its weights are in the usual order, as PyTorch's contenders take them."""

    def __init__(self, s: Shape) -> None:
        self.shape = s
        fused = (s.heads + 2 * s.key_heads) * s.head_size
        shapes = (fused, s.width), (s.width, s.width), (2 * s.hidden, s.width), (s.width, s.hidden)
        self.layers = [
            Layer(*1 + randn(2, s.width, scale=0.1), *(matrix(*each) for each in shapes))
            for _ in range(s.layers)
        ]
        self.table = randn(s.vocabulary, s.width)
        self.last = 1 + randn(s.width, scale=0.1), matrix(s.vocabulary, s.width)
        angles = torch.arange(s.context)[:, None] * 5e5 ** -torch.linspace(0, 1, s.head_size // 2)
        self.turns = torch.stack([angles.cos(), angles.sin()], dim=1)

    def arranged(self) -> llama.Weights:
        s = self.shape

        def matrices(layer: Layer) -> tuple[Tensor, ...]:
            turned, values = layer.qkv.tensor_split([(s.heads + s.key_heads) * s.head_size])
            qkv = torch.cat([llama.pair_rows(turned, s.head_size), values])
            gate_up = llama.pair_rows(layer.gate_up, 2 * s.hidden)
            qkv, gate_up = map(llama.after_norm, (qkv, gate_up), layer[:2])
            return qkv, layer.projection, gate_up, layer.down

        layers = map(torch.stack, zip(*map(matrices, self.layers), strict=True))
        return llama.Weights(self.table, *layers, llama.after_norm(*self.last[::-1]), self.turns)


def norm(x: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], weight, EPS)


def torch_layer(x: Tensor, keys: Tensor, values: Tensor, turn: Tensor, w: Layer) -> Tensor:
    batch, key_heads, _, d = keys.shape
    cos, sin = turn
    fused = functional.linear(norm(x, w.first_norm), w.qkv).view(batch, -1, d)
    low, high = fused[:, :-key_heads].float().chunk(2, -1)
    turned = torch.cat((low * cos - high * sin, high * cos + low * sin), -1).to(x.dtype)
    keys[:, :, -1], values[:, :, -1] = turned[:, -key_heads:], fused[:, -key_heads:]
    queries = turned[:, :-key_heads, None]
    mixed = functional.scaled_dot_product_attention(queries, keys, values, enable_gqa=True)
    x = x + functional.linear(mixed.reshape(batch, -1), w.projection)
    gate, up = functional.linear(norm(x, w.second_norm), w.gate_up).chunk(2, -1)
    return x + functional.linear(functional.silu(gate) * up, w.down)


def torch_head(x: Tensor, weight: Tensor, head: Tensor) -> Tensor:
    return functional.linear(norm(x, weight), head)


Parts = tuple[Callable[..., Tensor], ...]  # a layer, and the head


def torch_step(model: Model, tokens: Tensor, caches: list[list[Tensor]], parts: Parts) -> Tensor:
    (layer, head), x, turn = parts, model.table[tokens], model.turns[-1]
    for weights, cache in zip(model.layers, caches, strict=True):
        x = layer(x, *cache, turn, weights)
    return head(x, *model.last)


def random_caches(s: Shape, batch: int) -> list[list[Tensor]]:
    shape = batch, s.key_heads, s.context, s.head_size
    return [[randn(*shape), randn(*shape)] for _ in range(s.layers)]


def graphed(run: Callable[[], Any]) -> Callable[[], Any]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    return graph.replay


def race(runs: Mapping[str, Callable[[], Any]], rounds: int = 30) -> dict[str, float]:
    """The median milliseconds of each, taking turns."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            run()  # so that the timed one is queued before the GPU reaches it
            start.record()
            run()
            end.record()
            end.synchronize()
            times[name].append(start.elapsed_time(end))
    return {name: statistics.median(each) for name, each in times.items()}


def copy_rate() -> float:
    source, target = (torch.empty(2**30, dtype=torch.uint8) for _ in range(2))
    return 2**31 / race({"copy": partial(target.copy_, source)})["copy"]


def measure(name: str, s: Shape, peers: Mapping[str, Parts], folder: Path, dry: bool) -> None:
    manifest = tkc.compile(
        llama.SOURCE,
        sm=90 if dry else "native",
        kernels="decode",
        defines={"D": s.head_size},
        out_dir=folder,
        jobs=8,
    )
    load = partial(tkc.load, manifest, device="sim" if dry else "cuda")
    ops = {"tkc": load().decode, "tkc, no overlap": load(overlap=False).decode}
    model = Model(s)
    weights = model.arranged()
    for batch in 1, 32:
        tokens = torch.randint(s.vocabulary, (batch,), dtype=torch.int32)
        caches, positions = random_caches(s, batch), torch.full_like(tokens, s.context - 1)
        keys, values = map(torch.stack, zip(*caches, strict=True))
        keys = keys.unflatten(-1, (2, -1)).mT.flatten(-2)  # in the order of `pair_rows`
        runs = {who: partial(torch_step, model, tokens, caches, x) for who, x in peers.items()}
        for who, op in ops.items():
            runs[who] = partial(op, tokens, positions, *weights, keys, values, EPS)

        wanted = runs["torch"]().float()
        for who, run in runs.items():
            error = float((run().float() - wanted).norm() / wanted.norm())
            if not error < TOLERANCE:
                raise SystemExit(f"{name} batch {batch}: {who} differs from PyTorch by {error}")
        if dry:
            print(f"batch {batch}: tkc differs from PyTorch by {error:.4f}")
            continue
        times = race({who: graphed(run) for who, run in runs.items()})
        floor = sum(x.nbytes for each in (*model.layers, *caches, model.last) for x in each)
        floor /= copy_rate()
        listed = " | ".join(f"{who} {ms:.3f} ms {floor / ms:.1%}" for who, ms in times.items())
        print(f"{name} batch {batch}: floor {floor:.3f} ms | {listed}", flush=True)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--dry", action="store_true")
    parser.add_argument("--model", choices=MODELS, action="append")
    parser.add_argument("--no-compile", action="store_true", help="leave out `torch.compile`")
    options = parser.parse_args()
    models = {"tiny": TINY} if options.dry else {x: MODELS[x] for x in options.model or MODELS}
    peers: dict[str, Parts] = {"torch": (torch_layer, torch_head)}
    if not options.dry:
        print(torch.cuda.get_device_name(), "| torch", torch.__version__)
        torch.set_default_device("cuda")
    if not (options.dry or options.no_compile):
        tuning = {"coordinate_descent_tuning": True}  # tunes a product with one row as a reduction
        peers["torch.compile"] = tuple(
            torch.compile(part, dynamic=False, options=tuning) for part in peers["torch"]
        )
    for name, shape in models.items():
        with tempfile.TemporaryDirectory() as folder:
            measure(name, shape, peers, Path(folder), options.dry)


if __name__ == "__main__":
    main()
