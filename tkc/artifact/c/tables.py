"""A manifest as the C tables that `runtime/tables.c` declares.

Entries repeat each other's conditions and arguments, so each distinct function or table is defined
once, before its first use.
"""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from tkc.artifact.c import spelling
from tkc.artifact.c.formulas import c_argument, c_expression, c_size
from tkc.artifact.c.interface import Interface
from tkc.artifact.c.plans import PlanPrinter, slot_names
from tkc.artifact.c.spelling import braces, string
from tkc.artifact.expressions import NUM_SMS, Binary, Constant, Expression, leaves
from tkc.artifact.images import Image, images
from tkc.artifact.manifest import (
    ELEMENT_BYTES,
    Argument,
    Artifact,
    Entry,
    Generic,
    Parameter,
    Setting,
    TensorMap,
    same,
)
from tkc.artifact.plan import choices, grid_steps, launch_plan, with_values
from tkc.support.errors import ArtifactError

_SWIZZLES = (0, 32, 64, 128)  # in the order of `CUtensorMapSwizzle`
_WORDS_PER_LINE = 8
_REMEMBERED_MAPS = 16


class Tables:
    """The definitions that end in `tkc_file`, and the sizes that the runtime's arrays need."""

    def __init__(self, artifact: Artifact, interfaces: Sequence[Interface]) -> None:
        self.definitions: list[str] = []
        self.sizes = Counter[str]()
        self._names: dict[tuple[str, ...], str] = {}
        self.kernels = [_KernelTables(self, interface).name for interface in interfaces]
        embedded = [
            self._image(image, artifact.files[image.file])
            for image in images(artifact)
            if image.is_cubin or image.binary.portable  # other PTX adds nothing to its cubin
        ]
        library = braces(
            string(artifact.manifest.source.file),
            len(embedded),
            len(self.kernels),
            self.array("tkc_image", embedded),
            self.array("tkc_kernel *const", self.kernels),
        )
        self.definitions.append(f"static const tkc_library tkc_file = {library};")

    def need(self, **sizes: int) -> None:
        """C has no empty arrays, so each size is at least 1."""
        self.sizes |= Counter({name: max(size, 1) for name, size in sizes.items()})

    def array(self, type: str, rows: Iterable[object]) -> str:
        if not (items := [str(row) for row in rows]):
            return "NULL"
        line = ", ".join(items)
        body = line if len(line) < 60 else "".join(f"\n    {item}," for item in items) + "\n"
        return self._define("table", f"static const {type} ", f"[] = {{{body}}};")

    def function(self, type: str, statements: Iterable[str], *parameters: str) -> str:
        body = "".join(f"\n    {statement}" for statement in ("(void)call;", *statements))
        head = ", ".join(["tkc_call *call", *parameters])
        return self._define("function", f"static {type} ", f"({head}) {{{body}\n}}")

    def _define(self, stem: str, before: str, after: str) -> str:
        if (before, after) not in self._names:
            self._names[before, after] = name = f"tkc_{stem}{len(self._names)}"
            self.definitions.append(before + name + after)
        return self._names[before, after]

    def _image(self, image: Image, data: bytes) -> str:
        sm = image.binary.sm
        runs_on = sum(1 << step for step in range(64) if image.runs_on(sm + step))
        needs = image.shared_bytes, image.least_driver
        words = self.array("uint64_t", _words(data))
        return braces(string(image.name), sm, *needs, f"{runs_on:#x}u", words)


def _words(data: bytes) -> list[str]:
    """Lines of 64-bit words, which are aligned and compile far faster than bytes.

    At least one zero follows the data, since the driver reads PTX as a C string.
    """
    padded = data + bytes(8 - len(data) % 8)
    words = [hex(word) if word else "0" for (word,) in struct.iter_unpack("<Q", padded)]
    return [",".join(words[i : i + _WORDS_PER_LINE]) for i in range(0, len(words), _WORDS_PER_LINE)]


