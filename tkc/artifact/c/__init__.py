"""The C launcher: a header and a source file that do what the Python launcher does.

The source file is four things:

    `tables`     the binaries and the entries, as C data
    runtime/     C that is the same for every kernel: it decodes arguments and calls the driver
    `plans`      each kernel's launch plan, as functions
    `interface`  for each kernel, typed functions that hand their arguments to the runtime

Everything but the typed functions is `static`, so any number of files can link into one program.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from tkc.artifact.c.interface import Interface, interfaces
from tkc.artifact.c.plans import PlanPrinter
from tkc.artifact.c.reserved import is_system_header
from tkc.artifact.c.spelling import Namespace, comment, identifier, string
from tkc.artifact.c.tables import Definitions, file_tables
from tkc.artifact.manifest import Artifact, sha256
from tkc.artifact.steps import Refusal

_RUNTIME = (
    "arithmetic.c", "elements.c", "messages.c", "overlap.c", "binding.c",
    "dispatch.c", "driver.c", "contexts.c", "maps.c", "launch.c",
)  # fmt: skip
# It comes after the include guard, since the declarations may themselves need the hidden header.
_PASS_ON = """
/* On the include path, this file would hide the system's {stem}.h, so it includes that too. */
#pragma GCC system_header
#if __has_include_next(<{stem}.h>)
#include_next <{stem}.h>
#endif
"""


def c_files(artifact: Artifact, stem: str, prefix: str | None = None) -> dict[str, bytes]:
    """`STEM.h` and `STEM.c`, which embeds the artifact's cubins and its portable PTX."""
    prefix = prefix or identifier(stem)
    types, runtime = _runtime("tables.c"), _runtime(*_RUNTIME)
    namespace = Namespace(re.findall(r"\btkc_\w+", types + runtime))
    error, load, unload = (namespace.claim(f"{prefix}_{x}") for x in ("error", "load", "unload"))
    functions = interfaces(artifact.manifest.kernels, prefix, namespace)
    entries = artifact.manifest.functions
    define, indices = Definitions(), {id(entry): index for index, entry in enumerate(entries)}
    data = file_tables(artifact, define)
    printers = [PlanPrinter(function, define, indices) for function in functions]
    tables = [printer.table() for printer in printers]
    sizes = {
        "ENTRY_COUNT": [max(indices.values(), default=0) + 1],
        "MOST_SLOTS": [len(printer.slots) for printer in printers],
        "MOST_VARIABLES": [len(printer.variables) for printer in printers],
    }

    declarations = _declarations(functions, error, load, unload)
    guard, fingerprint = f"TKC_HEADER_{prefix}", f"0x{sha256(declarations.encode())[:15]}"
    header = f"#ifndef {guard}\n#define {guard} {fingerprint}\n\n{declarations}\n#endif\n"
    # `#include` has no escapes, so a header whose name needs one is copied in instead.
    can_include = stem.isprintable() and not re.search(r'["\\]|\?\?', stem)
    source = [
        f'#include "{stem}.h"\n' if can_include else header,
        f"#if {guard} != {fingerprint}\n"
        '#error "this file and its header come from different builds; run tkc compile again"\n'
        "#endif\n",
        # C has no empty arrays.
        "".join(f"#define TKC_{name} {max([1, *each])}\n" for name, each in sizes.items()),
        "".join(f"#define TKC_{each.name} {string(each)}\n" for each in Refusal),
        types,
        data,
        runtime,
        "/* ---- The kernels ---- */\n",
        define.take(),
        "/* ---- The interface ---- */\n",
        *map(_definitions, functions, tables),
        f"const char *{error}(void) {{ return tkc_message.data; }}\n"
        f"int {load}(void) {{ return tkc_in_context(NULL, tkc_serve, NULL); }}\n"
        f"int {unload}(void) {{ return tkc_unload_file(); }}\n",
    ]
    if is_system_header(stem):
        header += _PASS_ON.format(stem=stem)
    texts = {f"{stem}.h": header, f"{stem}.c": "\n".join(source)}
    version, file = artifact.manifest.compiler["tkc"], artifact.manifest.source.file
    banner = comment(f"Made by tkc {version} from {file}. Do not edit.") + "\n\n"
    return {name: (banner + text).encode(errors="surrogateescape") for name, text in texts.items()}


def _runtime(*names: str) -> str:
    folder = Path(__file__).parent / "runtime"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


def _declarations(functions: Sequence[Interface], error: str, load: str, unload: str) -> str:
    parts = [
        "#include <stdbool.h>\n#include <stdint.h>\n",
        _runtime("types.h"),
        '#ifdef __cplusplus\nextern "C" {\n#endif\n',
        "/* Each kernel has a function that launches it on a CUDA stream without waiting, and one\n"
        " * that tells what would be launched and fills in the workspaces. Both return 0 on\n"
        " * success. NULL stands for None. */\n",
        *map(_declaration, functions),
        f"/* The message of this thread's last failure. */\nconst char *{error}(void);\n",
        "/* Load the kernels into the current context, as the first call otherwise does. */\n"
        f"int {load}(void);\n",
        "/* Unload them from the current context. No launch or graph may still use them. */\n"
        f"int {unload}(void);\n",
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
    grid = "grid" if function.takes_grid else "NULL"
    return (
        f"{function.launch_prototype(names)} {{\n    {values}\n"
        f"    return tkc_submit({table}, values, stream, {grid}, false, NULL);\n}}\n\n"
        f"{function.plan_prototype(names)} {{\n    {values}\n"
        f"    return tkc_submit({table}, values, NULL, NULL, true, plan);\n}}\n"
    )
