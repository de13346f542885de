"""Fields of words become 16-bit floats two at a time: rightly in any layout, and cheaply."""

import random
import re

import numpy as np
import pytest
from reference import DTYPES, any_bits, check, converted, matrix

import tkc

WORDS = ["u8", "i8", "u16", "i32", "u32", "i64"]


def random_field(draw, word, x, steps):
    """An `i32` expression of `x[:, None]` and of the shifts `steps`, and its values."""
    width = 8 * x.itemsize
    text, value = "x[:, None]", x[:, None]
    if draw.random() < 0.3:
        shift = draw.randrange(width)
        text, value = f"({text} >> {shift})", value >> shift
    text, value = f"({text} >> steps.to({word})).to(i32)", (value >> steps).astype(np.int32)
    for _ in range(draw.randrange(3)):
        symbol, number = draw.choice(
            [
                *[(shift, draw.choice([1, 3, 4, 8, 12, 24, 28])) for shift in ("<<", ">>")],
                *[(other, draw.choice([1, 8, 0x70, 0x4300])) for other in "|^+-*"],
            ]
        )
        text, value = f"({text} {symbol} {number})", eval(f"value {symbol} {number}")
    return text, value


def random_half(draw, word, x, steps, zero_points):
    half = draw.choice(["f16", "bf16"])
    text, value = random_field(draw, word, x, steps)
    count = draw.choice([1, 2, 4, 4, 4, 7, 8, 8, 10, 11, 12])
    mask, offset = 2**count - 1, draw.choice([0, 0, 1, 2 ** (count - 1), 1000])
    match draw.randrange(5):
        case 0:
            text, value = f"(({text} & {mask}) - {offset})", (value & mask) - offset
        case 1:
            text, value = (
                f"({text} << {32 - count} >> {32 - count})",
                value << 32 - count >> 32 - count,
            )
        case 2:
            text, value = (
                f"(({text} & {mask}) - (z[:, None] & 15))",
                (value & mask) - (zero_points & 15),
            )
        case _:
            masks = [draw.choice([mask, 7, 8, 0x80, 0xF0, 0xFFFF]) for _ in range(2)]
            shifts = [draw.choice([0, 4, 6, 8, 12]) for _ in range(2)]
            parts = [f"({text} & {m}) << {s}" for m, s in zip(masks, shifts, strict=True)]
            word = (value & masks[0]) << shifts[0] | (value & masks[1]) << shifts[1]
            text = f"({' | '.join(parts)}).to(u16).to({half}, bitcast=True)"
            return text, word.astype(np.uint16).view(DTYPES[half])
    return f"{text}.to({half})", converted(value, half)


@matrix(6, 300, word=WORDS, parts=[2, 4, 8], rows=[3, 8, 16, 64], seed=range(50))
def test_random_fields(build, rng, word, parts, rows, seed):
    """With few rows, lanes share a word, and the shifts are not constants."""
    draw, x, z = random.Random(seed), any_bits(rng, word, (rows,)), any_bits(rng, "i32", (rows,))
    step = draw.choice([each for each in (1, 2, 4, 4, 8, 8) if each * parts <= 8 * x.itemsize])
    steps = (step * np.arange(parts)).astype(x.dtype)
    with np.errstate(all="ignore"):
        expected = dict(random_half(draw, word, x, steps, z[:, None]) for _ in range(16))
        setup = f"steps = {step} * arange(0, {parts})[None, :]"
        check(build, draw.choice([1, 2]), {"x": x, "z": z}, expected, setup=setup)


