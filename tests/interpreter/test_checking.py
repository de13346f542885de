"""`tkc.check`: each bug is found and located, and its nearest correct neighbour passes."""

from pathlib import Path

import numpy as np
import pytest

import tkc
from tkc.cli.data import make_arguments

EXAMPLES = Path(__file__).parents[2] / "examples"
HEAD = """
kernel k(x: *i32, flag: *i32, t: i32[n], big: i32):
    grid(3)
    pid, i = program_id(0), arange(0, 8)
    """
LOCK = """\
while atomic_cas(flag, 0, 1, sem={}) == 1: pass
store(x, load(x) + 1)
atomic_xchg(flag, 0, sem={})"""
HANDOVER = """\
if pid == 2: store(x, 7); atomic_xchg(flag, 1)
if pid == 0:
    while {} == 0: pass
    store(x + 1, load(x))"""
LAST_ONE = "store(x + pid, 1)\nif atomic_add(flag, 1, {}) == 2: store(x + 9, sum(load(x + i)))"


@pytest.fixture
def run(write):
    def run(body, x=None, t=None):
        x = np.zeros(64, np.int32) if x is None else x
        t = np.arange(64, dtype=np.int32) if t is None else t
        source = HEAD + body.replace("\n", "\n    ") + "\n"
        tkc.check(write(source)).k(x, np.zeros(1, np.int32), t, 1 << 30)
        return x

    return run


def fault(run, *arguments, **named):
    with pytest.raises(tkc.KernelFault) as raised:
        run(*arguments, **named)
    return str(raised.value)


RACES = {
    "two stores": ("store(x + 7 * pid + i, pid)", "store(x + 8 * pid + i, pid)"),
    "the same value": ("store(x, pid); load(x)", "store(x, 5); load(x)"),
    "then another value": ("store(x, 5)\nif pid == 2: store(x, 6)", "store(x, 5); store(x, 5)"),
    "a load, then a store": ("store(x + pid, load(x + pid + 1))", "store(x + pid, load(x + pid))"),
    "a lost update": ("store(x, load(x) + 1)", "atomic_add(x, 1, sem='relaxed')"),
    "an earlier reader": (
        "v = load(x)\nif pid == 2: store(x, v)",
        "v = load(x, volatile=True)\nif pid == 2: store(x, v)",
    ),
    "zeroing a sum": ("if pid == 0: store(x, 0)\natomic_add(x, 1)", "atomic_add(x + i % 2, 1)"),
    "a narrow scope": ("atomic_add(x, 1, scope='cta')", "atomic_add(x + pid, 1, scope='cta')"),
    "part of a word": (
        "store(x.to(pointer_type(i8)) + 4 * pid + 7, 1); load(x + pid)",
        "store(x.to(pointer_type(i8)) + pid, pid)",
    ),
    "no acquire": (LOCK.format("'release'", "'release'"), LOCK.format("'acquire'", "'release'")),
    "no release": (LOCK.format("'acquire'", "'acquire'"), LOCK.format("'acq_rel'", "'acq_rel'")),
    "different locks": (
        LOCK.format("'acq_rel'", "'acq_rel'").replace("flag", "x + 1 + pid"),
        LOCK.format("'acq_rel'", "'acq_rel'").replace("flag", "x + 1"),
    ),
    "after the release": (
        "while atomic_xchg(flag, 1): pass\natomic_xchg(flag, 0)\nstore(x, load(x) + 1)",
        "while atomic_xchg(flag, 1): pass\nstore(x, load(x) + 1)\natomic_xchg(flag, 0)",
    ),
    "a handover": (
        HANDOVER.format("load(flag, volatile=True)"),
        HANDOVER.format("atomic_add(flag, 0, sem='acquire')"),
    ),
    "the last one sums": (LAST_ONE.format("sem='relaxed'"), LAST_ONE.format("sem='acq_rel'")),
    "only in another order": (
        "atomic_add(x, 1)\nif pid == 2: store(x + 1, load(x))",
        "atomic_add(x, 1)\nif atomic_add(flag, 1) == 2: store(x + 1, load(x)); store(flag, 0)",
    ),
}


@pytest.mark.parametrize("case", RACES)
def test_races(run, case):
    wrong, right = RACES[case]
    assert "races with program" in fault(run, wrong)
    run(right)


def test_a_race_names_both_sides(run):
    said = fault(run, "if pid == 0: store(x + i, 10 + i)\nif pid == 1: store(x + 9 - i, 20 + i)")
    for words in [
        "kernel.tk:5:18: error: this store races with program (0, 0, 0) at byte offset 28 of `x`",
        "memory holds 17, and the value is 22",
        "in program (1, 0, 0) of `k`, at element (2)",
        "kernel.tk:4:18: note: program (0, 0, 0) makes this store",
    ]:
        assert words in said


def test_arguments_that_overlap_can_race(run):
    shared = np.arange(65, dtype=np.int32)
    run("store(x + pid, load(t[pid]))", x=shared, t=shared)
    assert "races" in fault(run, "store(x + pid, load(t[pid]))", x=shared[1:], t=shared)


def test_the_second_order_leaves_no_trace(run, capsys):
    x = run("store(x + 1 + atomic_add(x, 1), pid); print('here')")
    assert x[:4].tolist() == [3, 0, 1, 2]
    assert capsys.readouterr().out.count("here") == 3


def test_an_access_may_not_stray_into_another_argument(run):
    x, t = np.zeros((2, 64), np.int32)
    assert "out-of-bounds load of 4 bytes at byte offset 256 of `x`" in fault(
        run, "load(x + 57 + i)", x=x, t=t
    )
    run("load(where(i < 4, x, t.ptr) + 56 + i)", x=x, t=t)


