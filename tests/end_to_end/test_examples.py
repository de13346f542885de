"""Every kernel in `examples/` against NumPy.

Each test compiles once and launches on several sizes: aligned ones, which take the fast entry,
and ragged ones, which leave partial tiles or take the general entry.
"""

import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tkc
from tkc.artifact.reader import read_artifact
from tkc.frontend import translate

EXAMPLES = Path(__file__).parents[2] / "examples"
DTYPES = {
    "f8e4m3": ml_dtypes.float8_e4m3fn,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
}
TOLERANCES = {"f16": 2e-3, "bf16": 1e-2, "f32": 1e-5}

# M, N and K: whole tiles; partial tiles of aligned rows; unaligned rows; few rows; an empty sum.
MATMUL_SIZES = [(128, 256, 128), (136, 72, 336), (67, 133, 45), (5, 72, 528), (20, 8, 0)]

on_both_targets = pytest.mark.parametrize("sm", [80, 90])


@pytest.fixture
def example(build):
    """One kernel of an example, compiled only for the given generics and tunables."""

    def example(stem, kernel=None, **defines):
        name = kernel or stem
        narrowed = {f"{name}.{key}": value for key, value in defines.items()}
        return build(EXAMPLES / f"{stem}.tk", narrowed, kernels=[name])[name]

    return example


@pytest.fixture
def normal(rng):
    return lambda element, *shape: rng.standard_normal(shape).astype(DTYPES[element])


def blank(element, *shape):
    """An output in which anything left unwritten fails the comparison."""
    return np.full(shape, np.nan, DTYPES[element])


def exact(array):
    return array.astype(np.float64)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def normalize(x, eps):
    scale = 1 / np.sqrt(x.var(1, keepdims=True) + eps)
    return (x - x.mean(1, keepdims=True)) * scale, scale


def philox_uniform(seed, count):
    """The first word of Philox 4x32-10 for each counter, mapped to [0, 1) as Triton maps it."""
    low = 0xFFFFFFFF
    c0, (c1, c2, c3) = np.arange(count, dtype=np.uint64), np.zeros((3, count), np.uint64)
    k0, k1 = seed & low, seed >> 32
    for _ in range(10):
        first, second = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = (
            (second >> 32) ^ c1 ^ k0,
            second & low,
            (first >> 32) ^ c3 ^ k1,
            first & low,
        )
        k0, k1 = (k0 + 0x9E3779B9) & low, (k1 + 0xBB67AE85) & low
    signed = c0.astype(np.uint32).view(np.int32)
    return np.where(signed < 0, ~signed, signed).astype(np.float32) * np.float32(4.6566127342e-10)


def test_add(example, normal):
    add = example("add")
    for n, start in [(2048, 0), (2500, 0), (1031, 1), (1, 0)]:
        x, y = normal("f32", start + n)[start:], normal("f32", n)
        out = blank("f32", n + 8)
        add(x, y, out[:n])
        assert np.array_equal(out[:n], x + y)
        assert np.isnan(out[n:]).all()


@pytest.mark.parametrize("element", ["f16", "f32"])
def test_softmax(example, normal, close, element):
    kernel = example("softmax", T=element)
    for rows, cols in [(3, 1024), (3, 781), (2, 1), (2, 4096), (1, 9001), (1, 20000)]:
        x = normal(element, rows, cols) + DTYPES[element](100)  # its exponential overflows
        out = blank(element, rows, cols)
        kernel(x, out)
        close(out, softmax(exact(x)), TOLERANCES[element])


def test_layer_norm(example, normal, close):
    kernel = example("layer_norm", T="bf16")
    for rows, cols in [(3, 1024), (3, 333), (2, 4096), (2, 5120), (1, 4099), (1, 6000)]:
        x = normal("bf16", rows, cols) + DTYPES["bf16"](3)  # padding must not count as variance
        weight, bias = normal("bf16", 2, cols)
        out = blank("bf16", rows, cols)
        kernel(x, weight, bias, out)
        close(out, normalize(exact(x), 1e-5)[0] * exact(weight) + exact(bias), TOLERANCES["bf16"])


def test_layer_norm_backward(example, normal, close):
    kernel = example("layer_norm", "layer_norm_backward", T="f16")
    for rows, cols, groups in [(7, 1024, 2), (5, 37, 1), (3, 5120, 2)]:
        x, dout = normal("f16", 2, rows, cols) + np.float16(1)
        weight, dx = normal("f16", cols), blank("f16", rows, cols)
        dweight, dbias = np.zeros((groups, cols), np.float32), np.zeros((groups, cols), np.float32)
        locks = np.zeros(groups, np.int32)
        kernel(x, weight, dout, dx, dweight, dbias, locks, eps=1e-3)

        normalized, scale = normalize(exact(x), 1e-3)
        dnormal = exact(dout) * weight
        along = (normalized * dnormal).mean(1, keepdims=True)
        want = (dnormal - dnormal.mean(1, keepdims=True) - normalized * along) * scale
        close(dx, want, TOLERANCES["f16"])
        close(dweight.sum(0), (dout * normalized).sum(0), TOLERANCES["f32"])
        close(dbias.sum(0), exact(dout).sum(0), TOLERANCES["f32"])
        assert not locks.any()


