"""Compile the kernels as the wheel is built. That needs no GPU."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

import tkc


class BuildKernels(build_py):
    def run(self):
        super().run()
        tkc.compile("kernels.tk", sm=[80, 90], out_dir=Path(self.build_lib, "fastops"))


setup(cmdclass={"build_py": BuildKernels})
