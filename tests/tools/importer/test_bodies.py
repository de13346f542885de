"""Imported bodies compute what Triton's do, and read as they did."""

import importlib.util

import numpy as np
import pytest

ELEMENTWISE = """
from triton.language.extra import libdevice

@triton.jit
def k(x_ptr, out_ptr):
    i = tl.arange(0, 8)
    x = tl.load(x_ptr + i)
    tl.store(out_ptr + i, {})
"""
X = np.array([-2.5, -1.25, -0.5, 0.25, 0.5, 1.0, 1.5, 3.0], np.float32)


@pytest.mark.parametrize(
    ("expression", "want"),
    [
        ("tl.math.exp2(x) + libdevice.tanh(x)", np.exp2(X) + np.tanh(X)),
        ("abs(libdevice.fast_tanhf(x) - libdevice.tanh(x)) < 2**-11", np.ones(8)),
        ("tl.extra.cuda.libdevice.pow(x.abs(), 1.5)", abs(X) ** 1.5),
        ("libdevice.sinh(x) * libdevice.cosh(x)", np.sinh(X) * np.cosh(X)),
        ("libdevice.log10(tl.abs(x)) + libdevice.exp10(x)", np.log10(abs(X)) + 10**X),
        ("libdevice.copysign(libdevice.trunc(x), -x)", np.copysign(np.trunc(X), -X)),
        ("libdevice.llrint(x) + libdevice.tan(x)", np.rint(X) + np.tan(X)),
        ("tl.fdiv(x + 1, 2 - x) * 3", (X + 1) / (2 - X) * 3),
        ("max(x, 0.0, x * x) - x.max(0)", np.maximum(X, X * X) - 3),
        ("tl.max(x, 0, return_indices=True)[1]", np.full(8, 7)),
        ("tl.softmax(x)", np.exp(X) / np.exp(X).sum()),
        ("tl.cumsum(x > 0, 0, dtype=tl.float32)", np.cumsum(X > 0)),
        ("tl.xor_sum(i + 1, 0) + tl.reduce_or(i, 0)", np.full(8, 8 + 7)),
        ("tl.histogram(i // 3, 8)", [3, 3, 2, 0, 0, 0, 0, 0]),
        ("tl.histogram(i - 1, 8, mask=x < 2)", [1, 1, 1, 1, 1, 1, 0, 0]),
        ("tl.sort(x * x, dim=None, descending=True)", -np.sort(-X * X)),
        ("tl.bitonic_merge(tl.abs(x))", np.sort(abs(X))),
        ("tl.bitonic_merge(-tl.abs(x), 0, True)", -np.sort(abs(X))),
        ("tl.sum(tl.topk((i + 100).to(tl.int8), 2) * 2 // 2)", np.full(8, 213)),
        ("tl.cast(x, tl.int32, None, True) >> 31", -1 * (X < 0)),
        ("tl.ravel(tl.trans(x.reshape(2, 4)))", X.reshape(2, 4).T.ravel()),
        ("tl.maximum(tl.sqrt(x), 0.0, propagate_nan=tl.PropagateNan.ALL) != 0", X != 0),
        ("x.dtype.is_fp32() + x_ptr.type.element_ty.is_floating()", np.full(8, 2)),
        ("(-7) // 2 * 10 + (1 - 8) % 4", np.full(8, -39)),
        ("(i - 7) // 2", np.trunc((np.arange(8) - 7) / 2)),
        ("tl.cdiv(-8, 2) + tl.standard._log2(64)", np.full(8, -4 + 6)),
        ("tl.sub(y=x, x=1.0)", 1 - X),
        ("tl.sum(tl.topk(x, 2) * (tl.arange(0, 2) + 1))", np.full(8, 3 + 2 * 1.5)),
        ("tl.rand4x(1, offsets=i)[0] == tl.rand(1, offset=i)", np.ones(8)),
        ("tl.cdiv(i - 7, 2)", np.trunc((np.arange(8) - 6) / 2)),
    ],
)
def test_expression(kernels, close, expression, want):
    out = np.zeros(8, np.float32)
    kernels(ELEMENTWISE.format(expression), signature="*fp32, *fp32").k(X, out, grid=(1,))
    close(out, want, 1e-5)


