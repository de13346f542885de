"""Signatures that are given, and those that are guessed."""

import numpy as np
import pytest

import tkc
from tkc.frontend import translate

SCALE = """
@triton.jit
def k(x, stride, n, factor, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + i * stride, tl.load(i * stride + x, i < n) * factor, i < n)
"""


def test_the_flags_of_tritons_tool(imported, kernels):
    wishes = {"signature": "*fp32:16, i32:1, i64:16, fp32, 8", "grid": "(n + 7) / 8, 1, 1"}
    text = imported(SCALE, num_warps=2, num_stages=1, **wishes).text
    assert "x: *f32, stride: const = 1, n: i64, factor: f32, BLOCK: const = 8" in text
    assert "options(num_warps=2, num_stages=1)" in text and "guess" not in text
    x, k = np.ones(32, np.float32), kernels(SCALE, **wishes).k
    k(x, 16, 3.0)
    assert x.tolist() == [3] * 16 + [1] * 16
    with pytest.raises(tkc.LaunchError, match="n % 16 == 0"):
        k(x, 17, 3.0)


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        ("*fp32, i32", "has 5 parameters, but the signature has 2"),
        ("*fp33, i32, i32, fp32, 8", "`*fp33` does not fit `x`"),
        ("*fp32:8, i32, i32, fp32, 8", "`*fp32:8` does not fit `x`"),
        ("*fp32, i32, i32, fp32, i32", "constant"),
    ],
)
def test_a_wrong_signature(imported, signature, message):
    result = imported(SCALE, signature=signature)
    assert result.left_out == ("k",) and message in result.diagnostics[0].message


def test_a_stride_of_one_is_guarded_by_the_fast_entry(imported, write, tmp_path):
    source = write(imported(SCALE, signature="*fp32, i32, i32, fp32, 1024").text)
    assert "stride == 1" in tkc.compile(source, out_dir=tmp_path, emit="ptx").read_text()


def test_types_are_guessed_from_use_and_from_the_launch(imported):
    source = """
    import torch

    @triton.jit
    def k(table, rows, out, total, bias, width: tl.constexpr, eps, seed: tl.uint64,
          NEGATE: tl.constexpr, MODE: tl.constexpr, BLOCK: tl.constexpr):
        j = tl.arange(0, BLOCK)
        v = tl.load(table + tl.load(rows + tl.program_id(0)) * width + j, j < width) + eps
        if bias is not None:
            v += tl.load(bias + j, j < width)
        if NEGATE and MODE != "plain":
            v = -v
        tl.store(out + j, v.to(tl.float16), j < width)
        tl.atomic_add(total, tl.sum(v))

    def host(table, rows, out, bias, width, negate):
        total = torch.zeros(1, dtype=torch.float64)
        block = triton.next_power_of_2(width)
        k[(1,)](table, rows, out, total, bias, width, 1e-6, 0, negate, "fancy", block, num_warps=8)
    """
    text = imported(source).text
    guessed = "table: *T", "rows: *i64", "out: *f16", "total: *f64", "bias: *T | None", "eps: f32"
    for declaration in (*guessed, "width: i32", 'MODE: ("fancy", "plain")'):
        assert f"    {declaration},  # guess" in text
    for line in (
        "seed: u64,",
        "NEGATE: (False, True),",
        "require(BLOCK == next_power_of_2(width))",
    ):
        assert f"    {line}\n" in text
    assert "options(num_warps=8)" in text


def test_a_constant_that_nothing_sets_is_passed(kernels):
    k, x = kernels(SCALE).k, np.ones(2048, np.float32)
    for settings in ({}, {"BLOCK": 2048}):
        with pytest.raises(tkc.LaunchError, match="BLOCK"):
            k(x, 1, 2048, 2.0, grid=1, **settings)
    k(x, 1, 2048, 2.0, BLOCK=1024, grid=2)
    assert (x == 2).all()


@pytest.mark.parametrize(
    ("name", "value", "passed", "want"),
    [
        ("K", "K", 1, 1),
        ("K", "tl.full((), 2049, tl.float32).to(K)", "f16", 2048),
        ("K", "3.0 if K is None else 5.0", None, 3),
        ("num_warps", "tl.sum(tl.arange(0, num_warps)) * 1.0", 4, 6),
    ],
)
def test_no_constant_that_is_read_gets_a_guessed_value(kernels, name, value, passed, want):
    k = kernels(f"@triton.jit\ndef k(x, {name}: tl.constexpr):\n    tl.store(x, {value})").k
    with pytest.raises(tkc.LaunchError, match=name):
        k(x := np.zeros(1, np.float32), grid=1)
    k(x, grid=1, **{name: passed})
    assert x[0] == want


