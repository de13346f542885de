"""One C library for CUDA and OpenCL: on the CPU runtime for real, and on CUDA's stand-in."""

import ctypes
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from artifact.c_harness import (
    ARTIFACT_ERROR,
    DEVICE_ERROR,
    LAUNCH_ERROR,
    STRICT,
    Launcher,
    OpPlan,
    StandIn,
    Tensor,
    build_with_stand_in,
    run,
)

import tkc
from tkc.runtime.host_copies import aligned_empty
from tkc.runtime.opencl.api import FUNCTIONS, Cl, Status

CUDA, HIP, OPENCL = 1, 2, 3  # these are compiled into users' programs
QUEUE_PROPERTIES, OUT_OF_ORDER, CONTEXT_REFERENCES = 0x1093, 1, 0x1080
OK = 0, ""


@pytest.fixture(scope="module")
def built(manifest):
    return build_with_stand_in(manifest.with_suffix(".c"), '-DTKC_OPENCL_LIBRARY=getenv("OPENCL")')


@pytest.fixture
def fresh(manifest, built, processor, tmp_path, monkeypatch):
    """A copy of the library, which has never been called, on a machine with both drivers."""
    library = shutil.copy(built, tmp_path)
    monkeypatch.setenv("STAND_IN", library)
    monkeypatch.setenv("OPENCL", processor.library.name)
    return Launcher(library, manifest.with_suffix(".h"))


@pytest.fixture
def c(manifest, built, processor, monkeypatch):
    """The library on a machine with no GPU. It keeps what it has built."""
    monkeypatch.setenv("STAND_IN", "nowhere.so")
    monkeypatch.setenv("OPENCL", processor.library.name)
    return Launcher(built, manifest.with_suffix(".h"))


def driver_of(c):
    driver = ctypes.c_int32()
    assert c.library.kernels_driver(ctypes.byref(driver)) == 0
    return driver.value


def new_queue(processor, context=None, properties=0):
    listed = (ctypes.c_uint64 * 3)(QUEUE_PROPERTIES, properties, 0)
    place = context or processor.context, processor.handle
    return processor.library.create("clCreateCommandQueueWithProperties", *place, listed)


def thrice(c, x, stream=None):
    plan, layout = OpPlan(), Tensor()
    assert c("thrice_plan", plan, x, layout) == OK
    out = aligned_empty(tuple(layout.shape[:2]), x.dtype)
    workspace = aligned_empty((plan.workspace_bytes,), np.dtype(np.uint8))
    assert c("thrice", stream, x, out, workspace.ctypes.data) == OK
    return out, workspace


def test_kernels_and_ops_run_on_the_callers_memory(c, rng):
    x, y = rng.integers(-100, 100, (2, 5, 200)).astype(np.float32)
    wanted = 2 * x[::-1, ::2] + y[:, 1::2]
    assert c("axpy", None, x[::-1, ::2], y[:, 1::2], y[:, ::2], 2) == OK
    assert driver_of(c) == OPENCL and (y[:, ::2] == wanted).all()
    assert (thrice(c, x[:, ::2])[0] == 3 * x[:, ::2]).all()

    values = True, -100, 0.333251953125, 65535, -(2**52) - 1, -3.015625, 2.0**-140, 1 / 3
    assert c("scalars", None, (out := np.zeros(8)).ctypes.data, None, *values) == OK
    assert out.tolist() == list(values)

    places = np.zeros((2, 3, 4), np.int32)
    assert c("places", None, (ctypes.c_uint32 * 3)(4, 3, 2), places) == OK
    assert (places == np.fromfunction(lambda z, y, x: 100 * z + 10 * y + x, places.shape)).all()


def test_a_failed_assert_ends_an_op_and_spoils_nothing(c, capfd):
    x, then = np.array([[1], [5]], np.int32)
    status, message = c("count_down", None, x, then, None)
    assert status == DEVICE_ERROR and "an `assert` of `count_down` failed" in message
    assert c("positive", None, then) == OK and (x, then) == (0, 4)
    ctypes.CDLL(None).fflush(None)
    assert "x must be positive" in capfd.readouterr().out


