"""The data of an artifact, as the C tables that `runtime/tables.c` declares."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence

from tkc.artifact.c import spelling
from tkc.artifact.c.spelling import braces, string
from tkc.artifact.images import Loadable, images
from tkc.artifact.manifest import ELEMENT_BYTES, Artifact, Choice, Entry, Signature
from tkc.support.arithmetic import FLOAT_FORMATS
from tkc.support.targets import capability, vendor

_WORDS_PER_LINE = 8
_ARRAYS = (
    "FUNCTIONS", "SLOTS", "VARIABLES", "OPERANDS", "OPERAND_WORDS", "ARGUMENTS", "ARGUMENT_WORDS",
)  # fmt: skip


class Definitions:
    """Entries repeat each other's conditions and arguments, so each distinct function or table is
    defined once, before its first use."""

    def __init__(self) -> None:
        self._texts: list[str] = []
        self._names: dict[tuple[str, str], str] = {}
        # The length of each of the runtime's arrays, `TKC_MOST_...`. C has no empty ones.
        self.most = dict.fromkeys(_ARRAYS, 1)

    def reserve(self, what: str, count: int) -> None:
        self.most[what] = max(self.most[what], count)

    def array(self, type: str, rows: Iterable[object]) -> str:
        if not (items := [str(row) for row in rows]):
            return "NULL"
        line = ", ".join(items)
        body = line if len(line) < 60 else "".join(f"\n    {item}," for item in items) + "\n"
        return self._define("table", f"static const {type} ", f"[] = {{{body}}};")

    def function(self, type: str, statements: Iterable[str]) -> str:
        body = "".join(f"\n    {statement}" for statement in ("(void)call;", *statements))
        return self._define("function", f"static {type} ", f"(tkc_call *call) {{{body}\n}}")

    def take(self) -> str:
        """What has been defined since this was last called."""
        texts, self._texts = self._texts, []
        return "".join(texts)

    def _define(self, stem: str, before: str, after: str) -> str:
        if (before, after) not in self._names:
            self._names[before, after] = name = f"tkc_{stem}{len(self._names)}"
            self._texts.append(f"{before}{name}{after}\n")
        return self._names[before, after]


class SourceTable:
    """The `tkc_source` of an artifact, which is at `position` in `tkc_sources`."""

    def __init__(self, artifact: Artifact, position: int, define: Definitions) -> None:
        manifest = artifact.manifest
        signatures = *manifest.kernels, *manifest.callees, *manifest.ops
        entries = [(each, entry) for each in signatures for entry in each.entries]
        self._positions = {id(entry): index for index, (_, entry) in enumerate(entries)}
        self.targets = targets = [binary.target for binary in manifest.binaries]
        embedded = [
            _image(image, targets.index(image.binary.target), artifact.files[image.file], define)
            for image in images(artifact)
            if image.kind != "ptx" or image.binary.portable  # other PTX adds nothing to its cubin
        ]
        rows = [_entry(each, x, targets.index(x.target), define) for each, x in entries]
        self.address = f"&tkc_sources[{position}]"
        self.row = braces(
            string(manifest.source.file),
            len(embedded),
            len(manifest.functions),
            define.array("char *const", map(string, targets)),
            define.array("tkc_image", embedded),
            define.array("tkc_entry", rows),
        )
        define.reserve("FUNCTIONS", len(manifest.functions))

    def position(self, entry: Choice) -> int:
        return self._positions[id(entry)]


def library_tables(sources: Sequence[SourceTable], define: Definitions) -> str:
    """The definitions of `tkc_elements` and `tkc_sources`."""
    elements = define.array("tkc_element", map(_element, ["an unknown type", *ELEMENT_BYTES]))
    rows = "".join(f"    {source.row},\n" for source in sources)
    return (
        f"{define.take()}static const tkc_element *const tkc_elements = {elements};\n"
        f"static const tkc_source tkc_sources[] = {{\n{rows}}};\n"
    )


def _element(name: str) -> str:
    form = FLOAT_FORMATS.get(name)
    floating = (form.mantissa_bits, form.bias, hex(form.bits(form.largest))) if form else (0, 0, 0)
    return braces(string(name), ELEMENT_BYTES.get(name, 1), *floating)


def _entry(kernel: Signature, entry: Choice, target: int, define: Definitions) -> str:
    values = {name: entry.constants[name] for name in kernel.entries[0].constants}
    rows = [braces(string(k), string(str(v)), spelling.setting(v) or 0) for k, v in values.items()]
    launch = braces(0, 0, 0), 0, 0, "NULL"
    if isinstance(entry, Entry):
        launch = braces(*entry.block), entry.shared_bytes, int(entry.overlaps), _arguments(entry)
    constants = len(rows), define.array("tkc_constant", rows)
    return braces(string(entry.symbol), target, *launch, *constants)


def _arguments(entry: Entry) -> str:
    if vendor(entry.target) != "intel":
        return "NULL"
    kinds = ("p" if each.type == "ptr" else str(ELEMENT_BYTES[each.type]) for each in entry.args)
    return string("".join(kinds))


def _image(image: Loadable, target: int, data: bytes, define: Definitions) -> str:
    sm = capability(image.binary.target)
    runs_on = sum(1 << step for step in range(64) if image.runs_on(f"sm_{sm + step}"))
    needs = image.shared_bytes, image.least_driver
    words = define.array("uint64_t", _words(data))
    return braces(string(image.name), target, sm, *needs, f"{runs_on:#x}u", len(data), words)


def _words(data: bytes) -> list[str]:
    """Lines of 64-bit words, which are aligned and compile far faster than bytes.

    At least one zero follows the data, since the driver reads PTX as a C string.
    """
    padded = data + bytes(8 - len(data) % 8)
    words = [hex(word) if word else "0" for (word,) in struct.iter_unpack("<Q", padded)]
    return [",".join(words[i : i + _WORDS_PER_LINE]) for i in range(0, len(words), _WORDS_PER_LINE)]
