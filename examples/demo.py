"""Run a compiled matmul and check it against NumPy: on the GPU, or else on the simulator.

tkc compile examples/matmul.tk -o build
python examples/demo.py build/matmul.yaml
"""

import sys

import numpy as np

import tkc


def main(manifest: str) -> None:
    try:
        kernels, device, size = tkc.load(manifest), "GPU", 1024
    except tkc.DeviceError:
        kernels, device, size = tkc.load(manifest, device="sim"), "simulator", 256

    a, b = np.random.default_rng(0).standard_normal((2, size, size)).astype(np.float16)
    c = np.zeros((size, size), np.float16)
    kernels.matmul(a, b, c)

    expected = a.astype(np.float32) @ b.astype(np.float32)
    error = np.abs(c - expected).max() / np.abs(expected).max()
    summary = f"{size} x {size} x {size} matmul on the {device}: relative error {error:.1e}"
    if not error < 2e-3:
        sys.exit(f"{summary}, which is wrong")
    print(f"{summary}, which matches NumPy")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "build/matmul.yaml")