def test_threads_launch_at_once(c):
    def work(number):
        x = np.full((4, 256), number, np.float32)[:, ::2]
        for _ in range(100):
            assert (thrice(c, x)[0] == 3 * number).all()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(8)))


def test_a_callers_queue_is_not_awaited_and_its_context_is_given_back(fresh, processor):
    library, device = processor.library, ctypes.byref(ctypes.c_void_p(processor.handle))
    context = library.create("clCreateContext", None, 1, device, None, None)
    queue, own = new_queue(processor, context), ctypes.CDLL(library.name)

    def references():
        count, size = ctypes.c_uint32(), ctypes.c_size_t(4)
        query = ctypes.c_void_p(context), CONTEXT_REFERENCES, size, ctypes.byref(count), None
        assert own.clGetContextInfo(*query) == 0
        return count.value

    before = references()
    own.clCreateUserEvent.restype = ctypes.c_void_p
    gate = ctypes.c_void_p(own.clCreateUserEvent(ctypes.c_void_p(context), None))
    assert not own.clEnqueueBarrierWithWaitList(ctypes.c_void_p(queue), 1, ctypes.byref(gate), None)
    out = np.zeros((1, 1, 2), np.int32)
    assert fresh("use", OPENCL, queue) == OK
    assert fresh("places", queue, (ctypes.c_uint32 * 3)(2, 1, 1), out) == OK and not out.any()
    assert not own.clSetUserEventStatus(gate, 0) and not own.clReleaseEvent(gate)
    processor.synchronize(queue)
    assert out.tolist() == [[[0, 1]]] and references() > before
    assert fresh("unload") == OK and references() == before
    assert fresh("places", None, (ctypes.c_uint32 * 3)(2, 1, 1), out := np.zeros_like(out)) == OK
    assert out.tolist() == [[[0, 1]]]


def test_an_op_refuses_a_queue_of_a_device_that_its_plan_is_not_for(c, processor):
    library, core, equally = processor.library, ctypes.c_void_p(), 0x1086
    parts = (ctypes.c_void_p * processor.num_sms)()
    split = ctypes.c_void_p(processor.handle), (ctypes.c_int64 * 3)(equally, 1, 0), len(parts)
    if ctypes.CDLL(library.name).clCreateSubDevices(*split, parts, None):
        pytest.skip("this CPU cannot be split into devices")
    core.value = parts[0]
    context = library.create("clCreateContext", None, 1, ctypes.byref(core), None, None)
    queue = library.create("clCreateCommandQueueWithProperties", context, core, None)
    x = np.ones((2, 64), np.float32)
    status, message = c("thrice", queue, x, np.empty_like(x), 4096)
    assert status == LAUNCH_ERROR and "its plan is for another device" in message
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(c, "use", OPENCL, queue).result() == OK
        out, _workspace = thread.submit(thrice, c, x, queue).result()
    processor.synchronize(queue)
    assert (out == 3).all()


def test_a_queue_that_is_out_of_order_is_refused(c, processor):
    x, queue = np.ones((2, 64), np.float32), new_queue(processor, properties=OUT_OF_ORDER)
    refusal = LAUNCH_ERROR, "the queue must run its commands in order"
    assert c("axpy", queue, x, x, x, 1) == c("use", OPENCL, queue) == refusal


def test_the_first_driver_with_a_fitting_device_is_taken_until_a_thread_names_another(fresh):
    cuda, out = StandIn(fresh.library, sizes=lambda symbol: []), np.zeros((1, 1, 2), np.int32)

    def launch():
        assert fresh("places", None, (ctypes.c_uint32 * 3)(2, 1, 1), out) == OK
        return driver_of(fresh), cuda.state.launches, out.sum()

    assert launch() == (CUDA, 1, 0)
    assert fresh("use", OPENCL, None) == OK and launch() == (OPENCL, 1, 1)
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(launch).result() == (CUDA, 2, 1)
    assert fresh("use", CUDA, None) == OK and launch() == (CUDA, 3, 1)
    assert fresh("use", HIP, None) == (ARTIFACT_ERROR, "nothing was compiled that HIP runs")
    assert fresh("use", CUDA, 4096)[0] == fresh("use", 9, None)[0] == LAUNCH_ERROR


