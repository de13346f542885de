"""What a signature admits, and what the caller is told when it does not."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from runtime.stand_ins import Recorder, entry, kernel, tensor

import tkc
from tkc.artifact.manifest import Parameter
from tkc.runtime.kernels import Kernel, Kernels


def caller(*params, **parts):
    """A function that calls such a kernel, and returns what reached the device."""
    device = Recorder()
    launch = Kernel(kernel(*params, **parts), device)

    def call(*args, **named):
        launch(*args, **named)
        return device.launches.pop()

    return call


def refused(call, *args, **named):
    with pytest.raises(tkc.LaunchError, match=r"^cannot launch `k`: ") as caught:
        call(*args, **named)
    return str(caught.value)


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


def scale():
    return caller(
        tensor("x", "f32", "m", "n"),
        tensor("out", "f32", "m", "n", written=True),
        Parameter("factor", "scalar", "f32", default=2.0),
        dimensions="m n",
    )


def test_arguments_come_by_position_name_or_default():
    x, out = zeros(3, 9)[:, :5], zeros(3, 5)
    scope = scale()(x, out=out).scope
    assert [scope[name] for name in ("m", "n", "factor", "x.strides[0]")] == [3, 5, 2.0, 9]
    assert scope["out.ptr"] == out.ctypes.data
    assert scale()(factor=3, out=out, x=x).scope["factor"] == 3.0


@pytest.mark.parametrize(
    ("args", "named", "words"),
    [
        (1, {}, "`out` is missing"),
        (4, {}, "takes 3 arguments"),
        (2, {"x": 1}, "`x` is passed twice"),
        (2, {"facter": 1}, "no parameter `facter`; its parameters are x, out, factor"),
        (2, {"factor": "1"}, "`factor` must be a number, but is `'1'`"),
        (2, {"factor": zeros(1)}, "`factor` must be a number, but is an array"),
    ],
)
def test_a_malformed_call(args, named, words):
    assert words in refused(scale(), *[zeros(2, 2)] * args, **named)


@pytest.mark.parametrize(
    ("out", "words"),
    [
        (zeros(2, 4, dtype=np.float64), "must hold `f32`, but holds `f64`"),
        (zeros(2, 4, dtype=">f4"), "must hold `f32`, but holds `>f4`"),
        (zeros(2, 4, dtype=object), "must hold `f32`, but holds `object`"),
        (zeros(8), "must have rank 2, but has the shape [8]"),
        (zeros(2, 5), "must have the shape [2, 4] (`n` = 4 from `x`), but has [2, 5]"),
        (zeros(4, 2).T, "must have stride 1 on its last axis"),
        (np.ndarray((2, 4), np.float32, zeros(4), strides=(0, 4)), "is written, so it must not"),
        (np.broadcast_to(zeros(2, 4), (2, 4)), "must be writable"),
        (np.ndarray((2, 4), np.float32, zeros(9), offset=2), "must be aligned to 4 bytes"),
        (np.ndarray((2, 4), np.float32, zeros(9), strides=(18, 4)), "must be an array, but is an"),
        ([[0.0] * 4] * 2, "must be an array, but is a `list`"),
        (None, "must be an array, but is `None`"),
        (4096, "must be an array, but is `4096`"),
    ],
)
def test_a_wrong_array_is_named(out, words):
    assert f"`out` {words}" in refused(scale(), zeros(2, 4), out)


def test_inputs_may_repeat_run_backwards_and_be_read_only():
    assert scale()(np.broadcast_to(zeros(4), (2, 4)), zeros(2, 4)).scope["x.strides[0]"] == 0
    assert scale()(zeros(2, 4)[::-1], zeros(2, 4)).scope["x.strides[0]"] == -4
    strided = caller(tensor("x", "f32", "m", "n", strided=True), dimensions="m n")
    assert strided(zeros(4, 2).T).arrays["x"].strides == (1, 2)


def test_strides_and_addresses_that_mean_nothing_become_dense():
    call = caller(tensor("x", "f32", "a", "b", "c", written=True), dimensions="a b c")
    assert call(zeros(3, 7, 9)[:, :1, :5]).arrays["x"].strides == (63, 5, 1)
    assert call(zeros(1, 4, 9)[:, :, ::9]).arrays["x"].strides == (36, 9, 1)
    empty = call(zeros(3, 7, 9)[:, :0, ::2]).arrays["x"]
    assert (empty.strides, empty.address) == ((1, 5, 1), 0)


def test_dimensions_with_offsets_and_formulas():
    call = caller(
        tensor("packed", "f32", "K // 8"),
        tensor("starts", "f32", "B + 1"),
        tensor("x", "f32", "B", "K"),
        dimensions="B K",
    )
    assert call(zeros(2), zeros(4), zeros(3, 17)).scope["B"] == 3
    assert "`packed` must have the shape [2]" in refused(call, zeros(3), zeros(4), zeros(3, 17))
    assert "`B` = -1, which is negative" in refused(call, zeros(2), zeros(0), zeros(0, 17))


def test_a_dimension_must_fit_its_type():
    huge, x = np.broadcast_to(zeros(1), 2**31), tensor("x", "f32", "n", strided=True)
    assert "does not fit `i32`" in refused(caller(x, dimensions="n"), huge)
    assert caller(x, dimensions="n:i64")(huge).scope["n"] == 2**31


@pytest.mark.parametrize(
    ("element", "good", "bad"),
    [
        ("i32", [-(2**31), 2**31 - 1, np.int64(5), True], [2**31, -(2**31) - 1, 1.0, None, "1"]),
        ("u8", [0, 255], [-1, 256]),
        ("u64", [2**64 - 1], [2**64, -1]),
        ("bool", [True, False, np.True_, 1], [2, 0.0]),
        ("f16", [65504, -np.inf, np.float32(0.5), ml_dtypes.bfloat16(3)], [65520.0, 1j, b"1"]),
        ("f64", [1e308, 7], [10**400]),
    ],
)
def test_scalar_ranges(element, good, bad):
    call = caller(Parameter("s", "scalar", element))
    assert [call(value).scope["s"] for value in good] == good
    assert all("`s` must" in refused(call, value) for value in bad)


def test_a_pointer_takes_any_array_of_its_type_or_an_address():
    call, x = caller(Parameter("p", "pointer", "f32")), zeros(3, 4).T
    assert (call(x).scope["p"], call(4096).scope["p"]) == (x.ctypes.data, 4096)
    for bad in 4098, -4, 2**64, 1.0, True, None, zeros(4, dtype=np.int32):
        assert "`p` must" in refused(call, bad)


def generic_kernel():
    generics = {"T": ("f16", "f32"), "D": (4, 8), "RELU": (False, True)}
    entries = [
        entry(f"{values}{absent}", generics=dict(zip(generics, values, strict=True)), absent=absent)
        for values in itertools.product(*generics.values())
        for absent in [(), ("bias",)]
        if values != ("f16", 8, True)
    ]
    params = tensor("x", "T", "n", "D"), tensor("bias", "T", "D", optional=True)
    return caller(*params, entries=entries, dimensions="n", generics=generics)


def test_generics_and_optionals_choose_the_entry():
    call = generic_kernel()
    assert call(zeros(2, 8), zeros(8), RELU=True).entry.symbol == "('f32', 8, True)()"
    half = zeros(2, 4, dtype=np.float16)
    assert call(half, None, RELU=np.False_).entry.symbol == "('f16', 4, False)('bias',)"
    assert call(half, RELU=False, T=np.float16).scope["bias is None"] == 1


@pytest.mark.parametrize(
    ("x", "named", "words"),
    [
        (zeros(2, 4), {}, "`RELU` must be passed by keyword, as `False` or `True`"),
        (zeros(2, 4), {"RELU": 1}, "`RELU` must be `False` or `True`, but is `1`"),
        (zeros(2, 5), {"RELU": True}, "`x` gives `D` = 5, which must be `4` or `8`"),
        (zeros(2, 4), {"RELU": True, "D": 8}, "`x` must have the shape [2, 8]"),
        (zeros(2, 4), {"RELU": True, "T": "f16"}, "`x` must hold `f16`, since `T` says so"),
        (zeros(2, 4, dtype=np.int8), {}, "`x` must hold `f16` or `f32`, but holds `i8`"),
        (zeros(2, 4), {"bias": zeros(4, dtype=np.float16)}, "`bias` must hold `f32`, as `x` does"),
        (zeros(2, 8, dtype=np.float16), {"RELU": True}, "not compiled for sm_80, `T` = f16"),
    ],
)
def test_wrong_generics(x, named, words):
    assert words in refused(generic_kernel(), x, **named)


def test_a_type_that_no_array_gives_comes_from_a_keyword_or_a_numpy_scalar():
    entries = [entry(name, generics={"T": name}) for name in ("f16", "bf16")]
    params = Parameter("p", "pointer", "T"), Parameter("s", "scalar", "T")
    call = caller(*params, entries=entries, generics={"T": ("f16", "bf16")})
    assert "`T` must be passed by keyword" in refused(call, 256, 1.0)
    assert call(256, 1.0, T=ml_dtypes.bfloat16).entry.symbol == "bf16"
    assert call(256, np.float16(1)).entry.symbol == "f16"


@pytest.mark.parametrize("versioned", [True, False])
def test_dlpack_agrees_with_numpy(versioned):
    class Foreign:
        def __init__(self, array):
            self.array, self.__dlpack_device__ = array, array.__dlpack_device__

        def __dlpack__(self, *, stream, **newer):
            if newer and not versioned:
                raise TypeError
            return self.array.__dlpack__(stream=stream, **newer)

    x, out = zeros(6, 8)[::-2, 1:5], zeros(3, 4)
    assert scale()(Foreign(x), Foreign(out)).scope == scale()(x, out).scope
    assert "holds `i16`" in refused(scale(), Foreign(zeros(3, 4, dtype=np.int16)), out)
    out.flags.writeable = False
    assert "`out` must be" in refused(scale(), x, Foreign(out))


def test_kernels_are_attributes_and_items_whatever_their_names():
    kernels = Kernels([kernel(name="values"), kernel(name="plan")], Recorder())
    assert list(kernels) == ["values", "plan"] and kernels.values is kernels["values"]
    with pytest.raises(AttributeError, match="no kernel `other`; the kernels are values, plan"):
        _ = kernels.other
    with pytest.raises(KeyError, match="no kernel `other`"):
        kernels["other"]
