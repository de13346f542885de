"""Integer instructions against Python's unbounded integers."""

import itertools

import numpy as np
import pytest
from simulator.harness import aligned, evaluate, run, zeros


def wrapped(values, dtype):
    bits = 8 * np.dtype(dtype).itemsize
    return np.array([v % 2**bits for v in values], f"u{bits // 8}").view(dtype)


def dtype_of(name):
    return np.dtype(f"{'i' if name[0] == 's' else 'u'}{int(name[1:]) // 8}")


def samples(name):
    top = 2 ** (int(name[1:]) - 1)
    values = [0, 1, -1, 7, -7, top, top - 1, 0x123456789ABCDEF1, 0xFEDCBA9876543A98]
    return wrapped(values, dtype_of(name))


def check(opcode, result, reference, *columns):
    rows = list(itertools.product(*(column.tolist() for column in columns)))
    operands = [np.array(v, c.dtype) for v, c in zip(zip(*rows, strict=True), columns, strict=True)]
    expected = wrapped([reference(*row) for row in rows], dtype_of(result))
    assert evaluate(opcode, dtype_of(result), *operands).tolist() == expected.tolist()


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


AMOUNTS = np.array([0, 1, 5, 15, 16, 31, 32, 33, 64, 2**31 + 3], np.uint32)


@pytest.mark.parametrize("name", ["u16", "s16", "u32", "s32", "u64", "s64"])
def test_arithmetic(name):
    bits, x = int(name[1:]), samples(name)
    check(f"add.{name}", name, lambda a, b: a + b, x, x)
    check(f"sub.{name}", name, lambda a, b: a - b, x, x)
    check(f"mul.lo.{name}", name, lambda a, b: a * b, x, x)
    check(f"mad.hi.{name}", name, lambda a, b, c: (a * b >> bits) + c, x, x, x)
    check(f"div.{name}", name, lambda a, b: quotient(a, b) if b else -1, x, x)
    check(f"rem.{name}", name, lambda a, b: a - b * quotient(a, b) if b else -1, x, x)
    check(f"min.{name}", name, min, x, x)
    check(f"sad.{name}", name, lambda a, b, c: abs(a - b) + c, x, x, x)
    check(f"shr.{name}", name, lambda a, n: a >> n, x, AMOUNTS)
    if bits < 64:
        wide = f"{name[0]}{2 * bits}"
        check(f"mad.wide.{name}", wide, lambda a, b, c: a * b + c, x, x, samples(wide))


@pytest.mark.parametrize("bits", [32, 64])
def test_bits(bits):
    name, signed = f"b{bits}", f"s{bits}"
    x = samples(name)
    check(f"shl.{name}", name, lambda a, n: a << min(n, 99), x, AMOUNTS)
    check(f"popc.{name}", "u32", int.bit_count, x)
    check(f"clz.{name}", "u32", lambda a: bits - a.bit_length(), x)
    check(f"brev.{name}", name, lambda a: int(f"{a:0{bits}b}"[::-1], 2), x)
    check(f"bfind.{signed}", "u32", lambda a: max(a, ~a).bit_length() - 1, samples(signed))

    def extract(a, position, length):
        return a >> position % 256 & 2 ** (length % 256) - 1

    def extract_signed(a, position, length):
        field = extract(a, position, length)
        return length and field - (field >> length % 256 - 1 << length % 256)

    def insert(field, base, position, length):
        window = 2 ** (length % 256) - 1 << position % 256
        return base & ~window | field << position % 256 & window

    check(f"bfe.u{bits}", name, extract, x, AMOUNTS, AMOUNTS)
    check(f"bfe.{signed}", name, extract_signed, samples(signed), AMOUNTS, AMOUNTS)
    check(f"bfi.{name}", name, insert, x[-3:], x[-3:], AMOUNTS, AMOUNTS)


def test_instructions_of_32_bits():
    x, signed = samples("b32"), samples("s32")

    def permute(a, b, selector):
        pool = (b << 32 | a).to_bytes(8, "little")
        nibbles = [selector >> 4 * i & 15 for i in range(4)]
        picked = [255 * (pool[n - 8] > 127) if n > 7 else pool[n] for n in nibbles]
        return int.from_bytes(bytes(picked), "little")

    def dot(a, b, c):
        return c + sum(((a >> i & 255 ^ 128) - 128) * (b >> i & 255) for i in (0, 8, 16, 24))

    check("prmt.b32", "b32", permute, x, x, x)
    check("prmt.b32.f4e", "b32", lambda a, b, c: (b << 32 | a) >> 8 * (c % 4), x, x, x)
    check("shf.l.wrap.b32", "b32", lambda a, b, n: (b << 32 | a) << n % 32 >> 32, x, x, AMOUNTS)
    check("shf.r.clamp.b32", "b32", lambda a, b, n: (b << 32 | a) >> min(n, 32), x, x, AMOUNTS)
    check("bmsk.wrap.b32", "b32", lambda a, b: 2 ** (b % 32) - 1 << a % 32, AMOUNTS, AMOUNTS)
    check("szext.clamp.u32", "b32", lambda a, n: a % 2 ** min(n, 32), x, AMOUNTS)
    check("dp4a.s32.u32", "s32", dot, x, x, signed)
    check("set.lt.u32.s32", "s32", lambda a, b: -(a < b), signed, signed)
    check("slct.b32.s32", "b32", lambda a, b, c: a if c >= 0 else b, x, x, signed)
    a, b, c = x, x[::-1], np.roll(x, 2)
    assert np.array_equal(evaluate("lop3.b32", np.uint32, a, b, c, "0x6a"), a & b ^ c)


