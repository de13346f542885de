"""Both launchers' declarations of HIP, and the stand-in's, against HIP's own header.

It needs ROCm, in `ROCM_PATH` or /opt/rocm, or else Triton, which carries the header.
"""

import ctypes
import os
import re
import struct
from importlib.util import find_spec
from pathlib import Path

import pytest
from artifact.c_harness import run
from runtime.hip.machine import build_stand_in

import tkc
from tkc.runtime import gpus, hip

C_LAUNCHER = (Path(tkc.__file__).parent / "artifact/c/runtime/hip.c").read_text()
# A function's `Shape` is what the machine's calling convention sees of each of its types.
PRELUDE = """
#include <hip/hip_runtime_api.h>
#include <cstddef>
#include <cstdint>
#include <type_traits>

template <class T> constexpr int passed() {
    return std::is_pointer_v<T> ? 0 : std::is_floating_point_v<T> ? -1 : int(sizeof(T));
}
template <int...> struct Numbers;
template <class Result, class... Parameters>
Numbers<passed<Result>(), passed<Parameters>()...> *shape(Result (*)(Parameters...));
template <class First, class... Others> First first(hipError_t (*)(First *, Others...));

#define Shape(function) decltype(shape(function))
#define SAME(a, b) static_assert(std::is_same_v<a, b>)
#define FIELD(type, name) offsetof(type, name) * 1000 + sizeof(type::name)
"""


@pytest.fixture(scope="module")
def flags():
    folders = [os.environ.get("ROCM_PATH", "/opt/rocm")]
    if triton := find_spec("triton"):
        folders.append(Path(triton.origin).parent / "backends/amd")
    for folder in folders:
        if Path(folder, "include/hip/hip_runtime_api.h").exists():
            return (
                f"-I{folder}/include",
                "-D__HIP_PLATFORM_AMD__",
                "-D__HIP_DISABLE_CPP_FUNCTIONS__",
            )
    pytest.skip("needs HIP's headers")


def holds(flags, *lines):
    text = PRELUDE + "\n".join(lines)
    run("g++", "-std=c++17", "-fsyntax-only", *flags, "-x", "c++", "-", input=text)


def spelled(kind):
    if kind is ctypes.c_float:
        return "float"
    is_pointer = kind in (ctypes.c_void_p, ctypes.c_char_p)
    return "void *" if is_pointer else f"int{8 * ctypes.sizeof(kind)}_t"


def test_pythons_functions(flags):
    lines = []
    for name, (result, parameters) in hip.FUNCTIONS.items():
        types = ", ".join([*(["void *"] if result else []), *map(spelled, parameters)])
        lines.append(f"int our_{name}({types}); SAME(Shape(our_{name}), Shape({name}));")
        if result and name != "hipPointerGetAttribute":  # whose result's type depends on the query
            written = f"passed<decltype(first({name}))>()"
            lines.append(f"static_assert({written} == passed<{spelled(result)}>());")
    holds(flags, *lines)


def test_pythons_numbers(flags):
    facts = {
        "HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL": hip.POINTER_DEVICE_ORDINAL,
        "hipStreamCaptureModeRelaxed": hip.RELAXED_CAPTURE,
        "hipStreamCaptureStatusNone": 0,
        "hipEventBlockingSync": gpus.BLOCKING_EVENT,
        "hipEventDisableTiming": gpus.UNTIMED_EVENT,
        "sizeof(hipDeviceProp_tR0600)": hip.PROPERTIES_BYTES,
    }
    for name, (offset, code) in hip.PROPERTIES.items():
        facts[f"FIELD(hipDeviceProp_tR0600, {name})"] = offset * 1000 + struct.calcsize(code)
    holds(flags, *(f"static_assert({text} == {value});" for text, value in facts.items()))


def test_cs_functions_and_structure(flags):
    fields = "name", "sharedMemPerBlock", "multiProcessorCount", "gcnArchName"
    holds(
        flags,
        C_LAUNCHER[: C_LAUNCHER.index("static struct")],
        "#define CHECK(result, name, parameters) "
        "result our_##name parameters; SAME(Shape(our_##name), Shape(name));",
        "TKC_HIP_FUNCTIONS(CHECK)",
        "static_assert(sizeof(tkc_hip_properties) == sizeof(hipDeviceProp_tR0600));",
        *(
            f"static_assert(FIELD(tkc_hip_properties, {x}) == FIELD(hipDeviceProp_tR0600, {x}));"
            for x in fields
        ),
    )


def test_the_special_streams(flags):
    macros = run("gcc", "-E", "-dM", *flags, "-", input="#include <hip/hip_runtime_api.h>")
    streams = dict(re.findall(r"hipStream(Legacy|PerThread) \(\(hipStream_t\)(\d)\)", macros))
    assert int(streams.get("Legacy", 1)) == gpus.LEGACY_STREAM  # ROCm 6.0 lacks it
    assert f"LEGACY = 1, TKC_HIP_STREAM_PER_THREAD = {streams['PerThread']} " in C_LAUNCHER


def test_the_stand_in(flags, tmp_path):
    build_stand_in(tmp_path / "hip.so", "-DHIP_HEADERS", "-Werror", *flags)
