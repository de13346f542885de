"""Kernels as PyTorch operators: on the simulator with host tensors, and on a GPU."""

import pytest

import tkc

torch = pytest.importorskip("torch")
register = pytest.importorskip("tkc.torch").register

SOURCE = """
kernel scale[T: (f16, f32), NEGATE: (False, True)](
    x: strided T[n], out: T[n], bias: T[n] | None, factor: f32 = 2.0,
):
    grid(cdiv(n, 128))
    i = program_id(0) * 128
    value = load(x[i : i + 128]).to(f32) * factor
    if bias is not None:
        value += load(bias[i : i + 128])
    store(out[i : i + 128], -value if NEGATE else value)

kernel fill(p: *i32, value: i32):
    store(p + program_id(0), value)
"""


@pytest.fixture(scope="module", params=["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def operators(request, tmp_path_factory):
    """The two operators, and where their tensors live."""
    folder, device = tmp_path_factory.mktemp("torch"), request.param
    (folder / "k.tk").write_text(SOURCE)
    manifest = tkc.compile(folder / "k.tk", out_dir=folder, defines={"T": "f32"})
    kernels = tkc.load(manifest, device=device)
    scale, fill = (register(f"tkc_{device}::{name}", kernels[name]) for name in kernels)
    return scale, fill, "cuda" if device == "cuda" else "cpu"


def model(scale, x):
    first, second = torch.empty_like(x), torch.empty_like(x)
    scale(x + 1, first, NEGATE=False)
    scale(first, second, x, 0.25, NEGATE=True)
    return second * 2


def test_an_operator_passes_pytorchs_own_checks(operators):
    scale, _, where = operators
    x = torch.randn(400, device=where)[::2]
    torch.library.opcheck(scale, (x, torch.zeros(200, device=where)), {"NEGATE": True})
    with pytest.raises(tkc.LaunchError, match="`out` must have the shape"):
        scale(x, torch.zeros(3, device=where), NEGATE=True)


def test_a_whole_graph_compiles_with_dynamic_shapes(operators):
    scale, fill, where = operators

    @torch.compile(fullgraph=True, dynamic=True)
    def run(x):
        counts = torch.zeros(x.shape[0], dtype=torch.int32, device=x.device)
        fill(counts, x.shape[0], grid=[x.shape[0] - 1])
        return model(scale, x), counts

    for n in 5, 9:
        y, counts = run(x := torch.randn(n, device=where))
        torch.testing.assert_close(y, -3 * x - 1)
        assert counts.tolist() == [n] * (n - 1) + [0]


def test_autograd_notices_a_write(operators):
    scale, _, where = operators
    weight, saved = torch.ones(4, device=where, requires_grad=True), torch.ones(4, device=where)
    loss = (weight * saved).sum()
    scale(saved, saved, NEGATE=False)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_cuda_graphs(operators):
    scale, _, where = operators
    if where != "cuda":
        pytest.skip("graphs need a GPU")
    x, graph = torch.zeros(1000, device=where), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = model(scale, x)
    compiled = torch.compile(lambda x: model(scale, x), fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        x.normal_()
        graph.replay()
        torch.testing.assert_close(y, -3 * x - 1)
        torch.testing.assert_close(compiled(x), y)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
