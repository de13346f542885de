"""Time the library's first build, and its rebuild after an edit to each of some kernels.

    python benchmarks/rebuild.py                    the costliest kernels, and two small ones
    python benchmarks/rebuild.py -j 2 rope

It builds every file of the library, in a copy of tkc. An edit adds a `barrier()` to the end
of a kernel, which changes the code of all its variants. Each rebuild starts from the cache that the
first build left.
"""

import argparse
import compileall
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from commands import Timed, run_tkc

import tkc

KERNELS = (
    "attention_into",
    "attention_ragged_into",
    "matmul_nt",
    "differentiate",
    "combine_splits",
    "layer_norm",
)
OPTIONS = ("--sm", "90", "--fast-only", "-o", "build")
GOAL = 1 / 5


def build(files: list[Path], folder: Path, jobs: int) -> Timed:
    """For `bf16`. That takes two commands, as `-D T=` is an error for a file with no `T`."""
    typed = [path for path in files if re.search(r"\[\s*T: ", path.read_text())]
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
    seconds = cpu_seconds = 0.0
    for words in [*typed, "-D", "T=bf16"], [path for path in files if path not in typed]:
        timed = run_tkc("compile", *words, *OPTIONS, "-j", jobs, cwd=folder, env=environment)
        if timed.problem:
            sys.exit(timed.problem)
        seconds, cpu_seconds = seconds + timed.seconds, cpu_seconds + timed.cpu_seconds
    return Timed("", seconds, cpu_seconds)


def edited(text: str, kernel: str) -> str:
    """A kernel ends before the next line that starts with a name or a comment."""
    definition = re.compile(rf"^kernel {kernel}\b.*?(?=\n+[\w#]|\n*\Z)", re.MULTILINE | re.DOTALL)
    return definition.sub(r"\g<0>\n    barrier()", text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("kernels", nargs="*", default=KERNELS)
    parser.add_argument("-j", "--jobs", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        package = shutil.copytree(Path(tkc.__file__).parent, folder / "tkc")
        compileall.compile_dir(package, quiet=1)
        texts = {path: path.read_text() for path in sorted(package.glob("library/*.tk"))}
        files = [path for path, text in texts.items() if re.search(r"(?m)^(kernel|op) ", text)]
        for kernel in options.kernels:
            if all(edited(texts[path], kernel) == texts[path] for path in files):
                parser.error(f"the library has no kernel `{kernel}`")

        first, shares = build(files, folder, options.jobs), []
        print(
            f"{len(files)} files: {first.cpu_seconds:.1f} CPU s, {first.seconds:.1f} s", flush=True
        )
        (folder / "cache").rename(folder / "first")
        for kernel in "nothing", *options.kernels:
            shutil.copytree(folder / "first", folder / "cache")
            for path in files:
                path.write_text(edited(texts[path], kernel))
            again = build(files, folder, options.jobs)
            shutil.rmtree(folder / "cache")
            shares.append(again.cpu_seconds / first.cpu_seconds)
            cpu = f"{again.cpu_seconds:.1f} CPU s ({shares[-1]:.1%})"
            print(
                f"{kernel}: {cpu}, {again.seconds:.1f} s ({again.seconds / first.seconds:.1%})",
                flush=True,
            )
    return int(max(shares) >= GOAL)


if __name__ == "__main__":
    sys.exit(main())
