"""The 4-bit types, and bitcasts between widths. Expected values are made from whole bytes."""

import numpy as np
import pytest
from reference import DTYPES, ELEMENTS, WARPS, any_bits, check, converted, matrix, small

import tkc
from tkc.support.errors import CompileError

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
VALUES = {
    "u4": np.arange(16, dtype=np.uint8),
    "i4": np.array([*range(8), *range(-8, 0)], np.int8),
    "f4e2m1": np.concatenate([E2M1, -E2M1]).astype(np.float32),
}
NUMBERS = [element for element in ELEMENTS if element != "bool"]
EVERY_BYTE = np.arange(256, dtype=np.uint8)


def codes_of(x):
    halves = np.stack([x.view(np.uint8) & 15, x.view(np.uint8) >> 4], axis=-1)
    return halves.reshape(*x.shape[:-1], -1)


def bytes_of(codes):
    return (codes[..., ::2] | codes[..., 1::2] << 4).astype(np.uint8)


def nearest_codes(x, nibble):
    """The code of `x.to(nibble)`."""
    exact = x.astype(np.float64)
    if nibble == "f4e2m1":
        middles = (E2M1[:-1] + E2M1[1:]) / 2
        below, above = (np.searchsorted(middles, np.abs(exact), side) for side in ("left", "right"))
        return np.where(
            np.isnan(exact), 7, np.where(below % 2, above, below) + 8 * np.signbit(exact)
        )
    if x.dtype.kind in "iub":
        return x.astype(np.uint8) & 15
    values = VALUES[nibble]
    return np.clip(np.nan_to_num(exact), values.min(), values.max()).astype(np.int8) & 15


@pytest.mark.parametrize("nibble", VALUES)
def test_from_every_code(build, nibble):
    x = VALUES[nibble][codes_of(EVERY_BYTE)]
    expected = {f"x.to({element})": converted(x, element) for element in ELEMENTS}
    for other in VALUES:
        expected[f"x.to({other}).to(u8, bitcast=True)"] = bytes_of(nearest_codes(x, other))
    check(build, 4, {"q": EVERY_BYTE}, expected, setup=f"x = q.to({nibble}, bitcast=True)")


@matrix(5, len(ELEMENTS), element=ELEMENTS)
def test_to_each(build, rng, element):
    quarters = np.arange(-18, 18, 0.25)
    near = [quarters * scale for scale in (1, 1 + 2.0**-40, 1 - 2.0**-20)]
    edges = converted(np.concatenate([*near, [np.nan, np.inf, -np.inf, -0.0]]), element)
    x = np.concatenate([edges, any_bits(rng, element, (512 - len(edges),))])
    expected = {f"x.to({n}).to(u8, bitcast=True)": bytes_of(nearest_codes(x, n)) for n in VALUES}
    check(build, 4, {"x": x}, expected)


def test_constants_convert_as_values_do(build):
    numbers = np.array([0.25, 0.75, -2.5, 5.0, 7.9, -9.0, np.inf, np.nan])
    expected = {
        f"{nibble}({number}).to(f32)": np.float32(VALUES[nibble][code])
        for nibble in VALUES
        for number, code in zip(numbers, nearest_codes(numbers, nibble), strict=True)
    }
    check(build, 1, {}, expected)


@pytest.mark.parametrize("nibble", VALUES)
def test_operators_widen_and_moves_do_not(build, rng, nibble):
    q = any_bits(rng, "u8", (8, 16))
    wide = "f32" if nibble == "f4e2m1" else "i32"
    x = VALUES[nibble][codes_of(q)].astype(DTYPES[wide])
    expected = {
        "x - 100": x - 100,
        "x * x": x * x,
        "-x": -x,
        "x > 2": x > 2,
        "not x": x == 0,
        f"max(x, axis=1).to({wide})": x.max(1),
        f"sort(max(x, axis=1)).to({wide})": np.sort(x.max(1)),
        f"abs(x).to({wide})": np.where(x == -8, x, np.abs(x)),
        f"where(x > 0, x, 1).to({wide})": np.where(x > 0, x, 1),
        "x.T.to(u8, bitcast=True)": bytes_of(codes_of(q).T),
        "flip(x).to(u8, bitcast=True)": bytes_of(codes_of(q)[:, ::-1]),
    }
    if wide == "i32":
        expected |= {"~x": ~x, "x & 0x33": x & 0x33, "x << 4": x << 4}
    check(build, 4, {"q": q}, expected, setup=f"x = q.to({nibble}, bitcast=True)")


