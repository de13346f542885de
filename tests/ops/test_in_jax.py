"""Ops in JAX's programs, against JAX's own arithmetic and gradients."""

import ctypes
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from ops import trained

import tkc
from tkc.runtime.xla import ffi

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # other tests need the GPU too
jax = pytest.importorskip("jax")
function = pytest.importorskip("tkc.jax").function


@pytest.fixture(scope="module", params=["interpret", pytest.param("cuda", marks=pytest.mark.gpu)])
def k(request, tmp_path_factory):
    with jax.default_device(jax.devices("cuda" if request.param == "cuda" else "cpu")[0]):
        yield trained.load(tmp_path_factory.mktemp("jax"), request.param)


def randn(rng, *shape):
    return jax.numpy.asarray(rng.normal(size=shape), np.float32)


def test_an_op_takes_arrays_and_tracers(k, rng, close):
    a, b, c = randn(rng, 3, 2, 8)
    out, sums = k.product(a, b)
    assert isinstance(out, jax.Array) and out.devices() == a.devices()
    close(sums, (2 * a * a * b).reshape(2, 2, 4).sum(2), 1e-5)
    compiled = jax.jit(lambda a, c: k.product(a + 1, np.asarray(b), c, factor=-0.5)[0] * 3)
    for scale in range(12):
        close(compiled(a * scale, c), 3 * (c - 0.5 * (a * scale + 1) ** 2 * b), 1e-5)
    assert jax.jit(k.product)(a[:0], b[:0])[1].shape == (0, 2)
    assert k.product(*(x.astype(np.float16) for x in (a, b)))[0].dtype == np.float16


def test_under_vmap_and_in_a_loop(k, rng, close):
    x = randn(rng, 3, 5)
    close(jax.vmap(k.growth)(x), np.exp(x), 1e-5)
    looped = jax.lax.fori_loop(0, 2, lambda _, y: k.growth(y, 0.5), x[0])
    close(looped, np.exp(np.exp(x[0] / 2) / 2), 1e-5)


def test_what_an_op_writes_is_returned_and_the_argument_stays(k, rng, close):
    x, before = randn(rng, 2, 4), np.ones((2, 4), np.float32)
    for accumulate in function(k.accumulate), jax.jit(function(k.accumulate)):
        sums, after = accumulate(x, total := jax.numpy.array(before))
        close(after, 1 + x * x, 1e-6)
        close(sums[:, 0], after.sum(1), 1e-6)
        assert (total == 1).all()
    with pytest.raises(tkc.LaunchError, match="`total` must be writable"):
        k.accumulate(x, total)


def test_gradients_are_jaxs(k, rng, close):
    product = function(k.product, backward=k.product_backward)
    growth = function(k.growth, backward=k.growth_backward)
    a, b = randn(rng, 2, 3, 6)

    def ours(a, b):
        return product(product(a, b)[0], b, factor=0.25)[0].sum() + (growth(a[0]) ** 2).sum()

    def theirs(a, b):
        return (0.25 * (2 * a * a * b) ** 2 * b).sum() + jax.numpy.exp(2 * a[0]).sum()

    close(*(jax.jit(jax.grad(loss, (0, 1)))(a, b) for loss in (ours, theirs)), 1e-5)
    powers = function(k.powers, backward=k.powers_backward)
    close(jax.grad(lambda x: powers(x)[0].sum())(a), 2 * a, 1e-5)
    close(jax.grad(lambda x: powers(x)[1].sum())(a), 3 * a * a, 1e-5)
    for loss, message in [
        (lambda a: product(a, b)[1].sum(), "takes no gradient for result 1"),
        (lambda c: product(a, b, c)[0].sum(), "gives no gradient for `c`"),
        (lambda a: k.product(a, b)[0].sum(), "cannot be differentiated"),
    ]:
        with pytest.raises((tkc.LaunchError, ValueError), match=message):
            jax.grad(loss)(a)


