"""Ops on arrays that lie on a GPU: repeated, on streams, in threads, and in the caller's graph."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ops import random_ops

import tkc

pytestmark = pytest.mark.gpu
torch = pytest.importorskip("torch")
SEEDS = range(6)
CHAIN = """
op chain(x: f16[n, n], count: i32, k: i32) -> f16[n, n]:
    y = mixed(x, x, 0)
    for i in range(count):
        y = mixed(x, y, k)
    return y
"""


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    path = tmp_path_factory.mktemp("gpu") / "ops.tk"
    path.write_text(random_ops.source(SEEDS) + CHAIN)
    names = ["chain", *(f"op_{seed}" for seed in SEEDS)]
    return tkc.compile(path, sm="native", kernels=names, out_dir=path.parent)


def digits(*shape):
    return torch.randint(0, 8, shape, device="cuda").half()


def chained(x, count, k):
    return x * (1 + count * k) % 8


def test_repeated_calls_on_new_arrays_are_right(manifest, rng):
    kernels = tkc.load(manifest)
    for seed in SEEDS:
        x, w = (rng.integers(0, 8, (*n, 128, 128)).astype(np.float16) for n in ((), (3,)))
        inputs = [[torch.tensor(each, device="cuda") for each in (x, w)] for _ in range(40)]
        results = [kernels[f"op_{seed}"](*each, 2 + n % 2) for n, each in enumerate(inputs)]
        wanted = [random_ops.expected(seed, x.copy(), w, n) for n in (2, 3)]
        for n, found in enumerate(results):
            assert all(map(np.array_equal, (each.cpu() for each in found), wanted[n % 2]))


def test_a_repeated_call_keeps_its_clusters(write, tmp_path):
    source = """
    kernel spread(x: f32[4], out: f32[4]):
        grid(4)
        options(cluster=4)
        store(out[program_id(0)], cluster_sum(load(x[program_id(0)])) + program_id(0))

    op thrice(x: f32[4]) -> f32[4]:
        a, b, out = empty_like(x), empty_like(x), empty_like(x)
        spread(x, a); spread(a, b); spread(b, out)
        return out
    """
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("this GPU has no clusters")
    thrice = tkc.load(tkc.compile(write(source), sm="native", out_dir=tmp_path)).thrice
    inputs = torch.arange(80.0, device="cuda").view(20, 4)
    results = torch.stack([thrice(x) for x in inputs])
    assert torch.equal(results, 16 * inputs.sum(1, keepdim=True) + 30 + inputs[0])


def test_a_queued_call_keeps_its_own_arguments(manifest):
    chain, x = tkc.load(manifest).chain, digits(2048, 2048)
    torch.cuda._sleep(100_000_000)
    results = [chain(x, 5, k % 4) for k in range(40)]
    del chain
    gc.collect()
    assert all(torch.equal(y, chained(x, 5, k % 4)) for k, y in enumerate(results))


def test_threads_and_streams(manifest):
    chain, x = tkc.load(manifest).chain, digits(512, 512)
    streams = [torch.cuda.Stream() for _ in range(2)] + [torch.cuda.default_stream()]
    torch.cuda.synchronize()

    def work(n):
        results = [chain(x, 7, (n + i) % 4, stream=streams[n % 3]) for i in range(60)]
        torch.cuda.synchronize()
        return all(torch.equal(y, chained(x, 7, (n + i) % 4)) for i, y in enumerate(results))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(6)))


def test_in_the_callers_graph_and_beside_it(manifest):
    (chain, beside), x = (tkc.load(manifest).chain for _ in range(2)), digits(256, 256)
    stream, other, graph = torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    for op, where in [(chain, stream)] * 12 + [(beside, other)] * 2:
        op(x, 5, 1, stream=where)
    with torch.cuda.stream(stream):
        graph.capture_begin()  # `torch.cuda.graph` would free the memory that `beside` needs
        y = chain(chain(x, 5, 1), 5, 2)
        for _ in range(12):  # which builds a graph of its own, and then destroys it
            beside(x, 5, 1, stream=other)
        del beside, op
        gc.collect()
        graph.capture_end()
    for _ in range(3):
        x.copy_(digits(256, 256))
        graph.replay()
        assert torch.equal(y, chained(chained(x, 5, 1), 5, 2))


def test_cupy_gives_the_results_and_the_workspace(manifest):
    cupy, chain = pytest.importorskip("cupy"), tkc.load(manifest).chain
    x, stream = digits(256, 256), cupy.cuda.Stream(non_blocking=True)
    torch.cuda.synchronize()
    results = [chain(cupy.from_dlpack(x), 5, k % 4, stream=stream) for k in range(12)]
    with stream:
        results += [chain(cupy.asarray(x.cpu().numpy()), 5, k % 4) for k in range(12)]
    stream.synchronize()
    for k, y in enumerate(results):
        assert np.array_equal(y.get(), chained(x, 5, k % 4).cpu())
