"""`tkc explain` on ops, and on kernels that come from other files."""

import pytest

from tkc.driver import Settings
from tkc.tools.explain import explain
from tkc.tools.explain.page import render_page
from tkc.tools.explain.text import render_text

OPS = """\
kernel scale(x: f32[n], w: f32[n], out: f32[n], B: const = 512):
    grid(cdiv(n, B))
    i = program_id(0) * B
    store(out[i : i + B], load(x[i : i + B]) * load(w[i : i + B]))

def scaled(x, w):
    out = zeros_like(x)
    scale(x, w, out, B=1024)
    return out

op thrice(x: f32[n], w: f32[n]) -> (f32[n], f32[n]):
    once, spare = empty((n,), f32), empty((256,), f32)
    scale(x, w, once)
    if n >= 256:
        scale(x[:256], w[:256], spare)
    return scaled(once, w), x
"""


def by_line(report):
    lines = (line for excerpt in report.excerpts for line in excerpt.lines)
    return {x.number: [f"{f.topic}: {f.text}" for f in x.findings] for x in lines if x.findings}


def test_an_op_shows_its_launches_workspace_copies_and_overlap(write):
    report = explain(write(OPS), Settings(targets=("sm_90",), fast_only=True))
    (op,) = report.ops
    lines = by_line(op)
    assert lines[11] == ["copy: one more launch fills this result"] and len(op.misses) == 1
    assert lines[12] == [
        "memory: workspace for `f32[n]`",
        "memory: workspace for `f32[256]` (1 KiB)",
    ]
    assert lines[13][0] == "launch: `scale`, which writes `out`"
    assert "B=512" in lines[13][1] and "first launch" in lines[13][2]
    assert "in the place of `result_0`" in lines[7][0] and "zeros" in lines[7][1]
    assert "B=1024" in lines[8][1] and lines[8][2].startswith(
        "overlap: it starts early, and fetches nothing"
    )
    assert dict(op.summary)["launches"] == "4 to 5"
    # The op's copy of the first is not shown again, nor are the kernels that clear and copy.
    assert [variant.description for variant in report.variants] == ["B=512", "B=1024"]
    assert "op thrice for sm_90: 1 fast path missed" in render_text(report, every_entry=False)
    assert "workspace for <code>f32[n]</code>" in render_page(report)


def test_only_what_no_launch_writes_is_fetched_early(write):
    source = """\
kernel product(x: f16[M, K], w: f16[K, K], y: f16[M, K]):
    grid(cdiv(M, 64), cdiv(K, 64))
    options(num_stages=4)
    m, n, acc = program_id(0) * 64, program_id(1) * 64, zeros((64, 64), f32)
    for k in range(0, K, 64):
        acc = dot(load(x[m : m + 64, k : k + 64]), load(w[k : k + 64, n : n + 64]), acc)
    store(y[m : m + 64, n : n + 64], acc)

op twice(x: f16[M, K], w: f16[K, K], y: f16[M, K]):
    product(x, w, y)
    product(y, w, x)
"""
    (op,) = explain(write(source), Settings(targets=("sm_90",), fast_only=True)).ops
    assert by_line(op)[11][2].endswith(
        "a multiprocessor to itself, and fetches `w` before it waits"
    )


def test_what_the_op_writes_is_not_prefetched(write):
    source = OPS.replace("scaled(once, w)", "scaled(once, once)")
    (op,) = explain(
        write(source), Settings(targets=("sm_90",), kernels=("thrice",), fast_only=True)
    ).ops
    assert by_line(op)[8][2] == "overlap: it starts early, and fetches nothing before it waits"


def test_nothing_overlaps_on_sm_80(write):
    (op,) = explain(write(OPS), Settings(kernels=("thrice",), fast_only=True)).ops
    assert "none" in dict(op.summary)["overlap"]
    assert not [text for texts in by_line(op).values() for text in texts if "overlap" in text]


@pytest.mark.parametrize("file", ["kernel.tk", "starts.tk"])
def test_advice_names_the_file_of_a_line_that_is_elsewhere(write, file):
    helper = "def start_of(starts):\n    start = load(starts + program_id(0))\n    return start\n"
    kernel = """
kernel rows(x: *f16, starts: *i32, out: *f16):
    i = arange(0, 1024)
    store(out + program_id(0) * 1024 + i, load(x + start_of(starts) + i))
"""
    write(helper, "starts.tk")
    write((helper if file == "kernel.tk" else "from starts import start_of") + kernel)
    main = write("from kernel import rows as gather_rows", "main.tk")
    (variant,) = explain(main, Settings(fast_only=True)).variants
    assert variant.kernel == "gather_rows"
    assert variant.fastest.excerpts[0].lines[0].text.startswith("kernel rows(")
    (fix,) = variant.fastest.misses[0].fixes
    assert fix.endswith("after line 2" if file == "kernel.tk" else "after line 2 of starts.tk")
