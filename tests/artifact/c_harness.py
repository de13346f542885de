"""Build a generated C launcher, and call it from Python with the types that its header declares."""

import ctypes
import re
import subprocess
import tempfile
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_uint, c_void_p
from pathlib import Path

import numpy as np

from tkc.runtime.elements import element_name

STAND_IN = Path(__file__).with_name("stand_in_driver.c")
STRICT = ["-Wall", "-Wextra", "-Werror"]
# These numbers are compiled into users' programs, so they are spelled out and not imported.
DTYPES = "? bool i8 i16 i32 i64 u8 u16 u32 u64 f8e4m3 f8e5m2 f16 bf16 f32 f64"
DTYPE = {name: code for code, name in enumerate(DTYPES.split())}
LAUNCH_ERROR, ARTIFACT_ERROR, DEVICE_ERROR = 1, 2, 3


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("shape", c_int64 * 8),
        ("strides", c_int64 * 8),
    )

    @classmethod
    def like(cls, array, address=None):
        strides = tuple(stride // array.itemsize for stride in array.strides)
        dtype = DTYPE[element_name(array.dtype)]
        return cls(address or array.ctypes.data, dtype, array.ndim, array.shape, strides)


class Constant(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("text", c_char_p), ("value", c_int64))


class Plan(ctypes.Structure):
    _fields_ = (
        ("symbol", c_char_p),
        ("grid", c_int64 * 3),
        ("constant_count", c_int32),
        ("constants", POINTER(Constant)),
    )


class OpPlan(ctypes.Structure):
    _fields_ = (
        ("workspace_bytes", ctypes.c_size_t),
        ("launch_count", c_int64),
        ("constant_count", c_int32),
        ("constants", POINTER(Constant)),
    )


class Target(ctypes.Structure):
    _fields_ = (("sm", c_int32), ("num_sms", c_int32), ("shared_bytes", c_int32))


_TYPES = {
    "tkc_op_plan *": POINTER(OpPlan),
    "tkc_target *": POINTER(Target),
    "void *": c_void_p,
    "int32_t *": POINTER(c_int32),
    "char *": c_char_p,
    "tkc_tensor *": POINTER(Tensor),
    "tkc_plan *": POINTER(Plan),
    "uint32_t[3]": POINTER(ctypes.c_uint32),
}


def _ctype(declaration):
    text = re.sub(r" ?\b\w+(?=(\[3\])?$)", "", declaration.strip().removeprefix("const "))
    return _TYPES.get(text) or getattr(ctypes, f"c_{text.removesuffix('_t')}")


class Launcher:
    """The functions of a shared library that was built from `header`'s source file."""

    def __init__(self, library, header):
        self.library, self.prefix = ctypes.CDLL(str(library)), header.stem
        prototypes = re.findall(r"^int (\w+)\((.*?)\);", header.read_text(), re.M | re.S)
        for name, parameters in prototypes:
            if parameters != "void":
                getattr(self.library, name).argtypes = list(map(_ctype, parameters.split(",")))
        getattr(self.library, f"{self.prefix}_error").restype = c_char_p

    def __call__(self, name, *arguments):
        """The status, and the message if it failed."""
        values = [Tensor.like(x) if isinstance(x, np.ndarray) else x for x in arguments]
        status = getattr(self.library, f"{self.prefix}_{name}")(*values)
        message = getattr(self.library, f"{self.prefix}_error")().decode() if status else ""
        return status, message


def build_launcher(source, *flags):
    # Each build has its own folder: `dlopen` answers a path that it has seen with the old library.
    library = Path(tempfile.mkdtemp(dir=source.parent), source.name).with_suffix(".so")
    run("gcc", "-std=c99", "-pedantic", *STRICT, "-shared", "-fPIC", *flags, source, "-o", library)
    return library


def build_with_stand_in(source, *flags):
    """One library that holds the launcher and the stand-in, and opens itself as its driver."""
    driver = source.with_name("driver.o")
    run("gcc", "-fPIC", "-c", STAND_IN, "-o", driver)
    return build_launcher(source, '-DTKC_DRIVER_LIBRARY=getenv("STAND_IN")', driver, *flags)


class State(ctypes.Structure):
    _fields_ = (
        *((name, c_int) for name in ("sm", "shared_bytes", "version", "was_reset")),
        *((f"{name}_result", c_int) for name in ("init", "load", "launch")),
        *((name, c_int) for name in ("inits", "loads", "unloads", "launches", "encodings")),
        ("overlaps", c_int),
        ("image", c_char_p),
    )


_OnLaunch = ctypes.CFUNCTYPE(None, c_char_p, POINTER(c_uint), c_void_p, POINTER(c_void_p))


class StandIn:
    """The stand-in driver in a library. `sizes` gives the size of each argument of a symbol."""

    def __init__(self, library, sizes):
        self.state, self.launches = State.in_dll(library, "state"), []
        self.library, self._sizes = library, sizes
        self.observe(self._record)

    def observe(self, on_launch):
        self._callback = _OnLaunch(on_launch)
        address = ctypes.cast(self._callback, c_void_p).value
        c_void_p.in_dll(self.library, "on_launch").value = address

    def _record(self, symbol, numbers, stream, arguments):
        sizes = self._sizes(symbol.decode())
        values = [ctypes.string_at(arguments[i], size) for i, size in enumerate(sizes)]
        self.launches.append((symbol.decode(), tuple(numbers[:7]), values))

    def enter(self, context):
        self.library.cuCtxSetCurrent(c_void_p(context))

    def context(self):
        self.library.cuCtxGetCurrent(ctypes.byref(context := c_void_p()))
        return context.value
