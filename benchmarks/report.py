"""Turn the output of `run.py --json` into the table and the chart of `docs/performance.md`.

python benchmarks/report.py results.json docs/performance.svg
"""

import json
import sys
from html import escape
from pathlib import Path
from typing import Any

Case = dict[str, Any]

COLOURS = {"tkc": "#1f6feb", "triton": "#d4a72c", "vendor": "#8c959f"}
NAMES = {"tkc": "tkc", "triton": "Triton", "vendor": "PyTorch (cuBLAS, cuDNN)"}
LABEL_WIDTH, BAR_WIDTH, BAR_HEIGHT, ROW_HEIGHT, TOP = 290, 400, 9, 36, 52


def figure(rate: float) -> str:
    return f"{rate:.2f}" if rate < 10 else f"{rate:.1f}" if rate < 100 else f"{rate:.0f}"


def table(cases: list[Case]) -> str:
    lines = [
        "| Case | Unit | tkc | Triton | PyTorch | tkc / Triton | tkc / PyTorch |",
        "| --- | --- | ---: | ---: | ---: | ---: | ---: |",
    ]
    for case in cases:
        rates = [case[name]["rate"] for name in COLOURS]
        ratios = (f"{rates[0] / peer:.2f}" for peer in rates[1:])
        lines.append(
            f"| {' | '.join([case['title'], case['unit'], *map(figure, rates), *ratios])} |"
        )
    return "\n".join(lines)


def chart(cases: list[Case], card: str) -> str:
    """Each case's bars are scaled to its fastest contender."""
    width, height = LABEL_WIDTH + BAR_WIDTH + 110, TOP + ROW_HEIGHT * len(cases)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="26" font-weight="bold">{escape(card)}</text>',
    ]
    for column, name in enumerate(COLOURS):
        x = LABEL_WIDTH + 80 * column
        parts.append(f'<rect x="{x}" y="16" width="11" height="11" fill="{COLOURS[name]}"/>')
        parts.append(f'<text x="{x + 16}" y="26">{NAMES[name]}</text>')
    for row, case in enumerate(cases):
        top, best = TOP + ROW_HEIGHT * row, max(case[name]["rate"] for name in COLOURS)
        parts.append(f'<text x="10" y="{top + 17}">{escape(case["title"])}</text>')
        for index, (name, colour) in enumerate(COLOURS.items()):
            y, rate = top + BAR_HEIGHT * index, case[name]["rate"]
            length = round(BAR_WIDTH * rate / best)
            label = figure(rate) + f" {case['unit']}" * (index == 0)
            parts += [
                f'<rect x="{LABEL_WIDTH}" y="{y}" width="{length}" height="8" fill="{colour}"/>',
                f'<text x="{LABEL_WIDTH + length + 5}" y="{y + 8}" font-size="9">{label}</text>',
            ]
    return "\n".join([*parts, "</svg>", ""])


def main(results: str, picture: str) -> None:
    document = json.loads(Path(results).read_text())
    Path(picture).write_text(chart(document["cases"], document["machine"]["gpu"]))
    print(table(document["cases"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