@pytest.mark.parametrize(
    ("arguments", "signature", "want"),
    [
        ("", "*fp32", 'dot(a, a, input_precision="tf32")'),
        (", allow_tf32=False", "*fp32", "dot(a, a)"),
        (", None, 'tf32x3'", "*fp32", 'dot(a, a, None, input_precision="tf32x3")'),
        (", out_dtype=tl.float16", "*bf16", "dot(a, a)"),
        ("", "*fp8e4nv", "fast_accum=True"),
    ],
)
def test_dot_keeps_tritons_defaults(imported, arguments, signature, want):
    source = f"""
    @triton.jit
    def k(p):
        at = p + tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
        a = tl.load(at)
        tl.store(at, tl.dot(a, a{arguments}))
    """
    assert want in imported(source, signature=signature).text


BLOCK_POINTERS = """
@triton.jit
def step(pointer, by):
    return tl.load(pointer, boundary_check=(0, 1)), tl.advance(pointer, by)

@triton.jit
def k(a, b, c, M, N, K, B: tl.constexpr):
    m, n = tl.program_id(0) * B, tl.program_id(1) * B
    pa = tl.make_block_ptr(a, (M, K), (K, 1), (m, 0), (B, B), order=(1, 0))
    pb = tl.make_block_ptr(base=b, shape=(K, N), strides=(N, 1), offsets=(0, n),
                           block_shape=(B, B), order=(1, 0))
    acc = tl.zeros((B, B), tl.float32)
    for _ in tl.range(0, K, B, num_stages=2):
        x, pa = step(pa, (0, B))
        acc += tl.dot(x, tl.load(pb, boundary_check=(0, 1), padding_option="zero"))
        pb = pb.advance((B, 0))
    pc = tl.make_block_ptr(c, (M, N), (N, 1), (m, n), (B, B), (1, 0))
    tl.store(pc, acc.to(pc.dtype.element_ty), boundary_check=(0, 1))
"""
DESCRIPTORS = """
@triton.jit
def k(a, b, c, M, N, K, B: tl.constexpr):
    m, n = tl.program_id(0) * B, tl.program_id(1) * B
    da = tl.make_tensor_descriptor(a, [M, K], [K, 1], [B, B])
    db = tl.make_tensor_descriptor(b, shape=[K, N], strides=[N, 1], block_shape=[B, B])
    dc = tl.make_tensor_descriptor(c, [M, N], [N, 1], [B, B])
    acc = tl.zeros(dc.block_shape, tl.float32)
    for i in range(0, K, B):
        acc = tl.dot(da.load([m, i]), tl.load_tensor_descriptor(db, [i, n]), acc)
    dc.store([m, n], acc.to(dc.dtype))
"""


@pytest.mark.parametrize("source", [BLOCK_POINTERS, DESCRIPTORS], ids=["blocks", "descriptors"])
def test_tiled_product(kernels, rng, close, source):
    a, b = (rng.standard_normal(shape).astype(np.float16) for shape in [(20, 40), (40, 24)])
    c = np.zeros((20, 24), np.float16)
    kernels(source.replace("constexpr", "constexpr = 16")).k(a, b, c, 20, 24, 40, grid=(2, 2))
    close(c, a.astype(np.float32) @ b, 2e-3)


def test_an_unchecked_axis_of_a_block_pointer_has_no_bounds(kernels):
    source = """
    @triton.jit
    def k(x, out):
        p = tl.make_block_ptr(x, (1, 3), (4, 1), (0, 0), (2, 4), (1, 0))
        v = tl.load(p, boundary_check=(1,), padding_option="nan")
        tl.store(tl.make_block_ptr(out, (2, 4), (4, 1), (0, 0), (2, 4), (1, 0)), v)
    """
    out = np.zeros(8, np.float32)
    kernels(source).k(X, out, grid=(1,))
    np.testing.assert_array_equal(out, np.where(np.arange(8) % 4 == 3, np.nan, X))


