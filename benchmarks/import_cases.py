"""The kernels that `import_meaning.py` compares: each computes `y`, in a line or two.

`a` and `b` are blocks of the case's two types, `n` is an `i32` scalar, `f` an `f32` scalar, `i` is
`arange(0, 16)` and `K` a `constexpr`. Divisors are never zero and shifts are short, because Triton
leaves the rest undefined.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement, product

INTEGERS = ("i1", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64")
FLOATS = ("fp16", "bf16", "fp32", "fp64")
TYPES = INTEGERS + FLOATS
INTEGER_CONSTANTS = ("3", "-3", "True", "257", "70000", "2147483648", "-2147483649", "1 << 63")
FLOAT_CONSTANTS = ("0.1", "-0.0", "1e-8", "70000.5", "1e-50", "1e300", "float('inf')")
CONSTANTS = INTEGER_CONSTANTS + FLOAT_CONSTANTS


@dataclass(frozen=True)
class Case:
    statements: str
    a: str = "fp32"
    b: str = "i32"
    constant: int | float = 3
    is_passed: bool = False  # whether `K` is left to be guessed, which makes it a scalar
    ulps: int = 0  # for what is approximate, or summed in an order that is not fixed

    def __str__(self) -> str:
        passed = ", passed" if self.is_passed else ""
        return f"{self.statements}  [a: {self.a}, b: {self.b}, K={self.constant}{passed}]"


def cases() -> Iterator[Case]:
    yield from _two_blocks()
    yield from _block_and_constant()
    yield from _two_constants()
    yield from _one_block()
    yield from _functions()
    yield from _statements()
    yield from _mixtures()


def _two_blocks() -> Iterator[Case]:
    for a, b in combinations_with_replacement(TYPES, 2):
        for form in ("a + b", "a * b", "a < b", "tl.where(i < 8, a, b)", "tl.maximum(a, b)"):
            yield Case(f"y = {form}", a, b)
    some = ("i1", "i8", "u8", "i32", "u32", "i64", "fp16", "bf16")
    for a, b in product(some, repeat=2):
        divisor = "b = tl.where(b == 0, (i * 0 + 1).to(b.dtype), b)"
        for form in ("a - b", "a == b", "a & b", "a >> (i % 7).to(b.dtype)"):
            if "i1" not in (a, b) or ">>" not in form:
                yield Case(f"y = {form}", a, b)
        yield Case(f"{divisor}; y = a / b", a, b, ulps=2)
        if (a in FLOATS or b in FLOATS) and b != "i1":  # `% 1` is folded, to another zero
            yield Case(f"{divisor}; y = a % b", a, b)
        if a in INTEGERS and b in INTEGERS:
            yield Case(f"{divisor}; b = tl.where(b == -1, b * b, b); y = a // b + a % b", a, b)


def _block_and_constant() -> Iterator[Case]:
    forms = (
        *("a + C", "C * a", "a < C", "C == a", "tl.minimum(a, C)", "tl.where(i < 8, a, C)"),
        *("tl.load(a_ptr + i, mask=i < 8, other=C)", "tl.full((16,), C, a.dtype)"),
    )
    for a, constant in product(("i1", "i8", "u8", "i32", "u32", "i64", *FLOATS), CONSTANTS):
        is_float = constant in FLOAT_CONSTANTS
        for form in forms:
            if not (is_float and a in INTEGERS and "load" in form):  # it may be out of range
                yield Case(f"y = {form.replace('C', f'({constant})')}", a)
        yield Case(f"c = {constant}; y = a * c", a)
    for a, constant in product(TYPES, (3, -3, 0.3)):
        for form in ("a * K", "a < K", "tl.maximum(a, K)", "a * (K * K - 1)", "a + K // 2"):
            for is_passed in (False, True):
                yield Case(f"y = {form}", a, constant=constant, is_passed=is_passed)
        yield Case("y = a / K", a, constant=constant, ulps=2)
        yield Case("y = (i - 8).to(a.dtype) % K", a, constant=constant)
    for a, form in product(TYPES, ("a * n", "a * f", "a < n", "a - f", "tl.minimum(a, n)")):
        yield Case(f"y = {form}", a)


def _two_constants() -> Iterator[Case]:
    forms = (
        *("K // 2", "K % 4", "7 // K", "7 % K", "K // -2", "K / 2", "K * K", "K ** 2", "-K", "~K"),
        *("K >> 1", "K << 3", "K & 6", "K > 0", "K and 5", "K or 5", "not K", "min(K, 2)"),
        *("tl.cdiv(K, 2)", "tl.cdiv(9, K)", "triton.cdiv(9, K)", "tl.abs(K)", "tl.maximum(K, 2)"),
        *("tl.where(i < 8, K, 2)", "int(K)", "float(K)", "1.0 / K", "(K - 9) // 4", "~(K > 0)"),
        *(
            "tl.cast(K, tl.float64)",
            "tl.full((16,), K, tl.float16)",
            "K * 3000000 * i.to(tl.int64)",
        ),
    )
    for form, constant in product(forms, (7, -7, 100000, -7.5, 0.1)):
        for is_passed in (False, True):
            yield Case(f"y = {form}", constant=constant, is_passed=is_passed)
    for form in ("c // 2", "c % 4", "c * c", "c << 20", "-c", "c + 2147483647", "c * 0.1"):
        for constant in (-7, 100000):
            yield Case(f"c = K; y = {form}", constant=constant)


def _one_block() -> Iterator[Case]:
    forms = (
        *("-a", "~a", "not a", "tl.abs(a)", "tl.max(a)", "tl.min(a, 0)", "tl.argmax(a, 0)"),
        *("tl.max(a, 0, return_indices=True)[0]", "tl.xor_sum(a, 0)", "tl.flip(a, 0)"),
        *("a.dtype.is_int()", "a.dtype.is_int_unsigned()", "a.dtype.primitive_bitwidth"),
        *("tl.clamp(a, -1, 2.5)", "tl.fma(a * 1.0, 0.5, 3)", "a and True", "0 or a", "a or 5"),
        *("tl.cdiv(a, 3)", "tl.zeros_like(a) - 1", "a + tl.zeros((1,), tl.int1)"),
    )
    for a in TYPES:
        yield from (Case(f"y = {form}", a) for form in forms)
        for form in ("tl.sum(a)", "tl.cumsum(a)", "tl.cumprod(a)", "tl.cumsum(a, dtype=tl.int8)"):
            yield Case(f"a = (i % 4 + 1).to(a.dtype); y = {form}", a, ulps=4)
        yield Case("y = tl.sort(tl.where(a == 0, a * a, a))", a)
    for a, b in product(TYPES, repeat=2):
        in_range = "a = tl.minimum(tl.abs(a), 100).to(a.dtype); " if a in FLOATS else ""
        yield Case(f"{in_range if b in INTEGERS else ''}y = a.to(b.dtype)", a, b)
    for a in TYPES:
        yield Case(
            "tl.store(b_ptr + i, (i * 0.25).to(a.dtype) * 32); y = tl.load(b_ptr + i)", a, "i1"
        )


def _functions() -> Iterator[Case]:
    small = "a = (i.to(a.dtype) - 7) / 4"
    names = "exp exp2 cos sin erf floor ceil sigmoid softmax"
    only_libdevice = "tanh expm1 rint round nearbyint trunc sinh cosh tan exp10 llrint llround"
    for a in ("fp32", "fp64"):
        forms = [f"tl.{name}(a)" for name in names.split()]
        forms += [f"tl.{name}(a + 2)" for name in ("log", "log2", "sqrt", "rsqrt")]
        forms += [f"libdevice.{name}(a)" for name in only_libdevice.split()]
        forms += [f"libdevice.{name}(a / 0)" for name in ("isnan", "isinf", "signbit")]
        forms += ["libdevice.log1p(a + 1)", "libdevice.log10(a + 2)", "libdevice.pow(a, 3)"]
        forms += ["libdevice.pow(a + 2, a)", "libdevice.fmod(a * 3, a * 0 + 0.75)"]
        forms += ["libdevice.copysign(a, -a)", "libdevice.rcp_rn(a)", "tl.fdiv(a, a + 9)"]
        forms += ["a * tl.sqrt(2.0)", "a * tl.exp(0.1)", "tl.div_rn(a, 3.0)"]
        yield from (Case(f"{small}; y = {form}", a, ulps=8) for form in forms)
    for form in ("tl.umulhi(a, b)", "tl.umulhi(a, 3)", "tl.randint(n, a)", "tl.rand(a.max(), i)"):
        yield from (Case(f"y = {form}", a, a) for a in ("i32", "u32", "i64", "u64"))


def _statements() -> Iterator[Case]:
    forms = (
        "y = n[:, None] + i",
        "y = tl.sum(a)[None, :] * 0 + i",
        "y = tl.expand_dims(i, (0, -1)).reshape(16)",
        "y = a * (0.1 if n > 0 else 0.2)",
        "y = a * tenth()",
        "y = a; y *= n",
        "K += 1; y = a * K",
        "flag = K > 0; y = (flag + flag) + a * (flag * 0.1)",
        "rows, = a.shape; y = a * rows",
        "y = times(a, 3) + times(a, n) + times(i < 3, i < 9)",
        "y = halved(-7) + halved(i - 7)",
        "y = tl.add(a, b) * tl.mul(y=b, x=n)",
        "y = counted(n.to(tl.uint32))",
        "y = tl.swizzle2d(i // 4, i % 4, 4, 4, 2)[0]",
        "y = tl.histogram(i // 3, 16)",
        "y = tl.sum(tl.topk(i.to(a.dtype), 4) * 100) + i",
        "y = tl.bitonic_merge((i * 7 % 16).to(a.dtype), descending=True)",
        "y = tl.reduce(a, 0, greater)",
    )
    for a, form in product(("i8", "u32", "fp16", "bf16", "fp64"), forms):
        yield Case(form, a, "bf16", ulps=2)


def _mixtures() -> Iterator[Case]:
    """Random expressions, through a variable and a helper."""
    draw = random.Random(0)
    leaves = ("a", "a", "b", "b", "i", "n", "K", "K", "2", "-5", "300", "0.5", "True", "(i < 5)")
    forms = (
        *("({} + {})", "({} - {})", "({} * {})", "({} < {})", "({} == {})", "({} & {})", "(-{})"),
        *("times({}, {})", "halved({})", "tl.maximum({}, {})", "tl.where(i < 8, {}, {})"),
        *("tl.abs({})", "min({}, {})", "tl.cast({}, b.dtype)", "({} if K > 0 else {})"),
    )

    def tree(depth: int, names: tuple[str, ...]) -> str:
        if not depth or draw.random() < 0.2:
            return draw.choice(names)
        return draw.choice(forms).format(tree(depth - 1, names), tree(depth - 1, names))

    for _ in range(400):
        statements = f"c = {tree(1, leaves)}; y = {tree(2, (*leaves, 'c', 'c', 'c'))}"
        a, b = draw.choice(TYPES), draw.choice(TYPES)
        if b in INTEGERS:  # a float that is out of range has no defined integer
            statements = statements.replace("b.dtype", "tl.float16")
        constant, is_passed = draw.choice((3, -7, 0.25)), draw.random() < 0.3
        yield Case(statements, a, b, constant, is_passed, ulps=2)
