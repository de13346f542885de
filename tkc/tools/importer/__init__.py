"""`tkc import`: Triton kernels in, `.tk` out. The Python is read, and never run.

From the outside in:

    kernels                 one kernel, from start to end
    seal                    the checksum that guards an edited output
    trials, draft           choices of declarations, judged by the front end
    selection               what is compiled when no `-D` says
    fitting                 which configurations fit which targets
    guesses, declarations   a parameter's declaration, guessed or given
    tuning, launches        what decorators and host code say of the parameters
    rewriter                a body, edited in place
    calls, respelling       the edits to calls, and to operators
    editor                  what those edits are made with
    output, support.tk      the file, and the helpers that it may be given
    inference, results      a body, run on the types that its parameters are declared with
    operators, folding      the same, for operators on blocks and on constants
    spelling, promotions    where Triton computes in another type than `.tk`, and what to write
    sorts                   what an expression may be
    walk, operations        a body, read for what it shows of parameters that have no types yet
    usage                   what it shows of them, and of its values
    functions, vocabulary   Triton's functions, and their names here
    host, outside           the values of Python's constants
    sources                 Python's files and scopes
"""

from __future__ import annotations

import os
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tkc.frontend.errors import listing, suggest
from tkc.support.diagnostics import Diagnostic, Note
from tkc.support.errors import CompileError
from tkc.support.records import record
from tkc.tools.fmt import WIDTH, format_source
from tkc.tools.importer.functions import DeviceFunction, jit_functions, kernels_among
from tkc.tools.importer.host import Host
from tkc.tools.importer.kernels import Wishes, import_kernel
from tkc.tools.importer.output import Definition, Output, numbered
from tkc.tools.importer.sources import Source
from tkc.tools.importer.trials import Trials

__all__ = ["Imported", "Wishes", "import_file"]

_NO_WISHES = Wishes()


@record
class Imported:
    text: str
    kernels: tuple[str, ...]  # those in the text
    left_out: tuple[str, ...]  # each has an error among the diagnostics
    diagnostics: tuple[Diagnostic, ...]
    sources: tuple[Path, ...]  # the Python files that were read


def import_file(path: Path, names: Sequence[str] = (), wishes: Wishes = _NO_WISHES) -> Imported:
    """Translate the named kernels of a Python file, or all of them."""
    host = Host()
    source = host.package.read(path)
    kernels = _select(source, jit_functions(host, source), names)
    is_for_one_kernel = wishes.signature is not None or bool(wishes.grid)
    if is_for_one_kernel and len({kernel.name for kernel in kernels}) > 1:
        found = listing([kernel.name for kernel in kernels], "or")
        message = f"a signature or a grid is for one kernel, but `{path}` has {len(kernels)}"
        raise CompileError(Diagnostic(message, help=f"choose {found} with `--kernel-name`"))
    named = dict(zip(numbered([kernel.name for kernel in kernels]), kernels, strict=True))
    output = Output(named)
    done: dict[str, Definition] = {}
    errors: list[tuple[str, Diagnostic]] = []
    with TemporaryDirectory() as folder:
        for name, kernel in named.items():
            try:
                trials = Trials(Path(folder))
                done[name] = import_kernel(kernel, name, wishes, output, trials, len(named))
            except CompileError as error:
                errors.append((name, error.diagnostics[0]))
            except RecursionError:
                too_deep = source.error(kernel.node, "this kernel nests too deeply to import")
                errors.append((name, too_deep.diagnostics[0]))
    written = list(done.values())
    warnings = [x for each in (*output.needed_by(written), *written) for x in each.warnings]
    noted = [replace(x, notes=(*x.notes, Note(f"`{name}` is left out"))) for name, x in errors]
    for name, kernel in named.items():
        if name != kernel.name:
            message = f"there is another kernel `{kernel.name}`, so this one is `{name}`"
            warnings.append(source.warning(kernel.node, message))
    preamble = source.preamble
    if host.variables:
        settings = [f"{x} {'set' if x in os.environ else 'unset'}" for x in sorted(host.variables)]
        message = f"constants are as this environment makes them, with {', '.join(settings)}"
        warnings.append(Diagnostic(message, help="import again to change them", severity="warning"))
        comment = textwrap.indent(textwrap.fill(f"The {message}.", WIDTH - len("# ")), "# ")
        preamble = f"{preamble}\n\n{comment}".strip()
    assembled, _ = output.assemble(written, preamble)
    text = format_source(assembled, path.with_suffix(".tk").name)
    left_out = tuple(name for name, _ in errors)
    diagnostics = tuple(dict.fromkeys([*warnings, *noted]))
    return Imported(text, tuple(done), left_out, diagnostics, tuple(host.package.sources))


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
