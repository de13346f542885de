"""An op's stubs and graphs must make just the launches that the long way does."""

import gc
import itertools
import random
import types

import pytest
from ops import random_ops
from runtime.stand_ins import TORCH, Tensor

import tkc
from tkc.artifact.manifest import ELEMENT_BYTES, TensorMap
from tkc.artifact.reader import read_artifact
from tkc.runtime.driver import open_driver
from tkc.runtime.stub.bodies import BodyStub

SEEDS = range(8)
OPS = """
kernel put[D: (4, 8)](x: f32[D], p: *f32, value: f32, count: i32):
    grid(count)
    store(x[:], value + load(p))

op odd_ends(x: f32[n], p: *f32, value: f16, count: i8, at: i32 = 0) -> f32[4]:
    out = empty((4,), f32)
    for i in range(3):
        put(x[at : at + 4 + count % 2 * 4], p, value, count - i)
    put(out, x[1:], -0.0, 1)
    return out

op aligned_put(out: f32[4], z: f32[8]):
    require(z.ptr % 32 == 0)
    put(out, z, 1.0, 1)

op by_address(x: f32[8], y: f32[8], which: i32) -> f32[4]:
    out, z = empty((4,), f32), x if which else y
    for i in range(which - 1):
        z = empty((8,), f32)
    aligned_put(out, z)
    return out

op through_workspace(p: *f32):
    put(empty((4,), f32), p, 1.0, 1)

op chain(x: f16[n, n], count: i32, k: i32) -> f16[n, n]:
    for i in range(count):
        x = mixed(x, x, k if i == 1 else 0)
    return x
"""


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    path = tmp_path_factory.mktemp("stubs") / "ops.tk"
    path.write_text(random_ops.source(SEEDS) + OPS)
    names = [
        "odd_ends",
        "by_address",
        "through_workspace",
        "chain",
        *(f"op_{seed}" for seed in SEEDS),
    ]
    return tkc.compile(path, sm=90, kernels=names, emit="ptx", out_dir=path.parent)


@pytest.fixture
def machine(install, manifest, monkeypatch):
    """Its PyTorch allocates at the same addresses in each call, plus `drift`."""
    driver = install(90, version=13000)
    sizes = ELEMENT_BYTES | {"ptr": 8}
    driver.sizes = {
        entry.symbol: [128 if isinstance(x, TensorMap) else sizes[x.type] for x in entry.args]
        for entry in read_artifact(manifest).manifest.functions
    }
    machine = types.SimpleNamespace(driver=driver, drift=0, made=[])

    def empty(*shape, dtype, device):
        address = (len(machine.made) + 1 << 32) + machine.drift
        machine.made.append(Tensor(*shape, dtype=dtype, address=address))
        return machine.made[-1]

    def outcome(op, *args, **named):
        driver.launches.clear()
        machine.made.clear()
        try:
            results = op(*args, **named)
        except tkc.LaunchError as error:
            assert not driver.launches
            return str(error)
        results = results if isinstance(results, tuple) else (results,)
        launches = [vars(launch) | {"addresses": None} for launch in driver.launches]
        return launches, [(x.shape, x.dtype, x.address) for x in (*results, *machine.made)]

    def slowly(op, *args, **named):
        with monkeypatch.context() as patch:
            patch.setattr(BodyStub, "calls", lambda *_: None)
            patch.setattr(op, "_learn", lambda *_: None)
            return outcome(op, *args, **named)

    for name in "float16", "float32", "uint8":
        monkeypatch.setattr(TORCH, name, name, raising=False)
    monkeypatch.setattr(TORCH, "empty", empty, raising=False)
    machine.outcome, machine.slowly = outcome, slowly
    with open_driver().gpu(0).current():
        yield machine


def count_long_ways(op, monkeypatch):
    calls, long_way = [], op._call
    monkeypatch.setattr(op, "_call", lambda *args: calls.append(args) or long_way(*args))
    return calls


def test_random_ops_agree_with_the_long_way(machine, manifest, monkeypatch):
    quick, slow, rng, refused = tkc.load(manifest), tkc.load(manifest), random.Random(0), 0
    for seed in SEEDS:
        op, refusals = quick[f"op_{seed}"], 0
        long_ways = count_long_ways(op, monkeypatch)
        for _ in range(45):
            size, machine.drift = rng.choice([64, 64, 64, 128, 5, 1]), rng.choice([0, 512])
            place = rng.choice([1 << 20] * 5 + [1 << 21, (1 << 20) + 2, (1 << 24) + 2, 4097])
            x = Tensor(size, size, dtype="float16", address=place)
            w = Tensor(3, size, size, dtype="float16", address=1 << 24)
            n = rng.choice([1, 1, 1, 2, 3, -1])
            wanted = machine.slowly(slow[f"op_{seed}"], x, w, n)
            assert machine.outcome(op, x, w, n) == wanted
            refusals += isinstance(wanted, str)
        assert len(long_ways) <= refusals + 1
        refused += refusals
    assert refused > 5 and machine.driver.graph_launches > 20 and machine.driver.updates > 20


