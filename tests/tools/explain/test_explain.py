"""What `explain` says is true of the PTX, and each fix that it offers works when it is applied."""

import re
import textwrap
from operator import gt, lt

import pytest

from tkc.backends.nvidia.target import target_for
from tkc.ir.target import KIB
from tkc.layout import shared

COPY = """
kernel copy(x: *f16, starts: *i32, out: *f16, n: i32):
    i = arange(0, 1024)
    start = load(starts + program_id(0))
    store(out + i, load({address}))
"""

PRODUCT = """
kernel product(a: {T}[M, K], b: {T}[K, N], c: f32[M, N], starts: *i32):
    options(num_warps={warps}, num_stages={stages})
    first = load(starts)
    acc = zeros(({rows}, 32), f32)
    for k in range(0, K, 32):
        {before}
        left = load(a[:{rows}, {k} : {k} + 32]{keywords})
        acc = dot(left, load(b[k : k + 32, :32]), acc)
    store(c[:{rows}, :32], acc)
"""

SHORT_ROWS = """
kernel total(a: f32[M, 128], c: f32[128], n: i32):
    acc = zeros((128,), f32)
    for i in range(n):
        n -= 1
        acc += load(a[n, :])
    store(c[:], acc)
"""


def product(**changes):
    usual = {"T": "f16", "warps": 4, "stages": 3, "rows": 64, "k": "k", "before": "pass"}
    return PRODUCT.format(**usual | {"keywords": ""} | changes).lstrip()


def copy(address):
    return COPY.format(address=address).lstrip()


def findings(report, topic, containing=""):
    found = [x for x in report.findings if x.topic == topic and containing in x.span.text]
    assert found
    return found


def missed(report, loss):
    found = [miss for miss in report.misses if loss in miss.loss]
    assert found, report.misses
    return found[0]


def apply(source, fix):
    """Do to the source what the words of `fix` say, as a reader would."""
    lines = source.split("\n")
    if found := re.search(r"add `(assume.*)` after line (\d+)", fix):
        above = lines[int(found[2]) - 1]
        lines.insert(int(found[2]), re.match(" *", above)[0] + found[1])
    elif found := re.search(r"add `(require.*)`", fix):
        lines.insert(1, f"    {found[1]}")
    elif found := re.search(r"write `(.*multiple_of\((.*?), [\d(].*)` on line (\d+)", fix):
        lines[int(found[3]) - 1] = lines[int(found[3]) - 1].replace(found[2], found[1])
    elif found := re.search(r"set `((\w+)=\d+)`", fix):
        return re.sub(rf"{found[2]}=\d+", found[1], source)
    elif found := re.search(r"(?:drop|leave) `(\w+)`", fix):
        return re.sub(rf"(?m), {found[1]}=.*\)$", ")", source)
    elif found := re.search(r"pass `(\w+=.*?)`", fix):
        return source.replace("), acc)", f"), acc, {found[1]})")
    else:
        pytest.fail(f"no reader could follow: {fix}")
    return "\n".join(lines)


# The last of each is an instruction, and whether the fix makes more of it or fewer.
NARROW, COPIES, BY_THREADS = ("ld.global.b16", lt), ("cp.async.c", gt), ("cp.async.c", lt)
CASES = {
    "loaded offset": (copy("x + start + i"), 80, "narrower", "`start`", NARROW),
    "quotient": (copy("x + n // 3 + i"), 80, "narrower", "`n // 3`", NARROW),
    "shifted argument": (copy("x + (n >> 4) + i"), 80, "narrower", "require(n %", NARROW),
    "wrapped": (copy("x + (start + i) % n"), 80, "narrower", "% n`", NARROW),
    "wrapped and strided": (copy("x + (start + i) % 4096 * n"), 80, "coalesced", "% 4096`", NARROW),
    "gather": (copy("x + load(starts + i)"), 80, "not coalesced", "counts up", NARROW),
    "one stage": (product(stages=1), 80, "not pipelined", "`num_stages` is 1", COPIES),
    "odd start": (product(k="first + k"), 80, "narrower", "`first`", COPIES),
    "volatile": (product(keywords=", volatile=True"), 80, "not pipelined", "volatile", COPIES),
    "odd start, TMA": (product(k="2 * first + k"), 90, "not by TMA", "`first`", BY_THREADS),
    "precision": (product(T="f32"), 80, "not on tensor cores", "precision", ("mma.sync", gt)),
    "warps": (product(warps=2), 90, "not on wgmma", "`num_warps` is 2", ("wgmma", gt)),
}