OVERFLOWS = {
    "a pointer": ("load(x + big * 4)", "load(x + big.to(i64) * 4 - (1 << 32))"),
    "a tile that hides it": ("load(t[big * 2])", "load(t[big.to(i64) * 2])"),
    "a gather that hides it": ("load(t[big * (i % 3)])", "load(t[big * (i % 3)], mask=i % 3 < 2)"),
    "masked out": ("load(x + big * i * 4)", "load(x + big * i * 4, mask=i == 0)"),
    "not chosen": ("load(x + where(i > 0, big * i * 4, 0))", "load(x + where(i > 0, 0, big * i))"),
    "a hash": ("load(x + big * 4 % 64)", "load(x + ((big * 77 + i) & 63))"),
    "unsigned": ("load(x + (big * 4).to(i64))", "load(x + (big * 77).to(u32) % 64)"),
    "a value": ("store(t[big << 2], 1)", "store(t[pid], big << 2)"),
    "64 bits": ("load(t[big.to(i64) << 33])", "load(t[(big.to(i64) << 32) * -2])"),
    "negation": ("load(t[-(big * -2)])", "load(t[big * -2])"),
    "8 bits": ("load(t[i.to(i8) * 19])", "load(t[i.to(i8) * 18])"),
    "an index": ("gather(i, i + big * 4, 0)", "gather(i + big * 4, i, 0)"),
    "a bin": ("histogram(i + big * 4, 8)", "histogram(i + big * 4, 8, mask=i < 0)"),
    "a loop": (
        "j = 0\nfor _ in range(4): j += big\nload(x + j)",
        "j = 0\nfor _ in range(4): j += big; j = 0\nload(x + j)",
    ),
    "a counter": (
        "for j in range(big * 4, 2): load(x + j)",
        "for j in range(big * 4, 2): load(x + pid)",
    ),
    "a branch": (
        "j = 0\nif pid == 2: j = big * 4\nload(x + j)",
        "j = 0\nif pid == 3: j = big * 4\nload(x + j)",
    ),
    "a sum": ("load(x + sum(big + 0 * i))", "load(x + sum(i))"),
    "a scan": ("load(t[cumsum(big + 0 * i)])", "load(t[cumsum(big + 0 * i)], mask=i == 0)"),
    "shapes": (
        "a, b = split(join(i, big * 4 + i).T.T.reshape((2, 4, 2)))\nload(x + b)",
        "a, b = split(join(i, big * 4 + i).T.T.reshape((2, 4, 2)))\nload(x + a)",
    ),
    "slices": ("load(x + cat(i, big * 4 + i)[-2:])", "load(x + cat(i, big * 4 + i)[:2])"),
}


@pytest.mark.parametrize("case", OVERFLOWS)
def test_overflows(run, case):
    wrong, right = OVERFLOWS[case]
    assert "a signed overflow reaches this" in fault(run, wrong)
    run(right)


def test_an_overflow_names_where_it_happened_and_where_it_went(run):
    said = fault(run, "j = (i + pid) // 9 * 3 * big\nstore(t[j + 1], 1)")
    for words in [
        "kernel.tk:5:5: error: a signed overflow reaches this address",
        "in program (2, 0, 0) of `k`, at element (7)",
        "kernel.tk:4:9: note: `3 * 1073741824` overflows `i32`, and gives -1073741824",
    ]:
        assert words in said


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("assert i >= 0 and i + pid < 9, 'fits'", "`9 < 9` is false"),
        ("assume(n % 48 == 0)", "`16 == 0` is false"),
        ("while atomic_xchg(flag, 1): pass", "deadlock"),
        ("load((x.to(i64) + 2).to(pointer_type(i32)))", "misaligned"),
    ],
)
def test_the_interpreters_own_faults(run, body, words):
    assert words in fault(run, body)


# Ragged sizes that take several programs. What is left out is generated, as `tkc check` does.
MATMUL = "M=150 N=140 K=70"
LAUNCHES = {
    "add": "n=3000",
    "add_rms_norm": "rows=3 cols=333",
    "attention": "q=randn:2x150x64 D=64 CAUSAL=True",
    "cross_entropy": "rows=3 classes=5000 gradient=zeros",
    "dropout": "n=5000 p=0.5 seed=18446744073709551615",
    "layer_norm": "rows=3 cols=333",
    "layer_norm_backward": "rows=7 cols=333 groups=2",
    "long_softmax": "rows=3 cols=5000",
    "matmul": MATMUL,
    "matmul_int4": "M=70 N=140 K=256",
    "matmul_nt": MATMUL,
    "matmul_pointers": f"{MATMUL} a=randn:150x70 b=randn:70x140 c=zeros:150x140",
    "matmul_split_k": "M=70 N=70 K=700",
    "rope": "x=randn:3x19x64 D=64 length=10",
    "softmax": "rows=3 cols=781",
    "swiglu": "rows=3 cols=2100",
    "transpose": "rows=150 cols=140",
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.tk")), ids=lambda path: path.stem)
def test_no_example_raises_an_alarm(path):
    kernels = tkc.check(path)
    for name in kernels:
        texts = dict(word.split("=") for word in LAUNCHES[name].split())
        kernels[name](**make_arguments(kernels[name], texts, None, seed=0))


def test_an_output_may_be_an_input():
    x = np.ones(3000, np.float32)
    tkc.check(EXAMPLES / "add.tk").add(x, x, x)
    assert (x == 2).all()