class _KernelTables:
    def __init__(self, tables: Tables, interface: Interface) -> None:
        self.tables, self.passed = tables, interface.passed
        self.kernel = kernel = interface.kernel
        self.printer = printer = PlanPrinter(interface, tables.function)
        self.weights = self._weights()
        plan = launch_plan(kernel)

        early = [*printer.passed_generics(), *printer.statements(plan.early), self._number_case()]
        deciding = [condition for entry in kernel.entries for condition in entry.when]
        deciding += [extent for parameter in kernel.params for extent in parameter.extents]
        row = braces(
            string(kernel.name),
            *map(len, (printer.variables, printer.tunables, kernel.params, kernel.entries)),
            tables.array("tkc_generic", map(self._generic, kernel.generics)),
            tables.array("tkc_parameter", map(self._parameter, kernel.params)),
            tables.array("tkc_entry", map(self._entry, kernel.entries)),
            printer.function(early),
            printer.function(printer.statements(plan.late)),
            printer.wording(plan.case),
            int(interface.takes_grid),
            int(any(NUM_SMS in leaves(expression) for expression in deciding)),
        )
        self.name = tables.array("tkc_kernel", [row])
        tables.need(MOST_SLOTS=len(printer.slots), MOST_VARIABLES=len(printer.variables))

    def _number_case(self) -> str:
        """The statement that gives a call the number that `_case` gives its entries."""
        terms = ["0"]
        for name, weight in self.weights.items():
            absent = self.printer.leaves.get(f"{name} is None")
            digit = absent or f"call->chosen[{self.printer.slots[name]}]"
            terms.append(f"{weight}u * (uint64_t){digit}")
        return f"call->which_case = {' + '.join(terms)};"

    def _weights(self) -> dict[str, int]:
        """The place value of each generic and optional in the number of a case."""
        radixes = {generic.name: len(generic.values) for generic in self.kernel.generics}
        radixes |= {parameter.name: 2 for parameter in self.kernel.params if parameter.optional}
        weights, cases = {}, 1
        for name, radix in radixes.items():
            weights[name], cases = cases, cases * radix
        if cases > 1 << 63:
            raise ArtifactError(
                f"cannot write a C launcher for `{self.kernel.name}`: "
                "its generics and optionals have over 2^63 combinations"
            )
        return weights

    def _generic(self, generic: Generic) -> str:
        form = self.passed[generic.name].form if generic.name in self.passed else "TKC_DEDUCED"
        rows = [braces(string(str(value)), _choice(value)) for value in generic.values]
        table = self.tables.array("tkc_choice", rows)
        return braces(string(generic.name), string(choices(generic)), form, len(rows), table)

    def _parameter(self, parameter: Parameter) -> str:
        type_slot = self.printer.slots.get(parameter.type)
        is_workspace = parameter.name in self.kernel.workspaces
        return braces(
            string(parameter.name),
            int(parameter.optional),
            self.printer.slots[slot_names(parameter)[0]],
            len(parameter.extents),
            *(
                (spelling.element(parameter.type), 0)
                if parameter.type in ELEMENT_BYTES
                else (0, type_slot)
            ),
            self._evaluator(parameter.extents, c_size) if is_workspace else "NULL",
        )

    def _entry(self, entry: Entry) -> str:
        tables, printer = self.tables, self.printer
        maps = sum(isinstance(argument, TensorMap) for argument in entry.args)
        values = [value for argument in entry.args for value in _values(argument)]
        tables.need(MOST_ARGUMENTS=len(entry.args), MOST_VALUES=len(values), MOST_MAPS=maps)
        tables.need(REMEMBERED_MAPS=_REMEMBERED_MAPS if maps else 0)
        tables.sizes["ENTRY_COUNT"] += 1
        constants = [
            braces(string(name), string(str(value)), _number(value) or 0)
            for name in self.printer.tunables
            for value in [entry.constants[name]]
        ]
        return braces(
            string(entry.symbol),
            tables.sizes["ENTRY_COUNT"] - 1,
            entry.sm,
            self._case(entry),
            tables.array("tkc_constant", constants),
            len(entry.when),
            len(entry.when) - len(entry.guard),
            tables.array("tkc_wording", map(printer.wording, map(with_values, entry.when))),
            self._counter(entry.when),
            printer.function(printer.statements(grid_steps(entry))),
            braces(*entry.block),
            entry.shared_bytes,
            len(entry.args),
            tables.array("tkc_map *const", map(self._map, entry.args)),
            self._evaluator(values, c_argument),
        )

    def _case(self, entry: Entry) -> int:
        case = sum(self.weights[name] for name in entry.absent)
        for generic in self.kernel.generics:
            matches = [same(value, entry.generics[generic.name]) for value in generic.values]
            case += self.weights[generic.name] * matches.index(True)
        return case

    def _map(self, argument: Argument | TensorMap) -> str:
        if isinstance(argument, Argument):
            return "NULL"
        element, swizzle = spelling.element(argument.element), _SWIZZLES.index(argument.swizzle)
        row = braces(element, swizzle, len(argument.dims), braces(*argument.box))
        return self.tables.array("tkc_map", [row])

    def _evaluator(
        self,
        expressions: Iterable[Expression],
        spell: Callable[[Expression, Mapping[str, str]], str],
    ) -> str:
        statements = [
            f"results[{index}] = {spell(expression, self.printer.leaves)};"
            for index, expression in enumerate(expressions)
        ]
        return self.tables.function("void", ["(void)results;", *statements], "int64_t *results")

    def _counter(self, conditions: Sequence[Expression]) -> str:
        statements = [
            f"if (tkc_not({c_expression(condition, self.printer.leaves)})) return {index};"
            for index, condition in enumerate(conditions)
        ]
        return self.tables.function("int", [*statements, f"return {len(conditions)};"])


def _values(argument: Argument | TensorMap) -> list[Expression]:
    if isinstance(argument, TensorMap):
        return [argument.base, *argument.dims, *argument.strides]
    return [
        Binary("!=", argument.value, Constant(0)) if argument.type == "bool" else argument.value
    ]


def _number(value: Setting) -> str | None:
    """What a slot holds for an integer, a bool or an element type."""
    if isinstance(value, int):
        return spelling.integer(value)
    return spelling.element(str(value)) if value in ELEMENT_BYTES else None


def _choice(value: Setting) -> str:
    if isinstance(value, float):
        return spelling.integer(int.from_bytes(struct.pack("<d", value), "little"))
    return _number(value) or "INT64_MIN"  # which no type and no extent matches