def test_so_do_pointers_floats_generics_and_empty_grids(machine, manifest):
    quick, slow, seen = tkc.load(manifest).odd_ends, tkc.load(manifest).odd_ends, set()
    pointers = Tensor(4, address=1 << 21), Tensor(4, address=(1 << 20) + 20), 4096, 4098
    values, counts = (0.0, -0.0, 0.1, 1, 7e4), (2, 3, 4, 1, 200)
    for p, value, count, at in itertools.product(pointers, values, counts, (0, 4, 20)):
        call = Tensor(16, address=1 << 20), p, value, count
        wanted = machine.slowly(slow, *call, at=at)
        assert machine.outcome(quick, *call, at=at) == wanted
        seen.add("refused" if isinstance(wanted, str) else len(wanted[0]))
    assert seen == {"refused", 3, 4}


def test_so_does_a_body_that_reads_an_address(machine, manifest):
    quick, slow, refused = tkc.load(manifest).by_address, tkc.load(manifest).by_address, 0
    for which, first, second in itertools.product(range(3), (4096, 4112), (8192, 8208)):
        call = Tensor(8, address=first), Tensor(8, address=second), which
        wanted = machine.slowly(slow, *call)
        assert machine.outcome(quick, *call) == wanted
        refused += isinstance(wanted, str)
    assert refused == 4


@pytest.mark.parametrize("overlap", [True, False])
def test_a_graph_changes_only_the_launches_that_differ(machine, manifest, overlap):
    op, driver = tkc.load(manifest, overlap=overlap).chain, machine.driver
    for k in range(100, 120):
        launches, _ = machine.outcome(op, Tensor(8, 8, dtype="float16"), 10, k)
        assert [each["overlaps"] for each in launches] == [False] + [overlap] * 10
        assert k.to_bytes(4, "little") in launches[1]["params"]
    assert driver.updates + 1 == driver.graph_launches > 10


def test_a_capture_and_another_context_get_plain_launches(machine, manifest):
    op, driver, x = tkc.load(manifest).chain, machine.driver, Tensor(8, 8, dtype="float16")
    for _ in range(10):
        wanted = machine.outcome(op, x, 5, 0)
    before, driver.capturing = driver.graph_launches, {700}
    assert machine.outcome(op, x, 5, 0) == wanted
    driver.capturing, context = set(), driver.stack.pop()
    assert machine.outcome(op, x, 5, 0) == wanted
    driver.stack.append(context)
    assert driver.graph_launches == before > 0


def test_graphs_are_few_and_end_with_their_op(machine, manifest, monkeypatch):
    op, driver, x = tkc.load(manifest).chain, machine.driver, Tensor(8, 8, dtype="float16")
    for stream in range(1, 100):
        monkeypatch.setattr(TORCH._C, "_cuda_getCurrentRawStream", lambda _, own=stream: own)
        for _ in range(9):
            launches, _ = machine.outcome(op, x, 2, 0, stream=stream)
            assert {each["stream"] for each in launches} == {stream}
    assert driver.graph_launches == 99 and 0 < len(driver.graphs) < 2 * 65
    del op
    gc.collect()
    assert not driver.graphs


def test_an_op_launches_though_there_is_no_memory_for_a_graph(machine, manifest, monkeypatch):
    monkeypatch.setattr(machine.driver, "_add_edge", lambda *_: 2)  # CUDA_ERROR_OUT_OF_MEMORY
    op, x = tkc.load(manifest).chain, Tensor(8, 8, dtype="float16")
    assert {len(machine.outcome(op, x, 5, 0)[0]) for _ in range(20)} == {6}
    gc.collect()
    assert not machine.driver.graphs


def test_a_call_with_only_raw_addresses_has_its_workspace_on_the_gpu(machine, manifest):
    driver, inside = machine.driver, []
    driver.body = lambda launch: inside.append(
        int.from_bytes(launch.params[0], "little") in driver.allocations
    )
    tkc.load(manifest).through_workspace(4096)
    assert inside == [True]


def test_steps_too_deep_for_python_go_the_long_way(machine, write, tmp_path):
    loops = "".join(f"{'    ' * depth}for i{depth} in range(n):\n" for depth in range(1, 23))
    kernel = "kernel k(x: f32[1]):\n    grid(1)\n    store(x[0], 1.0)\n"
    source = write(f"{kernel}op deep(x: f32[1], n: i32):\n{loops}{'    ' * 23}k(x)\n")
    deep = tkc.load(tkc.compile(source, sm=90, emit="ptx", out_dir=tmp_path)).deep
    machine.driver.sizes = [8]
    for _ in range(3):
        deep(Tensor(1), 1)
    assert len(machine.driver.launches) == 3
