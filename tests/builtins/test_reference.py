from pathlib import Path

from tkc.frontend import library
from tkc.frontend.builtins import FUNCTIONS

REFERENCE = Path(__file__).parents[2] / "docs" / "builtins.md"
# These are part of the syntax of constants and loops, and the language reference has them.
PYTHONS = {"range", "static_range", "len", "int", "float"}


def test_the_reference_has_every_builtin():
    text = REFERENCE.read_text(encoding="utf-8")
    names = {*FUNCTIONS, *library.index()} - PYTHONS
    assert [name for name in sorted(names) if f"`{name}(" not in text] == []
