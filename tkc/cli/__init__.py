"""The `tkc` command.

A command only reads its options and calls the library, which it imports when it runs. Every
failure ends here, as a message and an exit status, and never as a traceback:

    1    an error in the source, the arguments or the artifacts
    2    a command line that cannot be understood
    70   a bug in tkc
"""

from __future__ import annotations

import gc
import sys
import warnings
from collections import UserDict
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import click

from tkc.support.errors import CompileError, CompileWarning, Error, InternalError, LocatedFault
from tkc.version import VERSION

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # a compile makes many, and nearly all of them live on
_ERROR, _BUG, _INTERRUPTED = 1, 70, 130
_COMMANDS = {
    "check": "tkc.cli.check:check_command",
    "compile": "tkc.cli.compile:compile_command",
    "copy-runtime": "tkc.cli.copy_runtime:copy_runtime_command",
    "explain": "tkc.cli.explain:explain_command",
    "fingerprint": "tkc.cli.fingerprint:fingerprint_command",
    "fmt": "tkc.cli.fmt:fmt_command",
    "import": "tkc.cli.importer:import_command",
    "inspect": "tkc.cli.inspect:inspect_command",
    "link": "tkc.cli.link:link_command",
    "lsp": "tkc.cli.lsp:lsp_command",
    "run": "tkc.cli.run:run_command",
    "tune": "tkc.cli.tune:tune_command",
    "where": "tkc.cli.where:where_command",
}


class _ImportedOnUse(UserDict[str, Any]):
    def __getitem__(self, name: str) -> Any:
        module, _, attribute = self.data[name].partition(":")
        return getattr(import_module(module), attribute)


@click.group(commands=_ImportedOnUse(_COMMANDS))
@click.version_option(VERSION, message="tkc %(version)s")
def commands() -> None:
    """Compile .tk kernels for GPUs, and run them."""


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    with warnings.catch_warnings():
        warnings.simplefilter("always", CompileWarning)
        warnings.showwarning = _show_warning
        status = _status(arguments)
    gc.freeze()  # nothing is worth collecting on the way out
    sys.exit(status)


def _status(arguments: Sequence[str] | None) -> int:
    try:
        status = commands.main(
            arguments, "tkc", standalone_mode=False, help_option_names=["-h", "--help"]
        )
        return int(status or 0)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        return _INTERRUPTED
    except Exception as error:
        status, message = _report(error)
        click.echo(message, err=True)
        return status


def _report(error: Exception) -> tuple[int, str]:
    if isinstance(error, CompileError | LocatedFault):
        return _ERROR, str(error)
    if isinstance(error, Error | OSError) and not isinstance(error, InternalError):
        return _ERROR, f"error: {error}"
    if isinstance(error, MemoryError):
        return _ERROR, f"error: out of memory. {error}".strip()

    import traceback

    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{'/'.join(Path(frame.filename).parts[-2:])}:{frame.lineno}"
    return _BUG, (
        f"internal error: {type(error).__name__}: {error}\n"
        f"      = note: this is a bug in tkc {VERSION}, at {place}\n"
        "      = help: please report it with this message, the command and the source file"
    )


def _show_warning(
    message: Warning | str, category: type[Warning], *_: object, **__: object
) -> None:
    # A compiler warning starts with its own place, which editors read.
    click.echo(message if category is CompileWarning else f"warning: {message}", err=True)
