"""Several sources in one C library."""

import pytest
from artifact.c_harness import (
    ARTIFACT_ERROR,
    DTYPE,
    LAUNCH_ERROR,
    Launcher,
    StandIn,
    Tensor,
    build_with_stand_in,
)

import tkc
from tkc.cli import main

KERNEL = "kernel {name}(x: f32[n]):\n    grid(n * {factor})\n    store(x[0], 1)\n"
OP = "op twice(x: f32[n]):\n    second(x)\n    second(x[1:])\n"


@pytest.fixture
def compiled(write, tmp_path):
    def compiled(stem, text, **options):
        return tkc.compile(write(text, f"{stem}.tk"), out_dir=tmp_path, **options)

    return compiled


def test_each_source_keeps_its_own_binaries(compiled, tmp_path, monkeypatch):
    first = compiled("a", KERNEL.format(name="first", factor=2), sm=80)
    second = compiled("b", KERNEL.format(name="second", factor=3) + OP, sm=90)
    with pytest.raises(SystemExit, match="0"):
        main(["link", str(first), str(second), "--name", "both", "-o", str(tmp_path / "out")])
    source = tmp_path / "out/both.c"
    assert source.read_text().count("static int tkc_cuda_start(") == 1
    monkeypatch.setenv("STAND_IN", str(library := build_with_stand_in(source)))
    c = Launcher(library, source.with_suffix(".h"))
    driver, x = StandIn(c.library, lambda symbol: []), Tensor(4096, DTYPE["f32"], 1, (5,), (1,))

    assert c("load") == (0, "") and driver.state.loads == 2
    assert c("first", None, x) == c("twice", None, x, None) == c("second", None, x) == (0, "")
    found = [(symbol.partition("_")[0], numbers[0]) for symbol, numbers, _ in driver.launches]
    assert found == [("first", 10), ("second", 15), ("second", 12), ("second", 15)]
    for name in "first", "second":
        message = f"cannot launch `{name}`: the argument `x` is missing"
        assert c(name, None, None) == (LAUNCH_ERROR, message)
    assert c("unload") == (0, "") and driver.state.unloads == driver.state.loads == 2

    driver.state.sm = 80
    assert c("first", None, x) == (0, "")
    status, message = c("load")
    assert status == ARTIFACT_ERROR and "nothing compiled from `b.tk` runs" in message


@pytest.mark.parametrize(
    ("other", "options", "name", "message"),
    [
        ("k", {}, "lib", r"`k` of `.*a.yaml` and `k` of `.*b.yaml` .* the function `lib_k`"),
        ("k_plan", {}, "lib", "would both have the function `lib_k_plan`"),
        ("j", {"emit": "ptx"}, "lib", r"cannot link `.*b.yaml`: compile it with `--emit cubin`"),
        ("j", {}, "../lib", "`../lib` is not a C identifier"),
        ("j", {}, "mine", "would replace a file that is not as tkc wrote it"),
    ],
)
def test_what_cannot_be_linked_writes_nothing(compiled, tmp_path, other, options, name, message):
    first = compiled("a", KERNEL.format(name="k", factor=1))
    second = compiled("b", KERNEL.format(name=other, factor=1), **options)
    (tmp_path / "mine.c").write_text("int mine;\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(tkc.ArtifactError, match=message):
        tkc.link([first, second], name=name, out_dir=tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