@pytest.mark.parametrize("element", ["f16", "f32"])
def test_transpose(example, normal, element):
    transpose = example("transpose", T=element)
    for rows, cols in [(128, 256), (136, 72), (67, 131)]:
        x, out = normal(element, rows, cols), blank(element, cols, rows)
        transpose(x, out)
        assert np.array_equal(out, x.T)


@pytest.mark.parametrize(("sm", "element"), [(80, "f16"), (90, "bf16")])
def test_matmul(example, normal, close, element):
    matmul = example("matmul", T=element)
    for m, n, k in MATMUL_SIZES:
        a, b, c = normal(element, m, k), normal(element, k, n), blank(element, m, n)
        matmul(a, b, c)
        close(c, exact(a) @ exact(b), TOLERANCES[element])


@pytest.mark.parametrize("sm, element, result", [(80, "bf16", "bf16"), (90, "f8e4m3", "f16")])
def test_matmul_nt(example, normal, close, element, result):
    matmul_nt = example("matmul", "matmul_nt", T=element, OUT=result)
    for m, n, k in MATMUL_SIZES:
        a, b, c = normal(element, m, k), normal(element, n, k), blank(result, m, n)
        matmul_nt(a, b, c)
        close(c, exact(a) @ exact(b).T, 1e-2)


def test_matmul_visits_every_tile_when_the_last_band_is_short(example, normal, close):
    a, b, c = normal("f16", 1100, 32), normal("f16", 32, 40), blank("f16", 1100, 40)
    example("matmul", T="f16", BM=64, BN=32, BK=32)(a, b, c)
    close(c, exact(a) @ exact(b), TOLERANCES["f16"])


@pytest.mark.parametrize("device", ["sim"])
def test_the_simulator_runs_a_matmul_of_256_cubed(example, normal, close, device):
    a, b, c = normal("f16", 256, 256), normal("f16", 256, 256), blank("f16", 256, 256)
    example("matmul", T="f16")(a, b, c)
    close(c, exact(a) @ exact(b), TOLERANCES["f16"])


@on_both_targets
def test_matmul_pointers(example, normal, close):
    matmul = example("matmul_pointers")
    for m, n, k in MATMUL_SIZES:
        a, b, c = normal("f16", m, k), normal("f16", k, n), blank("f16", m, n)
        matmul(a, b, c, m, n, k)
        close(c, exact(a) @ exact(b), TOLERANCES["f16"])


@on_both_targets
def test_matmul_split_k_adds_to_its_result(example, normal, close):
    matmul = example("matmul_split_k", T="f16", SPLIT=3)
    for m, n, k in [(64, 64, 768), (72, 40, 264), (9, 67, 101)]:
        a, b, c = normal("f16", m, k), normal("f16", k, n), normal("f32", m, n)
        want = c + exact(a) @ exact(b)
        matmul(a, b, c)
        close(c, want, 1e-4)


