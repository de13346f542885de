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


TWO_PRODUCTS = """
op k(x: f16[M, K], w: f16[K, K], y: f16[M, K], z: f16[M, K]):
    product(x, w, y, num_stages=4)
    product(y, w, z, num_stages=4)
"""


@pytest.fixture(scope="module")
def two_products(tmp_path_factory):
    (path := tmp_path_factory.mktemp("early") / "k.tk").write_text(
        random_ops.KERNELS + TWO_PRODUCTS
    )
    return tkc.compile(
        path, sm=90, kernels="k", out_dir=path.parent, emit=["ir", "ptx"], fast_only=True
    )


def test_only_what_no_launch_writes_is_fetched_before_the_wait(two_products):
    lone = two_products.with_name("k.sm_90.tkir").read_text().split("\nkernel ")[-1]
    early, late = lone.split("await_predecessor", 1)
    assert (early.count("load_tile("), late.count("load_tile(")) == (1, 2)
    assert re.search(r"tile\(%w\.ptr", early) and not re.search(r"tile\(%x\.ptr", early)


@pytest.mark.parametrize("size", [64, 256, 384])
def test_early_fills_give_the_same_result(two_products, size):
    """The loop is shorter than its channel, as long, and longer."""
    x, w = integers(16, size), integers(size, size)
    tkc.load(two_products, device="sim").k(x, w, integers(16, size), z := integers(16, size))
    assert np.array_equal(z, times(times(x, w), w))


def test_data_that_the_caller_has_made_writable_is_not_read_early(write, tmp_path):
    text = """
op k(x: f16[n, n], w: f16[n, n], y: f16[n, n], z: f16[n, n]):
    product(x, x, y, num_stages=4)
    product(x, w, z, num_stages=4)
"""
    options = {"sm": 90, "kernels": "k", "emit": "ptx", "fast_only": True, "out_dir": tmp_path}
    manifest = tkc.compile(write(random_ops.KERNELS + text), **options)
    x, y, z = integers(64, 64), integers(64, 64), integers(64, 64)
    tkc.load(manifest, device="sim").k(x, y, y, z)
    assert np.array_equal(z, times(x, times(x, x)))
    manifest.write_text(
        manifest.read_text().replace("- {kind: serialize}", "- {kind: alias, name: t, base: x}")
    )
    with pytest.raises(tkc.KernelFault, match=r"load before `griddepcontrol\.wait`"):
        tkc.load(manifest, device="sim").k(x, y, y, z)


def integers(*shape):
    return aligned_copy(np.random.default_rng(shape).integers(0, 8, shape).astype(np.float16))


def times(x, w):
    return (x.astype(int) @ w.astype(int).T) & 7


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
