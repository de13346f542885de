"""Ops as C functions: the launches of the Python call, byte for byte, or else its message."""

import ctypes
import itertools
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from artifact.c_harness import (
    ARTIFACT_ERROR,
    DEVICE_ERROR,
    DTYPE,
    LAUNCH_ERROR,
    STRICT,
    Launcher,
    OpPlan,
    Plan,
    StandIn,
    Target,
    Tensor,
    build_launcher,
    build_with_stand_in,
    run,
)
from artifact.test_c_agreement import SIZES, Arguments, Recorder, comparable, for_c, outcome
from ops import random_ops
from ops.test_ops import PARTS, POWERS

import tkc
from tkc.artifact.reader import read_artifact
from tkc.runtime.driver import open_driver
from tkc.runtime.kernels import Kernels

SEEDS = range(5)
OPS = r"""
from parts import add_to, narrow, poke, scale, tag, times

kernel numbers(p: *f32 | None, small: i8, large: u64, half: f16, on: bool):
    grid(1)
    if p is not None:
        store(p, small.to(f32) + large.to(f32) + half.to(f32) + on.to(f32))

kernel spread(x: f32[n], parts: f32[NUM_SMS]):
    grid(NUM_SMS)
    store(parts[program_id(0)], load(x[program_id(0)]))

op picked(x: f32[B, H, 12], i: i32) -> f32[H - 1, 3, 4]:
    heads = reshape(x[i, 1:], (-1, 4, 3))
    out = empty((H - 1, 12), f32)
    for h in range(H - 1):
        scale(heads[h].T, out[h].reshape(3, 4), 1.0)
    return reshape(out, H - 1, 3, 4)

op either(x: f32[n, n], how: i32) -> f32[n, n]:
    a, b = times(x, 2), times(x, 3)
    return a if how == 0 else b if how == 1 else x.T

op turned(x: f32[a, b, c, d, 2], how: i32) -> f32[2, b, c, d, a]:
    if how == 1:
        assert False, how
    return x.permute(4, 1, 2, 3, 0)

op marks[SIGN: (False, True)](x: f32[2, n], bias: f32[n] | None, FIRST: const = 7):
    tag(x[0], bias, NEGATE=SIGN, WHICH=FIRST)
    tag(x[1], NEGATE=False)

variant marks(FIRST=9) if n == 8

op prefixes(x: f32[rows, cols], out: f32[cols, rows], step: i32):
    for i in range(cols - 1 if step < 0 else 0, -1 if step < 0 else cols, step):
        narrow(x[:, : i + 1], out[i])
    assert rows != 3, "not 100%s \"three\" */ ??/"

op passes(p: *f32, x: f32[n], a: i64, b: u64, value: f32, brief: bf16, tiny: f8e4m3):
    poke(p, brief)
    poke(x[1], tiny)
    numbers(x[2:], a // (n - 5), b + a * a, value, a & 1)
    numbers(None, 1, b, a % 100000, True)

op same[T: (f32, i32)](x: T[rows, cols], factor: T, workspace: i32) -> T[rows, cols]:
    out = empty_like(x)
    scale(x, out, factor, workspace)
    return out

op per_multiprocessor(x: f32[n], kept: f32[NUM_SMS]):
    spread(x, kept)
    spread(x, empty((NUM_SMS,), f32))
"""


class OpRecorder(Recorder):
    def prepare_sequence(self, arrays, *others):
        self.arrays = arrays
        return super().prepare_sequence(arrays, *others)

    def run(self, launch):
        self.overlaps += launch.overlaps
        super().run(launch)


