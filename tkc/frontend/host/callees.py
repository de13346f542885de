"""The kernels that a file's ops call. Each is compiled only for what its calls can reach."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field, replace

from tkc.artifact import host_steps as host
from tkc.artifact.expressions import Constant, Expression
from tkc.frontend import formulas
from tkc.frontend.defines import Overrides
from tkc.frontend.errors import SourceError
from tkc.frontend.host.calls import Match
from tkc.frontend.host.values import Formula, Given, Value, View, as_formula
from tkc.frontend.kernels import PlannedKernel
from tkc.frontend.modules import DeclaredKernel, Module, VariantLine
from tkc.frontend.program import KernelDefinition
from tkc.frontend.signature import Signature, read_signature
from tkc.frontend.statements import new_scope
from tkc.frontend.values import Helper, Object, show
from tkc.frontend.variants import Case
from tkc.support.options import Options
from tkc.support.records import record


@record
class Reached:
    name: str
    plan: PlannedKernel
    candidates: set[int] = field(default_factory=set)

    def definition(self) -> KernelDefinition:
        """Its generics keep only the values that it has code for. A call passes none of them."""
        whole = self.plan.definition()
        generics = (
            replace(
                each, values=tuple(dict.fromkeys(x.generics[each.name] for x in whole.variants))
            )
            for each in whole.spec.generics
        )
        return replace(whole, spec=replace(whole.spec, name=self.name, generics=tuple(generics)))


class Callees:
    """`preferred` are the lines of `--variants`, which name kernels as the module `main` does."""

    def __init__(
        self,
        main: Module,
        options: Options,
        defines: Mapping[str, object],
        preferred: Sequence[VariantLine],
    ) -> None:
        self._main, self._options, self._defines = main, options, defines
        self._preferred = preferred
        self._signatures: dict[object, Signature] = {}
        self._plans: dict[object, Reached] = {}

    def signature(self, declared: DeclaredKernel) -> Signature:
        if (key := declared.definition.name.span) not in self._signatures:
            self._signatures[key] = read_signature(new_scope(declared.home), declared.definition)
        return self._signatures[key]

    def reached(self) -> dict[str, Reached]:
        return {each.name: each for each in self._plans.values()}

    def plan(self, declared: DeclaredKernel, fixed: Overrides) -> Reached:
        name = declared.definition.name
        settled = ((name, _identity(x)) for name, x in (fixed.settings | fixed.generics).items())
        if (key := (name.span, frozenset(settled), *fixed.absent.values())) not in self._plans:
            is_mains = self._main.names.get(name.text) is name
            lines = [x for x in self._preferred if is_mains and x.line.kernel.text == name.text]
            plan = PlannedKernel(declared, self._options, self._defines, lines, fixed)
            unique = f"{name.text}@{self._main.loader.translation.target}.{len(self._plans)}"
            self._plans[key] = Reached(unique, plan)
        return self._plans[key]

    def call(self, declared: DeclaredKernel, match: Match, place: str) -> host.Call:
        reached = self.plan(declared, match.fixed)
        if any(each.headers.grid is None for each in reached.plan.candidates):
            advice = "begin its body with `grid(...)`"
            raise SourceError(
                f"`{match.name}` declares no `grid`, so an op cannot launch it", help=advice
            )
        reached.candidates.update(_reachable(reached.plan, match))
        args = {name: _operand(value) for name, value in match.values.items()}
        return host.Call(reached.name, place, args)


def _identity(value: Object) -> object:
    """Two files may each have a helper of one name, and `1` is not `1.0`."""
    if isinstance(value, tuple):
        return tuple(map(_identity, value))
    return value if isinstance(value, Helper) else show(value)


def _reachable(plan: PlannedKernel, match: Match) -> list[int]:
    """The variants that the call's constants do not rule out."""
    known = {name: x for name, x in match.known.items() if isinstance(x, Constant)}
    found, unmet = [], []
    served: list[Case] = []
    for number, candidate in enumerate(plan.candidates):
        holds: Expression = Constant(True)
        for condition in candidate.when:
            holds = formulas.logical("and", holds, formulas.substitute(condition, known))
            if formulas.is_false(holds):
                unmet.append(f"`{condition}`")
                break
        if formulas.is_false(holds) or candidate.case in served:
            continue
        found.append(number)
        if formulas.is_true(holds) and candidate.cost is None and not candidate.is_fast_only:
            served.append(candidate.case)
    if not found:
        needs = ", or ".join(dict.fromkeys(unmet))
        raise SourceError(f"`{match.name}` cannot admit this call: it requires {needs}")
    return found


def _operand(value: Value) -> host.Operand:
    match value:
        case View(base, element, offset, shape, strides):
            return host.View(base, str(element), offset, shape, strides)
        case Given(name):
            return host.Passed(name)
        case float():
            return host.Real(value)
    assert isinstance(value, Formula | int)
    return host.Integer(as_formula(value))
