"""Python files, read and never run: their text, their comments, and what binds each name."""

from __future__ import annotations

import ast
import io
import re
import sys
import tokenize
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from tkc.support.diagnostics import Diagnostic, SourceSpan
from tkc.support.errors import CompileError
from tkc.support.records import record

Located = ast.expr | ast.stmt | ast.arg | ast.keyword
_Place = tuple[int, int]  # a line and a column
Guard = tuple[ast.expr, bool]  # the test of an `if`, and the outcome that leads here


@record(eq=False)
class Binding:
    """A statement that gives a name a value or changes its contents, if its guards hold."""

    statement: ast.stmt | ast.arg
    guards: tuple[Guard, ...] = ()
    is_fallback: bool = False  # under an `except`


_Bindings = dict[str, list[Binding]]
_MUTATORS = ("append", "extend", "insert", "pop", "remove", "update", "sort", "reverse", "clear")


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
        self._starts = list(accumulate((len(line) + 1 for line in self.lines), initial=0))
        self.bindings = _bindings(self.tree.body, {})
        self._scopes: dict[ast.FunctionDef, _Bindings] = {}

    @cached_property
    def functions(self) -> list[ast.FunctionDef]:
        """Every `def`, however deeply nested, from the top of the file."""
        found = [node for node in ast.walk(self.tree) if isinstance(node, ast.FunctionDef)]
        return sorted(found, key=lambda function: function.lineno)

    @cached_property
    def calls(self) -> dict[ast.Call, ast.FunctionDef | None]:
        """Each call in the file, with the innermost function around it."""
        walks = {owner: ast.walk(owner or self.tree) for owner in (None, *self.functions)}
        return {x: owner for owner in walks for x in walks[owner] if isinstance(x, ast.Call)}

    @cached_property
    def rebound_by_functions(self) -> set[str]:
        """The globals whose values depend on which functions have been called."""
        if "global" not in self.text:
            return set()
        declared = (node for node in ast.walk(self.tree) if isinstance(node, ast.Global))
        return {name for node in declared for name in node.names}

    @cached_property
    def assigned_variables(self) -> set[str]:
        """The environment variables that the file may set."""
        names: set[str] = set()
        for node in ast.walk(self.tree) if "environ" in self.text else ():
            match node:
                case ast.Subscript(
                    ast.Attribute(_, "environ"), _, ast.Store() | ast.Del()
                ) | ast.Call(ast.Attribute(ast.Attribute(_, "environ"), "setdefault" | "update")):
                    names.update(re.findall(r"\w+", ast.unparse(node)))
        return names

    def rivals(self, function: ast.FunctionDef) -> list[Binding]:
        """All that binds a function's name in the scope that defines it."""
        for scope in (self.bindings, *map(self._locals, self.functions)):
            if any(each.statement is function for each in scope.get(function.name, ())):
                return scope[function.name]
        return []

    def bindings_at(self, place: ast.Name) -> list[Binding]:
        """What may have bound a name by the time that it is read, by Python's scopes."""
        at = place.lineno, place.col_offset
        around = [function for function, start, end in self._bodies if start <= at < end]
        for depth, function in enumerate([*reversed(around), None]):
            found = (self._locals(function) if function else self.bindings).get(place.id, [])
            if function and place.id in self.rebound_by_functions:
                continue
            if found:  # an enclosing scope has run to its end, but this one only to here
                earlier = [each for each in found if _extent(each.statement)[1] <= at]
                return found if depth else earlier
        return []

    @cached_property
    def _bodies(self) -> list[tuple[ast.FunctionDef, _Place, _Place]]:
        return [(each, _extent(each.body[0])[0], _extent(each)[1]) for each in self.functions]

    def _locals(self, function: ast.FunctionDef) -> _Bindings:
        if function not in self._scopes:
            self._scopes[function] = _bindings(function.body, parameters_of(function))
        return self._scopes[function]

    @cached_property
    def comments(self) -> dict[int, str]:
        """The comment of each line that has one."""
        tokens = tokenize.generate_tokens(io.StringIO(self.text).readline)
        return {each.start[0]: each.string for each in tokens if each.type == tokenize.COMMENT}

    @property
    def preamble(self) -> str:
        """The comments that open the file, where its licence is, and its docstring."""
        first = self.tree.body[0]
        top = min(each.lineno for each in (first, *getattr(first, "decorator_list", ())))
        lines = [line for line in self.lines[: top - 1] if not line.startswith("#!")]
        if ast.get_docstring(self.tree) is not None:
            lines.append(self.text_of(first))
        return "\n".join(lines).strip()

    def is_comment(self, line: int) -> bool:
        return line in self.comments and self.lines[line - 1].lstrip().startswith("#")

    def comments_above(self, line: int) -> list[str]:
        first = line
        while self.is_comment(first - 1):
            first -= 1
        return [self.comments[each] for each in range(first, line)]

    def offset(self, line: int, byte: int = 0) -> int:
        """The position in `text` of a place in the tree, whose columns count UTF-8 bytes."""
        before = self.lines[line - 1].encode()[:byte].decode() if byte else ""
        return self._starts[line - 1] + len(before)

    def start(self, node: Located) -> int:
        return self.offset(node.lineno, node.col_offset)

    def end(self, node: Located) -> int:
        return self.offset(last_line(node), node.end_col_offset or 0)

    def text_of(self, node: Located) -> str:
        return self.text[self.start(node) : self.end(node)]

    def span(self, node: Located) -> SourceSpan:
        column = self.start(node) - self.offset(node.lineno) + 1
        width = len(self.text_of(node).partition("\n")[0])
        return SourceSpan(str(self.path), node.lineno, column, width, self.lines[node.lineno - 1])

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


