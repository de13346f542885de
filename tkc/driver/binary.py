"""From the units of one target to its binary: name the entries, and report on them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePath

from tkc.artifact.host_steps import source_name
from tkc.artifact.manifest import Binary, Entry, Image, KernelSpec, sha256
from tkc.backends import Code, Linked
from tkc.driver.variant import Unit, with_symbols
from tkc.frontend import KernelDefinition, Variant
from tkc.ir.target import Target
from tkc.lower.module import Module
from tkc.support.diagnostics import Diagnostic, Note
from tkc.support.records import record


@record
class Output:
    binary: Binary
    files: dict[str, bytes]
    kernels: tuple[KernelSpec, ...]
    warnings: tuple[Diagnostic, ...]


@record
class _Part:
    kernel: KernelDefinition
    variant: Variant
    unit: Unit
    symbols: tuple[str, ...]

    def rename(self, text: str) -> str:
        return with_symbols(text, self.symbols)


class TargetBuild:
    """`code` is for the back end to link, and `finish` takes what comes of it."""

    def __init__(
        self, name: str, target: Target, kernels: Sequence[KernelDefinition], units: Iterator[Unit]
    ) -> None:
        """It takes the next of `units` for each variant."""
        self._name, self._target = name, target
        self._parts: list[_Part] = []
        counts = Counter[str]()
        for kernel in kernels:
            stem = re.sub(
                r"[^A-Za-z0-9_]", lambda c: f"u{ord(c[0]):04x}", source_name(kernel.spec.name)
            )
            for variant in kernel.variants:
                unit = next(units)
                symbols = tuple(f"{stem}_{counts[stem] + n}" for n in range(len(unit.entries)))
                counts[stem] += len(symbols)
                self._parts.append(_Part(kernel, variant, unit, symbols))

    def code(self) -> list[Code]:
        return [replace(x.unit.code, text=x.rename(x.unit.code.text)) for x in self._parts]

    def finish(self, linked: Linked, emit: frozenset[str]) -> Output:
        stem = f"{PurePath(self._name).stem}.{self._target.name}"
        files: dict[str, bytes] = {}
        if "ir" in emit:
            text = "\n".join(part.rename(part.unit.block_ir) for part in self._parts)
            files[f"{stem}.tkir"] = text.encode()
        if "llvm" in emit:
            modules = [(part.unit.module, part.rename) for part in self._parts if part.unit.module]
            files[f"{stem}.ll"] = Module.joined(modules).text().encode()
        images = []
        for kind, data in sorted(linked.images.items()):
            if kind in emit:
                files[f"{stem}.{kind}"] = data
                images.append(Image(kind, f"{stem}.{kind}", sha256(data)))

        entries: dict[str, list[Entry]] = {}
        for part in self._parts:
            entries.setdefault(part.kernel.spec.name, []).extend(_entries(part, linked))
        specs = {part.kernel.spec.name: part.kernel.spec for part in self._parts}
        return Output(
            Binary(target=self._target.name, arch=linked.arch, images=tuple(images)),
            files,
            tuple(replace(spec, entries=tuple(entries[name])) for name, spec in specs.items()),
            tuple(each for part in self._parts for each in self._slowness(part, linked)),
        )

    def _slowness(self, part: _Part, linked: Linked) -> Iterator[Diagnostic]:
        description = part.variant.description
        notes = (Note(f"compiled with {description}"),) if description else ()
        warning = partial(Diagnostic, span=part.kernel.span, notes=notes, severity="warning")
        # The blocks are sized for the fast entry. If only the others spill, nothing needs changing.
        too_big = linked.usage[part.symbols[0]].spill_bytes > 0
        for symbol in part.symbols:
            entry, usage = f"entry `{symbol}` for {self._target.name}", linked.usage[symbol]
            if too_big and usage.spill_bytes:
                message = f"{entry} spills {usage.spill_bytes} bytes of registers"
                yield warning(message, help="use more warps or smaller blocks")
            yield from (warning(f"{entry} loses speed: {loss}") for loss in usage.losses)


def _entries(part: _Part, linked: Linked) -> Iterator[Entry]:
    for entry, symbol in zip(part.unit.entries, part.symbols, strict=True):
        used = linked.usage[symbol]
        yield replace(entry, symbol=symbol, registers=used.registers, spill_bytes=used.spill_bytes)
