"""The C launcher: a header and a source file that do what the Python launcher does.

The source file is four things:

    `tables`     the binaries and the entries, as C data
    runtime/     C that is the same for every kernel: it decodes arguments and calls the driver
    `plans`      each kernel's launch plan, as functions; `ops` and `callees` are the same for ops
    `interface`  for each kernel, typed functions that hand their arguments to the runtime

Everything but the typed functions is `static`, so any number of files can link into one program.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tkc.artifact.c.callees import CalleePrinter
from tkc.artifact.c.interface import Interface, callee_interface, interfaces
from tkc.artifact.c.ops import OpPrinter
from tkc.artifact.c.plans import PlanPrinter
from tkc.artifact.c.reserved import is_system_header
from tkc.artifact.c.spelling import Namespace, comment, identifier, string
from tkc.artifact.c.tables import Definitions, SourceTable, library_tables
from tkc.artifact.host_steps import ALIGNMENT, MOST_ITERATIONS
from tkc.artifact.manifest import Artifact, Manifest, sha256
from tkc.artifact.steps import Refusal
from tkc.version import VERSION

_RUNTIME = (
    "arithmetic.c", "elements.c", "messages.c", "overlap.c", "binding.c",
    "dispatch.c", "targets.c", "driver.c", "contexts.c", "maps.c", "launch.c",
)  # fmt: skip
_FOR_OPS = ("callees.c", "ops.c")
# It comes after the include guard, since the declarations may themselves need the hidden header.
_PASS_ON = """
/* On the include path, this file would hide the system's {stem}.h, so it includes that too. */
#pragma GCC system_header
#if __has_include_next(<{stem}.h>)
#include_next <{stem}.h>
#endif
"""


def c_files(
    artifacts: Sequence[Artifact], stem: str, prefix: str | None = None
) -> dict[str, bytes]:
    """`STEM.h` and `STEM.c`, which embeds the artifacts' binaries and their portable PTX."""
    prefix, manifests = prefix or identifier(stem), [each.manifest for each in artifacts]
    has_ops = any(manifest.ops for manifest in manifests)
    types, runtime = _runtime("tables.c"), _runtime(*_RUNTIME, *(_FOR_OPS if has_ops else ()))
    namespace = Namespace(re.findall(r"\btkc_\w+", _runtime("types.h") + types + runtime))
    error, load, unload = (namespace.claim(f"{prefix}_{x}") for x in ("error", "load", "unload"))
    signatures = [x for manifest in manifests for x in (*manifest.kernels, *manifest.ops)]
    functions = interfaces(signatures, prefix, namespace)
    set_target = namespace.claim(f"{prefix}_set_target")  # a kernel of that name keeps it

    define = Definitions()
    sources = [SourceTable(each, position, define) for position, each in enumerate(artifacts)]
    data = library_tables(sources, define)
    by_signature = {id(function.kernel): function for function in functions}
    tables = [
        table
        for manifest, source in zip(manifests, sources, strict=True)
        for table in _plan_tables(manifest, by_signature, define, source)
    ]
    numbers = {f"MOST_{name}": count for name, count in define.most.items()}
    numbers |= {
        "SOURCE_COUNT": len(sources),
        "ALIGNMENT": ALIGNMENT,
        "MOST_ITERATIONS": MOST_ITERATIONS,
    }

    declarations = _declarations(functions, error, load, unload, set_target)
    guard, fingerprint = f"TKC_HEADER_{prefix}", f"0x{sha256(declarations.encode())[:15]}"
    header = f"#ifndef {guard}\n#define {guard} {fingerprint}\n\n{declarations}\n#endif\n"
    # `#include` has no escapes, so a header whose name needs one is copied in instead.
    can_include = stem.isprintable() and not re.search(r'["\\]|\?\?', stem)
    source = [
        f'#include "{stem}.h"\n' if can_include else header,
        f"#if {guard} != {fingerprint}\n"
        '#error "this file and its header come from different builds; run tkc compile again"\n'
        "#endif\n",
        "".join(f"#define TKC_{name} {number}\n" for name, number in numbers.items()),
        "".join(f"#define TKC_{each.name} {string(each)}\n" for each in Refusal),
        types,
        data,
        runtime,
        "/* ---- The kernels ---- */\n",
        define.take(),
        "/* ---- The interface ---- */\n",
        *map(_definitions, functions, tables),
        f"const char *{error}(void) {{ return tkc_message.data; }}\n"
        f"int {load}(void) {{ return tkc_in_context(NULL, tkc_load_all, NULL); }}\n"
        f"int {unload}(void) {{ return tkc_unload_library(); }}\n"
        f"int {set_target}(const tkc_target *target) {{ return tkc_state_target(target); }}\n",
    ]
    if is_system_header(stem):
        header += _PASS_ON.format(stem=stem)
    texts = {f"{stem}.h": header, f"{stem}.c": "\n".join(source)}
    files = ", ".join(manifest.source.file for manifest in manifests)
    banner = comment(f"Made by tkc {VERSION} from {files}. Do not edit.") + "\n\n"
    return {name: (banner + text).encode(errors="surrogateescape") for name, text in texts.items()}