def _extent(node: Located) -> tuple[_Place, _Place]:
    first = next(iter(getattr(node, "decorator_list", ())), node)
    return (first.lineno, first.col_offset), (last_line(node), node.end_col_offset or 0)


def _bindings(body: Sequence[ast.stmt], parameters: dict[str, ast.arg]) -> _Bindings:
    found = {name: [Binding(parameter)] for name, parameter in parameters.items()}

    def index(statements: Sequence[ast.stmt], guards: tuple[Guard, ...], is_fallback: bool) -> None:
        for statement in statements:
            match statement:
                case ast.If(test, body, otherwise):
                    index(body, (*guards, (test, True)), is_fallback)
                    index(otherwise, (*guards, (test, False)), is_fallback)
                case ast.Try(body, handlers, otherwise, final):
                    index([*body, *otherwise, *final], guards, is_fallback)
                    index([each for handler in handlers for each in handler.body], guards, True)
                case ast.With(items, body) if not any(item.optional_vars for item in items):
                    index(body, guards, is_fallback)
                case _:
                    changed = (name for name in _changed_names(statement) if name in found)
                    for name in dict.fromkeys([*_bound_names(statement), *changed]):
                        found.setdefault(name, []).append(Binding(statement, guards, is_fallback))

    index(body, (), False)
    return found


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


def _changed_names(statement: ast.stmt) -> Iterator[str]:
    """The lists and dictionaries that a statement changes in place."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), method))) if method in _MUTATORS:
            yield name
        case ast.Assign([ast.Subscript(ast.Name(name))]) | ast.AugAssign(
            ast.Subscript(ast.Name(name))
        ):
            yield name
        case ast.For() | ast.While() | ast.If():
            for inner in (*statement.body, *statement.orelse):
                yield from _changed_names(inner)


def _not_python(path: Path, error: Exception) -> Diagnostic:
    if isinstance(error, SyntaxError) and error.lineno:
        line = (error.text or "").rstrip("\n")
        span = SourceSpan(str(path), error.lineno, error.offset or 1, 1, line)
        return Diagnostic(f"this is not Python: {error.msg}", span)
    return Diagnostic(f"`{path}` is not Python: {error}")


class Package:
    """Finds the files that imports name, around the importing file or on Python's path."""

    def __init__(self) -> None:
        self.sources: dict[Path, Source] = {}  # the files that have been read

    def read(self, path: Path) -> Source:
        if (key := path.resolve()) not in self.sources:
            self.sources[key] = Source(path)
        return self.sources[key]

    def find(self, importer: Source, module: str, level: int = 0) -> Source | None:
        folders = list(importer.path.resolve().parents)
        if level:
            folders = folders[level - 1 : level]
        elif _is_built_in(module):
            return None
        elif module.partition(".")[0] not in sys.stdlib_module_names:
            folders += [Path(each) for each in sys.path if each]
        for folder in folders:
            stem = folder.joinpath(*module.split("."))
            for path in (stem / "__init__.py", stem.parent / f"{stem.name}.py"):
                if path.is_file():
                    return self.read(path)
        return None


def _is_built_in(module: str) -> bool:
    """Whether the importer knows what a module means, and so need not read it."""
    if module.startswith("torch._inductor."):  # it holds the helpers of generated kernels
        return False
    return module.partition(".")[0] in ("triton", "torch", "math", "os", "itertools", "packaging")
