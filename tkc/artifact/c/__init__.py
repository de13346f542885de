"""The C launcher: a header and a source file that do what the Python launcher does.

The source file is four things:

    `tables`     the binaries and the entries, as C data
    runtime/     C that is the same for every kernel: it decodes arguments and calls the drivers
    `plans`      each kernel's launch plan, as functions; `ops` and `callees` are the same for ops
    `interface`  for each kernel, typed functions that hand their arguments to the runtime

Everything but the typed functions is `static`, so any number of files can link into one program.
"""

from __future__ import annotations

import itertools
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
from tkc.support.targets import Vendor, vendor
from tkc.version import VERSION

_RUNTIME = (
    "arithmetic.c", "elements.c", "messages.c", "overlap.c", "binding.c",
    "dispatch.c", "targets.c", "drivers.c",
)  # fmt: skip
# Each vendor's `tkc_driver` and its files, in the order in which they are tried.
_DRIVERS: dict[Vendor, tuple[str, tuple[str, ...]]] = {
    "nvidia": ("tkc_cuda", ("cuda.c", "maps.c")),
    "amd": ("tkc_hip", ("hip.c",)),
    "intel": ("tkc_opencl", ("opencl.c",)),
}
_ON_DRIVERS = ("choice.c", "modules.c", "launch.c")
_FOR_OPS = ("callees.c", "ops.c")
_COMMON_DECLARATIONS = """\
/* The message of this thread's last failure. */
const char *{error}(void);

/* Load the kernels into the current context, as the first call otherwise does. */
int {load}(void);

/* Unload them from the current context. No launch or graph may still use them. */
int {unload}(void);

/* Have this thread's plans answer for `target`, with no driver. NULL ends that. */
int {set_target}(const tkc_target *target);

/* Tell which driver this thread's calls go to, and so whose streams and memory they take. */
int {driver}(int32_t *driver);

/* Have them go to `driver`. For OpenCL, a `queue` names the device, and is what NULL stands for. */
int {use}(int32_t driver, void *queue);
"""
_COMMON_DEFINITIONS = """\
const char *{error}(void) {{ return tkc_message.data; }}
int {load}(void) {{ return tkc_load_library(); }}
int {unload}(void) {{ return tkc_unload_library(); }}
int {set_target}(const tkc_target *target) {{ return tkc_state_target(target); }}
int {driver}(int32_t *driver) {{ return tkc_tell_driver(driver); }}
int {use}(int32_t driver, void *queue) {{ return tkc_use_driver(driver, queue); }}
"""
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
    vendors = {vendor(binary.target) for manifest in manifests for binary in manifest.binaries}
    drivers = dict(driver for name, driver in _DRIVERS.items() if name in vendors)
    names = [*_RUNTIME, *itertools.chain(*drivers.values()), *_ON_DRIVERS]
    if any(manifest.ops for manifest in manifests):
        names += _FOR_OPS
    types, runtime = _runtime("tables.c"), _runtime(*names)
    namespace = Namespace(re.findall(r"\btkc_\w+", _runtime("types.h") + types + runtime))
    common = {x: namespace.claim(f"{prefix}_{x}") for x in ("error", "load", "unload")}
    signatures = [x for manifest in manifests for x in (*manifest.kernels, *manifest.ops)]
    functions = interfaces(signatures, prefix, namespace)
    # These came later, so a kernel of the same name keeps it.
    common |= {x: namespace.claim(f"{prefix}_{x}") for x in ("set_target", "driver", "use")}

    define = Definitions()
    sources = [SourceTable(each, position, define) for position, each in enumerate(artifacts)]
    data = library_tables(sources, define)
    by_signature = {id(function.kernel): function for function in functions}
    tables = [
        table
        for manifest, source in zip(manifests, sources, strict=True)
        for table in _plan_tables(manifest, by_signature, define, source)
    ]
    macros: dict[str, object] = {f"MOST_{name}": count for name, count in define.most.items()}
    macros |= {
        "DRIVERS": ", ".join(f"&{name}" for name in drivers),
        "DRIVER_COUNT": len(drivers),
        "SOURCE_COUNT": len(sources),
        "ALIGNMENT": ALIGNMENT,
        "MOST_ITERATIONS": MOST_ITERATIONS,
    }

    declarations = _declarations(functions, common)
    guard, fingerprint = f"TKC_HEADER_{prefix}", f"0x{sha256(declarations.encode())[:15]}"
    header = f"#ifndef {guard}\n#define {guard} {fingerprint}\n\n{declarations}\n#endif\n"
    # `#include` has no escapes, so a header whose name needs one is copied in instead.
    can_include = stem.isprintable() and not re.search(r'["\\]|\?\?', stem)
    source = [
        f'#include "{stem}.h"\n' if can_include else header,
        f"#if {guard} != {fingerprint}\n"
        '#error "this file and its header come from different builds; run tkc compile again"\n'
        "#endif\n",
        "".join(f"#define TKC_{name} {value}\n" for name, value in macros.items()),
        "".join(f"#define TKC_{each.name} {string(each)}\n" for each in Refusal),
        types,
        data,
        runtime,
        "/* ---- The kernels ---- */\n",
        define.take(),
        "/* ---- The interface ---- */\n",
        *map(_definitions, functions, tables),
        _COMMON_DEFINITIONS.format_map(common),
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


def _declarations(functions: Sequence[Interface], common: Mapping[str, str]) -> str:
    parts = [
        "#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>\n",
        _runtime("types.h"),
        '#ifdef __cplusplus\nextern "C" {\n#endif\n',
        "/* Each kernel has a function that launches it on a stream without waiting, and one\n"
        " * that tells what would be launched and fills in the workspaces. Both return 0 on\n"
        " * success. NULL stands for None. An op also takes its results, which its plan fills in,\n"
        " * and one workspace, aligned to 256 bytes, whose size its plan gives. */\n",
        *map(_declaration, functions),
        _COMMON_DECLARATIONS.format_map(common),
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
