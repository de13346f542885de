"""Compile against CUTLASS's headers, which NVIDIA's `nvidia-cutlass` package holds."""

import importlib.util
import shutil
import subprocess
from pathlib import Path

import pytest


def nvcc(*arguments):
    package = importlib.util.find_spec("cutlass_library")
    if not (package and shutil.which("nvcc")):
        pytest.skip("this needs `nvcc` and `pip install --no-deps nvidia-cutlass`")
    headers = Path(package.origin).parent / "source" / "include"
    flags = ["-std=c++17", "-w", "-DNDEBUG", "--expt-relaxed-constexpr"]
    includes = [f"-I{headers}", f"-I{Path(__file__).parent}"]
    subprocess.run(["nvcc", *flags, *includes, *map(str, arguments)], check=True)
