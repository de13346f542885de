"""Kernels that are compiled once, for tests that are skipped where there is no OpenCL."""

from pathlib import Path

import pytest

import tkc
from tkc.runtime.opencl.processors import open_processor


@pytest.fixture(scope="session")
def processor():
    try:
        return open_processor("cpu")
    except tkc.DeviceError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def manifest(processor, tmp_path_factory):
    """It has NVIDIA's binaries too, and its `assert`s."""
    source, folder = Path(__file__).with_name("kernels.tk"), tmp_path_factory.mktemp("opencl")
    options = {"emit": ["c", "cubin", "spv"], "debug": True, "defines": {"absent": None}}
    return tkc.compile(source, target=["spirv", "sm_90"], out_dir=folder, **options)