def test_a_guess_that_does_not_compile_gives_way_to_the_next(imported):
    source = """
    @triton.jit
    def k(p, N: tl.constexpr):
        tl.static_assert(N <= 16)
        tl.store(p + tl.arange(0, N), 0.0)
    """
    assert "compile_for(N=16)" in imported(source).text


def test_a_guess_that_compiles_in_some_cases_is_kept(kernels):
    source = """
    @triton.jit
    def k(x, W: tl.constexpr):
        if W >= 0:
            first = tl.program_id(0).to(tl.int64) + W
        else:
            first = tl.program_id(0)
        tl.store(x + first, 1.0)

    def host(x, window=None):
        k[(1,)](x, -1 if window is None else window)
    """
    kernels(source).k(x := np.zeros(1, np.float32), W=-1, grid=1)
    assert x[0] == 1


def test_flags_that_cannot_go_together_are_required_not_to(imported):
    source = """
    @triton.jit
    def k(p, LOAD: tl.constexpr, SPARE: tl.constexpr, STORE: tl.constexpr):
        if LOAD or SPARE and False:
            v = tl.load(p)
        if STORE:
            tl.store(p, v)
    """
    result = imported(source)
    assert "    require(not (not LOAD and STORE))\n" in result.text
    assert [each.span.line for each in result.diagnostics] == [9]


@pytest.mark.parametrize(
    ("configurations", "want"),
    [
        (
            "[triton.Config({'BLOCK': 64}), triton.Config({'BLOCK': 128}, 8, num_stages=2)]",
            "variant k(BLOCK=64, num_warps=4, num_stages=3)\n"
            "variant k(BLOCK=128, num_warps=8, num_stages=2)\n",
        ),
        ("sizes()", "variant k(BLOCK=(32, 64), num_warps=(1, 2), num_stages=3)\n"),
    ],
)
def test_configurations_become_variants(imported, configurations, want):
    source = f"""
def sizes():
    found = []
    for shift in range(5, 8):
        found += [triton.Config(dict(BLOCK=1 << shift), num_warps=w) for w in (1, 2) if shift < 7]
    return found

@triton.autotune({configurations}, key=["n"]){SCALE}"""
    assert imported(source, grid="cdiv(n, BLOCK)").text.endswith(want)


def test_configurations_that_never_end_are_given_up(imported):
    source = f"def more(): return more() + more()\n@triton.autotune(more(), key=[]){SCALE}"
    result = imported(source)
    assert result.left_out == ("k",) and "cannot work out" in result.diagnostics[0].message


def test_heuristics_become_optionals_and_conditions(kernels):
    source = """
    @triton.heuristics({"HAS_BIAS": lambda args: args["bias"] is not None})
    @triton.heuristics({
        "BLOCK": lambda args: triton.next_power_of_2(args["n"]),
        "EVEN": lambda args: args["n"] % 2 == 0,
    })
    @triton.jit
    def k(out, bias, n, HAS_BIAS: tl.constexpr, EVEN: tl.constexpr, BLOCK: tl.constexpr):
        i = tl.arange(0, BLOCK)
        v = 2.0 if EVEN else 1.0
        if HAS_BIAS:
            v += tl.load(bias)
        tl.store(out + i, v, i < n)
    """
    k, out = kernels(source).k, np.zeros(300, np.float32)
    k(out, None, 300, grid=(1,))
    assert (out == 2).all()
    k(out, np.full(1, 10, np.float32), 3, grid=(1,))
    assert out[:4].tolist() == [11, 11, 11, 2]


@pytest.mark.parametrize("signature", [None, "tensordesc<fp32[2, 4]>"])
def test_a_descriptor_from_the_host_is_a_tensor(kernels, signature):
    source = """
    def shapes(named):
        rows = named["ROWS"]
        named["d"].block_shape = [rows, 4]

    @triton.autotune([triton.Config({"ROWS": 2}, pre_hook=shapes)], key=[])
    @triton.jit
    def k(d, ROWS: tl.constexpr):
        d.store([1, 0], d.load([0, 0]) + 1)
    """
    x = np.zeros((4, 3), np.float32)
    kernels(source, signature=signature).k(x, grid=(1,))
    assert x.sum(1).tolist() == [0, 3, 3, 0]