class Both:
    """One artifact in Python and in C, each with a device that only records."""

    def __init__(self, manifest, *flags):
        self.manifest = found = read_artifact(manifest).manifest
        sizes = {x.symbol: [SIZES[each.type] for each in x.args] for x in found.functions}
        trap = ["-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]
        library = build_with_stand_in(manifest.with_suffix(".c"), *trap, *flags)
        self.c, self.device = Launcher(library, manifest.with_suffix(".h")), OpRecorder()
        self.driver = StandIn(self.c.library, sizes.get)
        self.python = Kernels(found.kernels, self.device, found.ops, found.callees)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("STAND_IN", str(library))
            assert self.c("load") == (0, "")

    def compare(self, name, *arguments, **generics):
        """Call and plan with both. Give what became of the call."""
        op, device, driver = self.python[name], self.device, self.driver
        device.launches, device.arrays, device.overlaps, driver.state.overlaps = [], {}, 0, 0
        driver.launches.clear()
        planned, refusal = outcome(op.plan, *arguments, **generics)
        plan, results = OpPlan(), [Tensor() for _ in op.spec.results]
        status, message = self.c(f"{name}_plan", plan, *arguments, *results, *for_c(generics))
        assert (status, comparable(message)) == (bool(refusal), comparable(refusal))
        if planned:
            assert tuple(tuple(x.shape[: x.rank]) for x in results) == planned.results
            assert plan.workspace_bytes == planned.workspace_bytes
            assert plan.launch_count == len(planned.launches)
            constants = plan.constants[: plan.constant_count]
            assert {x.name.decode(): x.value for x in constants} == planned.constants

        _, refusal = outcome(op, *arguments, **generics)
        addresses = {name: array.address for name, array in device.arrays.items()}
        for position, (result, spec) in enumerate(zip(results, op.spec.results, strict=True)):
            result.data = addresses.pop(spec.name, 2**50 + position * 2**40)
        own = {parameter.name for parameter in op.spec.params}
        workspace = next((x for name, x in addresses.items() if name not in own), 2**51)
        status, message = self.c(name, None, *arguments, *results, *for_c(generics), workspace)
        assert (status, comparable(message)) == (bool(refusal), comparable(refusal))
        assert driver.launches == device.launches and driver.state.overlaps == device.overlaps
        return "refused" if refusal else "launched"


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c_ops")
    (folder / "parts.tk").write_text(PARTS)
    (folder / "ops.tk").write_text(OPS + POWERS)
    return tkc.compile(folder / "ops.tk", sm=90, emit="c", out_dir=folder)


@pytest.fixture(scope="module")
def both(manifest):
    return Both(manifest)


@pytest.fixture(scope="module")
def random_manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c_random_ops")
    (folder / "drawn.tk").write_text(random_ops.source(SEEDS))
    names = [f"op_{seed}" for seed in SEEDS]
    return tkc.compile(folder / "drawn.tk", sm=90, emit="c", kernels=names, out_dir=folder)


class OpArguments(Arguments):
    def matrix(self, *extents):
        return self.arrays(
            ("f32", [self.choice([0, 1, 2, 3, 70]) if x is None else x for x in extents])
        )

    def powers(self):
        return [*self.matrix(None, None), self.choice([-1, 0, 1, 2, 5, 10**6 + 1])], {}

    def picked(self):
        shape = [2, self.choice([0, 1, 2, 4]), 12]
        return [self.array("f32", shape), self.choice([-1, 0, 0, 1, 1, 2])], {}

    def either(self):
        return [*self.matrix(*[self.randrange(4)] * 2), self.randrange(3)], {}

    def turned(self):
        return [*self.matrix(*[self.randrange(4) for _ in range(4)], 2), self.randrange(3)], {}

    def marks(self):
        n = self.choice([4, 5, 8])
        arrays = self.arrays(("f32", [2, n]), self.choice([None, ("f32", [n])]))
        return arrays, {"SIGN": self.random() < 0.5}

    def prefixes(self):
        rows, cols = self.randrange(4), self.choice([0, 5, 16, 17])
        arrays = self.arrays(("f32", [rows, cols]), ("f32", [cols, rows]))
        return [*arrays, self.choice([-2, -1, 0, 1, 3])], {}

    def passes(self):
        x = self.array("f32", [self.choice([1, 2, 3, 4, 5, 6, 9])])
        reals = self.real(-20, 17), self.real(-136, 127), self.real(-11, 8)
        return [2**45, x, self.integer("i64"), self.integer("u64"), *reals], {}

    def same(self):
        element = self.choice(["f32", "i32"])
        factor = self.real(-9, 9) if element == "f32" else self.integer("i32")
        return [*self.arrays((element, [2, 5])), factor, self.integer("i32")], {}


@pytest.mark.parametrize(
    "name", ["powers", "picked", "either", "turned", "marks", "prefixes", "passes", "same"]
)
def test_calls_and_plans_agree(both, name):
    generate, seen = getattr(OpArguments(name), name), Counter()
    for _ in range(120):
        arguments, generics = generate()
        seen[both.compare(name, *arguments, **generics)] += 1
    assert min(seen["refused"], seen["launched"]) > 6, seen


@pytest.mark.parametrize("flags", [[], ["-DTKC_REMEMBERED_LAUNCHES=0"]], ids=["roomy", "cramped"])
def test_random_ops_agree(random_manifest, flags):
    both, arrays, overlaps = Both(random_manifest, *flags), Arguments(0), 0
    for seed, size, n in itertools.product(SEEDS, [64, 128, 70], range(3)):
        x = arrays.view("f16", [size, size], [size, 1], 2**40)
        w = arrays.view("f16", [3, size, size], [size * size, size, 1], 2**41)
        assert both.compare(f"op_{seed}", x, w, n) == "launched"
        overlaps += both.device.overlaps
    assert overlaps > 100 and both.driver.state.encodings > 20


def tensor(address, *shape, element="f32"):
    strides = itertools.accumulate(shape[:0:-1], lambda a, b: a * b, initial=1)
    return Tensor(address, DTYPE[element], len(shape), shape, tuple(strides)[::-1])


@pytest.mark.parametrize(
    ("second", "workspace", "message"),
    [
        (None, 2**43, "the argument `result_1` is missing"),
        (tensor(2**42, 2, 64, element="i32"), 2**43, "`result_1` must hold `f32`, but holds `i32`"),
        (tensor(2**42, 128), 2**43, "`result_1` must have rank 2"),
        (tensor(2**42, 3, 64), 2**43, "`result_1` must have the shape [2, 64]"),
        (tensor(0, 2, 64), 2**43, "`result_1` is not empty, but its `data` is NULL"),
        (tensor(2**42 + 2, 2, 64), 2**43, "`result_1` must be aligned to 4 bytes"),
        (
            Tensor(2**42, DTYPE["f32"], 2, (2, 64), (72, 1)),
            2**43,
            "`result_1` is a result, so it must be dense",
        ),
        (tensor(2**40, 2, 64), 2**43, "`result_1` is a result, so it must not overlap `x`"),
        (
            tensor(2**41 + 508, 2, 64),
            2**43,
            "`result_1` is a result, so it must not overlap `result_0`",
        ),
        (tensor(2**42, 2, 64), None, "it needs a workspace of 1536 bytes, but is given NULL"),
        (tensor(2**42, 2, 64), 2**43 + 128, "its workspace must be aligned to 256 bytes"),
        (tensor(2**42, 2, 64), 2**42 - 1280, "its workspace, of 1536 bytes, overlaps `result_1`"),
        (tensor(2**42, 2, 64), 2**40 + 256, "its workspace, of 1536 bytes, overlaps `x`"),
    ],
)
def test_results_and_the_workspace_are_checked(both, second, workspace, message):
    x, first = tensor(2**40, 2, 64), tensor(2**41, 2, 64)
    assert both.c("powers", None, x, 4, first, tensor(2**41 + 512, 2, 64), 2**41 - 1536) == (0, "")
    both.driver.launches.clear()
    status, found = both.c("powers", None, x, 4, first, second, workspace)
    assert status == LAUNCH_ERROR and found.startswith(f"cannot launch `powers`: {message}")
    assert not both.driver.launches


@pytest.mark.parametrize(
    ("version", "flags", "overlaps"),
    [(12030, [], True), (12020, [], False), (12030, ["-DTKC_OVERLAP=0"], False)],
)
def test_overlap_needs_a_driver_that_can_capture_it(random_manifest, version, flags, overlaps):
    both = Both(random_manifest, *flags)
    assert both.c("unload") == (0, "")
    both.driver.state.version = version
    arrays = tensor(2**40, 64, 64, element="f16"), tensor(2**41, 3, 64, 64, element="f16")
    results = [tensor(address, 64, 64, element="f16") for address in (2**42, 2**43)]
    assert both.c("op_0", None, *arrays, 1, *results, 2**44) == (0, "")
    state, encodings = both.driver.state, both.driver.state.encodings
    assert state.overlaps == (state.launches - 1 if overlaps else 0)
    assert both.c("op_0", None, *arrays, 1, *results, 2**44) == (0, "")
    assert state.encodings == encodings > 0


def test_threads_share_the_table_of_launches(manifest):
    both = Both(manifest, "-DTKC_REMEMBERED_LAUNCHES=8")
    by_thread = {}

    def record(symbol, numbers, stream, arguments):
        by_thread[stream].append((symbol, ctypes.string_at(arguments[0], 8)))

    both.driver.observe(record)

    def call(stream, address):
        by_thread[stream] = []
        tensors = [tensor(address + i * 2**30, 2, 64) for i in range(3)]
        assert both.c("powers", stream, tensors[0], 9, *tensors[1:], address - 2**30) == (0, "")
        return by_thread[stream]

    expected = {address: call(1, address) for address in (2**40, 2**41, 2**42)}

    def work(stream):
        addresses = random.Random(stream).choices(list(expected), k=40)
        return all(call(stream, address) == expected[address] for address in addresses)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(1, 7)))


