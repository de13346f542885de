"""`tkc inspect`: what a manifest holds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tkc.cli.options import PATH
from tkc.support.tables import aligned

if TYPE_CHECKING:
    from tkc.artifact.manifest import Artifact, Body, Choice, Entry, KernelSpec, OpSpec, Signature

_HEADINGS = (
    "entry",
    "target",
    "for",
    "threads",
    "stages",
    "registers",
    "spilled",
    "shared",
    "when",
)


@click.command("inspect")
@click.argument("manifest", type=PATH)
@click.option("--guards", is_flag=True, help="Spell out the conditions that the compiler added.")
def inspect_command(manifest: Path, guards: bool) -> None:
    """Verify the files of MANIFEST, and list its kernels and ops, and their entries in order."""
    from tkc.artifact.reader import read_artifact

    artifact = read_artifact(manifest)
    held = artifact.manifest
    sections = [
        _files(artifact),
        *(_kernel("kernel", each, guards) for each in held.kernels),
        *map(_op, held.ops),
        *(_kernel("callee", each, guards) for each in held.callees),
    ]
    click.echo("\n\n".join("\n".join(section) for section in sections))


def _files(artifact: Artifact) -> Iterator[str]:
    manifest = artifact.manifest
    tools = ", ".join(f"{tool} {version}" for tool, version in manifest.compiler.items())
    yield f"{manifest.source.file}, compiled by {tools}"
    rows = []
    for binary in manifest.binaries:
        names = [image.file for image in binary.images]
        rows += [(binary.arch, n, f"{len(artifact.files[n])} bytes, hash verified") for n in names]
        if not names:
            rows.append((binary.arch, "no files", ""))
    yield from aligned(rows, "  ")


def _heading(kind: str, spec: Signature) -> Iterator[str]:
    yield f"{kind} {spec.signature}"
    yield from (f"  {line}" for line in spec.doc.splitlines()[:1])
    yield f"  writes: {', '.join(p.name for p in spec.params if p.written) or 'nothing'}"


def _op(op: OpSpec) -> Iterator[str]:
    yield from _heading("op", op)
    yield from aligned([("body", "target", "for", "when", "calls"), *map(_body, op.entries)], "  ")


def _body(body: Body) -> tuple[object, ...]:
    from tkc.artifact.host_steps import calls

    callees = dict.fromkeys(call.callee for call in calls(body.steps))
    when = ", ".join(map(str, body.when)) or "always"
    return body.symbol, body.target, _settled(body), when, ", ".join(callees) or "nothing"


def _kernel(kind: str, kernel: KernelSpec, guards: bool) -> Iterator[str]:
    yield from _heading(kind, kernel)
    yield from aligned([_HEADINGS, *(_entry(entry, guards) for entry in kernel.entries)], "  ")


def _settled(entry: Choice) -> str:
    settled: Mapping[str, object] = {
        **entry.generics,
        **dict.fromkeys(entry.absent),
        **entry.constants,
    }
    return " ".join(f"{name}={value}" for name, value in settled.items()) or "-"


def _entry(entry: Entry, guards: bool) -> tuple[object, ...]:
    conditions = [str(each) for each in entry.when if guards or each not in entry.guard]
    if entry.guard and not guards:
        conditions.append("(guarded)")
    if entry.cost:
        conditions.append("(by cost)")
    return (
        entry.symbol,
        entry.target,
        _settled(entry),
        f"{entry.threads} x {entry.cluster} blocks" if entry.cluster > 1 else entry.threads,
        entry.num_stages,
        entry.registers,
        entry.spill_bytes,
        entry.shared_bytes,
        ", ".join(conditions) or "always",
    )
