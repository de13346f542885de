"""Compile the kernels, and copy tkc's runtime, as the wheel is built. That needs no GPU."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

try:
    import tkc
except ModuleNotFoundError:
    raise SystemExit(
        "install tkc from its repository (the `tkc` on PyPI is another project), "
        "and build with --no-build-isolation"
    ) from None


class BuildKernels(build_py):
    def run(self):
        super().run()
        # Always, so that no binary from an older tkc stays in the build folder.
        package = Path(self.build_lib, "fastops")
        tkc.compile("kernels.tk", sm=[80, 90], out_dir=package)
        tkc.copy_runtime(package / "_tkc")


setup(cmdclass={"build_py": BuildKernels})
