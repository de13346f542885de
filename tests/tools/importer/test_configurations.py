"""The launcher chooses among `autotune`'s configurations only where any of them is right."""

import numpy as np
import pytest

import tkc

# Of the configurations that are all right for a call, only the first is launched.
pytestmark = pytest.mark.filterwarnings("ignore:.*can never be reached")

FILL = """
import vendor

CONFIGS = [triton.Config({{"BLOCK": b, "STEP": s}}) for b, s in ((4, 1), (8, 2), (8, 4))]

@triton.autotune({})
@triton.jit
def k(x, BLOCK: tl.constexpr = 2, STEP: tl.constexpr = 1):
    for i in tl.static_range(0, BLOCK, STEP):
        tl.store(x + tl.program_id(0) * BLOCK + i + tl.arange(0, STEP), 1.0)
{}
"""


def filled(k, **arguments):
    k(x := np.zeros(32, np.float32), **arguments)
    return x.sum()


def pruned(rule):
    return f"CONFIGS, ['x'], prune_configs_by={{'early_config_prune': {rule}}}"


@pytest.mark.parametrize(
    "arguments",
    [
        pruned("lambda cs, args, **kw: [c for c in cs if c.kwargs['BLOCK'] >= len(args['x'])]"),
        pruned("lambda cs, args, n=0, **kw: [c for c in cs if c.kwargs['BLOCK'] >= n]"),
        pruned("vendor.prune"),
        "CONFIGS, [], vendor.RULES",
        "CONFIGS, [], **vendor.KEYWORDS",
        "[c for c in CONFIGS if vendor.allows(c)], []",
    ],
)
def test_the_caller_chooses_where_python_would_have(kernels, arguments):
    k = kernels(FILL.format(arguments, ""), grid="1").k
    assert filled(k, BLOCK=8, STEP=4) == 8
    assert filled(k, BLOCK=4, STEP=1) == 4
    for settings in ({}, {"BLOCK": 8}, {"BLOCK": 4, "STEP": 4}):
        with pytest.raises(tkc.LaunchError):
            filled(k, **settings)


@pytest.mark.parametrize(
    ("arguments", "want"),
    [
        (pruned("lambda cs, args, **kw: [c for c in cs if c.kwargs['BLOCK'] > 4]"), 8),
        ("CONFIGS, [], prune_configs_by={'perf_model': vendor.model, 'top_k': 2}", 4),
    ],
)
def test_pruning_that_needs_no_arguments_is_done_at_import(kernels, arguments, want):
    assert filled(kernels(FILL.format(arguments, ""), grid="1").k) == want


def test_unknown_configurations_do_not_leave_the_defaults(imported, kernels):
    source = FILL.format("vendor.configs(), []", "")
    (error,) = imported(source).diagnostics
    assert error.span.line == 8 and "--signature" in error.help
    k = kernels(source, signature="*fp32", grid="1").k
    with pytest.raises(tkc.LaunchError, match="BLOCK"):
        filled(k)
    assert filled(kernels(source, signature="*fp32, 16, 4", grid="1").k) == 16


@pytest.mark.parametrize(
    ("host", "passed"),
    [
        ("", {"STEP": 2}),
        ("def f(x): k[lambda meta: (16 // meta['BLOCK'],)](x)", {}),
        ("def f(x):\n    def grid(m): return (16 // m['BLOCK'],)\n    k[grid](x)", {}),
        ("def f(x): k[lambda meta: vendor.grid(meta)](x)", {"STEP": 2}),
        ("def f(x, grid=(1,)): k[grid](x)", {"STEP": 2}),
    ],
)
def test_a_passed_grid_comes_with_the_constants_that_it_is_for(kernels, host, passed):
    k = kernels(FILL.format("CONFIGS, []", host)).k
    assert filled(k, BLOCK=8, grid=2, **passed) == 16
    for settings in ({}, {"BLOCK": 16}):
        with pytest.raises(tkc.LaunchError, match="BLOCK"):
            filled(k, grid=2, **settings, **passed)


def test_a_grid_that_suits_every_configuration_needs_no_constants(kernels):
    assert filled(kernels(FILL.format("CONFIGS, []", "def f(x): k[(1,)](x)")).k, grid=1) == 4
    assert filled(kernels(FILL.format("CONFIGS, []", ""), grid="16 / BLOCK").k) == 16


def test_a_string_that_goes_with_every_configuration_is_passed(kernels):
    source = """
    @triton.autotune([triton.Config({"MODE": m, "N": n}) for m in "ab" for n in (2, 4)], [])
    @triton.jit
    def k(x, MODE: tl.constexpr, N: tl.constexpr):
        tl.store(x + tl.arange(0, N), 1.0 if MODE == "a" else 3.0)
    """
    k = kernels(source).k
    assert filled(k, MODE="a", N=2, grid=1) == 2
    assert filled(k, MODE="b", N=4, grid=1) == 12
    with pytest.raises(tkc.LaunchError, match="MODE"):
        filled(k, N=4, grid=1)


def test_a_choice_that_cannot_be_passed_is_refused(imported):
    listed = "[triton.Config({'STEP': s, 'BLOCK': b}) for s, b in (('a', 2), ('b', 4))], []"
    source = FILL.format(listed, "")
    (error,) = imported(source).diagnostics
    assert "could not pass `STEP`" in error.message and "--signature" in error.help
