"""Files and the names that they define.

Definitions may come in any order, and files may import each other. So a module only indexes its
statements when it is read, and works out a constant or an import when the name is first used.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import field, replace
from functools import partial
from pathlib import Path

from tkc import syntax
from tkc.frontend import library
from tkc.frontend.builtins import FUNCTIONS
from tkc.frontend.context import Translation
from tkc.frontend.errors import SourceError, listing, suggest
from tkc.frontend.values import Helper, Object, Unusable, Variables
from tkc.ir.types import Number
from tkc.support.diagnostics import Note
from tkc.support.records import record

LIBRARY = Path(__file__).parent.with_name("library")
HEADERS = ("grid", "require", "options", "cost", "compile_for")
_PREDEFINED: Variables = {
    **FUNCTIONS,
    **{str(element): element for element in Number},
    "inf": math.inf,
    "nan": math.nan,
    "NUM_SMS": Unusable(
        "{} is known only to the launcher", "use it in `grid(...)`, and read `num_programs(0)` here"
    ),
    **dict.fromkeys(
        HEADERS,
        Unusable("{} is a header", "headers open a kernel's body, straight after its docstring"),
    ),
}


@record
class VariantLine:
    line: syntax.Variant
    module: Module  # whose constants it may use


@record
class DeclaredKernel:
    """A kernel as one file sees it, whether that file defines it or imports it."""

    definition: syntax.Kernel  # under the name that it has there
    home: Module
    lines: tuple[VariantLine, ...]


class Module:
    def __init__(self, loader: Loader, path: Path, *, is_standard: bool = False) -> None:
        self.loader, self.path, self.is_standard = loader, path, is_standard
        self.variants: list[syntax.Variant] = []
        self.names: dict[str, syntax.Name] = {}  # where each is defined
        self._kernels: dict[str, syntax.Kernel] = {}
        self._imports: dict[str, tuple[Module, str]] = {}  # with the name that each has there
        self._values: Variables = {}
        self._pending: dict[str, Callable[[], Variables]] = {}  # how to work out each other one

    def read(self, statements: syntax.Suite) -> None:
        for statement in statements:
            match statement:
                case syntax.Kernel(name):
                    self._kernels[self._declare(name)] = statement
                case syntax.Helper(name):
                    self._values[self._declare(name)] = Helper(statement, self)
                case syntax.Variant():
                    self.variants.append(statement)
                case syntax.Import(source, names):
                    module = self.loader.find(source, self.path.parent)
                    for name, alias in names:
                        self._pending[self._declare(alias)] = partial(module._export, name, alias)
                        self._imports[alias.text] = module, name.text
                case syntax.Assign():
                    evaluate = partial(self.loader.evaluate, self, statement)
                    for name in syntax.targets(statement):
                        self._pending[self._declare(name)] = evaluate
                case syntax.Evaluate(syntax.Literal(str())):
                    pass
                case _:
                    advice = "a file holds kernels, ops, helpers, constants, variants and imports"
                    message = "this statement belongs inside a kernel or a helper"
                    raise SourceError(message, statement.span, help=advice)

    def _declare(self, name: syntax.Name) -> str:
        if (first := self.names.setdefault(name.text, name)) is not name:
            note = Note("the first definition is here", first.span)
            raise SourceError(f"`{name.text}` is defined twice", name.span, notes=[note])
        return name.text

    def check(self) -> None:
        """Find the errors in constants and imports, whether or not a kernel uses them."""
        for name in self.names:
            self.lookup(name)

    def kernels(self) -> dict[str, DeclaredKernel]:
        """Those that it defines or imports, in order."""
        return {name: kernel for name in self.names if (kernel := self.kernel(name))}

    def exports(self) -> dict[str, DeclaredKernel]:
        """Its kernels and ops, less those that it imports for its own ops to call."""
        kernels = self.kernels()
        own = [x for x in self._kernels.values() if isinstance(x, syntax.Op)]
        if own and self._imports:
            helpers = (x for x in self._values.values() if isinstance(x, Helper))
            bodies = [*own, *(each.definition for each in helpers if each.module is self)]
            for name in (name.text for body in bodies for name in syntax.variables(body)):
                if name in self._imports:
                    kernels.pop(name, None)
        return kernels

    def kernel(
        self, name: str, importers: tuple[tuple[Module, str], ...] = ()
    ) -> DeclaredKernel | None:
        lines = tuple(VariantLine(x, self) for x in self.variants if x.kernel.text == name)
        if name in self._kernels:
            return DeclaredKernel(self._kernels[name], self, lines)
        if name not in self._imports or (self, name) in importers:
            return None
        module, original = self._imports[name]
        if (imported := module.kernel(original, (*importers, (self, name)))) is None:
            return None
        # Like a kernel's defaults, the imported lines serve the calls that these leave.
        if all(each.line.condition is not None for each in lines):
            lines += imported.lines
        definition = replace(imported.definition, name=self.names[name])
        return DeclaredKernel(definition, imported.home, lines)

    def lookup(self, name: str) -> Object | Unusable | Undefined:
        if name in self._pending:
            # While its definition is worked out, the name means the builtin that it will shadow.
            definition = self._pending.pop(name)
            try:
                self._values.update(definition())
            except SourceError:
                self._pending[name] = definition
                raise
        if name in self._values:
            return self._values[name]
        if not isinstance(builtin := self.builtin(name), Undefined):
            return builtin
        if declared := self.kernel(name):
            if isinstance(declared.definition, syntax.Op):
                return Unusable("{} is an op, which only the host and other ops can call")
            advice = "move the code that is to be shared into a helper `def`"
            return Unusable("{} is a kernel, which only the host can launch", advice)
        return Unusable("{} is defined in terms of itself") if name in self.names else builtin

    def _export(self, wanted: syntax.Name, alias: syntax.Name) -> Variables:
        if wanted.text not in self.names:
            message = f"`{self.path}` does not define `{wanted.text}`"
            raise SourceError(message, wanted.span, help=suggest(wanted.text, self.names))
        if self.kernel(wanted.text):
            return {}
        value = self.lookup(wanted.text)
        assert not isinstance(value, Undefined)
        if isinstance(value, Unusable):
            raise value.error(f"`{wanted.text}`", wanted.span)
        return {alias.text: value}

    def builtin(self, name: str) -> Object | Unusable | Undefined:
        if name == "SM":
            return self.loader.translation.sm
        if name == "TARGET":
            return self.loader.translation.target
        if name in _PREDEFINED:
            return _PREDEFINED[name]
        if name in library.index():
            return self.loader.load(library.index()[name], is_standard=True).lookup(name)
        return Undefined()

    @staticmethod
    def builtin_names() -> Iterator[str]:
        yield from ("SM", "TARGET", *_PREDEFINED, *library.index())


class Undefined:
    """The answer for a name that nothing defines. `None` cannot be, since it is a value."""


@record
class Loader:
    """Reads each file once. `evaluate` gives the names that a constant's assignment binds."""

    translation: Translation
    include: Sequence[Path]
    evaluate: Callable[[Module, syntax.Assign], Variables]
    _modules: dict[Path, Module] = field(default_factory=dict)

    @property
    def sources(self) -> list[Path]:
        return [module.path for module in self._modules.values() if not module.is_standard]

    def all_kernels(self) -> dict[str, DeclaredKernel]:
        """Those of every file that has been read. Of one name, the main file's."""
        modules = reversed(self._modules.values())
        return {name: kernel for module in modules for name, kernel in module.kernels().items()}

    def load(self, path: Path, *, is_standard: bool = False) -> Module:
        if (key := path if is_standard else path.resolve()) not in self._modules:
            self._modules[key] = Module(self, path, is_standard=is_standard)
            editing = self.translation.editing
            parse = editing.parse_file if editing else self.translation.inputs.parse_file
            self._modules[key].read(library.statements(path) if is_standard else parse(path))
        return self._modules[key]

    def find(self, name: syntax.Name, beside: Path) -> Module:
        if "." in name.text:
            self.translation.inputs.is_file(path := _in_library(name))  # it may be the main file
            return self.load(path)
        folders = [beside, *self.include]
        for folder in folders:
            if self.translation.inputs.is_file(path := folder / f"{name.text}.tk"):
                return self.load(path, is_standard=library.holds(name.span))
        nearby = [path.stem for folder in folders for path in folder.glob("*.tk")]
        advice = suggest(name.text, nearby) or "add its folder with `-I DIR`"
        if f"tkc.{name.text}" in _library_files():
            advice = f"for the library's, write `from tkc.{name.text} import ...`"
        notes = [Note(f"looked in {listing(folders, 'and')}")]
        raise SourceError(f"cannot find `{name.text}.tk`", name.span, notes=notes, help=advice)


def _library_files() -> dict[str, Path]:
    return {f"tkc.{path.stem}": path for path in sorted(LIBRARY.glob("*.tk"))}


def _in_library(name: syntax.Name) -> Path:
    if not name.text.startswith("tkc."):
        advice = "name the file alone, and add its folder with `-I DIR`"
        raise SourceError(
            "only the library's files have a dot, as in `tkc.matmul`", name.span, help=advice
        )
    if name.text not in (files := _library_files()):
        advice = suggest(name.text, files) or f"it has {listing(files, 'and')}"
        raise SourceError(f"the library has no `{name.text}`", name.span, help=advice)
    return files[name.text]