def test_names_that_would_hide_a_builtin_are_changed(kernels):
    source = """
    @triton.jit
    def exp(sum):
        return tl.sum(sum) + 100

    @triton.jit
    def k(cos, grid):
        max = tl.max(tl.load(cos + tl.arange(0, 8)))
        one = tl.max(tl.cos(tl.zeros((2,), tl.float32)))
        tl.store(cos, one + max + exp(sum=tl.arange(0, grid)))
    """
    x = X.copy()
    kernels(source, signature="*fp32, 4").k(x, grid=(1,))
    assert x[0] == 1 + 3 + 106


def test_comments_are_kept(imported):
    source = '''
    # Bits of the low half.
    LOW = tl.constexpr(255)  # inclusive

    # About the kernel.
    @triton.jit
    def k(
        p,  # the data
        n,
    ):
        """Docs, naïvely."""
        # first
        v = tl.load(
            p,  # where
            # why
            mask=n > 0,
        )  # after

        for i in tl.range(0, n,  # the bounds
                          num_stages=3):
            v += (i & 0xF) * LOW
        tl.store(p, v)
        # last
    '''
    text = imported(source, signature="*i32, i32").text
    assert (
        text
        == '''\
# Bits of the low half.
LOW = 255  # inclusive


# About the kernel.
kernel k(
    p: *i32,  # the data
    n: i32,
):
    """Docs, naïvely."""
    # first
    v = load(
        p,  # where
        # why
        mask=n > 0,
    )  # after

    for i in range(
        0,
        n,  # the bounds
    ):
        v += (i & 0xF) * LOW
    store(p, v)
    # last
'''
    )


def test_helpers_and_constants_come_from_other_modules_unrun(kernels, tmp_path):
    (package := tmp_path / "library").mkdir()
    (package / "__init__.py").write_text("from .inner import twice\nraise SystemExit")
    (package / "numbers.py").write_text("import math\nTWO = math.sqrt(2**2)\n")
    (package / "inner.py").write_text(
        "from triton import jit\nfrom . import numbers\n"
        "@jit\ndef twice(x): return x * numbers.TWO\n"
    )
    source = """
    import library
    try:
        from triton.language.extra.libdevice import tanh as squash
    except ImportError:
        squash = None
    open("ran", "w")

    def make():
        @triton.jit
        def k(p):
            tl.store(p, library.twice(squash(tl.load(p))))
    """
    x = np.ones(1, np.float32)
    kernels(source).k(x, grid=(1,))
    assert x[0] == pytest.approx(2 * np.tanh(1))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("tl.map_elementwise(p)", "no counterpart of `tl.map_elementwise`"),
        ("v = tl.load(p).to(tl.float16, fp_downcast_rounding='rtz')", "`fp_downcast_rounding`"),
        ("with p: pass", "no counterpart of `with`"),
        ("v = absent.helper(p)", "cannot find the source of `absent.helper`"),
        ("v = f'{1}' == '1'", "no counterpart of an f-string"),
        ("v = SCALE", "cannot work out `SCALE`"),
        ("v = tl.arange(0, 4) + tl.arange(0, 8)", "do not broadcast"),
    ],
)
def test_what_cannot_be_kept_is_reported_at_its_line(imported, statement, message):
    source = f"""import absent
SCALE = absent.scale()

@triton.jit
def bad(p):
    tl.store(p, 1.0)
    {statement}

@triton.jit
def good(p):
    tl.store(p, 2.0)
"""
    result = imported(source)
    assert (result.kernels, result.left_out) == (("good",), ("bad",))
    (error,) = result.diagnostics
    assert message in error.message and error.span.line == 9 and error.span.path.endswith("ops.py")
    assert "bad" not in result.text


def test_a_helper_that_takes_a_pointer_or_a_descriptor(kernels):
    source = """
    @triton.jit
    def described(x, n):
        if isinstance(x, tl.tensor_descriptor):
            return x
        else:
            return tl.make_tensor_descriptor(x, [n], [1], [4])

    @triton.jit
    def k(addresses, x, n):
        described(x, n).store([0], tl.full([4], 7, tl.float32))
        if n == 0:
            tl.store(tl.load(addresses).to(tl.pointer_type(tl.float16)), 0)
    """
    x = np.zeros(4, np.float32)
    kernels(source).k(np.zeros(1, np.int64), x, 3, grid=(1,))
    assert x.tolist() == [7, 7, 7, 0]


