"""A launch by one of TorchInductor's tuners, which has lost its source as a cached one has."""

from types import SimpleNamespace

import pytest

torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")
tl = triton.language


def generated(x, out, scale, xnumel, stride, XBLOCK: tl.constexpr):
    i = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)
    tl.store(out + i, tl.load(x + i * stride, i < xnumel) * scale, i < xnumel)


def tuner():
    from torch._inductor.runtime.hints import DeviceProperties, HeuristicType
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    kinds = "*bf16", "*fp32", "fp64", "i64", "constexpr", "constexpr"
    kernel = triton.jit(generated)
    meta = {
        "signature": dict(zip(kernel.arg_names, kinds, strict=True)),
        "device": DeviceProperties("cuda", 0, multi_processor_count=132, cc=90, major=9),
        "constants": {"stride": 1},
        "configs": [{(1,): [["tt.divisibility", 16]]}],
    }
    configs = [triton.Config({"XBLOCK": size}, 2, 1) for size in (64, 128)]
    kind, details = HeuristicType.POINTWISE, {"grid_type": "Grid1D"}
    return CachingAutotuner(kernel, meta, configs, None, [], False, kind, inductor_meta=details)


def test_it_is_decoded_kept_and_compiled_again(tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget

    from tkc.tools.recording import arguments, calls, checker

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    cached = tuner()
    cached.prepare_for_pickle()
    cached._reload_kernel, cached.launchers = tuner, [SimpleNamespace(config=cached.configs[1])]
    x, out = torch.randn(301).bfloat16()[1:], torch.zeros(300)
    call = calls.generated_call(cached, (x, out, 0.5, 300, 1))
    assert [each.item for each in call.arguments] == [
        "*bf16",
        "*fp32:16",
        "fp64",
        "i64",
        "i32:1",
        "128",
    ]
    assert (call.kernel.fn, call.grid, call.num_warps, call.num_stages) == (
        generated,
        (3, 1, 1),
        2,
        1,
    )

    arguments.save_storages(arguments.storages_among([x, out]), tmp_path)
    arguments.save_call(call, tmp_path)
    again = arguments.with_tensors(arguments.load_call(tmp_path, call.kernel), tmp_path, "cpu")
    assert torch.equal(again.arguments[0].value, x)
    assert again.arguments[0].value.data_ptr() % 16 == 2

    hopper = SimpleNamespace(get_current_target=lambda: GPUTarget("cuda", 90, 32))
    monkeypatch.setattr(triton.runtime.driver, "_active", hopper)
    compiled = checker.compile_call(again)
    (heading,) = (line for line in compiled.asm["ttir"].splitlines() if "tt.func" in line)
    assert heading.count("tt.divisibility") == 1
    assert "f64" in heading
    passed = [each.value for each in again.arguments]
    direct = calls.compiled_call(compiled, (3, 1, 1), passed)
    assert [each.item for each in direct.arguments] == [each.item for each in call.arguments]
