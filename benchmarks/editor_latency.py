"""Time `tkc lsp` from a keystroke to its diagnostics, on about 300 lines of the kernel library.

python benchmarks/editor_latency.py
"""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tkc.frontend.modules import LIBRARY

FILES = (("quantized", "norms", "sampling", "rope"), ("attention", "decode", "rope"))
EDITS = 15


def joined(names: tuple[str, ...]) -> str:
    """The files end to end, with each name imported once."""
    imported: set[str] = set()

    def once(found: re.Match[str]) -> str:
        new = [name for name in found[2].split(", ") if name not in imported]
        imported.update(new)
        return f"{found[1]}{', '.join(new)}" if new else ""

    text = "".join((LIBRARY / f"{name}.tk").read_text() for name in names)
    return re.sub(r"^(from \S+ import )([\w, ]+)$", once, text, flags=re.MULTILINE)


def in_a_line(text: str, count: int) -> str:
    return text.replace("program_id(0)", f"(program_id(0) + {count})", 1)


def and_a_new_first_line(text: str, count: int) -> str:
    return "\n" * count + in_a_line(text, count)


def main() -> None:
    command = [sys.executable, "-m", "tkc", "lsp", "--sm", "90"]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    uri = Path(tempfile.gettempdir(), "unsaved.tk").as_uri()

    def exchange(**message: object) -> dict:
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        server.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        server.stdin.flush()
        headers = b" ".join(iter(lambda: server.stdout.readline().strip(), b""))
        return json.loads(server.stdout.read(int(re.search(rb"Length: (\d+)", headers)[1])))

    exchange(id=0, method="initialize", params={"processId": None, "capabilities": {}})
    opened = {"uri": uri, "languageId": "tk", "version": 0, "text": ""}
    exchange(method="textDocument/didOpen", params={"textDocument": opened})
    for names in FILES:
        text = joined(names)
        for edit in (in_a_line, and_a_new_first_line):
            times = []
            for count in range(1, EDITS + 1):
                document = {"uri": uri, "version": count}
                params = {"textDocument": document, "contentChanges": [{"text": edit(text, count)}]}
                start = time.perf_counter()
                said = exchange(method="textDocument/didChange", params=params)
                times.append(time.perf_counter() - start)
                assert said["params"]["diagnostics"] == [], said
                time.sleep(0.1)
            lines, median = text.count("\n"), 1000 * statistics.median(times)
            print(f"{'+'.join(names):32} {lines} lines  {edit.__name__:22} {median:4.0f} ms")
    server.terminate()


if __name__ == "__main__":
    main()
