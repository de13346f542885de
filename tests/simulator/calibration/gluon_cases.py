"""Kernels in Gluon, where the case chooses the layouts and Triton writes descriptors for them.

Each adds a product to a matrix that it has stored, so a wrong reading of `st` cannot cancel the
same wrong reading of `ld`.
"""

import itertools

from simulator.calibration.trial import DTYPES, TOLERANCES, case, exact, sample
from simulator.calibration.triton_cases import BF16, E4M3, F16, TF32
from simulator.calibration.triton_compiler import trial_of
from simulator.harness import zeros
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell
from triton.experimental.gluon.language.nvidia.blackwell import TensorMemoryLayout, mbarrier


@gluon.jit
def _places(ROWS: gl.constexpr, COLUMNS: gl.constexpr, LAYOUT: gl.constexpr):
    rows = gl.arange(0, ROWS, gl.SliceLayout(1, LAYOUT))
    return rows[:, None] * COLUMNS + gl.arange(0, COLUMNS, gl.SliceLayout(0, LAYOUT))[None, :]


@gluon.jit
def _to_shared(
    base, ROWS: gl.constexpr, COLUMNS: gl.constexpr, SPAN: gl.constexpr, T: gl.constexpr
):
    values = gl.load(
        base + _places(ROWS, COLUMNS, gl.BlockedLayout([1, 8], [8, 4], [4, 1], [1, 0]))
    )
    layout: gl.constexpr = gl.NVMMASharedLayout(SPAN, values.dtype.primitive_bitwidth, 2, T)
    return gl.allocate_shared_memory(values.dtype, [ROWS, COLUMNS], layout, values)


@gluon.jit
def _to_tensor_memory(
    base, ROWS: gl.constexpr, COLUMNS: gl.constexpr, LAYOUT: gl.constexpr, SHAPE: gl.constexpr
):
    element: gl.constexpr = base.dtype.element_ty
    held: gl.constexpr = blackwell.get_tmem_reg_layout(element, (ROWS, COLUMNS), LAYOUT, 4, SHAPE)
    values = gl.load(base + _places(ROWS, COLUMNS, held))
    return blackwell.allocate_tensor_memory(element, [ROWS, COLUMNS], LAYOUT, values)


@gluon.jit
def _multiply(left, right, total):
    done = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(done, count=1)
    blackwell.fence_async_shared()
    blackwell.tcgen05_mma(left, right, total)
    blackwell.tcgen05_commit(done)
    mbarrier.wait(done, 0)
    mbarrier.invalidate(done)


