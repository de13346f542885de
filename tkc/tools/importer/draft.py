"""One way to write a kernel: one choice of declarations, and the body that is right for it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from itertools import zip_longest
from math import prod

from tkc.backends.nvidia.hardware import SUPPORTED
from tkc.support.records import record
from tkc.tools.importer.declarations import FLOAT, FLOATS, Declaration, Form
from tkc.tools.importer.editor import Surroundings
from tkc.tools.importer.functions import DeviceFunction
from tkc.tools.importer.inference import spell
from tkc.tools.importer.launches import Passed
from tkc.tools.importer.output import Definition, Output, unused
from tkc.tools.importer.rewriter import INDENT, Rewriter
from tkc.tools.importer.tuning import Settings, variant_settings
from tkc.tools.importer.usage import Usage
from tkc.tools.importer.vocabulary import literal, tuple_of

Selection = dict[str, tuple[str, ...]]  # values for some names, as `-D` takes them

_COMMON_SIZES = ("16", "32", "64", "128")
# Each variant is compiled, so a guess must not multiply them without bound.
_MAX_VARIANTS = 128
_MAX_VARIANTS_WITH_TYPES = 48


@record
class Body:
    rewriter: Rewriter
    docstring: str
    statements: str
    indent: str


@record
class Bodies:
    """A kernel's body, rewritten for each choice of declarations that is tried."""

    kernel: DeviceFunction
    name: str
    usage: Usage
    configurations: Sequence[Settings]
    requirements: Sequence[str]  # whatever the declarations
    has_8_bit_floats: bool
    # Without one, each body has a file of its own, so that one which is dropped takes no names.
    output: Output | None = None
    written: dict[tuple[Declaration, ...], Body] = field(default_factory=dict)
    # If it is known what each launch passes, the body is for those, whatever the declarations.
    cases: Sequence[Mapping[str, Declaration]] = ()

    def under(self, declarations: Mapping[str, Declaration]) -> Body:
        """Raises `Misfit` if no body would be right for them."""
        if (key := () if self.cases else tuple(declarations.values())) not in self.written:
            spelling = spell(self.kernel, self.cases or [declarations], self.configurations)
            output = self.output or Output([self.name])
            around = Surroundings(output, self.usage, spelling, self.has_8_bit_floats)
            rewriter = Rewriter(around, self.kernel, Definition(self.name))
            self.written[key] = Body(rewriter, *rewriter.body(is_kernel=True))
        return self.written[key]


