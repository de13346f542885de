"""Rotary embedding, against products of complex numbers."""

import numpy as np
import pytest


@pytest.mark.parametrize("interleaved", [False, True])
def test_the_first_part_of_each_head_is_turned(build, rng, close, interleaved):
    defines = {"T": "f16", "D": 64, "INTERLEAVED": interleaved}
    angles, positions = rng.uniform(-3, 3, (9, 32)).astype(np.float32), np.int32([8, 0, 3])
    x = rng.standard_normal((3, 19, 80)).astype(np.float16)
    real, imaginary = (np.r_[0:64:2], np.r_[1:64:2]) if interleaved else (np.r_[:32], np.r_[32:64])
    want = x.astype(np.float64)
    turned = (want[..., real] + 1j * want[..., imaginary]) * np.exp(1j * angles[positions, None])
    want[..., real], want[..., imaginary] = turned.real, turned.imag

    rope = build("from tkc.rope import rope", defines).rope
    rope(x[..., :64], positions, np.cos(angles), np.sin(angles))
    close(x, want, 1e-3)
