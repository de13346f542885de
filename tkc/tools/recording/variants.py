"""Import kernels for exactly the launches that a program was seen to make.

The launches of one kernel become its variants. A pointer whose type varies points to a generic, one
that is sometimes `None` is optional, and a constant is a generic that the caller passes, as it did
to Triton. Only what an autotuner always set alike is a tunable. A `require` leaves out the
combinations that were not seen, and a `variant` line gives each of the others its warps and stages.

Launches that no one signature can tell apart, or hold, get a kernel each: `k`, `k_2` and so on.
"""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from math import prod
from pathlib import Path

from tkc.support.diagnostics import Diagnostic
from tkc.support.errors import CompileError
from tkc.support.options import option_violation
from tkc.support.records import record
from tkc.tools.fmt import WIDTH, format_source
from tkc.tools.importer.declarations import Declaration, Form, read_item
from tkc.tools.importer.draft import Bodies, Draft, Selection, keywords
from tkc.tools.importer.functions import DeviceFunction, jit_functions
from tkc.tools.importer.host import Host
from tkc.tools.importer.kernels import names_8_bit_floats
from tkc.tools.importer.output import Definition, Output, numbered, unused
from tkc.tools.importer.trials import Trials
from tkc.tools.importer.tuning import OPTIONS, Settings
from tkc.tools.importer.vocabulary import literal, tuple_of
from tkc.tools.importer.walk import study
from tkc.tools.recording.records import Launch, Recorded, at_origin

_MAX_CASES = 256  # that the generics and optionals of one kernel multiply to
_NONE = Declaration(Form.TUNABLE, "None")
# One that was never present keeps its place among the arguments, though no type is known for it.
_ABSENT = Declaration(Form.ARGUMENT, "*u8 | None", requirement="{} is None")
_ONE = Declaration(Form.ARGUMENT, "i32", requirement="{} == 1")


@record
class Variant:
    """What one launch has become."""

    kernel: str
    text: str  # of a file with that kernel alone
    passed: tuple[str, ...]  # Triton's parameters that it takes by position
    generics: dict[str, object]  # and what it takes by keyword
    has_products: bool


@record
class ImportedLaunches:
    text: str
    variants: list[Variant | Diagnostic]  # one for each launch, or why it is left out
    warnings: list[Diagnostic]


@record(eq=False)
class _Case:
    position: int
    launch: Launch
    declarations: dict[str, Declaration]

    @property
    def options(self) -> Settings:
        values = {name: getattr(self.launch, name) for name in OPTIONS}
        return {
            name: str(value)
            for name, value in values.items()
            if name not in self.declarations and not option_violation(name, value)
        }


_Results = dict[int, Variant | Diagnostic]  # by the position of a launch


class _Clash(Exception):
    """Some cases cannot be variants of one kernel."""


def import_launches(launches: Sequence[Recorded], scratch: Path) -> ImportedLaunches:
    host, trials = Host(), Trials(scratch)
    results: _Results = {}
    groups: list[tuple[DeviceFunction, list[_Case]]] = []
    for path in dict.fromkeys(each.source for each in launches):
        ours = {n: each.launch for n, each in enumerate(launches) if each.source == path}
        (kernel,) = jit_functions(host, host.package.read(path))
        groups += ((kernel, cases) for cases in _grouped(kernel, ours, trials, results))
    groups.sort(key=lambda group: group[1][0].position)

    names = numbered([kernel.name for kernel, _ in groups])
    output, written = Output(names), []
    preambles = dict.fromkeys(kernel.source.preamble for kernel, _ in groups)
    for name, (kernel, cases) in zip(names, groups, strict=True):
        merged = _Merged(kernel, name, cases, output)
        written.append(definition := merged.definition())
        alone, _ = output.assemble([definition])
        results |= {case.position: merged.variant(case, alone) for case in cases}
    assembled, _ = output.assemble(written, "\n\n".join(filter(None, preambles)))
    warnings = [x for each in (*output.needed_by(written), *written) for x in each.warnings]
    return ImportedLaunches(
        format_source(assembled, "imported.tk") if written else "",
        [results[position] for position in range(len(launches))],
        list(dict.fromkeys(map(at_origin, warnings))),
    )


