"""Which barriers and fences a pair of accesses gets. The simulator judges whole kernels."""

import re
from unittest import mock

import numpy as np
import pytest
from ir_parser import parse_ir
from simulator.harness import aligned

import tkc
from tkc.backends.nvidia import atoms  # noqa: F401  (the text names its classes)
from tkc.ir import ops, transfers
from tkc.passes.memory import barriers
from tkc.passes.memory.barriers import place_barriers
from tkc.passes.memory.hazards import Hazards
from tkc.passes.schedule import search
from tkc.support.errors import KernelFault

SLAB = "SharedLayout([128, 16], 2, [2, 4, 8, 16, 32, 64, 144, 256, 512, 1024, 2048])"
LAYOUTS = {  # for eight warps
    "ROWS": "Layout([128, 16], [2, 4, 16, 32, 64], [256, 512, 1024])",
    "OTHER_LANES": "Layout([128, 16], [8, 16, 32, 64, 128], [256, 512, 1024])",
    "OTHER_WARPS": "Layout([128, 16], [2, 4, 16, 32, 64], [512, 256, 1024])",
    "OTHER_GROUPS": "Layout([128, 16], [2, 4, 16, 32, 64], [1024, 512, 256])",
    "COPIES": "Layout([128, 16], [2, 4, 16, 32, 64], [0, 512, 1024])",
}
KERNEL = f"""
kernel k(%n = argument(n, i32)) {{
  %zero = const(0, i32)
  %one = const(1, i32)
  %half = const(1.0, f16)
  %x = splat(%half, [128, 16])
  %nothing = const(0.0, f32)
  %zeros = splat(%nothing, [128, 16])
  %buffer = alloc(f16, {SLAB}, offset=0)
  %alias = alloc(f16, {SLAB}, offset=0)
  %apart = alloc(f16, {SLAB}, offset=4096)
  %right = alloc(f16, SharedLayout([16, 16], 2, [2, 4, 8, 16, 32, 64, 144, 256]), offset=8192)
  %a = view(%buffer, %zero, [0, 1])
  %same = view(%alias, %zero, [0, 1])
  %other = view(%apart, %zero, [0, 1])
  %b = view(%right, %zero, [0, 1])
  BODY
}}
"""
DOT = "%d = dot(%a, %b, %zeros, atom=Wgmma()) @ROWS"
WRITE = "write_shared(%a, %x) @ROWS"
# A body, and what it becomes: `f` is a fence, `B` a barrier, and a number one among so many warps.
CASES = {
    "within each warp": (f"{WRITE} read_shared(%a) @OTHER_LANES", "write 1 read"),
    "a warp that holds a copy": (f"{WRITE} read_shared(%a) @COPIES", "write B read"),
    "across warps": (f"{WRITE} read_shared(%a) @OTHER_WARPS", "write B read"),
    "a warpgroup's own rows": (f"write_shared(%a, %x) @OTHER_WARPS {DOT}", "write f 4 dot"),
    "another warpgroup's rows": (f"write_shared(%a, %x) @OTHER_GROUPS {DOT}", "write f B dot"),
    "a narrow barrier is not a wide one": (
        f"{WRITE} read_shared(%a) @OTHER_LANES read_shared(%a) @OTHER_GROUPS",
        "write 1 read B read",
    ),
    "the same bytes in another buffer": (f"{WRITE} write_shared(%same, %x) @ROWS", "write B write"),
    "a fence goes by an earlier barrier": (
        f"{WRITE} write_shared(%other, %x) @ROWS read_shared(%other) @OTHER_GROUPS {DOT}",
        "write write f B read dot",
    ),
    "a dot reads until its wait": (
        f"{DOT} barrier(placed=true) wait_dots([%d], views=[%a]) write_shared(%same, %x) @ROWS",
        "dot B wait B write",
    ),
    "two barriers in a row": (
        f"{WRITE} barrier(placed=true) barrier(placed=true) read_shared(%a) @OTHER_GROUPS",
        "write B read",
    ),
    "once before a loop": (
        f"write_shared(%a, %x) @OTHER_GROUPS for(%zero, %n, %one, [], (%i: i32) {{ {DOT} }})",
        "write f B for dot",
    ),
}


