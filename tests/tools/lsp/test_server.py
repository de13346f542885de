"""`tkc lsp`, through its pipes. One server serves all the tests, as it would a day's editing."""

import itertools
import json
import queue
import re
import subprocess
import sys
import threading
import time

import pytest

pytest.importorskip("pygls")

MATMUL = '''\
TILE = 128

def twice(v):
    """Double it."""
    return v + v

kernel mm[T: (f16, bf16)](a: T[M, K], b: T[K, N], c: T[M, N], bias: f32[N] | None):
    grid(cdiv(M, TILE), cdiv(N, TILE))
    m, n = program_id(0) * TILE, program_id(1) * TILE
    acc = 0.0
    for k in range(0, K, 64):
        x = load(a[m : m + TILE, k : k + 64])
        acc = acc + dot(x, load(b[k : k + 64, n : n + TILE]))
    if bias is None:
        plain = twice(acc.to(f16))
    store(c[m : m + TILE, n : n + TILE], acc)
'''
COPY = """\
kernel copy(x: f16[n], out: f16[n]):
    grid(cdiv(n, 1024))
    i = program_id(0) * 1024 + arange(0, 1024)
    store(out[i], load(x[2 * i]))
"""


class Client:
    def __init__(self, *options):
        command = [sys.executable, "-m", "tkc", "lsp", *options]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.inbox, self.numbers, self.texts = queue.Queue(), itertools.count(1), {}
        self.versions, self.published = {}, {}
        threading.Thread(target=self.listen, daemon=True).start()
        self.ask("initialize", processId=None, rootUri=None, capabilities={})
        self.tell("initialized")

    def listen(self):
        output = self.process.stdout
        while headers := b"".join(iter(lambda: output.readline().strip(), b"")):
            self.inbox.put(json.loads(output.read(int(re.search(rb"Length: (\d+)", headers)[1]))))

    def send(self, **message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        self.process.stdin.flush()

    def receive(self):
        message = self.inbox.get(timeout=60)
        if message.get("method") == "textDocument/publishDiagnostics":
            said = message["params"]
            self.published[said["uri"], said["version"]] = said["diagnostics"]
        return message

    def tell(self, method, **params):
        self.send(method=method, params=params)

    def ask(self, method, **params):
        self.send(id=(number := next(self.numbers)), method=method, params=params or None)
        while (message := self.receive()).get("id") != number:
            pass
        assert "error" not in message
        return message["result"]

    def type(self, path, text):
        self.versions[path] = version = next(self.numbers)
        document = {"uri": path.as_uri(), "version": version}
        if path in self.texts:
            changes = [{"text": text}]
            self.tell("textDocument/didChange", textDocument=document, contentChanges=changes)
        else:
            document |= {"languageId": "tk", "text": text}
            self.tell("textDocument/didOpen", textDocument=document)
        self.texts[path] = text

    def close(self, path):
        self.tell("textDocument/didClose", textDocument={"uri": path.as_uri()})
        del self.texts[path]

    def diagnostics(self, path, wanted=lambda found: True):
        key = path.as_uri(), self.versions[path]
        while key not in self.published or not wanted(self.published[key]):
            self.receive()
        return self.published[key]

    def at(self, method, path, marked):
        """`marked` is some of the text, with a `^` for the cursor."""
        text = self.texts[path]
        lines = text[: text.index(marked.replace("^", "")) + marked.index("^")].split("\n")
        position = {"line": len(lines) - 1, "character": len(lines[-1].encode("utf-16-le")) // 2}
        document = {"uri": path.as_uri()}
        return self.ask(f"textDocument/{method}", textDocument=document, position=position)

    def hover(self, path, marked, awaited=""):
        deadline = time.monotonic() + 60
        while True:
            found = self.at("hover", path, marked)
            text = found["contents"]["value"] if found else ""
            if awaited in text:
                return text
            assert time.monotonic() < deadline, text
            time.sleep(0.1)


@pytest.fixture(scope="module")
def running():
    client = Client("--sm", "90")
    yield client
    client.ask("shutdown")
    client.send(method="exit")
    client.process.stdin.close()
    assert client.process.wait(30) == 0


@pytest.fixture
def client(running):
    yield running
    for path in list(running.texts):
        running.close(path)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "never saved.tk"


def start(found):
    return found["range"]["start"]["line"], found["range"]["start"]["character"]


def test_a_mistake_comes_and_goes_and_is_placed_in_utf_16(client, file):
    client.type(file, COPY.replace("    store", '    static_print("😀"); stor'))
    (mistake,) = client.diagnostics(file)
    assert mistake["message"] == "`stor` is not defined\nhelp: did you mean `store`?"
    assert start(mistake) == (3, 24)
    client.type(file, COPY.replace("\n", "\r\n"))
    assert client.diagnostics(file) == []


def test_a_mistake_in_a_later_variant_is_found(client, file):
    client.type(file, MATMUL.replace("twice(acc.to(f16))", "missing"))
    (mistake,) = client.diagnostics(file, bool)
    assert "`missing`" in mistake["message"] and "bias=None" in mistake["message"]


def test_an_edit_is_followed_to_the_kernels_that_depend_on_it(client, file):
    text = "A = 1024\nB = A\ndef size():\n    return B\n" + COPY.replace("0, 1024", "0, size()")
    client.type(file, text)
    assert client.diagnostics(file) == []
    for broken in (text.replace("A = 1024", "A = -1"), text.replace("def size", "def other")):
        client.type(file, broken)
        (mistake,) = client.diagnostics(file)  # the first that are published
        assert start(mistake)[0] == 6


def test_an_importer_follows_unsaved_text(client, file, tmp_path):
    (helpers := tmp_path / "helpers.tk").write_text(good := "def half(v):\n    return v / 2\n")
    client.type(file, "from helpers import half\n" + COPY.replace("load(x[2 * i])", "half(i)"))
    assert client.diagnostics(file) == []
    client.type(helpers, good)
    assert client.diagnostics(helpers) == []
    client.hover(helpers, "return ^v", "v: i32[1024]")

    client.type(helpers, good.replace("v /", "w /"))
    (mistake,) = client.diagnostics(file, bool)
    assert mistake["message"].startswith("in helpers.tk:2: `w` is not defined")
    assert start(mistake) == (4, 18)
    assert mistake["relatedInformation"][0]["location"]["uri"] == helpers.as_uri()

    client.type(helpers, "def half(:")
    (mistake,) = client.diagnostics(file, lambda found: found and start(found[0])[0] == 0)
    assert start(mistake) == (0, 5)
    client.close(helpers)
    client.diagnostics(file, lambda found: not found)


def test_hover_gives_types_and_shapes(client, file):
    client.type(file, MATMUL)
    client.diagnostics(file)
    for marked, expected in {
        "^x = load": "x: f16[128, 64]\n```\n\nwith `T=f16`",
        "(^a: T": "a: tensor f16[M, K]",
        "a^[m : m": "tile f16[128, 64]",
        "m, ^n =": "n: i32",
        "for ^k": "k: i32",
        "T[^M, K]": "M: i32",
        "M, ^TILE": "TILE = 128",
        "= ^acc + dot": "```tk\nacc: f32[128, 128]\n```",  # and not the scalar of the first trace
        "^dot(": "dot(...): f32[128, 128]",
        "^cdiv(M": "The ceiling of `x / div`",
    }.items():
        assert expected in client.hover(file, marked)
    assert "bias=None" in client.hover(file, "^plain", "plain: f16[128, 128]")


def test_hover_in_an_op(client, file):
    op = "op f(x: f16[n]) -> f16[n]:\n    y = empty((n,), f16)\n    copy(x, y)\n    return y\n"
    client.type(file, COPY + op)
    assert client.diagnostics(file) == []
    assert "y: tensor f16[n]" in client.hover(file, "^y = empty")


def test_hover_gives_what_explain_finds(client, file):
    client.type(file, MATMUL)
    assert "TMA" in client.hover(file, "x = ^load", "**load**")
    assert "wgmma" in client.hover(file, "^dot(", "**dot**")
    assert "**registers**" in client.hover(file, "kernel ^mm")
    client.type(file, COPY)
    assert "cause: " in client.hover(file, "^load", "**missed**")


def test_the_back_end_s_errors_are_shown(client, file):
    client.type(
        file, MATMUL.replace("    m, n", "    options(num_stages=8)\n    m, n").replace("64", "512")
    )
    assert "shared memory" in client.diagnostics(file, bool)[0]["message"]


def test_completion_and_signatures_in_text_that_does_not_parse(client, file):
    client.type(file, MATMUL)
    client.diagnostics(file)
    client.type(file, MATMUL + "    load(a[0, 1], x.sum(1, dtype=f32), acc.")

    def labels(marked):
        return {item["label"] for item in client.at("completion", file, marked)}

    assert {"acc", "bias", "M", "twice", "sigmoid", "bf16", "mask="} <= labels("1], ^x.sum")
    assert "v" not in labels("1], ^x.sum")
    after_dot = labels("f32), acc.^")
    assert {"to", "shape", "sum"} <= after_dot and "acc" not in after_dot

    def parameter(marked):
        found = client.at("signatureHelp", file, marked)
        signature = found["signatures"][0]
        first, last = signature["parameters"][found["activeParameter"]]["label"]
        return signature["label"][first:last]

    assert parameter("a[0, ^1]") == "src"
    assert parameter("1], ^x.sum") == "mask=None"
    assert parameter("sum(^1") == "axis=None"
    assert parameter("dtype=^f32") == "dtype=None"


def test_definitions_and_symbols(client, file):
    client.type(file, "from tkc.matmul import matmul as product\n" + MATMUL + "Y = sigmoid\n")
    client.diagnostics(file)
    for marked, expected in {
        "= ^twice(": (3, 4),
        "M, ^TILE": (1, 0),
        "dot(^x": (12, 8),
        "load(^b[": (7, 38),
        "0, ^K": (7, 34),
    }.items():
        assert start(client.at("definition", file, marked)) == expected
    for marked in ("tkc.^matmul", "import ^matmul", "as ^product"):
        assert client.at("definition", file, marked)["uri"].endswith("library/matmul.tk")
    assert client.at("definition", file, "^sigmoid")["uri"].endswith("std/elementwise.tk")
    symbols = client.ask("textDocument/documentSymbol", textDocument={"uri": file.as_uri()})
    assert [each["name"] for each in symbols] == ["TILE", "twice", "mm", "Y"]


def test_formatting(client, file):
    def edits(text):
        client.type(file, text)
        document, options = {"uri": file.as_uri()}, {"tabSize": 4, "insertSpaces": True}
        return client.ask("textDocument/formatting", textDocument=document, options=options)

    (edit,) = edits(COPY.replace(" * ", "*"))
    assert edit["newText"] == COPY and edit["range"]["end"] == {"line": 4, "character": 0}
    assert edits(COPY) == edits("kernel (") == []


def test_no_text_ends_the_server(client, file):
    hostile = ["", "\0", "\ud800", "(" * 5000, "x = " + "-" * 5000 + "1", "a\fb\u2028c", "'''"]
    hostile += ["from . import x", "from " + "a" * 5000 + " import x", "A = B\nB = A", "x;" * 10**5]
    hostile += [MATMUL[:n] for n in range(0, len(MATMUL), 23)]
    hostile += [MATMUL[:n] + MATMUL[n + 3 :] for n in range(0, len(MATMUL), 29)]
    for text in hostile:
        client.type(file, text)
        assert not any("internal error" in each["message"] for each in client.diagnostics(file))
        for method in ("hover", "signatureHelp", "definition"):
            for line in (text.count("\n"), 999):
                where = {"line": line, "character": 12}
                document = {"uri": file.as_uri()}
                client.ask(f"textDocument/{method}", textDocument=document, position=where)


def test_slow_work_is_dropped_for_an_edit(client, file):
    endless = "    for a in static_range(999):\n        for b in static_range(999): i += b\n"
    client.type(file, COPY + endless)
    slow = file.as_uri(), client.versions[file]
    assert client.at("completion", file, "^store")
    client.type(file, "x")
    assert client.diagnostics(file) and slow not in client.published


def test_parsing_in_pieces_is_parsing():
    from tkc import syntax
    from tkc.parser import parse
    from tkc.support.errors import CompileError
    from tkc.tools.lsp.sources import parse_in_pieces

    def outcome(parser, text):
        try:
            tree = parser(text, "k.tk")
        except CompileError as error:
            return error.diagnostics
        return tree, [node.span for each in tree for node in syntax.walk(each)]

    whole = 'A = 1\ndef f(x):\n    """\ndef g():\n"""\n    pass\n\nkernel k():'
    whole += "\n    f(A)\ndef h(): pass"
    for n, typed in itertools.product(range(len(whole)), ("", "(", "\\", "\\ ", '"""', "\n")):
        text = whole[:n] + typed + whole[n:]
        assert outcome(parse_in_pieces, text) == outcome(parse, text), text


def test_every_builtin_has_its_text():
    from tkc.frontend.modules import Module
    from tkc.tools.lsp.reference import builtins

    known = builtins()
    assert [name for name in Module.builtin_names() if not known[name].doc] == []
    assert known["cast"].signature == "cast(x, dtype, *, bitcast=False)"
