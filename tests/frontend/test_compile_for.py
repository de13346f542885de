"""The `compile_for` header: a kernel's own `-D`s."""

import numpy as np
import pytest

import tkc
from tkc.frontend import translate

SOURCE = """
kernel k[T: (f16, f32)](x: T[n], bias: T[1] | None, BLOCK: const = 8):
    compile_for({})
    grid(1)
    require(BLOCK == next_power_of_2(n))
    store(x[0:BLOCK], 1 if bias is None else 2)

variant k(BLOCK=(2, 4, 8, 16))
"""
NARROW = SOURCE.format("T=f32, bias=None, BLOCK=(4, 8)")


def variants(path, **settings):
    (kernel,) = translate(path, target="sm_80", **settings).kernels
    return [(x.generics["T"], x.absent, x.constants["BLOCK"]) for x in kernel.variants]


def test_a_define_replaces_one_choice(write):
    path = write(NARROW)
    assert variants(path) == [("f32", ("bias",), 4), ("f32", ("bias",), 8)]
    assert variants(path, defines={"bias": "present", "k.BLOCK": "64"}) == [("f32", (), 64)]


def test_a_variants_file_keeps_its_settings(write, tmp_path):
    (lines := tmp_path / "lines.tk").write_text("variant k(BLOCK=32)\n")
    assert [block for *_, block in variants(write(NARROW), variants=[lines])] == [32, 4, 8]


def test_refusals_name_the_defines(write, tmp_path):
    k = tkc.load(tkc.compile(write(NARROW), sm=80, out_dir=tmp_path), device="sim").k
    k(x := np.zeros(7, np.float32), None)
    assert (x == 1).all()
    with pytest.raises(tkc.LaunchError, match=r"`-D k\.T=f16 -D k\.bias=present`"):
        k(np.zeros(7, np.float16), np.zeros(1, np.float16))
    with pytest.raises(tkc.LaunchError, match=r"`-D k\.BLOCK=<next_power_of_2\(n\)>`"):
        k(np.zeros(9, np.float32), None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("f16", "needs a name"),
        ("BLOK=4", "no tunable, generic"),
        ("T=bf16", "not one of the generic's values"),
        ("bias=1", "`None` or `present`"),
        ("T=f16, T=f32", "twice"),
    ],
)
def test_a_wrong_header(write, arguments, message):
    with pytest.raises(tkc.CompileError, match=message) as error:
        translate(write(SOURCE.format(arguments)), target="sm_80")
    assert error.value.diagnostics[0].span.line in (2, 3)


def test_a_helper_may_have_the_name(write):
    source = "def compile_for(x):\n    store(x, 3)\nkernel k(x: *i32):\n    compile_for(x)\n"
    tkc.interpret(write(source)).k(x := np.zeros(1, np.int32), grid=1)
    assert x[0] == 3
