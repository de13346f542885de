"""What `explain` says of AMD's and Intel's targets is what their LLVM IR has."""

import re

import pytest

import tkc
from tkc.driver import Settings
from tkc.tools.explain import explain
from tkc.tools.explain.page import render_page
from tkc.tools.explain.text import render_text

SOURCE = """
kernel product(a: f16[32, K], b: f16[K, 64], c: f32[32, 64]):
    grid(1)
    options(num_warps=2)
    found = zeros((32, 64), f32)
    for k in range(0, K, 32):
        found = dot(load(a[:, k : k + 32]), load(b[k : k + 32, :]), found)
    store(c[:, :], found - max(found, axis=1)[:, None])
"""


@pytest.mark.parametrize(
    ("target", "threads"), [("gfx942", 128), ("gfx950", 128), ("gfx1201", 64), ("spirv", 64)]
)
def test_it_names_that_targets_instructions(write, tmp_path, target, threads):
    report = explain(path := write(SOURCE), Settings(targets=(target,), fast_only=True))
    said = " ".join(render_text(report, every_entry=True).split())
    tkc.compile(path, target=target, fast_only=True, emit="llvm", out_dir=tmp_path)
    code = (tmp_path / f"kernel.{target}.ll").read_text()
    called = set(re.findall(r"@llvm\.amdgcn\.((?:mfma|wmma)[\w.]*?)(?:\.v8[\w.]*)?\(", code))
    assert set(re.findall(r"(?:mfma|wmma)[\w.]+", said)) == called
    assert bool(called) == ("registers" in said.partition("computing")[2]) == (target != "spirv")
    assert f"threads {threads} (2 warps)" in said and target in render_page(report)
    # A warp spans a row of `b`, but several rows of `a`, and `c` stays in the dot's layout.
    counts = said.count("as one run"), said.count("lane by lane")
    assert counts == ((1, 2) if target == "spirv" else (0, 0))
    assert not re.search(r"mma\.sync|narrower|ldmatrix|ld\.shared|cp\.async|TMA", said)