def test_configurations_stay_off_targets_that_they_do_not_fit(imported, write):
    source = """
    @triton.autotune([triton.Config({"K": k}, num_stages=4) for k in (64, 32, 256, 512)], key=[])
    @triton.jit
    def k(a, c, n, K: tl.constexpr):
        i, j = tl.arange(0, 64), tl.arange(0, K)
        acc = tl.zeros((64, 64), tl.float32)
        for step in range(n):
            x = tl.load(a + (step * 64 + i[:, None]) * K + j[None, :])
            acc += tl.dot(x, tl.load(a + (step * K + j[:, None]) * 64 + i[None, :]))
        tl.store(c + i[:, None] * 64 + i[None, :], acc)
    """
    text = imported(source, signature="*fp16, *fp32, i32", grid="1").text
    assert text.splitlines()[-3:] == [
        "variant k(K=(64, 32), num_warps=4, num_stages=4)",
        "variant k(K=256, num_warps=4, num_stages=4) if SM in (90,)",
        "# Fits no target: K=512, num_warps=4, num_stages=4",
    ]
    (warning,) = translate(write(text), target="sm_90").warnings
    assert warning.message.endswith("can never be reached, nor can 1 more")


@pytest.mark.parametrize(
    ("decorator", "launch"),
    [
        ("@triton.heuristics({'BLOCK': lambda a: triton.next_power_of_2(a['n'])})", ""),
        ("", "def host(x, n): wrap_triton(k)[(1,)](x, n, triton.next_power_of_2(n))"),
    ],
)
def test_a_masked_block_has_exactly_the_hosts_size(kernels, decorator, launch):
    source = f"""
    {decorator}
    @triton.jit
    def k(x, n, BLOCK: tl.constexpr):
        i = tl.arange(0, BLOCK)
        tl.store(x + i, tl.sum(tl.load(x + i, i < n, other=1.0)), i < n)
    {launch}
    """
    x = np.ones(100, np.float32)
    kernels(source).k(x, 100, grid=(1,))
    assert x.tolist() == [128] * 100


@pytest.mark.parametrize(
    "host",
    [
        "size = 64\n    while size < n:\n        size *= 2\n    k[(1,)](x, 1, n, 2.0, size)",
        "k[(1,)](x, 1, n, 2.0, 64)\n    k[(1,)](x, 1, n, 2.0, **settings)",
    ],
)
def test_a_value_that_the_host_may_change_is_passed(kernels, host):
    k = kernels(f"{SCALE}def host(x, n, settings):\n    {host}").k
    k(x := np.ones(128, np.float32), 1, 128, 2.0, BLOCK=64, grid=2)
    assert x.tolist() == [2] * 128
    with pytest.raises(tkc.LaunchError, match=r"-D k\.BLOCK=128"):
        k(x, 1, 128, 2.0, BLOCK=128, grid=1)


def test_a_configuration_that_omits_a_constant_gets_its_default(imported):
    decorator = "@triton.autotune([triton.Config({}), triton.Config({'BLOCK': 8})], key=[])"
    text = imported(decorator + SCALE.replace("constexpr", "constexpr = 32"), grid="1").text
    assert "BLOCK: const = 32" in text


def test_pointers_that_must_all_be_integers_change_together(kernels):
    source = """
    @triton.jit
    def k(a, b, c):
        at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
        acc = tl.zeros((32, 32), tl.int32)
        for _ in range(2):
            acc += tl.dot(tl.load(a + at), tl.load(b + at))
        tl.store(c + at, acc)
    """
    a, c = np.full((32, 32), 100, np.int8), np.zeros((32, 32), np.float32)
    kernels(source).k(a, a, c, grid=(1,))
    assert (c == 2 * 32 * 100 * 100).all()


def test_a_block_that_is_only_sometimes_rounded_up_is_passed(kernels):
    source = """
    @triton.jit
    def k(x, n, BLOCK: tl.constexpr):
        tl.store(x + tl.arange(0, BLOCK), 1.0)

    def host(x, n):
        k[(1,)](x, n, triton.next_power_of_2(n) if n > 64 else 64)
    """
    kernels(source).k(x := np.zeros(64, np.float32), 3, BLOCK=64, grid=1)
    assert x.sum() == 64