@pytest.mark.parametrize("precision", ['"bf16x3"', "PRECISION"])
def test_a_precision_that_is_missing_becomes_the_next_finer(imported, kernels, precision):
    source = f"""
    PRECISION = tl.constexpr("bf16x3")

    @triton.jit
    def k(p):
        a = tl.full((16, 16), tl.load(p), tl.float32)
        tl.store(p, tl.max(tl.dot(a, a, input_precision={precision})))
    """
    (warning,) = imported(source).diagnostics
    assert "`bf16x3`" in warning.message
    kernels(source).k(x := np.full(1, 1 + 2**-11, np.float32), grid=(1,))
    assert x[0] == 16 * (1 + 2**-11) ** 2  # `tf32` drops that bit


def test_what_changes_no_result_is_dropped(kernels):
    source = """
    @triton.jit
    def k(p, N: tl.constexpr = 3):
        tl.static_assert(N > 0, f"{N} is too few")
        tl.extra.cuda.gdc_wait()
        for i in range(N, warp_specialize=True):
            tl.store(p + i, i)
        if N > 1:
            tl.extra.cuda.gdc_launch_dependents()
    """
    out = np.zeros(3, np.int32)
    kernels(source, signature="*i32").k(out, grid=(1,))
    assert out.tolist() == [0, 1, 2]


@pytest.mark.parametrize("length", [85, 91, 92, 99, 300])
def test_a_name_may_have_any_length(kernels, length):
    name, x = "k" * length, np.zeros(1, np.float32)
    kernels(f"@triton.jit\ndef {name}(x): tl.store(x, 1.0)", signature="*fp32")[name](x, grid=1)
    assert x[0] == 1


def test_helpers_come_from_installed_packages(kernels, tmp_path_factory, monkeypatch):
    (package := tmp_path_factory.mktemp("site") / "installed").mkdir()
    (package / "__init__.py").write_text("raise SystemExit")
    (package / "compat.py").write_text(
        "try:\n    import triton\nexcept ImportError:\n    triton = None\n"
        "if triton is not None:\n    import triton.language as tl\nelse:\n    class tl: pass\n"
    )
    (package / "helpers.py").write_text(
        "from .compat import tl, triton\n@triton.jit\ndef twice(x): return tl.abs(x) * 2\n"
    )
    monkeypatch.syspath_prepend(package.parent)
    source = """
    from installed import helpers

    @triton.jit
    def k(p):
        tl.store(p, helpers.twice(tl.load(p)))
    """
    kernels(source).k(x := np.full(1, -3, np.float32), grid=1)
    assert x[0] == 6


