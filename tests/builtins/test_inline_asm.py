"""`inline_asm_elementwise`, with Triton's conventions for packing operands."""

import numpy as np
import pytest
from reference import SHAPES, WARPS, any_bits, check, matrix, small

pytestmark = pytest.mark.usefixtures("only_nvidia")


def asm(text, constraints, operands, result, pack=1, pure=True):
    return (
        f"inline_asm_elementwise({text!r}, {constraints!r}, {operands}, {result}, {pure}, {pack})"
    )


@matrix(3, 18, shape=[(), *SHAPES], warps=WARPS)
def test_one_element_at_a_time(build, rng, shape, warps):
    a, b = any_bits(rng, "u32", shape), any_bits(rng, "u32", shape)
    x, h, y = (small(rng, element, shape, 30) for element in ("f32", "f16", "f64"))
    five = np.array(5, np.uint32)
    expected = {
        asm("shf.l.wrap.b32 $0, $1, $2, $3;", "=r,r,r,r", "[a, b, five]", "u32"): b << 5 | a >> 27,
        asm("mul.wide.u32 $0, $1, $2;", "=l,r,r", "[a, b]", "u64"): a.astype(np.uint64) * b,
        asm("xor.b32 $0, $1, $2;", "=r,r,r", "[a, b]", "u32", pure=False): a ^ b,
        asm("shl.b32 $0, $1, $2;", "=r,r,n", "[a, 3]", "u32"): a << 3,
        asm("selp.b32 $0, $1, $2, $3;", "=r,r,r,b", "[a, b, a < b]", "u32"): np.minimum(a, b),
        asm("setp.lt.u32 $0, $1, $2;", "=b,r,r", "[a, b]", "bool"): a < b,
        asm("add.f32 $0, $1, $1;", "=f,f", "[x]", "f32"): x + x,
        asm("add.f16 $0, $1, $1;", "=h,h", "[h]", "f16"): h + h,
        asm("add.f64 $0, $1, $1;", "=d,d", "[y]", "f64"): y + y,
    }
    check(build, warps, {"a": a, "b": b, "five": five, "x": x, "h": h, "y": y}, expected)


@matrix(3, 17, shape=SHAPES, warps=WARPS)
def test_packed_elements_and_several_results(build, rng, shape, warps):
    h, q = small(rng, "f16", shape, 30), any_bits(rng, "u8", shape)
    widen = "".join(f"bfe.u32 ${i}, $5, {8 * i}, 8; " for i in range(4))
    text = f"{{ .reg .b32 ones; mov.b32 ones, -1; {widen} xor.b32 $4, $5, ones; }}"
    setup = "widened, flipped = " + asm(text, "=r,=r,=r,=r,=r,r", "[q]", "(i32, u8)", pack=4)
    expected = {
        asm("add.f16x2 $0, $1, $1;", "=r,r", "[h]", "f16", pack=2): h + h,
        asm("and.b32 $0, $1, 0x0f0f0f0f;", "=r,r", "[q]", "u8", pack=4): q & 15,
        "widened": q.astype(np.int32),
        "flipped": ~q,
    }
    check(build, warps, {"h": h, "q": q}, expected, setup=setup)
