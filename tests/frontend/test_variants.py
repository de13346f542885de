"""Which variants a file has, in which order, and under which conditions."""

from itertools import product

import numpy as np
import pytest

import tkc
from tkc.frontend import translate
from tkc.support.errors import CompileError
from tkc.support.options import Options

KERNEL = """
kernel k[T: (f16, f32)](x: T[m, n], bias: T[n] | None, A: const = 1, B: const = 2 * A):
    options(num_warps=2)
"""


@pytest.fixture
def variants(write):
    """Each variant as its description and conditions. The defaults narrow to one case."""

    def variants(lines="", defines=None, source=KERNEL, sm=80, **keywords):
        narrowed = {"T": "f16", "bias": "present"} if source is KERNEL else {}
        program = translate(
            write(source + lines), target=f"sm_{sm}", defines=narrowed | (defines or {}), **keywords
        )
        variants.program, variants.all = program, program.kernels[0].variants
        return [
            " if ".join([each.description.removeprefix("T=f16, "), *map(str, each.when)])
            for each in variants.all
        ]

    return variants


def test_every_combination_of_generics_and_optionals(variants):
    assert variants(defines={"T": "f32,f16", "bias": ["present", None]}) == [
        "A=1, B=2",
        "bias=None, A=1, B=2",
        "T=f32, A=1, B=2",
        "T=f32, bias=None, A=1, B=2",
    ]


def test_tuples_give_their_product_and_the_defaults_come_last(variants):
    assert variants("variant k(A=(4, 8), B=(5, 6)) if m <= A * B and n") == [
        "A=4, B=5 if m <= 20 if n",
        "A=4, B=6 if m <= 24 if n",
        "A=8, B=5 if m <= 40 if n",
        "A=8, B=6 if m <= 48 if n",
        "A=1, B=2",
    ]


def test_conditions_on_generics_and_the_target_are_settled_quietly(variants):
    lines = "variant k(A=3) if T == f32\nvariant k(A=4) if SM >= 90 or m < 9\nvariant k(A=5)"
    assert variants(lines) == ["A=4, B=8 if m < 9", "A=5, B=10"]
    assert variants(lines, sm=90)[0] == "A=4, B=8"
    assert not variants.program.warnings


def test_the_command_line_beats_a_variant_which_beats_options(variants):
    lines = "variant k(A=4, num_warps=8) if m < 9\n"
    variants(lines)
    assert [each.options.num_warps for each in variants.all] == [8, 2]
    assert variants(lines, {"A": 6, "k.A": "3 + 4"}, options=Options(4, 3)) == ["A=7, B=14"]
    assert variants.all[0].options == Options(4, 3)


def test_a_tunable_named_after_an_option_is_that_option_too(variants):
    source = "kernel k(num_warps: const = 2): pass\n"
    for options, warps in [(Options(), 2), (Options(num_warps=8), 8)]:
        assert variants(source=source, options=options) == [f"num_warps={warps}"]
        assert variants.all[0].options.num_warps == warps


def test_neighbours_that_become_equal_are_merged(variants):
    lines = "variant k(A=4) if m < 9\nvariant k(A=4, B=8) if n < 9\nvariant k(A=4) if m < 5\n"
    assert variants(lines)[0] == "A=4, B=8 if m < 9 or n < 9"


def test_a_file_of_variants_is_tried_first(variants, write):
    tuned = write("variant k(A=9) if m == 1", "tuned.tk")
    assert variants("variant k(A=4)", variants=[tuned]) == ["A=9, B=18 if m == 1", "A=4, B=8"]
    assert variants.program.sources[-1] == tuned


def test_a_false_requirement_drops_the_variant_before_its_body_is_compiled(variants):
    source = """
kernel k[D: (0, 8)](p: *f32, x: f32[n] | None):
    grid(cdiv(1 << 40, D), min(NUM_SMS, 4, p))
    require(D and p % 16 == 0 and (x is None or 0 < n <= D and x.ptr % 16 == 0))
    arange(0, D)
"""
    assert variants(source=source) == [
        "D=8 if p % 16 == 0 if 0 < n if n <= 8 if x.ptr % 16 == 0",
        "D=8, x=None if p % 16 == 0",
    ]
    assert list(map(str, variants.all[0].grid)) == [str(1 << 37), "min(min(NUM_SMS, 4), p)", "1"]