def test_the_helpers_of_torch_inductor(kernels):
    if importlib.util.find_spec("torch") is None:
        pytest.skip("the helpers are read from torch")
    source = """
    from torch._inductor.runtime import triton_helpers
    from torch._inductor.runtime.triton_helpers import libdevice, math as tl_math

    @triton.jit
    def k(x, out):
        i = tl.arange(0, 8)
        v = triton_helpers.maximum(libdevice.tanh(tl_math.abs(tl.load(x + i))), 0.5)
        top, place = triton_helpers.max_with_index(v, i, 0)
        tl.store(out + i, v + top + place + triton_helpers.div_floor_integer(i - 7, 2))
    """
    kernels(source, signature="*fp32, *fp32").k(X, out := np.zeros(8, np.float32), grid=1)
    v = np.maximum(np.tanh(abs(X)), 0.5)
    np.testing.assert_allclose(out, v + v.max() + 7 + np.arange(-7, 1) // 2, rtol=1e-6)


TWICE = """
import absent

{}
    @triton.jit
    def k(p):
        tl.store(p, 1.0)
{}
    @triton.jit
    def k(p):
        tl.store(p, 2.0)
"""


@pytest.mark.parametrize(
    ("first", "second", "want"),
    [
        ("if True:", "if True:", {"k": 2}),
        ("if not absent.is_hip():", "else:", {"k": 1}),
        ("if absent.probe():", "else:", {"k": 1, "k_2": 2}),
        ("def one():", "def another():", {"k": 1, "k_2": 2}),
    ],
)
def test_a_kernel_that_is_defined_twice(imported, kernels, first, second, want):
    source, x = TWICE.format(first, second), np.zeros(1, np.float32)
    assert imported(source).kernels == tuple(want)
    for name, value in want.items():
        kernels(source, "k", signature="*fp32")[name](x, grid=1)
        assert x[0] == value


@pytest.mark.parametrize("kind", ["tl.uint8", "tl.uint32"])
def test_a_pointer_less_an_unsigned_offset_is_refused(imported, kind):
    source = f"@triton.jit\ndef k(p, n): tl.store(p - n.to({kind}), 0)"
    (error,) = imported(source, signature="*i32, i32").diagnostics
    assert "negates" in error.message


def test_an_atomic_that_triton_would_not_skip_is_refused(imported):
    source = "@triton.jit\ndef k(p, n): tl.store(p + 1, n > 0 and tl.atomic_add(p, 1) == 0)"
    (error,) = imported(source, signature="*i32, i32").diagnostics
    assert "evaluates every operand" in error.message


@pytest.mark.parametrize("format", ['"e2m1"', "FORMAT"])
def test_dot_scaled_shows_the_types_of_its_operands(kernels, close, rng, format):
    source = f"""
        @triton.jit
        def k(a_ptr, w_ptr, s_ptr, c_ptr, FORMAT: tl.constexpr = "e2m1"):
            i, j = tl.arange(0, 16), tl.arange(0, 32)
            a = tl.load(a_ptr + i[:, None] * 32 + j[None, :])
            w = tl.load(w_ptr + i[:, None] * 16 + i[None, :])
            s = tl.load(s_ptr + i[:, None])
            acc = tl.full((16, 16), 1, tl.float32)
            c = tl.dot_scaled(a, None, "fp16", w, s, {format}, acc=acc, rhs_k_pack=True)
            tl.store(c_ptr + i[:, None] * 16 + i[None, :], c / 2)
    """
    a, c = rng.standard_normal((16, 32)).astype(np.float16), np.zeros((16, 16), np.float32)
    w, s = np.full((16, 16), 0x92, np.uint8), rng.integers(120, 130, 16, np.uint8)
    k = kernels(source, defines={"T": "f32"}).k
    k(a, w, s, c, grid=(1,), **{"FORMAT": "e2m1"} if format == "FORMAT" else {})
    weights = np.tile([1, -0.5], 16)[:, None] * 2.0 ** (s - 127.0)
    close(c, (1 + a @ weights) / 2, 1e-5)


GLUON = """
    from triton.experimental import gluon
    from triton.experimental.gluon import language as gl
    from triton.experimental.gluon.language.extra import libdevice

    ROWS: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])

    @gluon.jit
    def k(x, out):
        whole: gl.constexpr = gl.BlockedLayout([1, 2], [4, 8], [4, 1], [1, 0])
        i = gl.arange(0, 4, gl.SliceLayout(1, whole))
        j = gl.arange(0, 8, layout=gl.SliceLayout(0, whole))
        tile = gl.load(x + i[:, None] * 8 + j[None, :]) + gl.full((4, 8), 1, gl.float16, whole)
        most = gl.convert_layout(layout=ROWS, value=gl.max(tile, 1))
        gl.store(out + gl.arange(0, 4, ROWS), libdevice.tanh(most / 64))
"""


def test_gluon_is_triton_with_layouts(kernels):
    x, out = np.arange(32, dtype=np.float16), np.zeros(4, np.float32)
    kernels(GLUON, signature="*fp16, *fp32").k(x, out, grid=1)
    np.testing.assert_allclose(out, np.tanh(np.array([8, 16, 24, 32]) / 64), rtol=1e-6)


def test_gluons_shared_memory_is_refused(imported):
    result = imported(GLUON + "        gl.allocate_shared_memory(gl.float32, [4], whole)\n")
    assert "allocate_shared_memory" in result.diagnostics[-1].message
