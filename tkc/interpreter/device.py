"""The interpreter as a device, so that it takes the same calls as a GPU and checks them alike."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tkc.artifact import expressions, manifest
from tkc.frontend import translate
from tkc.interpreter.checking import check_kernel
from tkc.interpreter.grid import run_kernel
from tkc.interpreter.unwritten import Unwritten, notice_kernels, with_notices
from tkc.ir.core import Argument, Kernel
from tkc.ir.types import Pointer
from tkc.runtime.device import HostDevice, Launch, naming_origin
from tkc.runtime.kernels import Kernels
from tkc.support.errors import CompileWarning
from tkc.support.targets import capability


class InterpreterDevice(HostDevice):
    """`code` holds the IR of each entry, by its symbol. `check` adds the checks that cost time."""

    def __init__(self, code: Mapping[str, Kernel], target: str, check: bool) -> None:
        super().__init__(target)
        self._code, self._check = code, check

    def run_sequence(self, launches: Sequence[Launch]) -> None:
        unwritten = Unwritten()
        for launch in launches:
            if not unwritten.take_notice(launch):
                with naming_origin(launch):
                    self.run(launch, unwritten)

    def run(self, launch: Launch, unwritten: Unwritten | None = None) -> None:
        run = partial(check_kernel, unwritten=unwritten) if self._check else run_kernel
        code = self._code[launch.entry.symbol]
        run(code, launch.values, launch.grid, spans=launch.spans(), sm=capability(self.target))


def interpret(
    path: Path, *, defines: Mapping[str, object], include: Sequence[Path], target: str, check: bool
) -> Kernels:
    """The kernels of a file as the front end leaves them, with their `assert`s active."""
    program = translate(path, target=target, defines=defines, include=include, debug=True)
    for diagnostic in program.warnings:
        warnings.warn(diagnostic.render(), CompileWarning, stacklevel=3)
    code, specs = {}, []
    for definition in (*program.kernels, *program.callees):
        entries = []
        for index, variant in enumerate(definition.variants):
            symbol = f"{definition.spec.name}_{index}"
            code[symbol] = variant.kernel
            args = tuple(map(_as_launched, variant.kernel.arguments))
            entries.append(variant.entry(symbol=symbol, target=target, args=args))
        specs.append(replace(definition.spec, entries=tuple(entries)))
    public, callees = specs[: len(program.kernels)], specs[len(program.kernels) :]
    ops = [each.spec for each in program.ops]
    device = InterpreterDevice(code, target, check)
    plain = Kernels(public, device, ops, callees)
    if not check:
        return plain
    notices = notice_kernels(ops, target)
    checked = Kernels(public, device, list(map(with_notices, ops)), [*callees, *notices])
    for op in ops:
        checked[op.name].plan = plain[op.name].plan  # which lists no notices
    return checked


def _as_launched(argument: Argument) -> manifest.Argument:
    kind = "ptr" if isinstance(argument.held, Pointer) else str(argument.held)
    return manifest.Argument(kind, expressions.parse(argument.name))
