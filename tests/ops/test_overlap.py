"""Random ops mean what their statements do in Python, whether or not their launches overlap."""

import re
from dataclasses import replace

import numpy as np
import pytest
from ops import random_ops

import tkc
from tkc.artifact.reader import read_artifact
from tkc.runtime.host_copies import aligned_copy
from tkc.runtime.kernels import Kernels
from tkc.simulator.device import SimulatorDevice


def arguments(seed, size):
    rng = np.random.default_rng(seed)
    return [
        rng.integers(0, 8, shape).astype(np.float16) for shape in [(size, size), (3, size, size)]
    ]


def agrees(kernels, seed, size, n):
    (x, w), (theirs, _) = arguments(seed, size), arguments(seed, size)
    results = kernels[f"op_{seed}"](x, w, n)
    wanted = random_ops.expected(seed, theirs, w, n)
    return all(map(np.array_equal, (*results, x), (*wanted, theirs)))


def compiled(folder, seeds, sm=90):
    (path := folder / "random.tk").write_text(random_ops.source(seeds))
    names = [f"op_{seed}" for seed in seeds]
    return tkc.compile(path, sm=sm, kernels=names, out_dir=folder)


def test_on_the_interpreter(write):
    kernels = tkc.interpret(write(random_ops.source(seeds := range(60))))
    assert [(seed, n) for seed in seeds for n in (0, 3) if not agrees(kernels, seed, 6, n)] == []


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("overlap"), range(4))


def test_on_the_simulator(manifest):
    kernels = tkc.load(manifest, device="sim")
    assert all(agrees(kernels, seed, size, 1) for seed, size in enumerate([16, 16, 16, 5]))


def test_only_what_no_launch_writes_is_prefetched(write, tmp_path):
    def prefetches(second):
        text = f"op k(x: f16[n, n], y: f16[n, n], z: f16[n, n]):\n    product(x, y, z); {second}\n"
        options = {"sm": 90, "kernels": "k", "fast_only": True, "emit": "ir"}
        tkc.compile(write(random_ops.KERNELS + text), out_dir=tmp_path, **options)
        return (tmp_path / "kernel.sm_90.tkir").read_text().count(" prefetch(")

    assert [
        prefetches(x) for x in ("pass", "product(z, y, x)", "product(z, z, y); product(z, z, x)")
    ] == [2, 1, 0]


@pytest.mark.parametrize(
    ("kernel", "fault"),
    [
        ("product", r"load before `griddepcontrol.wait`, while .* writing its `out`"),
        ("mix", "before `griddepcontrol.wait`"),
        ("clear", "store before `griddepcontrol.wait`|exit with no"),
    ],
)
def test_the_simulator_catches_an_early_access(write, tmp_path, kernel, fault):
    text = """
op k(x: f16[64, 64]) -> f16[64, 64]:
    a = times(times(x, x), x)
    b = mixed(a, a, 1)
    return mixed(b, zeros_like(b), 1)
"""
    path = tkc.compile(
        write(random_ops.KERNELS + text),
        sm=90,
        kernels="k",
        fast_only=True,
        emit="ptx",
        out_dir=tmp_path,
    )
    artifact = read_artifact(path)
    ((name, ptx),) = artifact.files.items()
    entries = re.split(r"(?=\.entry )", ptx.decode())
    broken = (
        x.replace("griddepcontrol.wait;", "") if x.startswith(f".entry {kernel}_") else x
        for x in entries
    )
    artifact = replace(artifact, files={name: "".join(broken).encode()})
    device, spec = SimulatorDevice(artifact, artifact.manifest.binaries), artifact.manifest
    x = aligned_copy(np.ones((64, 64), np.float16))
    Kernels((), device, spec.ops, spec.callees, overlap=False).k(x)
    with pytest.raises(tkc.KernelFault, match=fault):
        Kernels((), device, spec.ops, spec.callees).k(x)


@pytest.mark.gpu
def test_a_gpu_gives_the_same_bits_with_and_without_overlap(tmp_path):
    from tkc.runtime.driver import open_driver

    manifest = compiled(tmp_path, seeds := range(100), open_driver().gpu(0).sm)
    for overlap in True, False:
        kernels = tkc.load(manifest, overlap=overlap)
        cases = [(seed, (40, 256, 520)[seed % 3], n) for seed in seeds for n in (2, 3)]
        assert [case for case in cases if not agrees(kernels, *case)] == []