@pytest.mark.parametrize(
    "expression, python",
    [
        ("n or 7", None),
        ("(n and m) + 1", None),
        ("m or n or flag or 3", None),
        ("1 + (flag and n > 2) + (flag or m)", None),
        ("-~n", None),
        ("1 + ~flag + 2 * ~((n > 2) & flag)", "1 + (not flag) + 2 * (not (n > 2 and flag))"),
    ],
)
def test_the_launchers_logic_is_pythons_and_inverts_a_bool(write, expression, python):
    kernel = tkc.interpret(write(f"kernel k(n: i32, m: i32, flag: bool): grid({expression})")).k
    for n, m, flag in product((0, 5), (0, 9), (False, True)):
        want = eval(python or expression, {"n": n, "m": m, "flag": flag})
        assert kernel.plan(n, m, flag).grid == (want, 1, 1)


@pytest.mark.parametrize(
    "default, wish, value",
    [
        ("1", "0x10", 16),
        ("1", np.int64(3), 3),
        ("1.0", "-inf", -np.inf),
        ("False", "True", True),
        ("f32", "bf16", "bf16"),
        ("f32", np.float16, "f16"),
        ("'relu'", "exp", "exp"),
        ("'relu'", "'a b'", "a b"),
        ("(1, 2)", "(3, 4),", (3, 4)),
    ],
)
def test_a_define_is_text_or_a_python_value(variants, default, wish, value):
    variants(source=f"kernel k(A: const = {default}): pass", defines={"A": wish})
    assert [each.constants for each in variants.all] == [{"A": value}]


@pytest.mark.parametrize(
    "defines, words",
    [
        ({"a": 1}, "did you mean `A`"),
        ({"j.A": 1}, "no kernel `j`"),
        ({"T": "i8"}, "`f16` or `f32`"),
        ({"bias": 1}, "`None` or `present`"),
        ({"A": "1 +"}, "not an expression"),
        ({"A": object()}, "cannot be a constant"),
        ({"A": []}, "no value"),
        ({"num_warps": 3}, "power of two"),
    ],
)
def test_a_wrong_define_is_explained(variants, defines, words):
    with pytest.raises(CompileError, match=words):
        variants(defines=defines)


def test_the_signature_keeps_names_and_knows_what_is_written(variants):
    source = '''
WIDTH = 4
kernel k[T: (f16, f32)](x: T[n, WIDTH], room: T[cdiv(n, A)] | None, p: *u8,
                        s: f32 = 1, A: const = 2):
    """A summary."""
    if room is not None:
        store(room.ptr + 1, load(p))
'''
    variants(source=source, defines={"T": "f16"})
    spec = variants.program.kernels[0].spec
    assert [list(map(str, each.extents)) for each in spec.params[:2]] == [
        ["n", "4"],
        ["cdiv(n, A)"],
    ]
    assert [each.written for each in spec.params] == [False, True, False, False]
    assert (spec.doc, spec.generics[0].values) == ("A summary.", ("f16", "f32"))
    assert repr(spec.params[3].default) == "1.0"


def test_imports_look_beside_the_file_and_then_on_the_path(write, tmp_path):
    write("from far import SIZE as FAR\nfrom kernel import ONE\nSIZE = FAR + ONE", "near.tk")
    write("SIZE = 100", "library/near.tk")
    write("SIZE = 10", "library/far.tk")
    path = write("from near import SIZE\nONE = 1\nkernel k(A: const = SIZE): pass")
    program = translate(path, target="sm_80", include=[tmp_path / "library"])
    assert program.kernels[0].variants[0].constants == {"A": 11}
    assert [each.name for each in program.sources] == ["kernel.tk", "near.tk", "far.tk"]


def test_only_the_chosen_kernels_are_compiled(write):
    path = write("kernel good(): pass\nkernel bad(): oops")
    assert len(translate(path, target="sm_80", kernels=["good"]).kernels) == 1
    with pytest.raises(CompileError, match="did you mean `good`"):
        translate(path, target="sm_80", kernels=["goood"])


def test_the_launcher_takes_the_first_variant_that_holds(build):
    source = """
    kernel k[SCALE: (1, 10)](n: i32, bias: *i32 | None, out: *i32, BLOCK: const = 64):
        grid(1)
        require(n <= BLOCK)
        store(out, SCALE * BLOCK + (0 if bias is None else load(bias)))

    variant k(BLOCK=8) if n % 2 == 0 and SCALE == 1
    """
    kernels, out, one = build(source), np.zeros(1, np.int32), np.ones(1, np.int32)
    for n, bias, scale, want in [
        (8, None, 1, 8),
        (7, one, 1, 65),
        (10, None, 1, 64),
        (2, one, 10, 641),
    ]:
        kernels.k(n, bias, out, SCALE=scale)
        assert out[0] == want
    with pytest.raises(tkc.LaunchError, match="n <= 64"):
        kernels.k(65, None, out, SCALE=1)


