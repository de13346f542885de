"""Have Intel's compiler for GPUs build the kernel library, which needs no GPU.

    python tests/backends/intel/ocloc.py                the first entry of each kernel
    python tests/backends/intel/ocloc.py --all rope     every entry of every variant, of one file

It needs `ocloc` and `spirv-val`, which Debian has in intel-opencl-icd and spirv-tools.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import tkc
from tkc.backends.intel.backend import BACKEND
from tkc.backends.intel.target import SPIRV
from tkc.driver.entries import schedule
from tkc.frontend import translate
from tkc.lower.module import Module

LIBRARY = Path(tkc.__file__).with_name("library")
DEVICES = ("dg2", "pvc")
OPTIONS = "-cl-fp32-correctly-rounded-divide-sqrt"  # as the launchers pass


def refusals(image):
    """What each tool says that does not take the SPIR-V."""
    commands = {"spirv-val": ["spirv-val", "image.spv"]}
    for device in DEVICES:
        build = ["ocloc", "compile", "-spirv_input", "-file", "image.spv", "-options", OPTIONS]
        commands[device] = [*build, "-device", device]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "image.spv").write_bytes(image)
        for name, command in commands.items():
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            if done.returncode:
                yield f"{name}: {done.stdout}{done.stderr}"


def images(path, every):
    for kernel in translate(path, target=SPIRV.name).kernels:
        for variant in kernel.variants if every else kernel.variants[:1]:
            module = Module(BACKEND.lowering, SPIRV, path.name, lineinfo=False)
            entries = schedule(variant, BACKEND, SPIRV, kernel.span, fast_only=not every)
            for index, entry in enumerate(entries):
                module.add(entry.kernel, f"entry_{index}", entry.num_warps, entry.num_threads)
            image = BACKEND.link([BACKEND.emit(module)], None).images["spv"]
            yield f"{kernel.spec.name}({variant.description})", image


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("stems", nargs="*", help="of the library's files")
    parser.add_argument("--all", action="store_true")
    options = parser.parse_args()

    paths = [LIBRARY / f"{stem}.tk" for stem in options.stems]
    paths = paths or [x for x in sorted(LIBRARY.glob("*.tk")) if "\nkernel " in x.read_text()]
    failures = 0
    for path in paths:
        for name, image in images(path, options.all):
            said = "\n".join(refusals(image))
            print(f"{name}: {said or 'built'}", flush=True)
            failures += bool(said)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
