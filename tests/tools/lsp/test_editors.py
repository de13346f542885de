"""A real client, set up by the manual's own lines; and the two highlighters."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pygments.token import Error, Keyword, Name

from tkc.ir.types import Number
from tkc.tools.highlight import TkLexer

ROOT = Path(__file__).parents[3]
SOURCE = """\
kernel k(x: f32[n], out: f32[n]):
    grid(cdiv(n,1024))
    i = program_id(0) * 1024
    static_print("é😀"); v = lod(x[i : i + 1024])
    store(out[i : i + 1024], v)
"""
SESSION = """
local seen = {}
local function ask(method, line, character)
  local params = vim.lsp.util.make_position_params(0, "utf-16")
  params.position = { line = line, character = character }
  return vim.lsp.buf_request_sync(0, "textDocument/" .. method, params, 30000)[1].result
end
assert(vim.wait(30000, function() return #vim.diagnostic.get(0) > 0 end))
local mistake = vim.diagnostic.get(0)[1]
seen.message, seen.syntax = mistake.message, vim.bo.syntax
vim.api.nvim_buf_set_text(0, mistake.lnum, mistake.col, mistake.lnum, mistake.end_col, { "load" })
assert(vim.wait(30000, function() return #vim.diagnostic.get(0) == 0 end))
seen.hover = ask("hover", 4, 29).contents.value
seen.definition = ask("definition", 4, 29).range.start.line
vim.lsp.buf.format({ timeout_ms = 30000 })
seen.lines = vim.api.nvim_buf_get_lines(0, 0, -1, true)
vim.fn.writefile({ vim.json.encode(seen) }, "seen.json")
"""


@pytest.mark.skipif(not shutil.which("nvim"), reason="needs Neovim 0.11 or later")
def test_neovim(tmp_path):
    pytest.importorskip("pygls")
    setup = re.search(r"```lua\n(.*?)```", (ROOT / "docs/editor.md").read_text(), re.DOTALL)[1]
    command = f'{json.dumps(sys.executable)}, "-m", "tkc", "lsp"'
    (tmp_path / "init.lua").write_text(setup.replace('"tkc", "lsp"', command))
    (tmp_path / "session.lua").write_text(SESSION)
    (tmp_path / "k.tk").write_text(SOURCE, encoding="utf-8")
    homes = {f"XDG_{each}_HOME": str(tmp_path) for each in ("CONFIG", "DATA", "STATE")}
    nvim = ["nvim", "--headless", "-n", "-u", "init.lua", "k.tk", "+luafile session.lua", "+qa!"]
    subprocess.run(nvim, cwd=tmp_path, env=os.environ | homes, timeout=120, check=True)

    seen = json.loads((tmp_path / "seen.json").read_text(encoding="utf-8"))
    assert seen["message"].startswith("`lod` is not defined") and seen["syntax"] == "python"
    assert "v: f32[1024]" in seen["hover"] and seen["definition"] == 3
    assert "    grid(cdiv(n, 1024))" in seen["lines"]
    assert "    v = load(x[i : i + 1024])" in seen["lines"]
    assert (tmp_path / "k.tk").read_text(encoding="utf-8") == SOURCE


def test_pygments_knows_the_language_s_own_words():
    text = "kernel k(x: strided f16[n], B: const = 1):\n    grid(1)\n    op = load(x) + map\n"
    kinds = {word: kind for kind, word in TkLexer().get_tokens(text)}
    assert kinds["kernel"] is Keyword and kinds["k"] is Name.Function
    assert kinds["f16"] is kinds["const"] is kinds["strided"] is Keyword.Type
    assert kinds["grid"] is Keyword.Pseudo and kinds["load"] is Name.Builtin
    assert kinds["op"] is kinds["map"] is Name


def test_pygments_reads_the_library():
    for path in ROOT.glob("tkc/library/*.tk"):
        assert Error not in dict(TkLexer().get_tokens(path.read_text(encoding="utf-8")))


def test_the_textmate_grammar_has_every_type():
    grammar = json.loads((ROOT / "editors/vscode/tk.tmLanguage.json").read_text())
    (types,) = (x["match"] for x in grammar["patterns"] if x.get("name") == "support.type.tk")
    assert all(re.fullmatch(types, str(each)) for each in Number)