def test_plans_answer_for_a_stated_target_with_no_driver(manifest):
    library = build_launcher(manifest.with_suffix(".c"), '-DTKC_DRIVER_LIBRARY="/no/driver"')
    c, x, kept = Launcher(library, manifest.with_suffix(".h")), tensor(256, 500), Tensor()
    plan, kernel_plan = OpPlan(), Plan()
    assert c("per_multiprocessor_plan", plan, x, kept)[0] == DEVICE_ERROR
    for count in 132, 7:
        assert c("set_target", Target(90, count, 227 * 1024)) == (0, "")
        assert c("per_multiprocessor_plan", plan, x, kept) == (0, "")
        assert (plan.workspace_bytes, plan.launch_count, kept.shape[0]) == (4 * count, 2, count)
        assert c("spread_plan", kernel_plan, x, None) == (0, "")
        assert tuple(kernel_plan.grid) == (count, 1, 1)
    kept.data = 4096
    assert c("per_multiprocessor", None, x, kept, 8192)[0] == DEVICE_ERROR
    with ThreadPoolExecutor(1) as other:
        assert other.submit(c, "spread_plan", None, x, None).result()[0] == DEVICE_ERROR

    status, message = c("set_target", Target(90, 0, 1))
    assert status == LAUNCH_ERROR and "must be positive, but are 90, 0 and 1" in message
    assert c("set_target", Target(80, 108, 163 * 1024)) == (0, "")
    message = "nothing compiled from `ops.tk` runs on the stated target, which is sm_80; there is "
    assert c("spread_plan", None, x, None) == (ARTIFACT_ERROR, message + "sm_90 cubin")
    assert c("set_target", None) == (0, "")
    assert c("spread_plan", None, x, None)[0] == DEVICE_ERROR


