"""Very large tensors and very many launches, on a real GPU."""

import ctypes
import gc
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from artifact.c_harness import Launcher, build_launcher

import tkc
from tkc.runtime.driver import open_driver

pytestmark = pytest.mark.gpu
alone_on_the_gpu = pytest.mark.skipif(
    int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")) > 1,
    reason="other workers' use of the GPU would count as a leak; pass `-n 0`",
)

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
kernel count(totals: i32[n], index: i32):
    grid(1)
    atomic_add(totals.ptr + index, 1)
"""
# The loop is in C, so that the threads are in the launcher at the same time.
COUNT_IN_C = """
int kernel_count_some(void *totals, int32_t n, int32_t first, int32_t step) {
    const tkc_tensor tensor = {totals, TKC_I32, 1, {n}, {1}};
    int status = 0;
    for (int32_t i = first; i < n && !status; i += step) status = kernel_count(NULL, &tensor, i);
    return status;
}
"""
THREADS, LAUNCHES_PER_LOAD = 8, 100
WARMING_LOADS, ALL_LOADS = 104, 1104  # the first fill the allocators and the driver's queues
# Under one object or one kilobyte for each load. Resident bytes move by whole huge pages, and are
# there for what bypasses `malloc`.
MOST_GROWTH = {"GPU bytes": 0, "objects": 900, "malloc bytes": 10**6, "resident bytes": 16 << 20}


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


class MallocInfo(ctypes.Structure):
    NAMES = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = tuple((name, ctypes.c_size_t) for name in NAMES.split())


def memory_in_use():
    """The GPU's figure is the whole GPU's, so no other process may be using it."""
    gpu, libc = open_driver().gpu(0), ctypes.CDLL(None)
    gpu.synchronize(0)
    with gpu.current():
        free = gpu.driver.call("cuMemGetInfo")
    gc.collect()
    sys._clear_type_cache()  # it keeps the names that were looked up last
    libc.malloc_trim(0)
    libc.mallinfo2.restype = MallocInfo
    heap, pages = libc.mallinfo2(), int(Path("/proc/self/statm").read_text().split()[1])
    return {
        "GPU bytes": -free,
        "resident bytes": pages * os.sysconf("SC_PAGE_SIZE"),
        "malloc bytes": heap.uordblks + heap.hblkhd,
        "objects": sys.getallocatedblocks(),
    }


def check_for_leaks(run):
    """`run(loads)` makes each load in a range, with its launches."""
    used = []
    for loads in range(WARMING_LOADS), range(WARMING_LOADS, ALL_LOADS):
        start = time.perf_counter()
        run(loads)
        used.append(memory_in_use())
        print(f"{len(loads)} loads took {time.perf_counter() - start:.1f} s", flush=True)
    growth = {name: used[1][name] - used[0][name] for name in MOST_GROWTH}
    print("growth:", growth, flush=True)
    assert all(growth[name] <= most for name, most in MOST_GROWTH.items()), growth


@pytest.fixture
def on_every_thread():
    """Call `work(thread)` on all the threads at once. They are the same threads each time."""
    start = threading.Barrier(THREADS)

    def together(work, thread):
        start.wait()
        return work(thread)

    with ThreadPoolExecutor(THREADS) as pool:
        yield lambda work: list(pool.map(together, [work] * THREADS, range(THREADS)))


@alone_on_the_gpu
def test_c_launches_loads_and_unloads_leak_nothing(write, tmp_path, on_every_thread):
    """Each load and unload reaches the driver. The launching threads have no context."""
    manifest = tkc.compile(write(COUNT), sm="native", emit="c", out_dir=tmp_path)
    source = manifest.with_suffix(".c")
    source.write_text(source.read_text() + COUNT_IN_C)
    c = Launcher(build_launcher(source), manifest.with_suffix(".h"))
    gpu, totals = open_driver().gpu(0), np.zeros(LAUNCHES_PER_LOAD, np.int32)

    def launch(thread):
        return c("count_some", ctypes.c_void_p(memory), len(totals), thread, THREADS)

    def run(loads):
        for _ in loads:
            assert c("load") == (0, "")
            assert on_every_thread(launch) == [(0, "")] * THREADS
            gpu.synchronize(0)
            assert c("unload") == (0, "")

    with gpu.allocation(totals.nbytes) as memory:
        gpu.upload(memory, totals.ctypes.data, totals.nbytes, 0)
        check_for_leaks(run)
        gpu.download(totals.ctypes.data, memory, totals.nbytes, 0)
    assert (totals == ALL_LOADS).all()


@alone_on_the_gpu
def test_python_launches_and_loads_leak_nothing(write, tmp_path, torch, on_every_thread):
    """Each load is dropped. Python never unloads, so all of them must share one module."""
    manifest = tkc.compile(write(COUNT), sm="native", emit="cubin", out_dir=tmp_path)
    totals = torch.zeros(ALL_LOADS, LAUNCHES_PER_LOAD, dtype=torch.int32, device="cuda")
    rows, gpu = totals.unbind(), open_driver().gpu(0)

    def load_launch_and_drop(row):
        count = tkc.load(manifest).count
        # Few go without a context: each takes four driver calls, and gives up the GIL at each.
        for index in range(2):
            count(row, index)
        with gpu.current():
            for index in range(2, LAUNCHES_PER_LOAD):
                count(row, index)

    def run(loads):
        on_every_thread(lambda n: [load_launch_and_drop(rows[load]) for load in loads[n::THREADS]])

    check_for_leaks(run)
    assert (totals.cpu().numpy() == 1).all()
