"""Very large tensors and very many launches, on a real GPU."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tkc

pytestmark = pytest.mark.gpu

SOURCE = """
kernel number(x: i8[n: i64]):
    grid(cdiv(n, 4096))
    i = program_id(0) * 4096
    store(x[i : i + 4096], ((i + arange(0, 4096)) % 127 + 1).to(i8))

kernel number_rows(x: i8[m, n]):
    grid(m, cdiv(n, 4096))
    row, j = program_id(0), program_id(1) * 4096
    store(x[row, j : j + 4096], ((row.to(i64) * n + j + arange(0, 4096)) % 127 + 1).to(i8))
"""
COUNT = """
kernel count(total: i32[1], step: i32):
    grid(1)
    atomic_add(total.ptr, step)
"""
MIB = 1 << 20


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("endurance")
    (folder / "k.tk").write_text(SOURCE)
    return tkc.compile(folder / "k.tk", sm="native", out_dir=folder)


@pytest.mark.parametrize("kernel", ["number", "number_rows"])
@pytest.mark.parametrize("offset", [0, 1], ids=["aligned", "misaligned"])
def test_more_than_two_to_the_31_elements_are_all_written(manifest, torch, kernel, offset):
    rows, columns = 4200, 127 * 4096  # the pattern repeats every 127, which 2**31 and 2**32 do not
    room = torch.zeros(rows * columns + 2, dtype=torch.int8, device="cuda")
    x = room[offset:][: rows * columns]
    assert len(x) > 2**31
    tkc.load(manifest)[kernel](x if kernel == "number" else x.view(rows, columns))
    pattern = torch.arange(1, 128, dtype=torch.int8, device="cuda")
    assert (x.view(-1, 127) == pattern).all()
    assert not room[:offset].any() and not room[offset + len(x) :].any()


def test_launches_loads_and_unloads_leak_nothing(write, tmp_path, torch):
    """The free memory is the whole GPU's, so nothing else may be using it."""
    manifest = tkc.compile(write(COUNT), sm="native", out_dir=tmp_path)
    totals = torch.zeros(110_000, dtype=torch.int32, device="cuda")
    views = totals.split(1)

    def load_launch_and_drop(first):
        count = tkc.load(manifest).count
        for index in range(first, first + 100):
            count(views[index], index)

    def used_after(threads, start, stop):
        list(threads.map(load_launch_and_drop, range(start, stop, 100)))
        torch.cuda.synchronize()
        gc.collect()
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        return (
            pages * os.sysconf("SC_PAGE_SIZE"),
            -torch.cuda.mem_get_info()[0],
            len(gc.get_objects()),
        )

    with ThreadPoolExecutor(8) as threads:
        before = used_after(threads, 0, 10_000)  # allocators and the driver's queues fill up
        after = used_after(threads, 10_000, 110_000)
    host, device, objects = (new - old for old, new in zip(before, after, strict=True))
    print(f"growth: {host} bytes on the host, {device} on the GPU, and {objects} objects")
    assert host < 4 * MIB and device <= 0 and objects < 500
    assert totals.tolist() == list(range(110_000))