@record
class Draft:
    bodies: Bodies
    declarations: dict[str, Declaration]
    configurations: list[Settings]
    options: Settings
    grid: str | None
    requirements: tuple[str, ...] = ()
    targets: tuple[tuple[int, ...], ...] = ()  # those that each configuration fits, if not all
    types: tuple[str, ...] = ()  # overrides `float_types`
    launches: Mapping[str, Passed] = field(default_factory=dict)
    selection: Selection = field(default_factory=dict)  # for `compile_for`
    is_sampled: bool = False  # it has too many cases to try them all
    type_generics: Selection = field(default_factory=dict)  # that the declarations name
    conditional_options: dict[str, str] = field(default_factory=dict)  # each with its condition

    @property
    def body(self) -> Body:
        return self.bodies.under(self.declarations)

    @property
    def rewriter(self) -> Rewriter:
        return self.body.rewriter

    def name_of(self, parameter: str) -> str:
        """A tunable that the caller chooses leaves its own name to that argument."""
        name = self._name_in_body(parameter)
        if parameter in self.declarations and self.declarations[parameter].selector:
            return unused(f"TUNED_{name}", self.taken)
        return name

    def _name_in_body(self, parameter: str) -> str:
        return self.rewriter.into.renamed.get(parameter, parameter)

    @property
    def taken(self) -> set[str]:
        return self.rewriter.function.local_names | {x.name for x in self.rewriter.into.needs}

    @property
    def _selected(self) -> dict[str, str]:
        """The tunable that each such argument chooses."""
        chosen = [name for name, each in self.declarations.items() if each.selector]
        return {self._name_in_body(name): self.name_of(name) for name in chosen}

    @property
    def type_name(self) -> str:
        return next(name for name in ("T", "Float", "Float_") if name not in self.taken)

    @property
    def optionals(self) -> list[str]:
        return [self.name_of(n) for n, each in self.declarations.items() if "| None" in each.text]

    @property
    def generics(self) -> dict[str, tuple[str, ...]]:
        generics = self.type_generics | {
            self.name_of(name): each.choices
            for name, each in self.declarations.items()
            if each.form == Form.GENERIC
        }
        if not any(FLOAT in each.text for each in self.declarations.values()):
            return generics
        return {self.type_name: self.float_types, **generics}

    @property
    def choices(self) -> Selection:
        """What makes a case."""
        return self.generics | dict.fromkeys(self.optionals, ("present", "None"))

    @property
    def picked(self) -> Selection:
        """The tunables that the launcher picks to suit the arguments.

        One that follows from other constants has a single value left in each case.
        """
        arguments = {name for name, each in self.declarations.items() if each.form == Form.ARGUMENT}
        return {
            self.name_of(name): each.choices
            for name, each in self.declarations.items()
            if each.form == Form.TUNABLE and each.choices
            if arguments.intersection(re.findall(r"\w+", each.requirement))
        }

    @property
    def launched(self) -> Selection:
        """The choices, less those that the file's launches are not seen to make, with one type."""
        found = self.choices
        if self.type_name in found:
            found[self.type_name] = (self.likeliest[self.type_name],)
        for name, passed in self.launches.items():
            values = tuple(map(literal, passed.values))
            choices = self.choices.get(ours := self.name_of(name), ())
            if ours in self.optionals and passed.varies and "None" not in values:
                found[ours] = ("present",)
            elif values and not passed.varies and set(values) < set(choices):
                found[ours] = values
        return found

    @property
    def likeliest(self) -> dict[str, str]:
        """The case of a call that leaves the host's defaults alone."""
        case = {name: values[0] for name, values in self.choices.items()}
        if self.type_name in case and self.bodies.usage.multiplies_matrices:
            case[self.type_name] = "f16"
        for name, passed in self.launches.items():
            choices = self.choices.get(ours := self.name_of(name), ())
            if seen := [each for each in map(literal, passed.values) if each in choices]:
                case[ours] = seen[0]
        return case

    def completed(self, configuration: Settings) -> Settings:
        """With the default of each tunable that only the other configurations set."""
        tuned = {name for each in self.configurations for name in each}
        return {n: x.text for n, x in self.declarations.items() if n in tuned} | configuration

    @property
    def float_types(self) -> tuple[str, ...]:
        """What the pointers to unknown floats may point to."""
        if self.types:
            return self.types
        if self._cases * (len(self.configurations) or 1) * len(FLOATS) <= _MAX_VARIANTS_WITH_TYPES:
            return FLOATS
        return ("f16",) if self.bodies.usage.multiplies_matrices else ("f32",)

    @property
    def _cases(self) -> int:
        choices = prod(len(each.choices) or 1 for each in self.declarations.values())
        return choices << sum("| None" in each.text for each in self.declarations.values())

    def bounded(self) -> Draft:
        """Narrow the last sizes, and then the last generics, until the variants are few enough."""
        if self.is_sampled:
            return self
        draft = self
        sizes = [n for n, each in self.declarations.items() if set(_COMMON_SIZES) < {*each.choices}]
        for name in reversed(sizes) if len(sizes) > 1 else ():
            if draft._cases > _MAX_VARIANTS:
                remark = "guess: list the sizes that the host works out"
                narrowed = replace(self.declarations[name], choices=_COMMON_SIZES, remark=remark)
                draft = draft.with_(name, narrowed)
        for name, each in reversed(self.declarations.items()):
            if each.form == Form.GENERIC and len(each.choices) > 1 and draft._cases > _MAX_VARIANTS:
                remark = f"guess: one of {', '.join(each.choices)}; there are too many generics"
                draft = draft.with_(name, replace(each, choices=(each.text,), remark=remark))
        return draft

    def with_(self, name: str, declaration: Declaration) -> Draft:
        return replace(self, declarations=self.declarations | {name: declaration})

    def definition(self) -> Definition:
        body = self.body
        opening = [body.indent + line for line in self._opening()]
        text = "\n".join(filter(None, [self._heading(), body.docstring, *opening, body.statements]))
        if lines := list(self._variant_lines()):
            text += "\n\n\n" + "\n".join(lines)
        return replace(self.rewriter.into, text=text.replace(FLOAT, self.type_name))

    def _heading(self) -> str:
        declared, remarks = {}, {self.type_name: "guess: one type for all these pointers"}
        remarks |= dict.fromkeys(self.type_generics, "")
        for name, each in self.declarations.items():
            ours, remarks[self.name_of(name)] = self.name_of(name), each.remark
            if each.length:
                items = (f"{item}: {each.text}" for item in self._items(name))
                declared[name] = ", ".join(items), each.remark
            elif each.form == Form.ARGUMENT:
                default = each.default and f" = {each.default}"
                declared[name] = f"{ours}: {each.text}{default}", each.remark
            elif each.form == Form.TUNABLE:
                default = each.text and f" = {each.text}"
                selector = each.selector and f"{self._name_in_body(name)}: {each.selector}, "
                declared[name] = f"{selector}{ours}: const{default}", each.remark
        generics = {name: f"{name}: {tuple_of(list(x))}" for name, x in self.generics.items()}
        opening = f"kernel {self.rewriter.into.name}"
        one_line = f"{opening}[{', '.join(generics.values())}]" if generics else opening
        if not any(remarks[name] for name in generics):
            return self.rewriter.heading(one_line, declared)
        comments = {name: f"  # {remark}" for name, remark in remarks.items() if remark}
        lines = [f"{INDENT}{x},{comments.get(name, '')}" for name, x in generics.items()]
        return self.rewriter.heading("\n".join([f"{opening}[", *lines, "]"]), declared)

    def _items(self, name: str) -> list[str]:
        """A tuple is passed as a parameter for each item."""
        return [unused(f"{name}_{n}", self.taken) for n in range(self.declarations[name].length)]

    def _mixtures(self) -> str | None:
        """A condition that keeps a `-D` from mixing the constants of several configurations."""
        complete = list(map(self.completed, self.configurations))
        values = {name: {x[name] for x in complete} for name in self.completed({})}
        names = [name for name, each in values.items() if len(each) > 1]
        rows = dict.fromkeys(tuple_of([each[name] for name in names]) for each in complete)
        is_narrowed = any(self.name_of(name) in self.selection for name in names)
        if not is_narrowed or len(rows) == prod(len(values[name]) for name in names):
            return None
        return f"{tuple_of(list(map(self.name_of, names)))} in {tuple_of(list(rows))}"

    def _opening(self) -> Iterator[str]:
        """The headers, and then what the host did before the launch."""
        if self.selection:
            values = {n: x[0] if len(x) == 1 else tuple_of([*x]) for n, x in self.selection.items()}
            yield f"compile_for({keywords(values)})"
        if self.grid:
            yield f"grid({self._renamed(self.grid)})"
        for argument, tunable in self._selected.items():
            yield f"require({argument} == {tunable})"
        if mixtures := self._mixtures():
            yield f"require({mixtures})"
        for name, each in self.declarations.items():
            for subject in (self._items(name) or [name]) if each.requirement else ():
                yield f"require({self._renamed(each.requirement.format(subject))})"
        needed = [*self.bodies.requirements, *self.rewriter.spelling.requirements]
        for requirement in dict.fromkeys(needed):
            yield f"require({self._renamed(requirement)})"
        for requirement in self.requirements:
            yield f"require({requirement})"
        if self.options:
            yield f"options({keywords(self.options)})"
        for argument, tunable in self._selected.items():
            yield f"{argument} = {tunable}"
        for name in self.declarations:
            if items := self._items(name):
                yield f"{self.name_of(name)} = {tuple_of(items)}"
        for name, each in self.declarations.items():
            if each.form == Form.DERIVED:
                yield self._renamed(f"{name} = {each.text}")
        for name, each in self.declarations.items():
            if each.converted:
                yield self._renamed(f"{name} = {name}.to({each.converted})")
        shapes = {name: x.block_shape for name, x in self.declarations.items() if x.block_shape}
        if shapes:
            yield "# A descriptor is a tensor, and the shape of its tiles."
        for name, shape in shapes.items():
            yield self._renamed(f"{name} = {name}, {tuple_of(list(shape))}")

    def _variant_lines(self) -> Iterator[str]:
        for options, condition in self.conditional_options.items():
            yield f"variant {self.rewriter.into.name}({options}) if {condition}"
        picked = {
            name: tuple_of(list(each.choices))
            for name, each in self.declarations.items()
            if each.form == Form.TUNABLE and each.choices
        }
        groups: dict[tuple[int, ...], list[Settings]] = {}
        for settings, targets in zip_longest(self.configurations, self.targets, fillvalue=None):
            groups.setdefault(SUPPORTED if targets is None else targets, []).append(settings or {})
        for targets, configurations in (groups or {SUPPORTED: [{}]}).items():
            for settings in variant_settings(configurations):
                if merged := {self.name_of(name): x for name, x in (settings | picked).items()}:
                    yield self._variant_line(merged, targets)

    def _variant_line(self, settings: Settings, targets: tuple[int, ...]) -> str:
        if not targets:
            return f"# Fits no target: {keywords(settings)}"
        condition = "" if targets == SUPPORTED else f" if SM in {targets}"
        return f"variant {self.rewriter.into.name}({keywords(settings)}){condition}"

    def _renamed(self, text: str) -> str:
        return re.sub(r"\b\w+\b(?!\()", lambda word: self.name_of(word[0]), text)


def keywords(settings: Settings) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())