@matrix(4, 60, word=["u8", "i32"], parts=[2, 8], rows=[3, 64], seed=range(15))
def test_signs_that_move_further(build, rng, word, parts, rows, seed):
    """Narrow floats of any form, at any place in a word. Some signs are too far to extend."""
    draw, x = random.Random(seed), any_bits(rng, word, (rows,))
    step = 8 * x.itemsize // 2 // parts * 2 or 1
    fields, expected = (
        (x[:, None] >> (step * np.arange(parts)).astype(x.dtype)).astype(np.int32),
        {},
    )
    for _ in range(12):
        start, count, gap = draw.randrange(4), draw.randrange(1, 9), draw.choice([0, 0, 1, 5])
        place, size, sign = draw.randrange(15 - count), 2**count - 1, start + count + gap
        top = draw.choice([15, draw.randrange(place + count, 16)])
        text = f"(f >> {start} & {size}) << {place} | (f >> {sign} & 1) << {top}"
        value = eval(text, {"f": fields}).astype(np.uint16).view(DTYPES["bf16"])
        expected[f"({text}).to(u16).to(bf16, bitcast=True)"] = value
    setup = f"f = (x[:, None] >> ({step} * arange(0, {parts})[None, :]).to({word})).to(i32)"
    check(build, 1, {"x": x}, expected, setup=setup)


KERNEL = """
def placed(v):
    return ((v & 8) << 12 | (v & 7) << 6).to(bf16, bitcast=True)

def four_apart(x):
    return reshape(reshape(x, (-1, 2, 4)).T, (-1,))

kernel k(packed: i32[n], out: {half}[m], zero: i32, WORDS: const = 1):
    grid(1)
    require(n == WORDS and m == 8 * WORDS)
    options(num_warps=1)
    q, T = load(packed[:WORDS]), out.dtype
    bytes = q.to(u8, bitcast=True).to(u16)
    nibbles = reshape(q[:, None] >> 4 * arange(0, 8) & 15, (-1,))
    weights = {weights}
    store(out[: weights.numel], weights)
"""
ARITHMETIC = re.compile(
    r"^\s*(prmt|lop3|and|or|xor|sh[lrf]|bf[ei]|cvt|add|sub|mul|mad|fma)\.", re.M
)


@pytest.mark.parametrize(
    "weights, half, most",
    [
        ("(nibbles - 8).to(T)", "bf16", 3.25),
        ("(nibbles - 8).to(T)", "f16", 3),
        ("(nibbles - (zero & 15)).to(T)", "bf16", 3.25),
        ("q.to(i4, bitcast=True).to(T)", "bf16", 3.25),
        ("four_apart(q.to(u4, bitcast=True).to(T))", "bf16", 2.75),
        ("four_apart(q.to(u4, bitcast=True).to(T))", "f16", 2.25),
        ("four_apart(q.to(f4e2m1, bitcast=True).to(T))", "bf16", 4.25),
        ("q.to(f4e2m1, bitcast=True).to(T)", "bf16", 4.25),
        ("interleave(placed(bytes & 15), placed(bytes >> 4)) * 2.0**126", "bf16", 4.25),
        ("join(q, ~q).reshape(-1).to(i8, bitcast=True).to(T)", "bf16", 4.25),
        ("join(q, ~q).reshape(-1).to(u8, bitcast=True).to(T)", "f16", 3.25),
    ],
)
def test_instructions_for_a_pair(write, tmp_path, weights, half, most):
    """A second word for each lane makes four more pairs."""
    path, counts = write(KERNEL.format(weights=weights, half=half)), []
    for words in (32, 64):
        options = {"sm": 90, "fast_only": True, "emit": "ptx", "defines": {"WORDS": words}}
        manifest = tkc.compile(path, out_dir=tmp_path / str(words), **options)
        counts.append(len(ARITHMETIC.findall(manifest.with_suffix(".sm_90.ptx").read_text())))
    addresses = 2
    assert 4 <= counts[1] - counts[0] <= 4 * most + addresses


def test_an_integer_that_an_f32_holds_is_converted_once(write, tmp_path):
    source = """
    kernel k(x: i32[256], out: bf16[256]):
        grid(1)
        store(out[:], (load(x[:]) & 0xFFFFF).to(bf16))
    """
    manifest = tkc.compile(write(source), sm=80, out_dir=tmp_path, fast_only=True, emit="ptx")
    ptx = manifest.with_suffix(".sm_80.ptx").read_text()
    assert "cvt.rn.bf16x2.f32" in ptx and "cvt.rz" not in ptx
