"""Draw docs/editor.svg from a real hover: `python docs/editor_picture.py`."""

import textwrap
from html import escape
from pathlib import Path

from pygments.styles import get_style_by_name

from tkc.driver import Settings
from tkc.tools.highlight import TkLexer
from tkc.tools.lsp import answers, jobs
from tkc.tools.lsp.cursor import Cursor
from tkc.tools.lsp.facts import Request
from tkc.tools.lsp.session import Document

SOURCE = """\
kernel matmul(a: f16[M, K], b: f16[K, N], c: f16[M, N]):
    grid(cdiv(M, 128), cdiv(N, 256))
    m, n = program_id(0) * 128, program_id(1) * 256
    acc = zeros((128, 256), f32)
    for k in range(0, K, 64):
        x = load(a[m : m + 128, k : k + 64])
        acc = dot(x, load(b[k : k + 64, n : n + 256]), acc)
    store(c[m : m + 128, n : n + 256], acc)
"""
HOVERS = ((6, "load"), (7, "dot"))  # the line and the word
COLUMNS, CELL, ROW, MARGIN = 96, 8.4, 21, 18
STYLE = get_style_by_name("github-dark")
ACCENTS = ("#58a6ff", "#3fb950")


def hovers() -> list[tuple[int, int, str]]:
    path = Path("matmul.tk").resolve()
    request = Request(path, {path: SOURCE}, Settings(targets=("sm_90",)))
    document = Document("", path, SOURCE, values=jobs.check(request, True).notes)
    document.findings.append(jobs.explain(request, "matmul").notes)
    cursors = (Cursor(document, {}, n, document.line(n).index(word) + 1) for n, word in HOVERS)
    return [(x.line, x.column, answers.hover(x, [document])[1]) for x in cursors]


def text(column: float, row: float, words: str, colour: str) -> str:
    """Each run has its own place and length, so that any monospaced font lines up."""
    column += len(words) - len(words.lstrip())
    x, y, words = MARGIN + column * CELL, MARGIN + row * ROW + 15, words.strip()
    place = f'x="{x:.1f}" y="{y:.1f}" textLength="{len(words) * CELL:.1f}"'
    return f'<text {place} fill="{colour}">{escape(words)}</text>' if words else ""


def box(column: float, row: float, columns: float, rows: float, colour: str) -> str:
    place = f'x="{MARGIN + column * CELL:.1f}" y="{MARGIN + row * ROW:.1f}"'
    size = f'width="{columns * CELL:.1f}" height="{rows * ROW:.1f}"'
    return f'<rect {place} {size} rx="4" fill="#161b22" stroke="{colour}"/>'


def highlighted(column: int, row: float, line: str) -> list[str]:
    return [
        text(column + start, row, word, f"#{STYLE.style_for_token(kind)['color']}")
        for start, kind, word in TkLexer().get_tokens_unprocessed(line)
    ]


def main() -> None:
    shapes, lines = [], SOURCE.splitlines()
    top = len(lines) + 0.7
    for (line, column, said), (_, word), accent in zip(hovers(), HOVERS, ACCENTS, strict=True):
        shapes.append(box(column - 1.2, line - 1, len(word) + 0.4, 1, accent))
        _fence, value, *rest = said.splitlines()
        contents, row = highlighted(5, top + 0.3, value), top + 1.3
        for finding in (each for each in rest if each.startswith("- **")):
            _bullet, topic, sentence = finding.split("**")
            contents.append(text(5, row, topic, accent))
            for part in textwrap.wrap(sentence.strip().replace("`", ""), COLUMNS - 14):
                contents.append(text(12, row, part, "#c9d1d9"))
                row += 1
        shapes += [box(4, top, COLUMNS - 4, row - top + 0.3, accent), *contents]
        top = row + 0.8
    for row, line in enumerate(lines):
        shapes += highlighted(0, row, line)
    width, height = round(2 * MARGIN + COLUMNS * CELL), round(2 * MARGIN + (top - 0.5) * ROW)
    svg = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="DejaVu Sans Mono, monospace" font-size="14">',
        "<title>What hovering over a load and a dot shows</title>",
        f'<rect width="{width}" height="{height}" rx="8" fill="{STYLE.background_color}"/>',
        *filter(None, shapes),
        "</svg>\n",
    ]
    Path(__file__).with_name("editor.svg").write_text("\n".join(svg), encoding="utf-8")


if __name__ == "__main__":
    main()
