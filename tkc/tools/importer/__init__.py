"""`tkc import`: Triton kernels in, `.tk` out. The Python is read, and never run.

From the outside in:

    kernels                 one kernel, from start to end
    trials, draft           choices of declarations, judged by the front end
    fitting                 which configurations fit which targets
    guesses, declarations   a parameter's declaration, guessed or given
    tuning, launches        what decorators and host code say of the parameters
    rewriter, calls         a body, edited in place
    output, support.tk      the file, and the helpers that it may be given
    promotions, wrapping    where Triton computes in another type, or supposes a sign
    walk, operations        a body, read for what it shows
    usage, flows            what it shows of its parameters, and of its values
    functions, vocabulary   Triton's functions, and their names here
    host, outside           the values of Python's constants
    sources                 Python's files and scopes
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tkc.diagnostics import Diagnostic, Note
from tkc.errors import CompileError
from tkc.frontend.problems import listing, suggest
from tkc.tools.importer.functions import DeviceFunction, jit_functions, kernels_among
from tkc.tools.importer.host import Host
from tkc.tools.importer.kernels import Wishes, import_kernel
from tkc.tools.importer.output import Definition, Output
from tkc.tools.importer.sources import Source
from tkc.tools.importer.trials import Trials

__all__ = ["Imported", "Wishes", "import_file", "kernel_names"]

_NO_WISHES = Wishes()


@dataclass(frozen=True)
class Imported:
    text: str
    kernels: tuple[str, ...]  # those in the text
    left_out: tuple[str, ...]  # each has an error among the diagnostics
    diagnostics: tuple[Diagnostic, ...]


def kernel_names(path: Path) -> list[str]:
    """The kernels of a Python file, without the helpers."""
    host = Host()
    return [kernel.name for kernel in kernels_among(jit_functions(host, host.package.read(path)))]


def import_file(path: Path, names: Sequence[str] = (), wishes: Wishes = _NO_WISHES) -> Imported:
    """Translate the named kernels of a Python file, or all of them."""
    host = Host()
    source = host.package.read(path)
    kernels = _select(source, jit_functions(host, source), names)
    if len(kernels) > 1 and (wishes.signature is not None or wishes.grid):
        found = listing([kernel.name for kernel in kernels], "or")
        message = f"a signature or a grid is for one kernel, but `{path}` has {len(kernels)}"
        raise CompileError(Diagnostic(message, help=f"choose {found} with `--kernel-name`"))
    output = Output(kernel.name for kernel in kernels)
    done: dict[str, Definition] = {}
    errors: list[tuple[str, Diagnostic]] = []
    with TemporaryDirectory() as folder:
        for kernel in kernels:
            try:
                if kernel.name in done:
                    raise source.error(kernel.node, f"there is already a kernel `{kernel.name}`")
                done[kernel.name] = import_kernel(kernel, wishes, output, Trials(Path(folder)))
            except CompileError as error:
                errors.append((kernel.name, error.diagnostics[0]))
            except RecursionError:
                too_deep = source.error(kernel.node, "this kernel nests too deeply to import")
                errors.append((kernel.name, too_deep.diagnostics[0]))
    written = list(done.values())
    warnings = [x for each in (*output.needed_by(written), *written) for x in each.warnings]
    noted = [replace(x, notes=(*x.notes, Note(f"`{name}` is left out"))) for name, x in errors]
    text, _ = output.assemble(written, _preamble(source))
    left_out = tuple(name for name, _ in errors)
    return Imported(text, tuple(done), left_out, tuple(dict.fromkeys([*warnings, *noted])))


def _select(
    source: Source, functions: list[DeviceFunction], names: Sequence[str]
) -> list[DeviceFunction]:
    known = [function.name for function in functions]
    for name in names:
        if name not in known:
            message = f"`{source.path}` has no `@triton.jit` function `{name}`"
            raise CompileError(Diagnostic(message, help=suggest(name, known)))
    kernels = [x for x in functions if x.name in names] if names else kernels_among(functions)
    if not kernels:
        raise CompileError(Diagnostic(f"`{source.path}` has no Triton kernel"))
    return kernels


def _preamble(source: Source) -> str:
    """The comments that open the file, where its licence is, and its docstring."""
    first = source.tree.body[0]
    top = min(each.lineno for each in (first, *getattr(first, "decorator_list", ())))
    lines = [line for line in source.lines[: top - 1] if not line.startswith("#!")]
    if ast.get_docstring(source.tree) is not None:
        lines.append(source.text_of(first))
    return "\n".join(lines).strip()