def test_a_gpu_that_has_no_binary_is_passed_over(fresh, monkeypatch):
    StandIn(fresh.library, sizes=None).state.sm = 75
    with monkeypatch.context() as patch:
        patch.setenv("OPENCL", "nowhere.so")
        status, message = fresh("load")
    assert status == DEVICE_ERROR and "which is sm_75" in message
    assert "and there is no usable OpenCL device (OpenCL is missing: nowhere.so" in message
    assert driver_of(fresh) == OPENCL


SIGNALLED = """
import ctypes, signal, sys, numpy, tkc
signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
launcher, manifest, library = sys.argv[1:]
if launcher == "C":
    c = ctypes.CDLL(library)
    assert c.kernels_use(3, None) == c.kernels_unload() == 0  # which makes the context
else:
    tkc.load(manifest, device="opencl:cpu").places(numpy.zeros((1, 1, 1), "i4"), grid=1)
signal.raise_signal(signal.SIGUSR1)
"""


@pytest.mark.parametrize("launcher", ["C", "Python"])
def test_the_programs_signal_handlers_stay(c, manifest, built, launcher):
    assert run(sys.executable, "-c", SIGNALLED, launcher, manifest, built) == "handled\n"


def test_a_file_holds_only_the_drivers_that_it_needs(write, tmp_path):
    source = write("kernel k(x: *f32):\n    grid(1)\n    store(x, 1)\n\nop f(x: f32[n]):\n    k(x)")
    for target, held, absent in ("spirv", "clFinish", "cuInit"), ("sm_80", "cuInit", "clFinish"):
        file = tkc.compile(source, target=target, out_dir=tmp_path, emit="c").with_suffix(".c")
        assert held in file.read_text() and absent not in file.read_text()
        for compiler in ["gcc", "-std=c99", "-pedantic"], ["g++", "-std=c++17", "-x", "c++"]:
            run(*compiler, *STRICT, "-S", "-o", tmp_path / "k.s", file)


SAME_CALL = """
#include <type_traits>
template <class T> constexpr int kind = std::is_pointer_v<T> ? -1 : int(sizeof(T));
template <> constexpr int kind<void> = 0;
template <class R, class... A, class S, class... B> constexpr bool same(R (*)(A...), S (*)(B...)) {
    return kind<R> == kind<S> && ((kind<A> == kind<B>) && ...);
}
#define CHECK(result, name, parameters) \\
    static_assert(same(decltype(&name){}, std::add_pointer_t<result parameters>{}), #name);
TKC_OPENCL_FUNCTIONS(CHECK)
"""


def test_both_launchers_calls_and_numbers_are_those_of_khronoss_headers(manifest, tmp_path):
    headers = "#define CL_TARGET_OPENCL_VERSION 300\n#include <CL/opencl.h>\n"
    if subprocess.run(["g++", "-E", "-"], input=headers.encode(), capture_output=True).returncode:
        pytest.skip("Khronos's OpenCL headers are not installed")

    def c_type(type):
        if type in (None, ctypes.c_void_p, ctypes.c_char_p):
            return "void *" if type else "void"
        return f"uint{8 * ctypes.sizeof(type)}_t"

    source = manifest.with_suffix(".c")
    lines = [headers, f'#include "{source}"', SAME_CALL]
    names = set(re.findall(r"\bTKC_(CL_\w+) =", source.read_text()))
    lines += [f"static_assert(TKC_{name} == {name});" for name in names]
    numbers = (Cl.__members__ | Status.__members__).items()
    lines += [f"static_assert(CL_{name} == {number.value});" for name, number in numbers]
    for name, (result, *parameters) in FUNCTIONS.items():
        lines.append(f"CHECK({c_type(result)}, {name}, ({', '.join(map(c_type, parameters))}))")
    Path(file := tmp_path / "check.cpp").write_text("\n".join(lines))
    assert len(names) > 15
    run("g++", "-std=c++17", "-fsyntax-only", file)
