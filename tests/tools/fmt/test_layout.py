import textwrap

import pytest
from fuzz import layouts

from tkc.support.errors import CompileError, InternalError
from tkc.tools import fmt
from tkc.tools.fmt import WIDTH, format_source
from tkc.tools.tune.variants_file import Section, update_variants_file


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.full] * (seed >= 20)) for seed in range(400)]
)
def test_a_scrambled_source_keeps_its_meaning_and_comments_and_settles(seed):
    layouts.check(seed)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", ""),
        ("\n \n", ""),
        ("#only a comment", "# only a comment\n"),
        ("kernel  k[T:(f16,)](x:* T):pass", "kernel k[T: (f16,)](x: *T):\n    pass\n"),
        ("def f(x:strided\tf32[n]|None):pass", "def f(x: strided f32[n] | None):\n    pass\n"),
        ("def f(a=1,b)->*f32:pass", "def f(a=1, b) -> *f32:\n    pass\n"),
        ("def f(a=1,b#c\n:i32):pass", "def f(\n    a=1,\n    # c\n    b: i32,\n):\n    pass\n"),
        ("kernel k(x:u8[n:i64,m]):x[n: m]", "kernel k(x: u8[n: i64, m]):\n    x[n:m]\n"),
        ("op o()->f32[1],f32[2]:pass", "op o() -> (f32[1], f32[2]):\n    pass\n"),
        ("variant k( N=1 )if(SM==90)", "variant k(N=1) if SM == 90\n"),
        ("if x:*a,b=c", "if x:\n    *a, b = c\n"),
        ("op=kernel(variant,~strided);x²=1", "op = kernel(variant, ~strided)\nx² = 1\n"),
        ("if x:\n\\\n\ty=1+\\  \n2 \\\n\n\t\f z=3\\", "if x:\n    y = 1 + 2\n\n    z = 3\n"),
        ("x='kernel  k(*,'  # variant  k \\\n", 'x = "kernel  k(*,"  # variant  k \\\n'),
        ("def f():\n '''a \n\n  b\n '''", 'def f():\n    """a\n\n    b\n    """\n'),
        ("x='''a \n b'''", 'x = """a \n b"""\n'),
        ("x=1\r\ny=2\n", "x = 1\r\ny = 2\r\n"),
        ("x=1\ry=2\r", "x = 1\ry = 2\r"),
    ],
)
def test_layout(before, after):
    assert format_source(before, "a.tk") == after


@pytest.mark.parametrize(
    "line",
    [
        "kernel k[T: (f16,)](x: *T, y: strided T[n: i64], {}: i32):",
        "op oo(x: f32[n], {}: i32) -> f32[n]:",
        "variant k({}=1)",
        "variant k({}=1) if SM == 90",
    ],
)
def test_a_line_breaks_exactly_when_it_is_too_long(line):
    body = "\n    pass\n" if line.endswith(":") else "\n"
    fits, spills = (line.format("a" * (x - len(line.format("")))) for x in (WIDTH, WIDTH + 1))
    assert format_source(fits + body, "a.tk") == fits + body
    assert max(map(len, format_source(spills + body, "a.tk").split("\n"))) <= WIDTH


def test_a_layout_can_be_kept():
    text = textwrap.dedent("""\
        variant k( N=2 ) if SM==80  # fmt: skip


        # fmt: off
        kernel  k(x : *f32, a=1,
                  b):  pass
        variant  k( N=1 )  if  SM==90
        # fmt: on
        """)
    assert format_source(text + "x=1", "a.tk") == text + "x = 1\n"


def test_the_tuner_still_knows_its_lines(tmp_path):
    def tune(line):
        update_variants_file(path, "k", [Section("case", ("# why", line))], is_rehearsal=False)

    path = tmp_path / "tuned.tk"
    tune("variant k(OLD='x') if " + " and ".join(["SM == 90"] * 20))
    path.write_text(format_source(path.read_text(), path.name))
    tune("variant k(NEW=1)")
    assert "OLD" not in path.read_text() and path.read_text().count("# why") == 1


def test_a_syntax_error_is_the_compilers_own():
    with pytest.raises(CompileError, match=r"a.tk:2:6: error: this `\(` is never closed"):
        format_source("x = 1\ny = f(", "a.tk")


def test_the_deepest_code_that_parses_is_formatted():
    assert format_source("x=" + "+".join(["1"] * 390), "a.tk").count("+ 1") == 389


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text.replace("1", "1.0"), "change the meaning"),
        (lambda text: text.replace('" a"', '"a"'), "change the meaning"),
        (lambda text: text.replace("=", "= ="), "would not parse"),
        (lambda text: text.replace("# why", ""), "change a comment"),
        (lambda text: text.replace(",", " ,"), "does not settle"),
    ],
)
def test_a_fault_of_the_formatter_is_caught(monkeypatch, damage, message):
    monkeypatch.setattr(fmt, "_format_python", lambda text, _: damage(text))
    with pytest.raises(InternalError, match=message):
        format_source('x = 1, " a"  # why\n', "a.tk")