@pytest.mark.parametrize("annotation", ["", ": tl.constexpr"])
@pytest.mark.parametrize(
    "value", ["first + i", "first", "tl.cast(first, tl.int64)", "tl.maximum(-first, first) + 0 * i"]
)
def test_an_integer_is_not_rounded_through_a_guessed_float(kernels, annotation, value):
    source = f"""
    import torch

    @triton.jit
    def k(out, first{annotation}):
        i = tl.arange(0, 1)
        tl.store(out + i, {value})
        tl.store(out + 1, 1 / first)

    def host(first):
        k[(1,)](torch.empty(2, dtype=torch.int64), first)
    """
    k, out = kernels(source).k, np.zeros(2, np.int64)
    k(out, 123456789, grid=1)
    assert out[0] == 123456789
    with pytest.raises(tkc.LaunchError, match="must be an integer"):
        k(out, 0.5, grid=1)


@pytest.mark.parametrize(
    ("expression", "fits", "want", "refused"),
    [
        ("K // 2", 7, 3, -7),
        ("9 % K", 7, 2, -7),
        ("K * K * i", 40000, 1600000000, 50000),
        ("i * (1 << K)", 30, 1 << 30, 31),
    ],
)
def test_a_passed_constant_is_refused_where_python_would_differ(
    kernels, expression, fits, want, refused
):
    source = f"""
    @triton.jit
    def k(out, K: tl.constexpr):
        i = tl.arange(1, 2).to(tl.int64)
        tl.store(out + i - 1, {expression} + K * i * 0)
    def host(out, size: int):
        k[(1,)](out, size)
    """
    k, out = kernels(source, signature="*i64").k, np.zeros(1, np.int64)
    k(out, fits, grid=1)
    assert out[0] == want
    with pytest.raises(tkc.LaunchError):
        k(out, refused, grid=1)


def test_a_passed_float_is_a_double_until_it_meets_a_block(kernels):
    source = """
    @triton.jit
    def k(x, out, P: tl.constexpr):
        tl.store(out, tl.load(x) * ((1 - P) * 1e9))
    """
    k, out = kernels(source, signature="*fp16, *fp32").k, np.zeros(1, np.float32)
    k(np.full(1, 3, np.float16), out, 1 - 1001e-9, grid=1)
    assert out[0] == 3004  # 3003, as an `f16`


DAMPED = """
@triton.heuristics({{"DAMPED": lambda args: args["eps"] > 0.1}})
@triton.jit
def k(x, eps, DAMPED: tl.constexpr):
    {}
    if DAMPED:
        tl.store(x, tl.load(x) * (1.0 - eps))
"""


@pytest.mark.parametrize("signature", [None, "*fp32, fp32"])
@pytest.mark.parametrize(("eps", "want"), [(0.5, 0.5), (0.1, 1), (0.1 + 1e-12, 0.9)])
def test_a_heuristic_tests_a_float_as_python_does(kernels, signature, eps, want):
    kernels(DAMPED.format(""), signature=signature).k(x := np.ones(1, np.float32), eps, grid=1)
    assert x[0] == np.float32(want)


def test_a_heuristic_on_a_float_that_must_be_constant_is_passed(kernels):
    k = kernels(DAMPED.format("SIZE: tl.constexpr = 1 + DAMPED")).k
    k(x := np.ones(1, np.float32), 0.5, DAMPED=True, grid=1)
    assert x[0] == 0.5


def test_a_heuristic_is_refused_where_pythons_remainder_would_differ(kernels):
    source = """
    @triton.heuristics({"ODD": lambda args: args["n"] % 2 == 1})
    @triton.jit
    def k(x, n, ODD: tl.constexpr):
        tl.store(x, ODD)
    """
    k = kernels(source, signature="*i32, i32").k
    k(x := np.zeros(1, np.int32), 3, grid=1)
    assert x[0] == 1
    with pytest.raises(tkc.LaunchError, match="n >= 0"):
        k(x, -3, grid=1)


def test_a_hook_that_changes_the_arguments_is_refused(imported):
    config = "triton.Config({'BLOCK': 8}, pre_hook=lambda named: named['x'].zero_())"
    source = f"@triton.autotune([{config}], key=[]){SCALE}"
    assert imported(source).left_out == ("k",)
    assert imported(source, signature="*fp32, i32, i32, fp32").kernels == ("k",)


def test_a_constexpr_stays_constant_if_only_one_branch_on_it_binds_a_name(kernels):
    source = """
        @triton.jit
        def k(out, PARTS: tl.constexpr):
            if PARTS >= 3:
                extra = tl.load(out)
            if PARTS >= 3:
                tl.store(out, extra + 1.0)
    """
    out = np.ones(1, np.float32)
    kernels(source).k(out, PARTS=4, grid=1)
    assert out[0] == 2
