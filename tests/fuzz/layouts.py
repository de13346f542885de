"""Check `tkc fmt` on sources whose spacing, line breaks and comments have been scrambled.

    python tests/fuzz/layouts.py 0 500

Even seeds take one of the fuzzer's kernels, and odd ones a few definitions of the project's own,
which have the forms that Python lacks.
"""

import random
import re
import sys
from functools import cache
from pathlib import Path

sys.path += map(str, Path(__file__).resolve().parents[1:3])

from fuzz.generator import generate

from tkc.parser import parse
from tkc.syntax.lexer import tokenize
from tkc.tools.fmt import format_source

ROOT = Path(__file__).resolve().parents[2]
RARE_FORMS = """
kernel k[T: (f16, f32), N: (1,)](x: *T, y: strided T[n: i64, m] | None, B: const = 1, z: *T | None):
    kernel, op, variant, strided, ___, _ = ~x, *y, -1E3, 0XfF, 1., 'a' "b", x[1:], x[(1, 2)], x[1,]
    p: *f32 = x if ~z else (y,)
    assert (x, y), "why"
op o(x: f32[n], a: i32 = 1, b: i32) -> f32[n], f32[n + 1]:
    return x, x
op p() -> (f32[1],):
    return [x]
def h(a=1, b, c=~2) -> *f32:
    for x² in a, b:
        pass
variant k()
variant k(B=1 if SM == 90 else 2, C=(1, 2)) if (a, b) == (1, 2) if c else not d
from a.b import (c as d, e)
"""
_REMARKS = ["", " kernel k(x: *f32):", ' "', " ends in \\", " (", " \u00e9\u6f22", " ~ def", " *,"]


@cache
def _definitions():
    texts = [path.read_text() for x in ("tkc", "examples") for path in (ROOT / x).rglob("*.tk")]
    return sorted(each for text in texts for each in text.split("\n\n\n"))


def source_for(seed):
    if seed % 2 == 0:
        return generate(seed // 2).source
    return "\n".join([*random.Random(seed).sample(_definitions(), 3), RARE_FORMS])


def scramble(text, rng, *, breaks):
    """The same tokens, and how many comments are among them. Each has its number, as in `#<7>`."""
    comments = 0

    def comment():
        nonlocal comments
        comments += 1
        return f"#{rng.choice(['', ' ', '  '])}<{comments}>{rng.choice(_REMARKS)}"

    def line_end():
        end = (space() + comment() if rng.random() < 0.3 else space()) + "\n"
        while rng.random() < 0.2:
            end += space() + rng.choice([comment, str])() + "\n"
        return end

    def space():
        return rng.choice(["", "", " ", "   ", "\t"])

    parts, indents, depth, previous = [], [""], 0, None
    for token in tokenize(text, ""):
        if token.kind == "_INDENT":
            indents.append(indents[-1] + rng.choice([" ", "  ", "    ", "\t"]))
        elif token.kind == "_DEDENT":
            indents.pop()
        elif token.kind == "_NEWLINE":
            parts.append(line_end() if breaks else space() + "\n")
            previous = None
        elif token.kind != "$END":
            if previous is None:
                parts.append(indents[-1])
            elif rng.random() < breaks and not previous.kind.startswith("_"):
                parts += [line_end() if depth else f" \\{space()}\n", space()]
            else:
                would_join = re.fullmatch(r"[\w'\".]{2}", previous.text[-1] + token.text[0])
                parts.append(space() or (" " if would_join else ""))
            parts.append(token.text)
            depth += (token.kind in ("(", "[")) - (token.kind in (")", "]"))
            previous = token
    return "".join(parts), comments


def _tree(text):
    """With no margins in its docstrings."""
    return re.sub(r"(?:\\n| )+", "", repr(parse(text, "")))


def check(seed):
    rng, source = random.Random(seed), source_for(seed)
    spaced, commented = (scramble(source, rng, breaks=x) for x in (0, rng.choice([0.01, 0.2])))
    plain = format_source(scramble(source, rng, breaks=0)[0], "plain.tk")
    assert format_source(spaced[0], "spaced.tk") == plain
    formatted = format_source(commented[0], "commented.tk")
    assert _tree(formatted) == _tree(plain) == _tree(source)
    assert sorted(map(int, re.findall(r"# *<(\d+)>", formatted))) == [*range(1, commented[1] + 1)]
    assert format_source(formatted, "again.tk") == formatted


if __name__ == "__main__":
    failures = 0
    for seed in range(*map(int, sys.argv[1:])):
        try:
            check(seed)
        except Exception as error:
            failures += 1
            print(f"seed {seed}: {type(error).__name__}: {error}", flush=True)
    sys.exit(f"{failures} failed" if failures else 0)