def test_it_builds_as_optimised_cpp(random_manifest, tmp_path):
    source = random_manifest.with_suffix(".c")
    run("g++", "-std=c++17", "-O2", "-pedantic", *STRICT, "-xc++", "-c", source, cwd=tmp_path)


@pytest.mark.gpu
def test_results_are_right_on_a_gpu_directly_and_from_a_graph(random_manifest, rng):
    if (gpu := open_driver().gpu(0)).sm != 90:
        pytest.skip("the ops are compiled for sm_90")
    c = Launcher(
        build_launcher(random_manifest.with_suffix(".c")), random_manifest.with_suffix(".h")
    )
    cuda, room = ctypes.CDLL("libcuda.so.1"), 2**20
    stream, graph, ready = (ctypes.c_void_p() for _ in range(3))

    def through_a_graph(*call):
        assert cuda.cuStreamBeginCapture_v2(stream, 0) == 0
        outcome = c(*call)
        assert cuda.cuStreamEndCapture(stream, ctypes.byref(graph)) == 0
        assert cuda.cuGraphInstantiateWithFlags(ctypes.byref(ready), graph, ctypes.c_uint64()) == 0
        assert cuda.cuGraphLaunch(ready, stream) == 0
        return outcome

    with gpu.allocation(16 * room) as memory:
        assert cuda.cuStreamCreate(ctypes.byref(stream), 0) == 0
        *addresses, workspace = range(memory, memory + 5 * room, room)
        for seed, size, call in itertools.product(SEEDS, [256, 70], [through_a_graph, c]):
            x, w = (rng.integers(0, 3, (*n, size, size)).astype(np.float16) for n in ((), (3,)))
            arrays = x, w, np.full_like(x, -1), np.full_like(x, -1)
            for address, array in zip(addresses, arrays, strict=True):
                gpu.upload(address, array.ctypes.data, array.nbytes, 0)
            tensors = list(map(Tensor.like, arrays, addresses))
            assert call(f"op_{seed}", stream, *tensors[:2], 2, *tensors[2:], workspace) == (0, "")
            assert cuda.cuStreamSynchronize(stream) == 0
            for address, wanted in zip(
                addresses[2:], random_ops.expected(seed, x, w, 2), strict=True
            ):
                found = np.empty_like(x)
                gpu.download(found.ctypes.data, address, found.nbytes, 0)
                assert np.array_equal(found, wanted), (seed, size)