@pytest.mark.parametrize("source", ["s8", "u8", "s16", "u32", "s64", "u64"])
@pytest.mark.parametrize("target", ["s8", "u16", "s32", "u64"])
def test_conversions(target, source):
    check(f"cvt.{target}.{source}", target, lambda a: a, samples(source))
    into, out_of = np.iinfo(dtype_of(target)), np.iinfo(dtype_of(source))
    if into.min > out_of.min or into.max < out_of.max:
        clamp = f"cvt.sat.{target}.{source}"
        check(clamp, target, lambda a: max(into.min, min(a, into.max)), samples(source))


@pytest.mark.parametrize("name", ["add", "sub"])
def test_a_carry_chain_makes_wide_arithmetic(name):
    x = aligned(np.array(list(itertools.product([0, 1, 2**64 - 1], repeat=4)), np.uint64))
    out = zeros((len(x), 3), np.uint64)
    body = f"""
        ld.global.v2.u64 {{%d0, %d1}}, [%x_t]; ld.global.v2.u64 {{%d2, %d3}}, [%x_t+16];
        {name}.cc.u64 %d4, %d0, %d2; {name}c.cc.u64 %d5, %d1, %d3; {name}c.u64 %d6, 0, 0;
        st.global.u64 [%out_t], %d4; st.global.u64 [%out_t+8], %d5; st.global.u64 [%out_t+16], %d6;
    """
    run(body, threads=len(x), x=x, out=out)
    for row, result in zip(x, out, strict=True):
        a, b = (int.from_bytes(half.tobytes(), "little") for half in (row[:2], row[2:]))
        expected = a + b if name == "add" else a - b
        assert int.from_bytes(result.tobytes(), "little", signed=True) == expected


@pytest.mark.parametrize("name", ["s32", "u32"])
def test_saturation_is_to_the_type_of_the_instruction(name):
    x, limits = samples(name), np.iinfo(dtype_of(name))
    check(f"add.sat.{name}", name, lambda a, b: max(limits.min, min(a + b, limits.max)), x, x)


def test_saturation_of_halves_and_of_a_high_product():
    a, b = (np.int16(pair).view(np.uint32) for pair in ([30000, -30000], [5000, -5000]))
    assert evaluate("add.sat.s16x2", np.uint32, a, b).view(np.int16).tolist() == [32767, -32768]

    def high_sum(a, b, c):
        return max(-(2**31), min((a * b >> 32) + c, 2**31 - 1))

    check("mad.hi.sat.s32", "s32", high_sum, *[samples("s32")] * 3)


def test_the_remaining_modes_of_bit_instructions():
    x, signed = samples("b32"), samples("s32")

    def extend(a, n):
        field = a % 2**n
        return n and field - (field >> n - 1 << n)

    def to_top(a):
        return 32 - a.bit_length() if a else -1

    check("szext.wrap.s32", "s32", lambda a, n: extend(a, n % 32), signed, AMOUNTS)
    check("szext.clamp.s32", "s32", lambda a, n: extend(a, min(n, 32)), signed, AMOUNTS)
    check("bmsk.clamp.b32", "b32", lambda a, b: 2 ** min(b, 32) - 1 << min(a, 32), *[AMOUNTS] * 2)
    check("bfind.shiftamt.u32", "u32", to_top, x)
    check("cnot.b32", "b32", lambda a: int(a == 0), x)


@pytest.mark.parametrize(
    ("mode", "source"),
    [
        ("b4e", lambda c, i: (c - i) % 8),
        ("rc8", lambda c, i: c),
        ("ecl", max),
        ("ecr", min),
        ("rc16", lambda c, i: c % 2 * 2 + i % 2),
    ],
)
def test_modes_of_prmt(mode, source):
    low, high = np.full(8, 0x03020100, np.uint32), np.full(8, 0x07060504, np.uint32)
    picked = evaluate(f"prmt.b32.{mode}", np.uint32, low, high, np.arange(8, dtype=np.uint32))
    assert picked.view(np.uint8).tolist() == [source(c % 4, i) for c in range(8) for i in range(4)]


def test_a_carry_modifier_may_follow_the_type():
    out = zeros(1)
    body = "add.cc.u32 %r0, 0, 0; addc.u32.cc %r0, -1, 1; addc.u32 %r0, 0, 0;"
    run(body + "st.global.u32 [%out], %r0;", out=out)
    assert out == 1