MENU = """
def waste(n, BLOCK, start=3):
    \"\"\"Elements beyond the end, and something for each program.\"\"\"
    programs, n = n, cdiv(n, BLOCK)
    programs, n = n, programs
    if programs == 1:
        return BLOCK - n
    elif BLOCK > 8:
        start = 2 * start
    return programs * (BLOCK + start) - n + min(NUM_SMS, 1)

def weighed(x, measure, BLOCK):
    return measure(BLOCK=BLOCK, n=x.shape[0])

kernel k(x: f32[n], BLOCK: const = 4):
    grid(cdiv(n, BLOCK))
    cost(weighed(x, waste, BLOCK))
    store(x[0], BLOCK)

variant k(BLOCK=2) if n % 5 == 0
variant k(BLOCK=(4, 8, 16))
"""


def chosen_block(kernel, n):
    return kernel.plan(np.zeros(n, np.float32)).constants["BLOCK"]


def test_the_launcher_takes_the_cheapest_variant_that_applies(write):
    def waste(n, block):
        programs = -(-n // block)
        if programs == 1:
            return block - n
        return programs * (block + (6 if block > 8 else 3)) - n + 1

    kernel = tkc.interpret(write(MENU)).k
    for n in range(1, 60):
        menu = (4, 8, 16) if n % 5 else (2, 4, 8, 16)
        assert chosen_block(kernel, n) == min(menu, key=lambda block: waste(n, block))


def test_a_variants_file_comes_before_any_cost(variants, tmp_path):
    (lines := tmp_path / "tuned.tk").write_text("variant k(BLOCK=2) if n == 7\n")
    variants(source=MENU, variants=[lines])
    assert [each.cost is not None for each in variants.all] == [False, True, True, True, True]
    assert not variants.program.warnings


def test_a_lone_variant_has_no_cost(variants):
    variants(source=MENU, defines={"BLOCK": "8"})
    assert [each.cost for each in variants.all] == [None]


def test_a_helper_may_be_named_cost(variants):
    source = "def cost(x):\n    store(x[0], 1)\nkernel k(x: f32[n]):\n    cost(x)\n"
    variants(source=source)
    assert variants.program.kernels[0].spec.params[0].written


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("for i in range(n):\n        pass\n    return n + 1", "cannot run this statement"),
        ("if n > 3:\n        return 1", "must return a number on every path"),
        ("return f(n - 1) if n else 0", "deeper than the limit"),
        ("n = n * n + n\n    " * 40 + "return n", "over the limit of 150 terms"),
        ("return n / 2", "has no `/`"),
        ("return m", "`m` is not defined"),
    ],
)
def test_a_helper_that_the_launcher_cannot_run_is_refused(variants, body, message):
    source = f"def f(n):\n    {body}\nkernel k(x: f32[n]):\n    grid(f(n))\n"
    with pytest.raises(CompileError, match=message):
        variants(source=source)


FAST_ONLY = """
kernel k(x: f32[n], BLOCK: const = 512):
    grid(cdiv(n, BLOCK))
    store(x[program_id(0) * BLOCK : (program_id(0) + 1) * BLOCK], BLOCK)

variant k(BLOCK=1024, fast_only=True)
variant k(BLOCK=512)
"""


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("device", ["sim"])
@pytest.mark.parametrize(("defines", "blocks"), [({}, (1024, 512)), ({"BLOCK": 256}, (256, 256))])
def test_what_a_fast_only_variant_refuses_goes_to_the_next(build, defines, blocks):
    kernel, memory = build(FAST_ONLY, defines).k, np.zeros(72, np.float32)
    first = -memory.ctypes.data % 16 // 4
    for skew, block in enumerate(blocks):
        kernel(x := memory[first + skew :][:64])
        assert (x == block).all()


def test_a_list_of_imports_may_end_in_a_comma(variants, write):
    write("ONE = 1\nTWO = 2\n", "numbers.tk")
    lines = "from numbers import (\n    ONE,\n    TWO,\n)\nvariant k(A=ONE + TWO)"
    assert variants(lines) == ["A=3, B=6"]
