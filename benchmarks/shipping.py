"""What a shipped kernel costs on the host: a launch from C, and loading from Python.

    python benchmarks/shipping.py

It needs a GPU, CMake and a C++ compiler. It builds and runs `examples/cmake`, and links
`c_launch.cpp` to the same library. Loading is timed in fresh processes that cannot import lark or
llvmlite, from `import tkc` to the end of `tkc.load`, with the driver started beforehand.
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parent / "examples"

LOAD = """
import ctypes, sys, time
sys.modules["lark"] = sys.modules["llvmlite"] = None
assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
start = time.perf_counter()
import tkc
kernels = tkc.load(sys.argv[1])
print(time.perf_counter() - start)
import numpy as np
x = np.ones((4, 8), np.float32)
kernels.softmax(x, x)
assert (x == 0.125).all()
"""


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def launch_from_c(build):
    run("cmake", "-S", EXAMPLES / "cmake", "-B", build, f"-Dtkc_DIR={run('tkc', 'where', 'cmake')}")
    run("cmake", "--build", build, "--parallel")
    print(run(build / "layers"))
    includes = [f"-I{EXAMPLES / 'cmake'}", f"-I{build / 'kernels.tkc'}"]
    inputs = [HERE / "c_launch.cpp", build / "libkernels.a", "-ldl", "-pthread"]
    run("c++", "-std=c++17", "-O2", *includes, *inputs, "-o", build / "c_launch")
    print(run(build / "c_launch"))


def load_from_python(build):
    run("tkc", "compile", EXAMPLES / "softmax.tk", "--sm", "native", "-o", build)
    times = [float(run(sys.executable, "-c", LOAD, build / "softmax.yaml")) for _ in range(3)]
    print(f"import and load softmax.yaml: {statistics.median(times):.3f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        launch_from_c(Path(folder))
        load_from_python(Path(folder))
