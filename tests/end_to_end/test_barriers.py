"""A program's accesses take effect in order, and a loop has no barrier that it can do without."""

import numpy as np
import pytest

import tkc

SWEEP = """
kernel k(x: i32[2, n]):
    grid(2)
    row = program_id(0)
    first = load(x[row, 0])
    for i in range(0, n, {step}):
        j = i + arange(0, 512)
        p = x.ptr + row * x.strides[0]
        store({stored}, 3 * load({loaded}) + first)
"""
TILE, POINTERS = "x[row, i + {0} : i + {0} + 512]", "p + j + {0}, mask=j + {0} < n"


def sweep(form, step, shift):
    stored, _, mask = form.format(shift).partition(", mask")
    source = SWEEP.format(step=step, stored=stored, loaded=form.format(0))
    return source.replace("+ first)", f"+ first, mask{mask})") if mask else source


@pytest.mark.parametrize("form", [TILE, POINTERS], ids=["tile", "pointers"])
@pytest.mark.parametrize(("step", "shift"), [(512, 0), (512, 512), (512, 4), (256, 0), (4, 0)])
def test_a_sweep_in_place(form, step, shift, build, rng):
    x = rng.integers(0, 99, (2, 1200 if step > 4 else 80)).astype(np.int32)
    want = np.pad(x, ((0, 0), (0, 1024)))
    for i in range(0, x.shape[1], step):
        want[:, x.shape[1] :] = 0
        want[:, i + shift : i + shift + 512] = 3 * want[:, i : i + 512] + x[:, :1]
    build(sweep(form, step, shift)).k(x)
    assert np.array_equal(x, want[:, : x.shape[1]])


@pytest.mark.parametrize("form", [TILE, POINTERS], ids=["tile", "pointers"])
def test_a_sweep_by_whole_blocks_needs_only_the_barrier_before_it(form, write, tmp_path):
    source = write(sweep(form, 512, 0))
    manifest = tkc.compile(
        source, out_dir=tmp_path, fast_only=True, emit=["ir", "ptx"], num_stages=1
    )
    before, loop = manifest.with_suffix(".sm_80.tkir").read_text().split("for(")
    assert (before.count("barrier("), loop.count("barrier(")) == (1, 0)


def test_rows_that_move_with_an_outer_loop_are_still_ordered(build):
    source = """
    kernel k(x: *i32, n: i32, pitch: i32):
        grid(1)
        for row in range(n):
            p = x + row * pitch
            for i in range(0, 1024, 512):
                j = i + arange(0, 512)
                store(p + j, 2 * load(p + j) + row)
    """
    x = np.arange(1100, dtype=np.int32)
    want = x.copy()
    for row in range(3):
        want[36 * row :][:1024] = 2 * want[36 * row :][:1024] + row
    build(source).k(x, 3, 36)
    assert np.array_equal(x, want)


def test_a_loop_that_does_not_run_orders_nothing(build):
    source = """
    kernel k(x: i32[512], out: i32[512], n: i32):
        grid(1)
        store(x[:], arange(0, 512))
        for i in range(n):
            barrier()
        store(out[:], load(x[511 - arange(0, 512)]))
    """
    x, out = np.zeros((2, 512), np.int32)
    build(source).k(x, out, 0)
    assert out.tolist() == list(reversed(range(512)))