@pytest.mark.parametrize(("source", "sm", "loss", "blamed", "sign"), CASES.values(), ids=CASES)
def test_the_fix_brings_the_fast_path(study, source, sm, loss, blamed, sign):
    variant, before = study(source, sm)
    miss = missed(variant.fastest, loss)
    (fix,) = miss.fixes
    assert miss.causes and blamed in " ".join((*miss.causes, fix))

    variant, after = study(apply(source, fix), sm)
    loads = (each for each in variant.fastest.findings if each.topic in ("load", "dot"))
    assert not [miss for each in loads for miss in each.misses if loss in miss.loss]
    instruction, compare = sign
    assert compare(after.count(instruction), before.count(instruction))


def test_a_promise_is_no_stronger_than_it_must_be(study):
    variant, _ = study(copy("x + 2 * start + i"))
    (fix,) = missed(variant.fastest, "narrower").fixes
    assert "`assume(start % 4 == 0)`" in fix


@pytest.mark.parametrize(
    ("source", "sm", "loss", "reason"),
    [
        (copy("x + i + 1"), 80, "narrower", "aligned to only 2 bytes"),
        (copy("x + 2 * i"), 80, "not coalesced", "adjacent"),
        (copy("x + minimum(i, n)"), 80, "narrower", "clamped"),
        (copy("x + i").replace("1024", "1001"), 80, "narrower", "extent of 1001"),
        (product(before="barrier()"), 80, "not pipelined", "`barrier()` on line 6"),
        (product(before="store(a[0, 0], 0)"), 80, "not pipelined", "`store(a[0, 0], 0)` on line 6"),
        (
            product(before="first = (acc.sum()).to(i32) * 8", k="first"),
            80,
            "not pipelined",
            "early",
        ),
        (product().replace("k + 32", "k + 8"), 80, "through shared memory", "depth of 8"),
        (product(keywords=", other=1"), 90, "through shared memory", "zeros"),
        (product(rows=48), 90, "not on wgmma", "48x32"),
        (
            SHORT_ROWS.replace("for i in range(n):", "while n > 0:"),
            80,
            "not pipelined",
            "would not pay",
        ),
    ],
    ids=lambda value: value if len(str(value)) < 30 else "",
)
def test_no_fix_is_offered_where_none_works(study, source, sm, loss, reason):
    variant, _ = study(source, sm)
    miss = missed(variant.fastest, loss)
    assert reason in " ".join(miss.causes)
    assert miss.fixes == ()


@pytest.mark.parametrize("element", ["f16", "f32"])
def test_a_batch_of_tiny_matrices_misses_no_unit(study, element):
    source = f"""
    kernel k(a: {element}[256, 4, 4], b: {element}[256, 4, 4], c: f32[256, 4, 4]):
        store(c[:, :, :], load(a[:, :, :]) @ load(b[:, :, :]))
    """
    variant, _ = study(source, 90)
    (finding,) = (x for x in variant.fastest.findings if x.topic == "dot")
    assert "f32 multiply-adds" in finding.text and not finding.misses


def test_an_unrolled_loop_waits_once_for_several_loads(study):
    variant, ptx = study(SHORT_ROWS)
    assert ptx.count("ld.global") > 1
    assert "together with those of the next iterations" in findings(variant.fastest, "load")[0].text
    assert variant.fastest.misses == []


def test_portable_is_blamed_for_what_it_forbids(study):
    variant, _ = study(product(), 90, portable=True)
    for loss in ("not by TMA", "not on wgmma"):
        miss = missed(variant.fastest, loss)
        assert "--portable" in miss.causes[0] and miss.fixes == ("compile without `--portable`",)


@pytest.mark.parametrize(("source", "sm"), [(copy("x + i"), 80), (product(), 90)], ids=["", "TMA"])
def test_a_require_rules_out_each_slower_entry(study, source, sm):
    variant, _ = study(source, sm, fast_only=False)
    last = variant.fallbacks[-1]
    assert any("2 bytes per thread" in loss for loss in last.losses)
    fewer, _ = study(apply(source, last.fix), sm, fast_only=False)
    assert len(fewer.fallbacks) == len(variant.fallbacks) - 1

    # In full, a slow access in that entry names what would give it the fastest entry's form.
    fix = findings(last.report, "store")[0].misses[0].fixes[0]
    only, _ = study(apply(source, fix), sm, fast_only=False)
    assert only.fallbacks == ()
    for topic in ("load", "store"):
        texts = ([x.text for x in findings(each.fastest, topic)] for each in (only, variant))
        assert next(texts) == next(texts)


def test_no_require_is_asked_to_see_the_grid(study):
    source = copy("x + (program_id(0) * 1024 + i) % n")
    fix = study(source, fast_only=False)[0].fallbacks[-1].fix
    required, launch = fix.split(" and launch only with ")
    assert "grid[0] <=" in launch
    study(apply(source, required))


