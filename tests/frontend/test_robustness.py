"""Whatever the source, the answer is valid IR or a located diagnostic, and never an exception."""

import random
import re
from inspect import signature
from pathlib import Path

import pytest

from tkc.frontend import library, translate
from tkc.frontend.builtins import FUNCTIONS
from tkc.ir.verifier import verify_structure
from tkc.support.errors import CompileError

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.tk"))
SEEDS = [pytest.param(seed, marks=[pytest.mark.full] * (seed >= 2)) for seed in range(40)]

ATOMS = [
    *["0", "1", "-1", "2", "8", "(1 << 63)", "(1 << 400)", "0.5", "inf", "nan", "True", "None"],
    *["''", "'=r,r'", "()", "(8,)", "(4, 8)", "(n, 1)", "(v, v)", "f32", "i8", "bool", "f8e5m2"],
    *["p.dtype", "n", "s", "p", "x", "v", "v", "m", "m", "m.T", "h", "c", "(p + v)", "x[0, :8]"],
    *["x[v, 0]", "add", "exp", "v.sum", "range(2)", "n.to(u64)", "v.to(u8)", "m.to(i8)"],
    *["u4", "f4e2m1", "v.to(i4)", "n.to(u4)", "m.to(f4e2m1)"],
]
OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "@", "&", "<<", "<", "==", "and", "in", "is"]
ATTRIBUTES = ["T", "shape", "dtype", "numel", "ptr", "strides", "element_ty"]
BUILTINS = sorted([*FUNCTIONS, *library.index(), "f16", "bool"])
PRELUDE = """\
def add(a, b):
    return a + b
kernel k(x: f16[r, 8], p: *f32, n: i32, s: f32):
    v, m, h, c = arange(0, 8), load(x[:4, :]), zeros((8,), f8e4m3), arange(0, 8) < n
"""


def expression(draw, depth=2):
    if depth == 0 or draw.random() < 0.75 * (depth < 2):
        return draw.choice(ATOMS)
    a, b, c, d = (expression(draw, depth - 1) for _ in range(4))
    name = draw.choice(BUILTINS)
    most = len(signature(FUNCTIONS[name].function).parameters) if name in FUNCTIONS else 3
    call = f"{name}({', '.join([a, b, c, d][: draw.randint(1, most)])})"
    others = [
        *[f"({a} {draw.choice(OPERATORS)} {b})"] * 4,
        f"({draw.choice(['-', '~', 'not '])}{a})",
        f"({a} if {b} else {c})",
        draw.choice([f"({a})[{b}]", f"({a})[{b}:{c}]", f"x[{a}, {b}]", f"x[{a}:{b}, {c}]"]),
        f"({a}).{draw.choice(ATTRIBUTES)}",
    ]
    return call if draw.random() < 0.6 else draw.choice(others)


def kernel(draw):
    a, b = expression(draw), expression(draw, 1)
    statements = [
        *[f"y = {a}"] * 6,
        f"y: {b} = {a}",
        f"y = {b}\n    if n: y = {a}\n    print(y)",
        f"y = {b}\n    for i in range(n): y = {a}\n    print(y)",
        f"y = {b}\n    while n: y = y {draw.choice(OPERATORS)} {expression(draw, 0)}",
        f"for i in {a}: assert i, {b}",
    ]
    header = draw.choice(["grid", "require"])
    headers = [
        f"kernel j(x: f16[r, 8], p: *f32, n: i32, s: f32):\n    {header}({a})",
        f"kernel j[v: (1, 2)](x: f16[r, 8], p: *f32, n: i32, y: f32[{a}], m: const = {b}): pass",
        f"kernel j(n: i32, A: const = 1): pass\nvariant j(A={b}) if {a}",
        f"A = {a}",
    ]
    if draw.random() < 0.2:
        return f"{PRELUDE}{draw.choice(headers)}\n"
    return f"{PRELUDE}    {draw.choice(statements)}\n"


def mutant(draw):
    tokens = re.findall(r"\w+|\n *|.", draw.choice(EXAMPLES).read_text(encoding="utf-8"))
    for _ in range(draw.randint(1, 2)):
        tokens[draw.randrange(len(tokens))] = draw.choice([draw.choice(tokens), "", *ATOMS[:3]])
    return "".join(tokens)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("generate, attempts", [(kernel, 200), (mutant, 15)])
def test_no_source_breaks_the_front_end(write, generate, attempts, seed):
    draw = random.Random(seed)
    for _ in range(attempts):
        source = generate(draw)
        try:
            program = translate(write(source), target="sm_80", debug=True)
        except CompileError as error:
            assert all(each.span for each in error.diagnostics) and str(error), source
            continue
        except Exception as error:
            error.add_note(source)
            raise
        for definition in program.kernels:
            for variant in definition.variants:
                verify_structure(variant.kernel)
