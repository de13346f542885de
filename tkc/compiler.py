"""The driver: a source file in, and the bytes of its artifacts out. It writes nothing."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import field, replace
from pathlib import Path

from tkc import assemble
from tkc.analysis import tensor_maps
from tkc.artifact.expressions import Expression, parse
from tkc.artifact.manifest import Argument, Binary, Entry, KernelSpec, Manifest, TensorMap, sha256
from tkc.diagnostics import Diagnostic, Note
from tkc.emit_ptx import emit_ptx
from tkc.entries import Scheduled, schedule
from tkc.errors import CompileError, InternalError
from tkc.frontend import KernelDefinition, Program, Variant, translate
from tkc.ir import core, hopper, ops
from tkc.ir.types import Pointer
from tkc.lower.module import Module
from tkc.options import Options
from tkc.records import record
from tkc.target import Target
from tkc.version import VERSION


@record(kw_only=True)
class Settings:
    targets: tuple[int, ...] = (80,)
    portable: bool = False
    options: Options = field(default_factory=Options)
    defines: Mapping[str, object] = field(default_factory=dict)
    kernels: tuple[str, ...] = ()
    include: tuple[Path, ...] = ()
    variants: tuple[Path, ...] = ()
    emit: frozenset[str] = frozenset({"ptx", "cubin"})
    fast_only: bool = False
    lineinfo: bool = False
    debug: bool = False


@record
class Build:
    manifest: Manifest
    files: dict[str, bytes]  # by name, the manifest's own apart
    warnings: tuple[Diagnostic, ...]
    sources: tuple[Path, ...]


def compile_file(path: Path, settings: Settings) -> Build:
    builds = [
        _TargetBuild(path, Target(sm, settings.portable), settings) for sm in settings.targets
    ]
    kernels: dict[str, KernelSpec] = {}
    for spec in (spec for build in builds for spec in build.kernels):
        kernels[spec.name] = _merged(kernels[spec.name], spec) if spec.name in kernels else spec
    manifest = Manifest(
        compiler={"tkc": VERSION, "ptxas": assemble.version()},
        source_file=path.name,
        source_sha256=sha256(path.read_bytes()),
        binaries=tuple(build.binary for build in builds),
        kernels=tuple(kernels.values()),
    )
    return Build(
        manifest,
        {name: data for build in builds for name, data in build.files.items()},
        tuple(dict.fromkeys(warning for build in builds for warning in build.warnings)),
        tuple(dict.fromkeys(source for build in builds for source in build.program.sources)),
    )


def _merged(a: KernelSpec, b: KernelSpec) -> KernelSpec:
    """One kernel, as two targets compiled it. A branch on `SM` may write on only one of them."""
    pairs = zip(a.params, b.params, strict=True)
    params = tuple(replace(x, written=x.written or y.written) for x, y in pairs)
    return replace(a, params=params, entries=a.entries + b.entries)


def _passed(argument: core.Argument | tensor_maps.TensorMap) -> Argument | TensorMap:
    """How the manifest tells a launcher to make this argument."""
    if isinstance(argument, core.Argument):
        type = "ptr" if isinstance(argument.held, Pointer) else str(argument.held)
        return Argument(type, _expression(argument))
    return TensorMap(
        element=str(argument.element),
        base=_expression(argument.base),
        dims=tuple(map(_expression, argument.extents[::-1])),
        strides=tuple(_expression(x, argument.element.size) for x in argument.strides[-2::-1]),
        box=argument.box[::-1],
        swizzle=argument.swizzle,
    )


def _expression(value: core.Value, times: int = 1) -> Expression:
    assert isinstance(value, core.Argument | ops.Const)
    if isinstance(value, ops.Const):
        return parse(str(value.value * times))
    return parse(value.name if times == 1 else f"({value.name}) * {times}")


@record
class _Lowered:
    definition: KernelDefinition
    variant: Variant
    scheduled: Scheduled
    symbol: str
    arguments: list[core.Argument | tensor_maps.TensorMap]


class _TargetBuild:
    """Every entry for one target, which all go in one module."""

    def __init__(self, path: Path, target: Target, settings: Settings) -> None:
        self.path, self.target, self.settings = path, target, settings
        self.program = self._translate()
        module = Module(target, path.name, lineinfo=settings.lineinfo)
        self.lowered = self._lower(module)
        llvm_ir, arch = module.text(), module.arch
        ptx = emit_ptx(llvm_ir, arch, target.ptx_version)
        assembled = self._assemble(ptx, arch)

        self.files: dict[str, bytes] = {}
        if "ir" in settings.emit:
            self._keep("ir", "tkir", self._block_ir().encode())
        self._keep("llvm", "ll", llvm_ir.encode())
        ptx_name, ptx_hash = self._keep("ptx", "ptx", ptx.encode())
        cubin_name, cubin_hash = self._keep("cubin", "cubin", assembled.cubin)
        self.binary = Binary(
            sm=target.sm,
            arch=arch,
            cubin=cubin_name,
            cubin_sha256=cubin_hash,
            ptx=ptx_name,
            ptx_sha256=ptx_hash,
        )
        entries = [(each, self._entry(each, assembled.usage[each.symbol])) for each in self.lowered]
        self.kernels = [
            replace(
                kernel.spec, entries=tuple(e for each, e in entries if each.definition is kernel)
            )
            for kernel in self.program.kernels
        ]
        self.warnings = list(self.program.warnings)
        for each in self.lowered:
            self.warnings += self._slowness(each, assembled.usage[each.symbol])

    def _translate(self) -> Program:
        settings = self.settings
        return translate(
            self.path,
            sm=self.target.sm,
            options=settings.options,
            defines=settings.defines,
            kernels=settings.kernels,
            include=settings.include,
            variants=settings.variants,
            debug=settings.debug,
        )

    def _lower(self, module: Module) -> list[_Lowered]:
        lowered, counts = [], Counter[str]()
        for kernel in self.program.kernels:
            stem = re.sub(r"[^A-Za-z0-9_]", lambda c: f"u{ord(c[0]):04x}", kernel.spec.name)
            for variant in kernel.variants:
                fast_only = self.settings.fast_only
                for entry in schedule(variant, self.target, kernel.span, fast_only=fast_only):
                    symbol = f"{stem}_{counts[stem]}"
                    counts[stem] += 1
                    arguments = module.add(entry.kernel, symbol, entry.num_warps, entry.num_threads)
                    lowered.append(_Lowered(kernel, variant, entry, symbol, arguments))
        return lowered

    def _assemble(self, ptx: str, arch: str) -> assemble.Assembled:
        try:
            return assemble.assemble(ptx, arch)
        except assemble.Refused as refusal:
            everything = (op for each in self.lowered for op in each.scheduled.kernel.body.walk())
            own = next((op for op in everything if isinstance(op, ops.InlineAsm)), None)
            if own is None:
                raise InternalError(f"`ptxas` refused the generated PTX: {refusal}") from None
            notes = tuple(Note(line) for line in str(refusal).splitlines()[:5])
            message = "`ptxas` refused this file's inline assembly"
            raise CompileError(Diagnostic(message, own.span, notes=notes)) from None

    def _block_ir(self) -> str:
        from tkc.ir.text import print_ir

        return "\n".join(print_ir(replace(x.scheduled.kernel, name=x.symbol)) for x in self.lowered)

    def _keep(self, kind: str, suffix: str, data: bytes) -> tuple[str | None, str | None]:
        if kind not in self.settings.emit:
            return None, None
        name = f"{self.path.stem}.sm_{self.target.sm}.{suffix}"
        self.files[name] = data
        return name, sha256(data)

    def _entry(self, lowered: _Lowered, usage: assemble.Usage) -> Entry:
        scheduled = lowered.scheduled
        return lowered.variant.entry(
            symbol=lowered.symbol,
            sm=self.target.sm,
            guard=scheduled.guard,
            block=(scheduled.num_threads, 1, 1),
            num_warps=scheduled.num_warps,
            cluster=hopper.cluster_size(scheduled.kernel),
            num_stages=scheduled.num_stages,
            shared_bytes=scheduled.shared_bytes,
            registers=usage.registers,
            spill_bytes=usage.spill_bytes,
            args=tuple(map(_passed, lowered.arguments)),
        )

    def _slowness(self, lowered: _Lowered, usage: assemble.Usage) -> list[Diagnostic]:
        entry = f"entry `{lowered.symbol}` for sm_{self.target.sm}"
        problems = [(f"{entry} loses speed: {loss}", None) for loss in usage.losses]
        spills = f"{entry} spills {usage.spill_bytes} bytes of registers"
        advice = [(spills, "use more warps or smaller blocks")] * bool(usage.spill_bytes)
        description = lowered.variant.description
        notes = (Note(f"compiled with {description}"),) * bool(description)
        return [
            Diagnostic(message, lowered.definition.span, "", help, notes, "warning")
            for message, help in (*advice, *problems)
        ]
