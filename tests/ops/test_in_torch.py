"""Ops as PyTorch operators, against PyTorch's own arithmetic and autograd."""

import types

import pytest
from ops import trained

import tkc

torch = pytest.importorskip("torch")
register = pytest.importorskip("tkc.torch").register
assert_close = torch.testing.assert_close


@pytest.fixture(scope="module", params=["interpret", pytest.param("cuda", marks=pytest.mark.gpu)])
def ops(request, tmp_path_factory):
    k, space = trained.load(tmp_path_factory.mktemp("torch"), request.param), f"ops_{request.param}"
    where = "cuda" if request.param == "cuda" else "cpu"
    return types.SimpleNamespace(
        kernels=k,
        product=register(f"{space}::product", k.product, backward=k.product_backward),
        growth=register(f"{space}::growth", k.growth, backward=k.growth_backward),
        powers=register(f"{space}::powers", k.powers, backward=k.powers_backward),
        plain=register(f"{space}::plain", k.growth),
        accumulate=register(f"{space}::accumulate", k.accumulate),
        randn=lambda *shape, **rest: torch.randn(*shape, device=where, **rest),
    )


def test_pytorchs_own_checks_pass(ops):
    a, b, c = ops.randn(3, 2, 7, dtype=torch.float16)
    torch.library.opcheck(ops.product, (a, b, c, 0.5))
    torch.library.opcheck(ops.growth, (ops.randn(5, requires_grad=True),))
    torch.library.opcheck(ops.powers, (ops.randn(2, 3, requires_grad=True),))
    torch.library.opcheck(ops.accumulate, (ops.randn(2, 7), ops.randn(2, 7)))


def test_one_compiled_graph_serves_every_size(ops):
    graphs = []

    @torch.compile(fullgraph=True, dynamic=True, backend=lambda g, _: graphs.append(g) or g)
    def run(a, b):
        out, sums = ops.product(a, b, T=torch.float32)
        return out, sums + torch.arange(sums.shape[1], device=a.device)

    for m, n in (2, 8), (3, 12), (5, 20):
        out, sums = run(a := ops.randn(m, n), b := ops.randn(m, n))
        assert_close(out, 2 * a * a * b)
        assert_close(sums, out.view(m, -1, 4).sum(2) + torch.arange(n // 4, device=a.device))
    assert len(graphs) == 1


@pytest.mark.parametrize("backend", [None, "inductor"])
def test_gradients_are_autograds(ops, backend):
    def ours(a, b):
        out, _ = ops.product(a, b)
        return ops.product(out, b, None, 0.25)[0].sum() + ops.growth(a[0]).square().sum()

    def theirs(a, b):
        return (0.25 * (2 * a * a * b) ** 2 * b).sum() + a[0].exp().square().sum()

    run = torch.compile(ours, fullgraph=True, backend=backend) if backend else ours
    leaves = [ops.randn(3, 6, requires_grad=True) for _ in range(2)]
    got, wanted = (torch.autograd.grad(loss(*leaves), leaves) for loss in (run, theirs))
    assert_close(got, wanted, rtol=1e-4, atol=1e-4)


def test_in_inductors_cuda_graphs(ops):
    x = ops.randn(3, 6)
    if not x.is_cuda:
        pytest.skip("graphs need a GPU")
    run = torch.compile(lambda x: ops.product(x, x)[0], fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        assert_close(run(x.normal_()), 2 * x**3)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


def test_either_result_may_go_unused(ops):
    x = ops.randn(2, 3, requires_grad=True)
    for position, wanted in enumerate([2 * x, 3 * x * x]):
        assert_close(*torch.autograd.grad(ops.powers(x)[position].sum(), x), wanted)


def test_a_gradient_that_cannot_be_given_raises(ops):
    a, b = ops.randn(2, 4, requires_grad=True), ops.randn(2, 4)
    (slope,) = torch.autograd.grad(ops.product(a, b)[0].sum(), a, create_graph=True)
    for result, message in [
        (ops.plain(a[0]), "`growth` has no gradient; register it with `backward=`"),
        (ops.kernels.growth(a[0]), "`growth` has no gradient"),
        (ops.accumulate(a, b.clone()), "`accumulate` has no gradient"),
        (slope, "`product_backward` has no gradient"),
        (ops.product(a, b)[1], "takes no gradient for result 1 of `product`"),
        (ops.product(b, b, a)[0], "gives no gradient for `c`"),
        (ops.growth(a[0], 2.0), "does not take `rate`"),
    ]:
        with pytest.raises((RuntimeError, tkc.LaunchError), match=message):
            result.sum().backward()
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(b[0], b[1])
        with pytest.raises(tkc.LaunchError, match="`x` has a tangent"):
            ops.growth(dual)


def test_an_op_that_writes_a_parameter_says_so(ops):
    x, total = ops.randn(2, 4), ops.randn(2, 4)
    wanted = total + 2 * x * x
    twice = torch.compile(
        lambda: [ops.accumulate(x, total) for _ in range(2)], fullgraph=True, backend="aot_eager"
    )
    assert_close(twice()[1][:, 0], wanted.sum(1))
    assert_close(total, wanted)


@pytest.mark.parametrize(
    ("forward", "backward", "message"),
    [
        ("accumulate", "growth_backward", "neither may write"),
        ("growth", "growth", "takes no gradient"),
        ("growth", "product_backward", "nothing stands for its parameter `dout`"),
        ("product", "growth_backward", "`y` must have the rank of result 0"),
    ],
)
def test_signatures_that_do_not_fit_are_refused(ops, forward, backward, message):
    with pytest.raises(tkc.LaunchError, match=message):
        register("ops::unfit", ops.kernels[forward], backward=ops.kernels[backward])
