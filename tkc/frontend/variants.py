"""List the variants of a kernel, in the order that the launcher tries them.

There is a list for each *case*: a value for each generic, and each optional parameter present or
not. A case's candidates come from the `variant` lines. Those whose conditions are false at compile
time are dropped, and those that have become equal are merged. Only headers are read here: a
candidate's body is compiled once it is known to be needed.

If the kernel has a `cost`, the launcher orders the candidates of the kernel's own lines by it.
Those from other files come first, and have none.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from itertools import islice, product
from math import prod

from tkc import syntax
from tkc.artifact.expressions import Binary, Constant, Expression
from tkc.frontend import limits
from tkc.frontend.arguments import Arguments
from tkc.frontend.defines import OPTIONS, Overrides, check_option
from tkc.frontend.errors import SourceError, located, suggest
from tkc.frontend.expressions import Scope
from tkc.frontend.headers import Headers, read_headers
from tkc.frontend.launch import Lowering
from tkc.frontend.modules import DeclaredKernel, Module, VariantLine
from tkc.frontend.signature import Signature
from tkc.frontend.statements import new_scope
from tkc.frontend.values import Object, as_tuple, identical, show
from tkc.support.diagnostics import Note, SourceSpan
from tkc.support.records import record

Constants = dict[str, Object]

_TO_INCLUSIVE = {"<": -1, ">": 1}  # what turns a strict bound into one that the value may equal


@record
class Case:
    generics: Constants
    absent: tuple[str, ...]

    @property
    def constants(self) -> Constants:
        return self.generics | dict.fromkeys(self.absent)


@record
class Candidate:
    case: Case
    line: syntax.Variant | None  # None for the kernel's defaults
    tunables: Constants
    options: Constants
    condition: tuple[Expression, ...]  # what is left of the line's `if`
    headers: Headers
    arguments: Arguments
    scope: Scope  # in which the body is to be compiled
    competes: bool  # whether its place in the order depends on its cost
    cost: Expression | None = None

    @property
    def when(self) -> tuple[Expression, ...]:
        return tuple(dict.fromkeys(self.condition + self.headers.requirements))

    def same_code(self, other: Candidate) -> bool:
        values = tuple(self.tunables.values()), tuple(other.tunables.values())
        ours, theirs = (each.options | {"fast_only": False} for each in (self, other))
        return identical(*values) and ours == theirs

    @property
    def is_fast_only(self) -> bool:
        return bool(self.options.get("fast_only"))

    def takes_all_of(self, other: Candidate) -> bool:
        """Whether it admits every launch that `other` does."""
        may_be_narrower = self.is_fast_only and not (other.is_fast_only and self.same_code(other))
        return not may_be_narrower and _covers(self.when, other.when)


def describe_variant(values: Constants) -> str:
    return ", ".join(f"{name}={show(value)}" for name, value in values.items())


@contextmanager
def in_variant(kernel: syntax.Kernel, description: str) -> Iterator[None]:
    try:
        yield
    except SourceError as error:
        if description:
            error.notes.append(Note(f"in `{kernel.name.text}` with {description}"))
        raise


class Planner:
    def __init__(
        self,
        declared: DeclaredKernel,
        signature: Signature,
        defaults: Overrides,
        overrides: Overrides,
        first_only: bool,
    ) -> None:
        """`defaults` are those of `compile_for`."""
        self._first_only, self._defaults = first_only, defaults
        self.module, self.kernel, self._own = declared.home, declared.definition, declared.lines
        self.signature, self.overrides = signature, overrides
        self._menu = [each.line for each in self._own if each.module is self.module]
        self._tried = 0
        self._unsatisfied: list[Note] = []
        # For each setting of each line: a candidate that hides it, or None once it is reachable.
        self._hidden: dict[tuple[SourceSpan, str], Candidate | None] = {}

    def plan(self, preferred: Sequence[VariantLine]) -> list[Candidate]:
        """`preferred` are the lines from other files, which come before the kernel's own."""
        name = self.kernel.name.text
        lines: list[VariantLine | None] = [*preferred, *self._own]
        for each in (*preferred, *self._own):
            for setting in each.line.settings:
                self._check_name(setting.name)
        if all(each.line.condition is not None for each in self._own):
            lines.append(None)
        planned = (each for case in self._cases() for each in self._plan_case(case, lines))
        candidates = list(islice(planned, 1 if self._first_only else None))
        if not candidates:
            raise SourceError(
                f"no variant of `{name}` is left: each has a condition that is always false",
                self.kernel.name.span,
                notes=self._unsatisfied[:1],
            )
        self._warn_of_hidden()
        return candidates

    def _check_name(self, setting: syntax.Name) -> None:
        is_op = isinstance(self.kernel, syntax.Op)
        if is_op and setting.text in OPTIONS and setting.text not in self.signature.tunables:
            message = f"an op has no `{setting.text}`: each kernel has its own"
            raise SourceError(message, setting.span, help="set it by keyword in a kernel's call")
        if (name := setting.text) not in (known := [*self.signature.tunables, *OPTIONS]):
            advice = suggest(name, known)
            if name in self.signature.generics:
                advice = f"the caller chooses a generic: write `if {name} == ...` after the line"
            message = f"`{self.kernel.name.text}` has no tunable or option `{name}`"
            raise SourceError(message, setting.span, help=advice)

    def _check_count(self, more: int) -> None:
        if self._tried + more > limits.MAX_VARIANTS:
            raise SourceError(
                f"`{self.kernel.name.text}` is over the limit of {limits.MAX_VARIANTS} variants",
                self.kernel.name.span,
                help="each generic, optional parameter and tuple of settings multiplies them",
            )

    def _cases(self) -> Iterator[Case]:
        chosen = self._defaults.then(self.overrides)
        generics = self.signature.generics | chosen.generics
        optionals = dict.fromkeys(self.signature.optionals, (False, True)) | chosen.absent
        self._check_count(prod(map(len, [*generics.values(), *optionals.values()])))
        for values, missing in product(product(*generics.values()), product(*optionals.values())):
            absent = tuple(name for name, gone in zip(optionals, missing, strict=True) if gone)
            yield Case(dict(zip(generics, values, strict=True)), absent)

    def _plan_case(self, case: Case, lines: Sequence[VariantLine | None]) -> list[Candidate]:
        kept: list[Candidate] = []
        for each in lines:
            line, module = (each.line, each.module) if each else (None, self.module)
            for settings in self._settings(case, line, module):
                self._tried += 1
                self.module.loader.translation.budget.allow_headers()
                if (candidate := self._candidate(case, line, module, settings)) is not None:
                    self._add(kept, candidate, describe_variant(settings))
                    if self._first_only:
                        return kept
        if self.module.loader.translation.is_sample:
            return kept  # nothing will choose among them
        has_choice = sum(each.competes for each in kept) > 1
        return [self._with_cost(each) if has_choice and each.competes else each for each in kept]

    def _with_cost(self, candidate: Candidate) -> Candidate:
        assert candidate.headers.cost is not None
        description = describe_variant(candidate.case.constants | candidate.tunables)
        with in_variant(self.kernel, description):
            return replace(candidate, cost=Lowering(candidate.scope).number(candidate.headers.cost))

    def _settings(
        self, case: Case, line: syntax.Variant | None, module: Module
    ) -> Iterator[Constants]:
        scope = new_scope(module, case.constants)
        choices: dict[str, tuple[Object, ...]] = {}
        for setting in line.settings if line else ():
            value = scope.constant(setting.value)
            choices[name := setting.name.text] = as_tuple(value)
            with located(setting.value.span):
                if value == ():
                    raise SourceError(f"`{name}` is given no value")
                for each in choices[name] if name in OPTIONS else ():
                    check_option(name, each)
        is_own = line is None or any(line is each for each in self._menu)
        defaults = self._defaults.settings
        choices = choices | defaults if is_own else defaults | choices
        choices |= self.overrides.settings
        self._check_count(prod(map(len, choices.values())))
        for values in product(*choices.values()):
            yield dict(zip(choices, values, strict=True))

    def _candidate(
        self, case: Case, line: syntax.Variant | None, module: Module, settings: Constants
    ) -> Candidate | None:
        scope = new_scope(self.module, case.generics)
        scope.b.span = self.kernel.name.span
        with in_variant(self.kernel, describe_variant(case.constants | settings)):
            tunables = self._tunables(scope, settings)
        description = describe_variant(case.constants | tunables)
        if scope.b.trace:
            scope.b.trace.variant = description
        with in_variant(self.kernel, description):
            arguments = Arguments(scope, self.signature, case.absent)
            beside_line = Scope(scope.b, module, scope.variables)
            test = line.condition if line else None
            condition = Lowering(beside_line).conditions(test) if test else ()
            if condition is None:
                return None
            headers = read_headers(scope, self.kernel)
        if isinstance(headers, SourceSpan):
            said = f"this is false with {description}" if description else "this is false"
            self._unsatisfied.append(Note(said, headers))
            return None
        # As in Triton, a tunable that has an option's name is that option too.
        options = {name: tunables[name] for name in OPTIONS if name in tunables} | headers.options
        options |= {name: settings[name] for name in OPTIONS if name in settings}
        competes = headers.cost is not None and (line is None or any(line is x for x in self._menu))
        return Candidate(
            case, line, tunables, options, condition, headers, arguments, scope, competes
        )

    def _tunables(self, scope: Scope, settings: Constants) -> Constants:
        """A default may depend on the generics, and on the tunables before it."""
        tunables = {}
        for name, declared in self.signature.tunables.items():
            if name in settings:
                tunables[name] = settings[name]
            elif declared.default is not None:
                tunables[name] = scope.constant(declared.default)
            else:
                advice = f"give it a default, a `variant` line, or `-D {name}=...`"
                raise SourceError(f"`{name}` has no value", declared.name.span, help=advice)
            if name in OPTIONS:
                with located(declared.span):
                    check_option(name, tunables[name])
            scope.variables[name] = tunables[name]
        return tunables

    def _add(self, kept: list[Candidate], candidate: Candidate, settings: str) -> None:
        earlier = [each for each in kept if each.takes_all_of(candidate)]
        if any(each.same_code(candidate) for each in earlier) or (earlier and not candidate.line):
            return
        if candidate.line is not None:
            # A line that hides another only on this target or in this case is doing its job.
            hiders = [x for x in earlier if x.condition or not (x.line and x.line.condition)]
            hiders = [x for x in hiders if not x.competes]
            key = (candidate.line.kernel.span, settings)
            if not hiders or self.overrides.settings:
                self._hidden[key] = None
            else:
                self._hidden.setdefault(key, hiders[0])
        if kept and kept[-1].same_code(candidate) and kept[-1].competes == candidate.competes:
            wider = candidate if kept[-1].is_fast_only else kept[-1]
            kept[-1] = replace(wider, condition=_either(kept[-1].condition, candidate.condition))
        else:
            # One that is hidden stays: a device may lack the shared memory for those before it.
            kept.append(candidate)

    def _warn_of_hidden(self) -> None:
        """Once for a kernel: a list of candidates for tuning may hide dozens."""
        hidden = [(key, hider) for key, hider in self._hidden.items() if hider is not None]
        if not hidden:
            return
        (span, settings), hider = hidden[0]
        more = f", nor can {len(hidden) - 1} more" if len(hidden) > 1 else ""
        first = describe_variant(hider.tunables | hider.options)
        self.module.loader.translation.warn(
            f"the variant `{settings or 'with the defaults'}` can never be reached{more}",
            span,
            f"`{first or 'the defaults'}` comes first, and takes all its launches",
            "order variants from the most particular, and set them apart with `if`",
        )


def _either(a: tuple[Expression, ...], b: tuple[Expression, ...]) -> tuple[Expression, ...]:
    if _covers(b, a):
        return b
    both = partial(Binary, "and")
    return (Binary("or", reduce(both, a), reduce(both, b)),)


def _covers(wider: tuple[Expression, ...], narrower: tuple[Expression, ...]) -> bool:
    """Whether `wider` is sure to hold when `narrower` does."""
    return all(any(_implies(known, wanted) for known in narrower) for wanted in wider)


def _implies(known: Expression, wanted: Expression) -> bool:
    match known, wanted:
        case _, Binary("or", x, y) if _implies(known, x) or _implies(known, y):
            return True
        case Binary(first, x, Constant(a)), Binary(second, y, Constant(b)) if x == y:
            a, b = a + _TO_INCLUSIVE.get(first, 0), b + _TO_INCLUSIVE.get(second, 0)
            if first in ("<", "<=", "==") and second in ("<", "<="):
                return a <= b
            if first in (">", ">=", "==") and second in (">", ">="):
                return a >= b
    return known == wanted
