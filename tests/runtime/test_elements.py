"""Scalars reach a kernel with the bits that NumPy would give them."""

import numpy as np
import pytest

from tkc.artifact.manifest import ELEMENT_BYTES
from tkc.runtime.elements import element_name, numpy_dtype, pack, round_float


def test_names_go_to_numpy_and_back():
    for element, size in ELEMENT_BYTES.items():
        dtype = numpy_dtype(element)
        assert (element_name(dtype), element_name(dtype.type), dtype.itemsize) == (
            element,
            element,
            size,
        )


@pytest.mark.parametrize("element", ["f8e4m3", "f8e5m2", "f16", "bf16", "f32", "f64"])
def test_floats_round_to_nearest_even(element, rng):
    # Each has few bits, so that many are ties, and is an `f32`, so that NumPy rounds it once.
    exponents = np.concatenate([rng.integers(-36, 8, 2000), rng.integers(-149, 100, 500)])
    bits = rng.integers(-(2**12), 2**12, 2500) >> rng.integers(0, 10, 2500)
    values = np.append(np.ldexp(bits, exponents), [-0.0, 448, 464, 465]).astype(np.float32)
    with np.errstate(all="ignore"):
        wanted = values.astype(numpy_dtype(element))
    for value, want in zip(values.tolist(), wanted, strict=True):
        if np.isfinite(want):
            assert pack(round_float(value, element), element) == want.tobytes(), value
        else:
            with pytest.raises(OverflowError):
                round_float(value, element)
    assert np.isnan(np.frombuffer(pack(round_float(np.nan, element), element), wanted.dtype))


def test_integers_are_little_endian_and_wrap():
    assert pack(-2, "i16") == b"\xfe\xff" and pack(2**32 + 1, "u32") == b"\1\0\0\0"
    assert pack(-1, "ptr") == b"\xff" * 8 and pack(256, "bool") == b"\1"
