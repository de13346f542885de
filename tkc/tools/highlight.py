"""A Pygments lexer for `.tk`, which Pygments finds by an entry point."""

from __future__ import annotations

from pygments.lexer import bygroups, inherit, words
from pygments.lexers.python import PythonLexer
from pygments.token import Keyword, Name, Whitespace

from tkc.frontend.modules import HEADERS, Module
from tkc.ir.types import Number

_TYPES = [str(each) for each in Number]
_BUILTINS = [name for name in Module.builtin_names() if name not in (*_TYPES, *HEADERS)]


class TkLexer(PythonLexer):  # type: ignore[misc]
    name = "tk"
    aliases = ("tk", "tkc")
    filenames = ("*.tk",)
    mimetypes = ("text/x-tk",)
    url = ""

    tokens = {  # noqa: RUF012
        "root": [
            (
                r"^(kernel|op|variant)([ \t]+)(\w+)(?=[ \t]*[(\[])",
                bygroups(Keyword, Whitespace, Name.Function),
            ),
            inherit,
        ],
        "builtins": [
            (words(_TYPES, prefix=r"(?<!\.)", suffix=r"\b"), Keyword.Type),
            (r"(?<!\.)(const\b|strided(?=[ \t]+\w))", Keyword.Type),
            (words(HEADERS, prefix=r"(?<!\.)", suffix=r"(?=\()"), Keyword.Pseudo),
            (words(_BUILTINS, prefix=r"(?<!\.)", suffix=r"\b"), Name.Builtin),
        ],
    }

    @staticmethod
    def analyse_text(text: str) -> float:
        """Python's lexer would claim any text that has an `import`."""
        return 0.0