@matrix(8, 60, element=NUMBERS, shape=[(8,), (40,), (3, 24), (64, 32), (2, 3, 8)], warps=WARPS)
def test_bitcasts_between_widths(build, rng, element, shape, warps):
    x = any_bits(rng, element, shape)
    expected = {f"x.to({to}, bitcast=True)": x.view(DTYPES[to]) for to in NUMBERS}
    expected["x.to(u4, bitcast=True).to(u8)"] = codes_of(x)
    expected["x.to(u4, bitcast=True).to(u64, bitcast=True)"] = x.view(np.uint64)
    check(build, warps, {"x": x}, expected)


def test_a_scalar_is_cut_into_a_row(build):
    x = np.int32(0x12345678)
    expected = {
        "x.to(u8, bitcast=True)": np.array([0x78, 0x56, 0x34, 0x12], np.uint8),
        "x.to(u8, bitcast=True).to(i32, bitcast=True)": x.reshape(1),
        "arange(0, 4).to(i16, bitcast=True)": np.arange(4, dtype=np.int32).view(np.int16),
        "arange(0, 8).to(u4).to(u32, bitcast=True)": np.array([0x76543210], np.uint32),
    }
    check(build, 4, {"x": x}, expected)


def test_one_half_type_packed_is_compared_as_the_other(build, rng):
    x = any_bits(rng, "bf16", (256,))
    twice = "(x.to(f32, bitcast=True).to(i32, bitcast=True).to(f16, bitcast=True) > 1)"
    check(build, 4, {"x": x}, {twice: x.view(np.float16) > 1})


@pytest.mark.parametrize(
    "nibble, other, total",
    [
        ("i4", "i8", "i32"),
        ("u4", "bf16", "f32"),
        ("f4e2m1", "f16", "f32"),
        ("f4e2m1", "f8e4m3", "f32"),
    ],
)
def test_dot_widens(build, rng, nibble, other, total):
    q, y = any_bits(rng, "u8", (64, 16)), small(rng, other, (32, 16))
    x = VALUES[nibble][codes_of(q)].astype(np.float64)
    expected = {"dot(x, y)": (x @ y.astype(np.float64)).astype(DTYPES[total])}
    expected["dot(x, x.T).to(f32)"] = (x @ x.T).astype(np.float32)
    check(build, 4, {"q": q, "y": y}, expected, setup=f"x = q.to({nibble}, bitcast=True)")


def test_a_bitcast_moves_nothing_between_threads(write, tmp_path):
    source = """
    kernel k(words: i32[32, 128], halves: f16[32, 256]):
        grid(1)
        x = load(words[:, :]).to(f16, bitcast=True)
        store(words[:, :], (x * 2).to(i32, bitcast=True))
    """
    manifest = tkc.compile(write(source), sm=80, out_dir=tmp_path, fast_only=True)
    ptx = manifest.with_suffix(".sm_80.ptx").read_text()
    assert "ld.global.v4" in ptx and "st.global.v4" in ptx
    assert not any(word in ptx for word in ("shfl", "ld.shared", "prmt"))


@pytest.mark.parametrize(
    "parameters, line, message",
    [
        ("x: i4[n]", "pass", "keep two in each `u8`"),
        ("x: *f4e2m1", "pass", "memory cannot hold `f4e2m1`"),
        ("x: u4", "pass", "memory cannot hold `u4`"),
        ("p: *u8", "p.to(pointer_type(u4))", "memory cannot hold `u4`"),
        ("p: *u8", "q: *i4 = p", "memory cannot hold `i4`"),
        ("", "zeros((4, 6), u8).to(i32, bitcast=True)", "takes 4 neighbours .* which has 6"),
        ("", "u8(1).to(i32, bitcast=True)", "takes 4 neighbours .* which has 1"),
        ("", "zeros((8,), bool).to(u8, bitcast=True)", "a `bool` has no bits"),
        ("", 'inline_asm_elementwise("", "=r", [], u4, True, 8)', "no operands of 4 bits"),
    ],
)
def test_errors(write, parameters, line, message):
    with pytest.raises(CompileError, match=message):
        tkc.interpret(write(f"kernel k({parameters}):\n    {line}\n"))
