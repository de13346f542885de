"""A kernel that a file imports is compiled as if it stood there."""

import numpy as np
import pytest

import tkc

FILL = """
LIMIT = 8

def twice(x):
    return 2 * x

kernel fill(x: i32[n], VALUE: const = 1):
    grid(1)
    store(x[:64], twice(VALUE))

variant fill(VALUE=2) if n <= LIMIT
"""


def filled(kernel, n):
    kernel(x := np.zeros(n, np.int32))
    return x[0]


def test_it_keeps_its_own_names_and_variants(build, write):
    write(FILL, "fills.tk")
    kernels = build("from fills import fill as paint\nLIMIT = 100\ntwice = 0\n")
    assert [filled(kernels.paint, n) for n in (8, 9)] == [4, 2]
    assert not hasattr(kernels, "fill")


def test_the_importers_lines_come_first_and_see_its_constants(build, write):
    write(FILL, "fills.tk")
    kernels = build("from fills import fill\nLIMIT = 4\nvariant fill(VALUE=LIMIT) if n <= LIMIT\n")
    assert [filled(kernels.fill, n) for n in (4, 8, 9)] == [8, 4, 2]


def test_a_line_with_no_condition_replaces_the_imported_ones(write, tmp_path):
    write(FILL, "fills.tk")
    manifest = tkc.compile(
        write("from fills import fill\nvariant fill(VALUE=7)\n"), out_dir=tmp_path
    )
    entries = tkc.load(manifest, device="sim").fill.spec.entries
    assert {entry.constants["VALUE"] for entry in entries} == {7}


def test_it_passes_through_files_and_takes_defines(write):
    write(FILL, "fills.tk")
    write("from fills import fill as paint\nvariant paint(VALUE=3) if n == 20\n", "paints.tk")
    path = write("from paints import paint as tint, paint as dye\n")
    kernels = tkc.interpret(path, defines={"dye.VALUE": 5})
    assert [filled(kernels.tint, n) for n in (8, 20, 21)] == [4, 6, 2]
    assert filled(kernels.dye, 20) == 10


def test_importing_a_helper_brings_no_kernel(write):
    write(FILL, "fills.tk")
    with pytest.raises(tkc.CompileError, match="has no kernel"):
        tkc.interpret(write("from fills import twice\n"))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("from fills import fill\nkernel k():\n    fill()\n", "only the host can launch"),
        ("from fills import fill\nvariant fill(VALU=3)\n", "no tunable or option `VALU`"),
        ("from kernel import a as b, b as a\n", "in terms of itself"),
        ("from my.fills import fill\n", "only the library's files have a dot"),
        ("from tkc.nothing import fill\n", "the library has no `tkc.nothing`"),
    ],
)
def test_mistakes_are_located(write, source, message):
    write(FILL, "fills.tk")
    with pytest.raises(tkc.CompileError, match=rf"kernel.tk:\d+:\d+: error: .*{message}"):
        tkc.interpret(write(source))
