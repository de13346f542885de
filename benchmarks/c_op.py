"""What an op costs the host when it is called from C, against its bare launches.

    python benchmarks/c_op.py

It needs a GPU and a C++ compiler. The op is timed as it ships, and again without overlap, where its
launches are the very same as the bare ones.
"""

import subprocess
import tempfile
from pathlib import Path

import tkc

HERE = Path(__file__).resolve().parent
BUILDS = {"with overlap": "-DTKC_OVERLAP=1", "without overlap": "-DTKC_OVERLAP=0"}


def main(folder: Path) -> None:
    ops = ["normed_linear", "step"]
    tkc.compile(HERE / "c_op.tk", sm="native", emit="c", kernels=ops, out_dir=folder)
    compiler = ["c++", "-std=c++17", "-O2", f"-I{HERE.parent / 'examples/cmake'}", f"-I{folder}"]
    inputs = [HERE / "c_op.cpp", folder / "c_op.c", "-ldl", "-pthread"]
    for name, flag in BUILDS.items():
        subprocess.run([*compiler, flag, *inputs, "-o", folder / name], check=True)
        print(name, end=": ", flush=True)
        subprocess.run([folder / name], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