def test_mistakes_are_found_while_tracing(k, rng):
    a = randn(rng, 2, 13)
    with pytest.raises(tkc.LaunchError, match="`product`: it requires `n != 13`"):
        jax.jit(k.product).lower(a, a)
    with pytest.raises(tkc.LaunchError, match=r"`rate` must be a Python number.*static"):
        jax.jit(k.growth).lower(a[0], 2.0)
    with pytest.raises(tkc.LaunchError, match="neither `stream=`"):
        k.growth(a[0], stream=0)


def test_a_failure_as_the_program_runs_is_an_exception(k, rng, monkeypatch, close):
    run, x = jax.jit(k.growth), randn(rng, 11)
    with monkeypatch.context() as patch:
        patch.setattr(k.growth.sequencer, "prepare", lambda *_: 1 / 0)
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="ZeroDivisionError"):
            run(x).block_until_ready()
    close(run(x), np.exp(x), 1e-5)


def test_python_may_exit_while_a_program_still_runs(tmp_path):
    (tmp_path / "k.tk").write_text(trained.SOURCE)
    script = """
import jax, tkc
growth = tkc.interpret("k.tk").growth
matrix, x = jax.numpy.ones((500, 500)), jax.numpy.ones(4)
step = lambda _, x: growth(x, 0.0) + (matrix * x[0] @ matrix).sum() * 1e-20
run = jax.jit(lambda x: jax.lax.fori_loop(0, 60, step, x))
run(x).block_until_ready()
run(x)
"""
    options = {"cwd": tmp_path, "env": os.environ | {"JAX_PLATFORMS": "cpu"}, "timeout": 60}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, **options)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.skipif(not shutil.which("gcc"), reason="there is no C compiler")
def test_the_structures_are_those_of_jaxlibs_header(tmp_path):
    names = {
        "Api": ffi.Api, "Api_Version": ffi.ApiVersion, "Args": ffi.Args, "Attrs": ffi.Attrs,
        "Buffer": ffi.Buffer, "ByteSpan": ffi.ByteSpan, "CallFrame": ffi.CallFrame,
        "DeviceOrdinal_Get_Args": ffi.DeviceOrdinalGetArgs, "Metadata": ffi.Metadata,
        "Error_Create_Args": ffi.ErrorCreateArgs, "Metadata_Extension": ffi.MetadataExtension,
        "Rets": ffi.Rets, "Stream_Get_Args": ffi.StreamGetArgs,
    }  # fmt: skip
    facts = {
        "XLA_FFI_API_MAJOR": ffi.VERSION[0],
        "XLA_FFI_Extension_Metadata": ffi.METADATA_EXTENSION,
        "XLA_FFI_Error_Code_INVALID_ARGUMENT": ffi.INVALID_ARGUMENT,
        "XLA_FFI_Error_Code_INTERNAL": ffi.INTERNAL,
        "offsetof(XLA_FFI_Metadata_Extension, extension_base.type)": ffi.Extension.type.offset,
    }
    for name, structure in names.items():
        for field, kind in (each for each in structure._fields_ if each[0][0] != "_"):
            facts[f"offsetof(XLA_FFI_{name}, {field})"] = getattr(structure, field).offset
            facts[f"sizeof(((XLA_FFI_{name}*)0)->{field})"] = ctypes.sizeof(kind)
    for number, element in ffi.ELEMENTS.items():
        name = {"bool": "pred", "f8e4m3": "f8e4m3fn"}.get(element, element.replace("i", "s"))
        facts[f"XLA_FFI_DataType_{name.upper()}"] = number
    lines = [f'_Static_assert({fact} == {value}, "{fact}");' for fact, value in facts.items()]
    (tmp_path / "check.c").write_text("\n".join(['#include "xla/ffi/api/c_api.h"', *lines]))
    command = ["gcc", "-fsyntax-only", "-I", jax.ffi.include_dir(), tmp_path / "check.c"]
    subprocess.run(command, check=True)
