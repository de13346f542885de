"""Python files, read and never run: their text, their comments, and what binds each global name."""

from __future__ import annotations

import ast
import io
import tokenize
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tkc.diagnostics import Diagnostic, Span
from tkc.errors import CompileError

Located = ast.expr | ast.stmt | ast.arg | ast.keyword
Guard = tuple[ast.expr, bool]  # the test of an `if`, and the outcome that leads here


@dataclass(frozen=True)
class Binding:
    """A statement that gives a global name a value, if its guards hold."""

    statement: ast.stmt
    guards: tuple[Guard, ...]


class Source:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with tokenize.open(path) as file, warnings.catch_warnings(action="ignore"):
                self.text = file.read()
                self.tree = ast.parse(self.text)
        except (SyntaxError, ValueError, RecursionError) as error:
            raise CompileError(_not_python(path, error)) from None
        self.lines = self.text.split("\n")
        self._starts = [0]
        for line in self.lines:
            self._starts.append(self._starts[-1] + len(line) + 1)
        self.bindings: dict[str, list[Binding]] = defaultdict(list)
        self._index(self.tree.body, ())

    def _index(self, statements: Sequence[ast.stmt], guards: tuple[Guard, ...]) -> None:
        for statement in statements:
            match statement:
                case ast.If(test, body, otherwise):
                    self._index(body, (*guards, (test, True)))
                    self._index(otherwise, (*guards, (test, False)))
                case ast.Try(body, _, otherwise, final):  # as if nothing were raised
                    self._index([*body, *otherwise, *final], guards)
                case _:
                    for name in _bound_names(statement):
                        self.bindings[name].append(Binding(statement, guards))

    @cached_property
    def functions(self) -> list[ast.FunctionDef]:
        """Every `def`, however deeply nested, from the top of the file."""
        found = [node for node in ast.walk(self.tree) if isinstance(node, ast.FunctionDef)]
        return sorted(found, key=lambda function: function.lineno)

    @cached_property
    def comments(self) -> dict[int, str]:
        """The comment of each line that has one."""
        tokens = tokenize.generate_tokens(io.StringIO(self.text).readline)
        return {each.start[0]: each.string for each in tokens if each.type == tokenize.COMMENT}

    def is_comment(self, line: int) -> bool:
        return line in self.comments and self.lines[line - 1].lstrip().startswith("#")

    def comments_above(self, line: int) -> list[str]:
        first = line
        while self.is_comment(first - 1):
            first -= 1
        return [self.comments[each] for each in range(first, line)]

    def offset(self, line: int, byte: int = 0) -> int:
        """The position in `text` of a place in the tree, whose columns count UTF-8 bytes."""
        return self._starts[line - 1] + (
            byte and len(self.lines[line - 1].encode()[:byte].decode())
        )

    def start(self, node: Located) -> int:
        return self.offset(node.lineno, node.col_offset)

    def end(self, node: Located) -> int:
        return self.offset(last_line(node), node.end_col_offset or 0)

    def text_of(self, node: Located) -> str:
        return self.text[self.start(node) : self.end(node)]

    def span(self, node: Located) -> Span:
        column = self.start(node) - self.offset(node.lineno) + 1
        width = len(self.text_of(node).partition("\n")[0])
        return Span(str(self.path), node.lineno, column, width, self.lines[node.lineno - 1])

    def error(self, node: Located, message: str, help: str | None = None) -> CompileError:
        return CompileError(Diagnostic(message, self.span(node), help=help))

    def warning(self, node: Located, message: str, help: str | None = None) -> Diagnostic:
        return Diagnostic(message, self.span(node), help=help, severity="warning")


def last_line(node: Located) -> int:
    return node.end_lineno or node.lineno


def parameters_of(function: ast.FunctionDef | ast.Lambda) -> dict[str, ast.arg]:
    written = function.args
    return {each.arg: each for each in (*written.posonlyargs, *written.args, *written.kwonlyargs)}


def defaults_of(function: ast.FunctionDef | ast.Lambda) -> dict[str, ast.expr]:
    written = function.args
    positional = reversed([*written.posonlyargs, *written.args])
    pairs = [
        *zip(positional, reversed(written.defaults), strict=False),
        *zip(written.kwonlyargs, written.kw_defaults, strict=True),
    ]
    return {parameter.arg: default for parameter, default in pairs if default is not None}


def arguments_of(call: ast.Call, names: Sequence[str]) -> dict[str, ast.expr]:
    """Which expression a call passes for each name, as far as it shows."""
    passed = {}
    for name, argument in zip(names, call.args, strict=False):
        if isinstance(argument, ast.Starred):
            break
        passed[name] = argument
    return passed | {each.arg: each.value for each in call.keywords if each.arg}


def stored_names(node: ast.AST) -> Iterator[ast.Name]:
    for each in ast.walk(node):
        if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store):
            yield each


def _bound_names(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.FunctionDef() | ast.ClassDef():
            return [statement.name]
        case ast.Import(aliases) | ast.ImportFrom(_, aliases):
            return [each.asname or each.name.partition(".")[0] for each in aliases]
        case ast.Assign(targets):
            return [name.id for target in targets for name in stored_names(target)]
        case ast.AnnAssign(value=None):
            return []
    return [name.id for name in stored_names(statement)]


def _not_python(path: Path, error: Exception) -> Diagnostic:
    if isinstance(error, SyntaxError) and error.lineno:
        line = (error.text or "").rstrip("\n")
        span = Span(str(path), error.lineno, error.offset or 1, 1, line)
        return Diagnostic(f"this is not Python: {error.msg}", span)
    return Diagnostic(f"`{path}` is not Python: {error}")


class Package:
    """Finds the files that imports name, in the folders around the importing file."""

    def __init__(self) -> None:
        self._sources: dict[Path, Source] = {}

    def read(self, path: Path) -> Source:
        if (key := path.resolve()) not in self._sources:
            self._sources[key] = Source(path)
        return self._sources[key]

    def find(self, importer: Source, module: str, level: int = 0) -> Source | None:
        folders = list(importer.path.resolve().parents)
        if not level and module.partition(".")[0] in _NEVER_READ:
            return None
        for folder in folders[level - 1 : level] if level else folders:
            stem = folder.joinpath(*module.split("."))
            for path in (stem / "__init__.py", stem.parent / f"{stem.name}.py"):
                if path.is_file():
                    return self.read(path)
        return None


# What these mean is built in, even where they are installed beside the file.
_NEVER_READ = ("triton", "torch", "math", "os", "itertools")