def _plan_tables(
    manifest: Manifest, functions: Mapping[int, Interface], define: Definitions, source: SourceTable
) -> Iterator[str]:
    """The `tkc_kernel` of each kernel, and then of each op. `functions` is by their `id`."""
    callees = {x.name: CalleePrinter(callee_interface(x), define, source) for x in manifest.callees}
    for kernel in manifest.kernels:
        yield PlanPrinter(functions[id(kernel)], define, source).table
    for op in manifest.ops:
        yield OpPrinter(functions[id(op)], define, source, callees).table


def _runtime(*names: str) -> str:
    folder = Path(__file__).parent / "runtime"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


def _declarations(
    functions: Sequence[Interface], error: str, load: str, unload: str, set_target: str
) -> str:
    parts = [
        "#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>\n",
        _runtime("types.h"),
        '#ifdef __cplusplus\nextern "C" {\n#endif\n',
        "/* Each kernel has a function that launches it on a CUDA stream without waiting, and one\n"
        " * that tells what would be launched and fills in the workspaces. Both return 0 on\n"
        " * success. NULL stands for None. An op also takes its results, which its plan fills in,\n"
        " * and one workspace, aligned to 256 bytes, whose size its plan gives. */\n",
        *map(_declaration, functions),
        f"/* The message of this thread's last failure. */\nconst char *{error}(void);\n",
        "/* Load the kernels into the current context, as the first call otherwise does. */\n"
        f"int {load}(void);\n",
        "/* Unload them from the current context. No launch or graph may still use them. */\n"
        f"int {unload}(void);\n",
        "/* Have this thread's plans answer for `target`, with no driver. NULL ends that. */\n"
        f"int {set_target}(const tkc_target *target);\n",
        "#ifdef __cplusplus\n}\n#endif\n",
    ]
    return "\n".join(parts)


def _declaration(function: Interface) -> str:
    kernel, names = function.kernel, function.names()
    about = comment(f"{kernel.signature}\n\n{kernel.doc}".strip())
    return f"{about}\n{function.launch_prototype(names)};\n{function.plan_prototype(names)};\n"


def _definitions(function: Interface, table: str) -> str:
    # The kernel's own names could be macros of the headers that the runtime includes.
    names = [f"p{index}" for index in range(len(function.passed))]
    values = f"const tkc_value values[] = {{{', '.join(function.values(names))}}};"
    if not names:
        values = "const tkc_value *values = NULL;"
    if function.is_op:
        launch = f"tkc_submit_op({table}, values, stream, workspace)"
        plan = f"tkc_plan_op({table}, values, plan)"
    else:
        launch = f"tkc_submit({table}, values, stream, {'grid' if function.takes_grid else 'NULL'})"
        plan = f"tkc_plan_kernel({table}, values, plan)"
    return (
        f"{function.launch_prototype(names)} {{\n    {values}\n    return {launch};\n}}\n\n"
        f"{function.plan_prototype(names)} {{\n    {values}\n    return {plan};\n}}\n"
    )