@on_both_targets
def test_matmul_int4(example, normal, rng, close):
    matmul = example("matmul_int4", T="f16")
    for m, n, k in [(64, 128, 256), (3, 72, 384), (70, 37, 128)]:
        a, scales, c = normal("f16", m, k), normal("f16", k // 128, n), blank("f16", m, n)
        nibbles = rng.integers(0, 16, (k, n), np.uint32)
        packed = sum(nibbles[i::8] << 4 * i for i in range(8)).view(np.int32)
        matmul(a, packed, scales, c)
        weights = (exact(nibbles) - 8) * exact(scales).repeat(128, axis=0)
        close(c, exact(a) @ weights, TOLERANCES["f16"])


def test_dropout_follows_the_philox_stream(example, normal, close):
    dropout = example("dropout", T="f32")
    for n, p, seed in [(4096, 0.25, 1234), (2501, 0.5, 2**63 + 7)]:
        x, out = normal("f32", n), blank("f32", n)
        dropout(x, out, p, seed)
        keep = philox_uniform(seed, n) > p
        assert np.array_equal(out != 0, keep)
        close(out, keep * x / (1 - p), TOLERANCES["f32"])


def test_add_rms_norm(example, normal, close):
    kernel = example("add_rms_norm", T="bf16")
    for rows, cols in [(3, 1024), (3, 333), (2, 4096), (2, 5120)]:
        x, residual = normal("bf16", rows, cols), normal("bf16", rows, cols)
        weight, out = normal("bf16", cols), blank("bf16", rows, cols)
        total = exact(x + residual)
        kernel(x, residual, weight, out)
        assert np.array_equal(exact(residual), total)
        scale = 1 / np.sqrt((total**2).mean(1, keepdims=True) + 1e-6)
        close(out, total * scale * exact(weight), TOLERANCES["bf16"])


@pytest.mark.parametrize("size", [64, 128])
def test_rope(example, normal, rng, close, size):
    rope, half = example("rope", T="f16", D=size), size // 2
    angles = np.arange(50)[:, None] * 10000 ** (-np.arange(half) / half)
    tables = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
    for tokens, heads, padding in [(3, 16, 0), (2, 19, 0), (2, 3, 1)]:
        x = normal("f16", tokens, heads, size + padding)[:, :, :size]
        positions = rng.integers(1, 50, tokens, np.int32)
        points = exact(x[..., :half]) + 1j * exact(x[..., half:])
        turned = points * np.exp(1j * angles[positions, None])
        rope(x, positions, *tables)
        close(x, np.concatenate([turned.real, turned.imag], axis=2), TOLERANCES["f16"])


def test_swiglu_on_the_halves_of_one_projection(example, normal, close):
    swiglu = example("swiglu", T="f16")
    for rows, cols in [(2, 2048), (3, 1096), (3, 77)]:
        gate, up = np.hsplit(normal("f16", rows, 2 * cols), 2)
        out = blank("f16", rows, cols)
        swiglu(gate, up, out)
        close(out, exact(gate) / (1 + np.exp(-exact(gate))) * up, TOLERANCES["f16"])


@pytest.mark.parametrize("element", ["bf16", "f32"])
def test_cross_entropy(example, normal, close, element):
    cross_entropy = example("cross_entropy", T=element)
    for classes in [8192, 9001, 10]:
        logits = normal(element, 4, classes)
        logits[3, : classes // 2] = -np.inf
        labels = np.array([0, -100, classes // 3, classes - 1])
        counted, probabilities = labels >= 0, softmax(exact(logits))
        want = -np.log(probabilities[np.arange(4), labels * counted]) * counted
        targets = np.arange(classes) == labels[:, None]

        for gradient in None, blank(element, 4, classes):
            loss = blank("f32", 4)
            cross_entropy(logits, labels, loss, gradient)
            close(loss, want, TOLERANCES["f32"])
        # The targets are compared apart, or their size would hide the errors of the others.
        close(gradient[~counted], np.zeros((1, classes)), 0)
        others = counted[:, None] & ~targets
        close(gradient[others], probabilities[others], TOLERANCES[element])
        close(gradient[targets], probabilities[targets] - 1, TOLERANCES[element])


@pytest.mark.parametrize(
    "element, size, causal",
    [("f16", 64, False), ("bf16", 64, True), ("bf16", 128, False), ("f16", 128, True)],
)
@on_both_targets
def test_attention(example, normal, close, element, size, causal):
    attention = example("attention", T=element, D=size, CAUSAL=causal)
    for heads, length, padding in [(1, 256, 0), (2, 150, 0), (1, 1, 0), (1, 70, 1)]:
        q, k, v = normal(element, 3, heads, length, size + padding)[..., :size]
        out = blank(element, heads, length, size)
        attention(q, k, v, out, CAUSAL=causal)
        scores = exact(q) @ exact(k).swapaxes(1, 2) / np.sqrt(size)
        if causal:
            scores = np.where(np.tri(length, dtype=bool), scores, -np.inf)
        close(out, softmax(scores) @ exact(v), TOLERANCES[element])


def test_the_whole_menu_of_every_type_is_within_the_limits():
    matmul, matmul_nt = translate(EXAMPLES / "matmul.tk", target="sm_90").kernels
    assert len(matmul.variants) + len(matmul_nt.variants) > 100


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.tk")), ids=lambda path: path.stem)
@on_both_targets
def test_fast_entries_compile_without_spills_or_warnings(path, sm, tmp_path):
    defines = {"T": "bf16"} if path.stem == "matmul" else {}  # each type has a long menu
    with warnings.catch_warnings(action="error", category=tkc.CompileWarning):
        manifest = tkc.compile(path, sm=[sm], out_dir=tmp_path, defines=defines, fast_only=True)
    kernels = read_artifact(manifest).manifest.kernels
    spills = {entry.symbol: entry.spill_bytes for kernel in kernels for entry in kernel.entries}
    assert set(spills.values()) == {0}, spills
