"""Copy a kernel out of the running program, with all that its global names stand for.

The importer and the checker can then read it without running any of the user's Python, and neither
has to work out a constant or a choice of helper. Each function becomes a module of its own:

    import triton
    import triton.language as tl
    from exp_3f9a1c20b7d4 import exp as fast_exp
    EPSILON = triton.language.constexpr(1e-06)

    @triton.jit
    def normalize(x, ...):

So does each module or object whose attributes are read. A module is named after its text, so a
helper that two kernels share is one. A name whose value cannot be copied is left unbound, and the
importer reports its use.
"""

from __future__ import annotations

import ast
import hashlib
import inspect
import json
import linecache
import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import ConstexprFunction, JITCallable, JITFunction

from tkc.support.files import write_files
from tkc.tools.recording.calls import plain
from tkc.tools.recording.records import ORIGIN

_Uses = dict[str, "_Uses"]  # some names, and the attributes that are read of each

# Triton's interpreter looks for the language among a function's globals.
_IMPORTS = ["import triton", "import triton.language as _triton_language"]
_STEM_LENGTH = 40


class Extractor:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._modules = WeakKeyDictionary[Any, str]()  # by Python's function

    def module_of(self, function: Any, fixed: Mapping[str, Any]) -> str:
        """Copy a function. The parameters in `fixed` become globals with those values."""
        if fixed:
            return self._copy(function, fixed, ())
        if function.fn not in self._modules:
            self._modules[function.fn] = self._copy(function, {}, ())
        return self._modules[function.fn]

    def _copy(self, function: Any, fixed: Mapping[str, Any], callers: tuple[Any, ...]) -> str:
        node = ast.parse(function.src).body[0]
        assert isinstance(node, ast.FunctionDef)
        scope = function.get_capture_scope() | fixed
        bindings = self._bindings(_free_names(node, fixed), scope, (*callers, function.fn))
        path = inspect.getfile(function.fn)
        licence = "".join(takewhile(lambda line: line.startswith("#"), linecache.getlines(path)))
        comments = (inspect.getcomments(function.fn) or "").splitlines()
        lines = [
            *licence.splitlines(),
            *_IMPORTS,
            *bindings,
            "",
            *comments,
            *_decorator(function).splitlines(),
        ]
        shift = _line_of_def(function) - len(lines) - 1
        text = "\n".join([*lines, _without(fixed, function.src, node)])
        return self._write(node.name, text, (path, shift))

    def _bindings(
        self, uses: _Uses, scope: Mapping[str, Any], callers: tuple[Any, ...]
    ) -> Iterator[str]:
        for name in sorted(uses.keys() & scope.keys()):
            if binding := self._binding(name, scope[name], uses[name], callers):
                yield binding

    def _binding(
        self, name: str, value: Any, attributes: _Uses, callers: tuple[Any, ...]
    ) -> str | None:
        is_constexpr = isinstance(value, tl.constexpr)
        with suppress(TypeError):
            text = _literal(plain(value))
            return f"{name} = " + (f"triton.language.constexpr({text})" if is_constexpr else text)
        value = value.value if is_constexpr else value
        if inspect.ismodule(value) and _is_known(value.__name__):
            return f"import {value.__name__} as {name}"
        defined = value.fn if isinstance(value, InterpretedFunction | JITCallable) else value
        home, own_name = getattr(defined, "__module__", ""), getattr(defined, "__name__", None)
        if defined is not value and not _is_known(home):
            if any(defined is each for each in callers):  # it calls itself
                return None
            module = self._copy(as_compilable(value), {}, callers)
            return f"from {module} import {own_name} as {name}"
        if attributes and not _is_known(home):
            members = {each: getattr(value, each) for each in attributes if hasattr(value, each)}
            text = "\n".join([*_IMPORTS, *self._bindings(attributes, members, callers), ""])
            return f"import {self._write(name, text, None)} as {name}"
        is_importable = own_name and home != "__main__" and hasattr(sys.modules.get(home), own_name)
        return f"from {home} import {own_name} as {name}" if is_importable else None

    def _write(self, name: str, text: str, origin: tuple[str, int] | None) -> str:
        data = text.encode()
        module = f"{name[:_STEM_LENGTH]}_{hashlib.sha256(data).hexdigest()[:12]}"
        if not (path := self._folder / f"{module}.py").exists():
            beside = {path.with_suffix(ORIGIN): json.dumps(origin).encode()} if origin else {}
            write_files(beside | {path: data})
        return module


def as_compilable(function: Any) -> Any:
    """What `@triton.jit` would have made, were Triton not interpreting."""
    return _uninterpreted(function) if isinstance(function, InterpretedFunction) else function


@lru_cache(maxsize=4096)
def _uninterpreted(function: Any) -> Any:
    return JITFunction(function.fn, **function.kwargs)


def _is_known(module: str | None) -> bool:
    """Whether the importer knows what its members mean."""
    package = (module or "").partition(".")[0]
    return module in ("torch", "math") or package == "triton"


def _decorator(function: Any) -> str:
    if isinstance(function, ConstexprFunction):
        return "@triton.constexpr_function"
    if function.is_gluon():
        return "import triton.experimental.gluon\n@triton.experimental.gluon.jit"
    return "@triton.jit(noinline=True)" if function.noinline else "@triton.jit"


def _line_of_def(function: Any) -> int:
    decorators = takewhile(lambda line: not line.lstrip().startswith("def "), function.raw_src)
    return int(function.starting_line_number) + len(list(decorators))


def _free_names(node: ast.FunctionDef, fixed: Iterable[str]) -> _Uses:
    local = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
    for each in ast.walk(node):
        if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store):
            local.add(each.id)
    uses: _Uses = {}
    for part in filter(None, [node.args, node.returns, *node.body]):
        hidden = local.difference(fixed) if part in node.body else set()
        for each in ast.walk(part):
            if (path := _dotted(each)) and path[0] not in hidden:
                level = uses
                for name in path:
                    level = level.setdefault(name, {})
    return uses


def _dotted(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(name):
            return [name]
        case ast.Attribute(base, name) if path := _dotted(base):
            return [*path, name]
    return []


def _without(parameters: Mapping[str, Any], text: str, node: ast.FunctionDef) -> str:
    """The text of a function less some parameters, with its body on the same lines."""
    if not parameters:
        return text
    written = node.args
    defaults = [None] * (len(written.args) - len(written.defaults)) + written.defaults
    kept = [
        ast.unparse(each) + (f" = {ast.unparse(default)}" if default else "")
        for each, default in zip(written.args, defaults, strict=True)
        if each.arg not in parameters
    ]
    first = node.body[0]
    heading = f"def {node.name}({', '.join(kept)}):" + "\n" * (first.lineno - 1)
    line, *rest = text.encode().splitlines(keepends=True)[first.lineno - 1 :]
    indent = line[: first.col_offset] if line[: first.col_offset].isspace() else b" "
    return heading + b"".join([indent, line[first.col_offset :], *rest]).decode()


def _literal(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({''.join(f'{_literal(each)}, ' for each in value)})"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return repr(value)
