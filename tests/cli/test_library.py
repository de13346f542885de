"""A file that imports from the library builds as any other does."""

from pathlib import Path

from tkc.frontend.modules import LIBRARY

SOURCE = """
from tkc.norms import rms_norm

op twice(x: bf16[rows, 64], w: bf16[64]) -> bf16[rows, 64]:
    out = zeros_like(x)
    rms_norm(x, w, out)
    return out
"""


def test_its_artifacts_hold_no_path_and_its_depfile_names_the_library(cli, tmp_path):
    Path("norm.tk").write_text(SOURCE)
    options = "--lineinfo --debug --emit ir,llvm,ptx,cubin,c -o out --depfile d"
    cli(f"compile {tmp_path}/norm.tk {options}")
    assert str(LIBRARY / "norms.tk") in Path("d").read_text()
    assert '"norms.tk"' in Path("out/norm.sm_80.ptx").read_text()
    for path in Path("out").iterdir():
        for folder in tmp_path, LIBRARY.parent:
            assert bytes(folder) not in path.read_bytes(), path


def test_explain_does_not_ask_for_an_edit_of_the_library(cli):
    Path("norm.tk").write_text(SOURCE)
    said = cli("explain norm.tk")
    assert "kernel rms_norm[" in said and "`--fast-only`" in said and "add `require(" not in said