def word(op):
    if isinstance(op, ops.Barrier):
        return str(op.warps or "B")
    return (
        "f" if isinstance(op, transfers.ProxyFence) else re.match(".[a-z]*", type(op).__name__)[0]
    )


@pytest.mark.parametrize("name", CASES)
def test_what_is_placed(name):
    body, wanted = CASES[name]
    body = re.sub(r"@(\w+)", lambda found: f"@ {LAYOUTS[found[1]]}", body)
    kernel = place_barriers(parse_ir(KERNEL.replace("BODY", body)))
    shown = (op for op in kernel.body.walk() if op.effects() or op.regions)
    assert " ".join(map(word, shown)).lower() == wanted.lower()


@pytest.fixture
def sm():
    return 90


LOOP = """
kernel k(a: f16[64, K], b: f16[K, 64], out: f32[64, 64], flag: i32[1]):
    grid(1)
    options(num_warps=8, num_stages=3)
    {}
    acc = zeros((64, 64), f32)
    for k in range(0, K, 64):
        acc = dot(load(a[:, k : k + 64]), load(b[k : k + 64, :]), acc)
    store(out[:, :], acc)
"""
OWN_STORE = "store(a[:, :64], load(b[:64, :]).T)"


def by_own_tma(schedules):
    alone = (each for each in schedules if not each.producer and each.channels)
    return next(each for each in alone if all(x.has_barriers for x in each.channels))


def run_after_own_store(build, rng):
    with mock.patch.object(search, "cheapest", by_own_tma):
        kernel = build(LOOP.format(OWN_STORE), fast_only=True).k
    a, b = (aligned(rng.integers(-2, 3, n).astype(np.float16)) for n in [(64, 256), (256, 64)])
    kernel(a, b, out := aligned(np.zeros((64, 64), np.float32)), np.zeros(1, np.int32))
    assert np.array_equal(a[:, :64], b[:64].T) and np.array_equal(out, a.astype(np.float64) @ b)


def test_tma_loads_what_the_program_has_stored(build, rng):
    run_after_own_store(build, rng)


@pytest.mark.parametrize("device", ["sim"])
def test_that_needs_its_fence(build, rng, device, monkeypatch):
    class OnlyShared(Hazards):
        def __init__(self, kernel):
            super().__init__(kernel)
            self.engine_spaces -= {"global"}

    monkeypatch.setattr(barriers, "Hazards", OnlyShared)
    with pytest.raises(KernelFault, match=r"bulk load .* needs a `fence.proxy.async`"):
        run_after_own_store(build, rng)


@pytest.mark.parametrize(("before", "fences"), [("pass", 0), ("atomic_add(flag[0], 1)", 1)])
def test_tma_loads_after_an_acquire_are_fenced_once(before, fences, write, tmp_path):
    text = LOOP.format(f"while {before} < 1:\n        pass" if fences else before)
    with mock.patch.object(search, "cheapest", by_own_tma):
        manifest = tkc.compile(write(text), sm=90, out_dir=tmp_path, fast_only=True)
    ptx = manifest.with_suffix(".sm_90.ptx").read_text()
    assert ptx[: ptx.index("wgmma")].count("fence.proxy.async.global") == fences


@pytest.mark.parametrize(("row", "meets"), [("* 128", False), ("* 64", True)])
def test_tiles_that_are_the_same_or_apart_need_no_barrier(row, meets, write, tmp_path):
    source = f"""
    kernel k(a: f16[128, 64], b: f16[n, 64, 64], at: u8[n], out: f16[M, 64]):
        grid(1)
        options(num_warps=8)
        x = load(a[:, :])
        for i in range(n):
            m = load(at[i]).to(i32) {row}
            store(out[m : m + 128, :], dot(x, load(b[i, :, :])))
    """
    with mock.patch.object(search, "cheapest", lambda some: next(x for x in some if x.producer)):
        manifest = tkc.compile(write(source), sm=90, out_dir=tmp_path, fast_only=True, emit="ir")
    assert ("barrier(" in manifest.with_suffix(".sm_90.tkir").read_text()) == meets