def _grouped(
    kernel: DeviceFunction, launches: Mapping[int, Launch], trials: Trials, results: _Results
) -> Iterator[list[_Case]]:
    """The cases of each kernel to write. A launch that has none gets an error in `results`."""
    groups: list[list[_Case]] = []
    for position, launch in launches.items():
        with _or_left_out(position, results):
            declared = {name: _declaration(kernel, name, launch) for name in kernel.parameters}
            case = _Case(position, launch, declared)
            for group in groups:
                with suppress(_Clash, CompileError):
                    _Merged(kernel, kernel.name, [*group, case], None)
                    group.append(case)
                    break
            else:
                groups.append([case])
    for group in groups:
        try:
            _Merged(kernel, kernel.name, group, None).check(trials)
        except Exception:  # alone, each either compiles or shows its own error
            for case in group:
                with _or_left_out(case.position, results):
                    _Merged(kernel, kernel.name, [case], None).check(trials)
                    yield [case]
        else:
            yield group


@contextmanager
def _or_left_out(position: int, results: _Results) -> Iterator[None]:
    try:
        yield
    except CompileError as error:
        # Its advice is for an import from source.
        results[position] = replace(at_origin(error.diagnostics[0]), help=None)
    except Exception as error:  # which must not cost the user the other kernels
        results[position] = Diagnostic(f"a bug in tkc: {error!r}")


def _declaration(kernel: DeviceFunction, name: str, launch: Launch) -> Declaration:
    item = launch.signature[name]
    if item == "i32:1":
        return _ONE
    if name in launch.constants and item.startswith("("):
        return Declaration(Form.TUNABLE, _tuple_text(kernel, name, _parsed(item)))
    return read_item(kernel, name, item)


def _tuple_text(kernel: DeviceFunction, name: str, node: ast.expr) -> str:
    if isinstance(node, ast.Tuple):
        return tuple_of([_tuple_text(kernel, name, each) for each in node.elts])
    return read_item(kernel, name, ast.unparse(node)).text