@pytest.mark.parametrize("sm", [80, 90])
def test_a_dot_is_described_as_it_is_emitted(study, sm):
    variant, ptx = study(product(), sm)
    report = variant.fastest
    (dot,) = findings(report, "dot")
    name, shape = re.search(r"(mma\.sync|wgmma) (m\d+n\d+k\d+)", dot.text).groups()
    assert re.search(rf"{name}\S*\.{shape}\.", ptx)
    assert ("ldmatrix.trans" in dot.text) == bool(re.search(r"ldmatrix\S*\.trans", ptx))
    (load,) = findings(report, "load", "a[")
    assert ("TMA" in load.text) == ("cp.async.bulk.tensor" in ptx)
    assert "pipelined in 3 stages" in load.text
    assert max(x.offset + x.bytes for x in report.buffers) == report.entry.shared_bytes
    assert sorted(x.bytes for x in report.buffers if x.slots == 3) == [3 * 2 * KIB, 3 * 4 * KIB]
    assert ("loading warps" in load.text) == (report.entry.block[0] > 128)


@pytest.mark.parametrize(("extent", "suffix"), [(128, ".b16"), (512, ".v2.b32"), (2048, ".v4.b32")])
def test_widths_are_those_of_the_instructions(study, extent, suffix):
    variant, ptx = study(copy("x + i").replace("1024", str(extent)))
    (load,) = findings(variant.fastest, "load")
    assert f"ld.global{suffix}" in ptx
    assert f" {min(extent // 128 * 2, 16)} bytes per thread; coalesced" in load.text
    assert variant.fastest.misses == []


def test_every_barrier_and_exchange_is_on_its_line(study):
    variant, ptx = study("""
        kernel turn(x: f32[64, 64], out: f32[64, 64], total: *f32):
            v = load(x[:, :])
            store(total, sum(v.reshape(4096)))
            barrier()
            store(out[:, :], v.T)
        """)
    report = variant.fastest
    assert "across 4 warps through shared memory" in findings(report, "reduce")[0].text
    assert "as the source asks" in findings(report, "barrier", "barrier()")[0].text
    (convert,) = findings(report, "convert")
    assert convert.text.count("(no bank conflicts)") == 2
    assert len(set(convert.layouts)) == 2
    waits = [x for x in report.findings if x.topic == "barrier" or "with a barrier" in x.text]
    assert len(waits) == len(re.findall(r"bar\.sync", ptx))


def test_bank_conflicts_show_when_there_are_some(study, monkeypatch):
    def unswizzled(shape, size, axis):
        return shared.row_major(shape, size)

    variant, _ = study(product())
    assert "-way" not in findings(variant.fastest, "dot")[0].text
    monkeypatch.setattr("tkc.ir.atoms.slabs", unswizzled)
    variant, _ = study(product())
    # Eight rows of 64 bytes lie in two sets of banks.
    assert "left by ldmatrix (4-way bank conflicts)" in findings(variant.fastest, "dot")[0].text


def test_a_helper_in_another_file_is_shown_under_its_own_name(study, write):
    helper = "def unused():\n    pass\n\n\ndef fetch(p):\n    return load(p + arange(0, 512))\n"
    write(helper, "helpers.tk")
    source = textwrap.dedent("""
        from helpers import fetch
        kernel k(x: *f32, out: *f32):
            store(out + arange(0, 512), fetch(x))

        # About the variant.
        variant k(num_warps=4)
        """)
    own, other = study(source)[0].fastest.excerpts
    assert [line.number for line in own.lines] == [2, 3]
    assert other.path.endswith("helpers.tk")
    assert [(line.number, len(line.findings)) for line in other.lines] == [(5, 0), (6, 1)]


@pytest.mark.parametrize(
    ("sm", "threads", "registers", "shared_bytes", "programs", "limit"),
    [
        (80, 256, 32, 0, 8, "warp slots"),
        (80, 256, 33, 0, 6, "registers"),
        (80, 32, 200, 0, 8, "registers"),  # two warps for each scheduler, though ten would fit
        (86, 32, 16, 0, 16, "program slots"),
        (90, 128, 32, 113 * KIB, 2, "shared memory"),
        (90, 128, 32, 113 * KIB + 1, 1, "shared memory"),
    ],
)
def test_occupancy(sm, threads, registers, shared_bytes, programs, limit):
    room = target_for(f"sm_{sm}").occupancy(threads // 32, registers, shared_bytes)
    assert min(room.values()) == room[limit] == programs
