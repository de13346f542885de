"""The main loops of matmul and attention on sm_100a, beside Triton's, read from the machine code.

    python benchmarks/blackwell_loops.py

It needs no GPU, and says nothing of speed. A *trip* is the shortest way round the loop that issues
every product, so it leaves out masks and rescaling where a branch skips them, and waits count once.
"""

import heapq
import re
import subprocess
import tempfile
from collections import Counter
from importlib import metadata
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import triton
import triton.language as tl
import triton_kernels
import yaml
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import tkc

BM, BN, BK, STAGES = 128, 256, 64, 4
ROWS, KEYS, HEAD = 128, 64, 128
KINDS = {
    "products": r"UTC\w*MMA",
    "commits": "UTCBAR",
    "waits": r"SYNCS\.PHASECHK",
    "barriers": r"BAR\.",
    "tensor memory": "LDTM|STTM",
    "TMA": "UTMALDG",
}
_LINE = re.compile(r"^(\.L_x_\d+):|/\*[0-9a-f]{4,}\*/\s+(@\S+ )?\s*(\S+)(.*);", re.MULTILINE)


class Instruction(NamedTuple):
    opcode: str
    successors: list[int]


@triton.jit
def matmul(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """Persistent and specialised, which is Triton's form for this GPU."""
    across = tl.cdiv(N, BN)
    tiles = tl.cdiv(M, BM) * across
    first, step = tl.program_id(0), tl.num_programs(0)
    for t in tl.range(first, tiles, step, flatten=True, warp_specialize=True):
        m, n = t // across * BM, t % across * BN
        acc = tl.zeros((BM, BN), tl.float32)
        for k in range(tl.cdiv(K, BK)):
            acc = tl.dot(a.load([m, k * BK]), b.load([k * BK, n]), acc)
        left, right = acc.to(c.dtype).reshape(BM, 2, BN // 2).permute(0, 2, 1).split()
        c.store([m, n], left)
        c.store([m, n + BN // 2], right)


def by_triton(function, tiles, scalars, constants, **options):
    types = {name: f"tensordesc<fp16{list(shape)}>" for name, shape in tiles.items()} | scalars
    signature = {name: types.get(name, "constexpr") for name in function.arg_names}
    source = ASTSource(function, signature, constants)
    built = triton.compile(source, GPUTarget("cuda", 100, 32), options)
    return disassemble(built.asm["cubin"], built.name), built.asm["ptx"], options["num_stages"]


def by_tkc(source, **defines):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "k.tk")).write_text(source)
        manifest = tkc.compile(path, target="100a", defines=defines, out_dir=folder, fast_only=True)
        (kernel,) = yaml.safe_load(manifest.read_text())["kernels"].values()
        entry = kernel["entries"][0]
        cubin, ptx = (Path(folder, f"k.sm_100a.{kind}") for kind in ("cubin", "ptx"))
        code = disassemble(cubin.read_bytes(), entry["symbol"])
        return code, ptx.read_text(), entry["num_stages"]


def disassemble(cubin, symbol):
    tool = next(x for x in metadata.files("nvidia-cuda-nvdisasm") if x.name == "nvdisasm").locate()
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(cubin)
        text = subprocess.run([tool, "-c", file.name], capture_output=True, text=True, check=True)
    labels, found = {}, []
    listing = text.stdout.partition(f"\n.text.{symbol}:")[2].partition(".section")[0]
    for label, *parts in _LINE.findall(listing):
        if label:
            labels[label] = len(found)
        else:
            found.append(parts)
    code = []
    for index, (guard, opcode, operands) in enumerate(found):
        jumps = opcode.startswith("BRA")
        targets = [labels[x] for x in re.findall(r"\.L_x_\d+", operands) if jumps]
        is_conditional = guard or re.search(r"\bU?P\d", operands)
        goes_on = is_conditional or not (jumps or opcode == "EXIT")
        code.append(Instruction(opcode, [index + 1, *targets] if goes_on else targets))
    return code


def shortest(code, start, goal):
    """The instructions after `start` up to `goal`, or `None` if there is no way."""
    queue, seen = [(1, (each,)) for each in code[start].successors], set()
    while queue:
        length, path = heapq.heappop(queue)
        if (last := path[-1]) == goal:
            return path
        if last not in seen and last < len(code):
            seen.add(last)
            for each in code[last].successors:
                heapq.heappush(queue, (length + 1, (*path, each)))
    return None


def trip(code, count):
    """Of the shortest loop that issues `count` products in a row."""
    products = [n for n, each in enumerate(code) if re.match(KINDS["products"], each.opcode)]
    trips = []
    for first in range(len(products) - count + 1):
        own = products[first : first + count]
        legs = [shortest(code, start, goal) for start, goal in pairwise([*own, own[0]])]
        if all(legs):
            trips.append([code[index].opcode for leg in legs for index in leg])
    return min(trips, key=len)


def main():
    depth = 16  # of one instruction
    sizes = dict.fromkeys("MNK", "i32")
    rows, keys = (ROWS, HEAD), (KEYS, HEAD)
    in_matmul, in_attention = BK // depth, (HEAD + KEYS) // depth
    builds = {
        ("matmul", "tkc", in_matmul): by_tkc(
            f"from tkc.matmul import matmul\nvariant matmul(BM={BM}, BN={BN})", T="f16"
        ),
        ("matmul", "Triton", in_matmul): by_triton(
            matmul,
            {"a": (BM, BK), "b": (BK, BN), "c": (BM, BN // 2)},
            sizes,
            {"BM": BM, "BN": BN, "BK": BK},
            num_warps=4,
            num_stages=STAGES,
        ),
        ("attention", "tkc", in_attention): by_tkc(
            "from tkc.attention import attention_into", T="f16", KV="f16", D=HEAD, lse=None
        ),
        ("attention", "Triton", in_attention): by_triton(
            triton_kernels.attention,
            {"q": rows, "k": keys, "v": keys, "out": rows},
            {"seq": "i32", "scale": "fp32"},
            {"D": HEAD, "BM": ROWS, "BN": KEYS, "CAUSAL": False},
            num_warps=4,
            num_stages=2,
        ),
    }
    print("kernel", "compiler", "instructions", *KINDS, "stages", "columns", sep=" | ")
    for (kernel, compiler, count), (code, ptx, stages) in builds.items():
        opcodes = trip(code, count)
        kinds = Counter(kind for x in opcodes for kind in KINDS if re.match(KINDS[kind], x))
        columns = re.search(r"tcgen05\.alloc.*, (\d+);", ptx)[1]
        counts = len(opcodes), *(kinds[kind] for kind in KINDS)
        print(kernel, compiler, *counts, stages, columns, sep=" | ")


if __name__ == "__main__":
    main()
