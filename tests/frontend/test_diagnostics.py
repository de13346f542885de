"""Each file in `diagnostics/` gives exactly the text in its `.stderr`.

`pytest --bless` rewrites those snapshots. So that a careless bless cannot hide a lost or moved
diagnostic, each line that must get one also says so by hand: `#~ error: some words`.
"""

import re
from pathlib import Path

import pytest

from tkc.frontend import translate
from tkc.support.errors import CompileError

CASES = sorted((Path(__file__).parent / "diagnostics").glob("*.tk"))
MARKER = re.compile(r" *#~ (?P<severity>error|warning): (?P<words>.*)")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_snapshot(case, bless, write, tmp_path, monkeypatch):
    source = case.read_text(encoding="utf-8")
    write(MARKER.sub("", source), case.name)
    write("def silu(x):\n    return x * sigmoid(x)\n", "layers.tk")
    monkeypatch.chdir(tmp_path)
    try:
        diagnostics = translate(Path(case.name), target="sm_80").warnings
    except CompileError as error:
        diagnostics = error.diagnostics

    lines = enumerate(source.splitlines(), start=1)
    markers = {number: found for number, line in lines if (found := MARKER.search(line))}
    assert sorted(each.span.line for each in diagnostics) == list(markers)
    for each in diagnostics:
        assert each.severity == markers[each.span.line]["severity"]
        assert markers[each.span.line]["words"] in each.message

    text = "\n\n".join(each.render() for each in diagnostics) + "\n"
    snapshot = case.with_suffix(".stderr")
    if bless:
        snapshot.write_text(text, encoding="utf-8")
    assert text == snapshot.read_text(encoding="utf-8")