class _Merged:
    """One kernel for several cases. Raises `_Clash` if there can be none."""

    def __init__(
        self, kernel: DeviceFunction, name: str, cases: Sequence[_Case], output: Output | None
    ) -> None:
        self._kernel, self._cases = kernel, cases
        declared = {x: self._declare(x) for x in kernel.parameters}
        each = [case.declarations for case in cases]
        items = " ".join(item for case in cases for item in case.launch.signature.values())
        has_8_bit_floats = names_8_bit_floats(kernel.source.text + items)
        bodies = Bodies(kernel, name, study(kernel), (), (), has_8_bit_floats, output, cases=each)
        draft = Draft(bodies, declared, [], {}, None)
        self._columns: Selection = {}  # for each generic and optional, its value in each case
        absent = [draft.name_of(name) for name, each in declared.items() if each == _ABSENT]
        draft = replace(self._with_generic_types(draft), selection=dict.fromkeys(absent, ("None",)))
        for parameter, declaration in draft.declarations.items():
            ours = draft.name_of(parameter)
            if declaration.form == Form.GENERIC:
                self._columns[ours] = tuple(each.text for each in self._column(parameter))
            elif ours in draft.optionals:
                sides = (str(each == _NONE) for each in self._column(parameter))
                self._columns[f"({ours} is None)"] = tuple(sides)
        self._draft = self._with_variants(draft)

    def check(self, trials: Trials) -> None:
        trials.check(self._draft)

    def definition(self) -> Definition:
        definition = self._draft.definition()
        return replace(definition, text=f"{self._comment()}\n{definition.text}")

    def variant(self, case: _Case, text: str) -> Variant:
        draft, forms = self._draft, {n: x.form for n, x in self._draft.declarations.items()}
        passed = tuple(name for name, form in forms.items() if form == Form.ARGUMENT)
        generics = {
            draft.name_of(name): _value(_parsed(case.declarations[name].text))
            for name, form in forms.items()
            if form == Form.GENERIC
        }
        bodies = draft.bodies
        return Variant(bodies.name, text, passed, generics, bodies.usage.multiplies_matrices)

    def _column(self, name: str) -> list[Declaration]:
        return [case.declarations[name] for case in self._cases]

    def _declare(self, name: str) -> Declaration:
        column = self._column(name)
        arguments = [each for each in column if each.form == Form.ARGUMENT]
        if not arguments:
            values = tuple(dict.fromkeys(each.text for each in column))
            if values == ("None",) and name not in self._kernel.constant_parameters:
                return _ABSENT
            is_tuned = name in OPTIONS or name in self._cases[0].launch.tuned
            if is_tuned and len(values) == 1:
                return column[0]
            if name in OPTIONS:
                raise _Clash
            return Declaration(Form.GENERIC, values[0], values)
        first = arguments[0]
        requirement = first.requirement if _are_equal(x.requirement for x in arguments) else ""
        is_pointer = all(each.text.startswith("*") for each in arguments)
        shapes = ((x.length, x.block_shape, is_pointer or x.text) for x in arguments)
        constants = {each for each in column if each.form != Form.ARGUMENT}
        if not _are_equal(shapes) or constants - {_NONE}:
            raise _Clash
        if not constants:
            return replace(first, requirement=requirement)
        if not is_pointer or first.length or not _are_equal(each.text for each in arguments):
            raise _Clash
        requirement = requirement and f"{{0}} is None or {requirement.format('{0}')}"
        return replace(first, text=f"{first.text} | None", requirement=requirement)

    def _with_generic_types(self, draft: Draft) -> Draft:
        """Pointers whose types change together share a generic."""
        names: dict[tuple[str, ...], str] = {}
        for parameter, declaration in draft.declarations.items():
            elements = tuple(each.text.removeprefix("*") for each in self._column(parameter))
            is_always_passed = declaration.form == Form.ARGUMENT and "None" not in elements
            if is_always_passed and not _are_equal(elements):
                generic = unused(f"T{len(names) + 1}" if names else "T", draft.taken)
                generic = names.setdefault(elements, generic)
                draft = draft.with_(parameter, replace(declaration, text=f"*{generic}"))
        self._columns |= {name: elements for elements, name in names.items()}
        generics = {name: tuple(dict.fromkeys(elements)) for elements, name in names.items()}
        return replace(draft, type_generics=generics)

    def _with_variants(self, draft: Draft) -> Draft:
        varying = {term: x for term, x in self._columns.items() if not _are_equal(x)}
        options: dict[tuple[str, ...], Settings] = {}
        for position, case in enumerate(self._cases):
            row = tuple(column[position] for column in varying.values())
            if options.setdefault(row, case.options) != case.options:
                raise _Clash
        combinations = prod(len(set(column)) for column in varying.values())
        if combinations > _MAX_CASES:
            raise _Clash
        if len(options) < combinations:
            draft = replace(draft, requirements=(_one_of(varying, options),))
        by_options: dict[str, list[tuple[str, ...]]] = {}
        for row, settings in options.items():
            by_options.setdefault(keywords(settings), []).append(row)
        if len(by_options) == 1:
            return replace(draft, options=self._cases[0].options)
        lines = {settings: _one_of(varying, rows) for settings, rows in by_options.items()}
        return replace(draft, conditional_options=lines)

    def _comment(self) -> str:
        """The caller works out the grid, so an example of it helps."""
        launch = self._cases[0].launch
        scalars = keywords({name: literal(value) for name, value in launch.scalars.items()})
        text = f"Its first launch had {', '.join(filter(None, [scalars, f'grid={launch.grid}']))}."
        return textwrap.fill(text, WIDTH, initial_indent="# ", subsequent_indent="# ")


def _are_equal(values: Iterable[object]) -> bool:
    return len(set(values)) == 1


def _one_of(terms: Iterable[str], rows: Iterable[tuple[str, ...]]) -> str:
    def spelled(items: Iterable[str]) -> str:
        first, *others = items
        return tuple_of([first, *others]) if others else first

    first, *others = map(spelled, rows)
    relation = f"in {tuple_of([first, *others])}" if others else f"== {first}"
    return f"{spelled(terms)} {relation}"


def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _value(node: ast.expr) -> object:
    """A constant of `.tk`, as a caller in Python passes it."""
    match node:
        case ast.Tuple(items):
            return tuple(map(_value, items))
        case ast.Name(element):
            return element
        case ast.Call(_, [ast.Constant(str(special))]):
            return float(special)
    return ast.literal_eval(node)
