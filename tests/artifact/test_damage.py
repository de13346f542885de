"""A manifest or a launch expression, however damaged, gives a result or a refusal."""

import contextlib
import random
import re

import pytest
import yaml
from artifact.test_manifest import KERNEL, refusal
from runtime.stand_ins import save

import tkc
from tkc.artifact.expressions import evaluate, leaves, parse
from tkc.artifact.reader import parse_manifest, read_artifact

SEEDS = [pytest.param(seed, marks=[pytest.mark.full] * (seed >= 1)) for seed in range(20)]
YAML_WORDS = [
    *["", " ", "\n", "\t", ":", "- ", "? ", ",", "[", "]", "{", "}", "'", '"', "#", "|", "---\n"],
    *["&a ", "*a", "<<: ", "!!bool ", "!!timestamp ", "!", "=", "~", ".nan", "-1", "1e999", "0x_"],
    *["2020-13-45", "2020-01-01", "1:2:3", "0x" + "f" * 4000, '"\\ud800"', '"\\0"', "\0", "\xa0"],
]
EXPRESSION_WORDS = [
    *["n", "n", "1", "0", "-1", "63", "x.ptr", "x.shape[0]", "p is None", "True", "1.5", "'a'"],
    *["9" * 30, "0x" + "f" * 4000, "x.shape[0x" + "f" * 4000 + "]", "()", "\0", "\ud800", "é"],
]
EXPRESSION_FORMS = [
    *(f"({{}} {symbol} {{}})" for symbol in ["+", "*", "//", "%", "<<", ">>", "**", "<", "and"]),
    *["-{}", "(not {})", "{} < {} < {}", "({} if {} else {})", "cdiv({}, {})", "min({}, {}, {})"],
    *["next_power_of_2({})", "{}[{}]", "{}({})", "{} {}"],
]


@pytest.fixture
def path(tmp_path):
    return save(tmp_path, KERNEL)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_edit_breaks_the_manifest_reader(path, seed):
    draw, original = random.Random(seed), re.findall(r"[\w.]+|\n *|.", path.read_text("utf-8"))
    for _ in range(400):
        words = list(original)
        for _ in range(draw.randint(1, 3)):
            at = draw.randrange(len(words))
            words[at : at + draw.randint(0, 2)] = [draw.choice(draw.choice([YAML_WORDS, original]))]
        with contextlib.suppress(tkc.ArtifactError):
            parse_manifest("".join(words).encode(draw.choice(["utf-8"] * 9 + ["utf-16"])))


@pytest.mark.parametrize("seed", SEEDS)
def test_an_expression_that_parses_can_be_printed_and_evaluated(seed):
    draw, parsed = random.Random(seed), 0

    def text(depth):
        if depth == 0 or draw.random() < 0.2:
            return draw.choice(EXPRESSION_WORDS[: draw.choice([9] * 5 + [None])])
        return draw.choice(EXPRESSION_FORMS).format(*(text(depth - 1) for _ in range(3)))

    for source in (text(3) for _ in range(1000)):
        try:
            expression = parse(source)
        except ValueError:
            continue
        parsed += 1
        scope = {str(leaf): draw.choice([0, -1, 7, 2**63 - 1]) for leaf in leaves(expression)}
        with contextlib.suppress(tkc.LaunchError):
            value = evaluate(expression, scope)
            assert -(2**127) <= value < 2**127 and evaluate(parse(str(expression)), scope) == value
    assert parsed > 200


@pytest.mark.parametrize(
    "form", ["(0 < {} < 9)", "({}" + " or n" * 150 + ")", "min({}" + ", n" * 150 + ")"]
)
def test_an_expression_cannot_grow_as_it_is_read(form):
    text = "n"
    for _ in range(60):
        text = form.format(text)
    with pytest.raises(ValueError, match="is not a launch expression"):
        parse(text)


def bomb(item):
    lines = (f"a{n + 1}: &a{n + 1} {item.replace('X', f'*a{n}, ' * 9)}\n" for n in range(12))
    return "a0: &a0 {k: 1}\n" + "".join(lines)


@pytest.mark.parametrize(
    "extra",
    [
        lambda: "# " + "x" * (16 << 20) + "\n",
        lambda: "a: " + "[" * 200_000 + "]" * 200_000 + "\n",
        lambda: bomb("[X]"),
        lambda: bomb("{<<: [X]}"),
        lambda: "a: &a [*a]\n",
        lambda: "a: " + "1:" * 100_000 + "1\n",
    ],
    ids=["size", "depth", "aliases", "merges", "cycle", "number"],
)
def test_past_a_limit(path, extra):
    path.write_bytes(extra().encode() + path.read_bytes())
    assert "limit" in refusal(path)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode("utf-16"),
        lambda text: ("# größe\n" + text.rstrip()).encode(),
        lambda text: text.replace("\n", "  \r\n").encode("utf-8-sig"),
        lambda text: yaml.safe_dump(yaml.safe_load(text), indent=4).encode(),
        lambda text: ("one: &one 1\n" + text.replace("128, 1, 1", "128, *one, *one")).encode(),
    ],
    ids=["utf-16", "comment", "trailing-spaces", "reformatted", "aliases"],
)
def test_a_manifest_that_was_saved_again_loads(path, resave):
    wanted = read_artifact(path).manifest.kernels[0].entries
    path.write_bytes(resave(path.read_text("utf-8")))
    assert read_artifact(path).manifest.kernels[0].entries == wanted


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("\n  k:", "\n\tk:", "a tab in its indentation"),
        ("target: sm_80", "target:\xa0sm_80", "a no-break space"),
        (" strided", " \xa0strided", "a no-break space"),
        ("n <= 64", "\u201cn <= 64\u201d", "a curly quote"),
        ("kernels:", "<<<<<<< HEAD\nkernels:", "a merge conflict"),
    ],
)
def test_what_an_editor_left_is_named(path, old, new, words):
    path.write_text(path.read_text("utf-8").replace(old, new, 1), "utf-8")
    assert re.search(rf"line \d+ has {words}", refusal(path))


@pytest.mark.parametrize(
    ("contents", "words"),
    [(b"\x7fELF\r\n\0\r\n", "converted to CRLF"), (b"version https://git-lfs\n", "LFS pointer")],
)
def test_what_git_did_to_a_cubin_is_named(path, contents, words):
    path.with_name("k.sm_80.cubin").write_bytes(contents)
    assert words in refusal(path)
