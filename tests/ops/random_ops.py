"""Seeded random ops, each written twice: in the language, and as Python on NumPy arrays.

The two texts are the same but for the header, so Python's own meaning of the statements is the
independent answer. The values are small integers, on which `f16` products and sums are exact.
"""

import random

import numpy as np

KERNELS = """
kernel mix(x: strided f16[M, N], y: f16[M, N], out: f16[M, N], k: i32):
    grid(M, cdiv(N, 128))
    m, n = program_id(0), program_id(1) * 128
    total = load(x[m, n : n + 128]).to(i32) * (k & 3) + load(y[m, n : n + 128]).to(i32)
    store(out[m, n : n + 128], total & 7)

kernel product(x: f16[M, K], w: f16[N, K], out: f16[M, N]):
    grid(cdiv(M, 64), cdiv(N, 64))
    m, n = program_id(0) * 64, program_id(1) * 64
    acc = zeros((64, 64), f32)
    for k in range(0, K, 64):
        acc = dot(load(x[m : m + 64, k : k + 64]), load(w[n : n + 64, k : k + 64]).T, acc)
    store(out[m : m + 64, n : n + 64], acc.to(i32) & 7)

op times(x: f16[M, K], w: f16[N, K]) -> f16[M, N]:
    out = empty((M, N), f16)
    product(x, w, out)
    return out

op mixed(x: strided f16[M, N], y: f16[M, N], k: i32) -> f16[M, N]:
    out = empty_like(y)
    mix(x, y, out, k)
    return out
"""
SIGNATURE = "(x: f16[S, S], w: f16[3, S, S], n: i32) -> (f16[S, S], f16[S, S])"
TENSORS = ("a", "b", "c")


def body(seed):
    chance = random.Random(seed)

    def number(indices):
        return chance.choice([*indices, "n", "k", "n + k", str(chance.randrange(4))])

    def statements(depth, indices):
        return [line for _ in range(chance.randint(2, 4)) for line in statement(depth, indices)]

    def block(depth, indices):
        return [f"    {line}" for line in statements(depth + 1, indices)]

    def statement(depth, indices):
        (s, t, u), k = chance.choices(TENSORS, k=3), number(indices)
        match chance.randrange(10 if depth < 2 else 7):
            case 0 | 1:
                return [f"{s} = times({t}, {chance.choice([u, f'w[({k}) % 3]'])})"]
            case 2:
                return [f"{s} = mixed({t}{chance.choice(['', '.T'])}, {u}, {k})"]
            case 3:
                return [f"{s}, {t} = {t}, {s} if ({k}) % 2 else {u}"]
            case 4:  # in place, which every name for that tensor must see
                return [f"mix({t}[: S // 2], {s}[: S // 2], {s}[: S // 2], {k})"]
            case 5:
                return [f"{s} = zeros((S, S), f16)", f"mix(w[0, 1:], w[1, 1:], {s}[1:], {k})"]
            case 6:
                return [f"k = ({k}) * 3 % 5"]
            case 7:
                index = f"i{depth}"
                return [f"for {index} in range(({k}) % 4):", *block(depth, [*indices, index])]
        return [f"if ({k}) % 2:", *block(depth, indices), "else:", *block(depth, indices)]

    start = ["a, b, c, k = x, mixed(x.T, x, 1), times(x, w[2]), 1"]
    return [*start, *statements(0, []), "return " + ", ".join(chance.choices(TENSORS, k=2))]


def source(seeds):
    ops = (f"op op_{seed}{SIGNATURE}:\n    " + "\n    ".join(body(seed)) for seed in seeds)
    return "\n\n".join([KERNELS, *ops]) + "\n"


def expected(seed, x, w, n):
    """The results. `x` is changed as the op changes it."""

    def mixed(x, y, k):
        return ((x.astype(np.int32) * (k & 3) + y.astype(np.int32)) & 7).astype(np.float16)

    def times(x, w):
        return ((x.astype(np.float32) @ w.astype(np.float32).T).astype(np.int32) & 7).astype(
            x.dtype
        )

    def mix(x, y, out, k):
        out[...] = mixed(x, y, k)

    names = {"mixed": mixed, "times": times, "mix": mix, "zeros": np.zeros, "f16": np.float16}
    exec("def op(x, w, n, S):\n    " + "\n    ".join(body(seed)), names)
    return names["op"](x, w, n, len(x))