@gluon.jit
def _product(
    a, b, c, out,
    M: gl.constexpr, N: gl.constexpr, K: gl.constexpr, ROWS: gl.constexpr, COLUMNS: gl.constexpr,
    SHAPE: gl.constexpr, A_SPAN: gl.constexpr, B_SPAN: gl.constexpr, TA: gl.constexpr,
    TB: gl.constexpr, COPY_SPAN: gl.constexpr,
):  # fmt: skip
    result: gl.constexpr = c.dtype.element_ty
    layout: gl.constexpr = TensorMemoryLayout((ROWS, COLUMNS), 32 // result.primitive_bitwidth)
    if A_SPAN is None:
        left = _to_tensor_memory(a, M, K, TensorMemoryLayout((ROWS, K), 1), "32x32b")
    else:
        left = _to_shared(a, M, K, A_SPAN, TA)
    right = _to_shared(b, K, N, B_SPAN, TB)
    if COPY_SPAN is None:
        total = _to_tensor_memory(c, M, N, layout, SHAPE)
        _multiply(left, right, total)
    else:
        total = blackwell.allocate_tensor_memory(result, [M, N], layout)
        addend = _to_shared(c, M, N, COPY_SPAN, False)
        blackwell.fence_async_shared()
        blackwell.tcgen05_copy(addend, total)
        _multiply(left, right, total)
        addend._keep_alive()
    held: gl.constexpr = blackwell.get_tmem_reg_layout(result, (M, N), layout, 4, SHAPE)
    gl.store(out + _places(M, N, held), total.load(held))


@gluon.jit
def _in_pieces(a, b, c, out, M: gl.constexpr, WIDTH: gl.constexpr, SHAPE: gl.constexpr):
    total = blackwell.allocate_tensor_memory(gl.float32, [M, 16], TensorMemoryLayout((M, 16), 1))
    layout: gl.constexpr = TensorMemoryLayout((M, WIDTH), 1)
    held: gl.constexpr = blackwell.get_tmem_reg_layout(gl.float32, (M, WIDTH), layout, 4, SHAPE)
    places = _places(M, WIDTH, held) // WIDTH * 16 + _places(M, WIDTH, held) % WIDTH
    for first in gl.static_range(0, 16, WIDTH):
        total.slice(first, WIDTH).store(gl.load(c + first + places))
    left, right = _to_shared(a, M, 16, 32, False), _to_shared(b, 16, 16, 32, True)
    _multiply(left, right, total)
    for first in gl.static_range(0, 16, WIDTH):
        gl.store(out + first + places, total.slice(first, WIDTH).load(held))


def in_pieces(random, m, width, shape="32x32b"):
    """The narrowest `ld` and `st`."""
    a, b, c = map(sample, [random] * 3, F16, [(m, 16), (16, 16), (m, 16)])
    args = {"a": a, "b": b, "c": c, "out": zeros((m, 16), DTYPES["f32"])}
    constants, expected = {"M": m, "WIDTH": width, "SHAPE": shape}, exact(a) @ exact(b) + exact(c)
    return trial_of(_in_pieces, (1,), args, constants, expected, TOLERANCES["f32"])


def product(random, types, tile, spans, ta=False, tb=True, shape="32x32b", step=None, copy=None):
    """A span is the width of a swizzle, or None for an A in tensor memory.

    `shape` is that of `ld` and `st`, and `step` the M and N of an instruction. With a span
    in `copy`, the addend comes by `tcgen05.cp`.
    """
    (m, n, k), (rows, columns) = tile, step or tile[:2]
    a, b, c = map(sample, [random] * 3, types, [(m, k), (k, n), (m, n)])
    args = {"a": a, "b": b, "c": c, "out": zeros((m, n), DTYPES[types[2]])}
    constants = {
        "M": m,
        "N": n,
        "K": k,
        "ROWS": rows,
        "COLUMNS": columns,
        "SHAPE": shape,
        "COPY_SPAN": copy,
    }
    constants |= {"A_SPAN": spans[0], "B_SPAN": spans[1], "TA": ta, "TB": tb}
    expected = exact(a) @ exact(b) + exact(c)
    return trial_of(_product, (1,), args, constants, expected, TOLERANCES[types[2]])


def cases():
    for types, span in itertools.product((F16, TF32, E4M3), (32, 64, 128)):
        k = 128 // DTYPES[types[0]](0).itemsize
        yield case(product, types=types, tile=(128, 32, k), spans=(span, span))
        if types != TF32:
            yield case(
                product, types=types, tile=(128, 128, 64), spans=(span, span), ta=True, tb=False
            )
    for types, m in itertools.product((BF16, TF32, E4M3), (64, 128)):
        yield case(product, types=types, tile=(m, 32, 64), spans=(None, 64))
    for left, right in itertools.product(("e4m3", "e5m2"), repeat=2):
        yield case(product, types=(left, right, "f32"), tile=(64, 16, 64), spans=(64, 32))
    for types, m in itertools.product((TF32, E4M3), (64, 128)):
        yield case(product, types=types, tile=(m, 8, 32), spans=(32, 32))
    for span in 32, 64, 128:
        settings = {"types": F16, "tile": (128, span // 2, 16), "spans": (32, span), "tb": False}
        yield case(product, **settings, step=(128, max(8, span // 8)))
    yield case(product, types=("e4m3", "e4m3", "f16"), tile=(128, 16, 64), spans=(64, 32))
    yield case(product, types=F16, tile=(128, 32, 32), spans=(64, 64), step=(64, 32))
    for shape, n in itertools.product(
        ("32x32b", "16x64b", "16x128b", "16x256b"), (8, 16, 32, 64, 128, 256)
    ):
        yield case(product, types=F16, tile=(128, n, 16), spans=(32, 32), shape=shape)
    for n in 8, 16, 32, 64, 128, 256:
        yield case(product, types=F16, tile=(64, n, 16), spans=(32, 32))
    for span in 32, 64, 128:
        yield case(product, types=F16, tile=(128, 64, 16), spans=(32, 32), copy=span)
    for m, width in (64, 2), (64, 4), (128, 1), (128, 2), (128, 4):
        yield case(in_pieces, m=m, width=width)
