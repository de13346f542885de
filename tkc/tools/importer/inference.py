"""Find the sorts of a kernel's expressions under its declarations, and so its `Spelling`.

This runs the body on sets of sorts. Both sides of every branch are taken, so the result still holds
when a flag is set otherwise. Pointers to unknown floats share one type, and the body is run for
each that it may be.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import field, replace

from tkc.ir.types import BF16, BOOL, F16, F32, I32, U32, U64, Number, Pointer
from tkc.support.records import record
from tkc.tools.importer.declarations import FLOAT, Declaration, Form
from tkc.tools.importer.functions import LOCAL, DeviceFunction, Operation, operands_of
from tkc.tools.importer.operators import Occurrence, Operand, as_bool
from tkc.tools.importer.promotions import Rule
from tkc.tools.importer.results import Call, result_of
from tkc.tools.importer.sorts import ANY, Constant, Handle, Items, Sort, Sorts, Tensor, only, union
from tkc.tools.importer.sources import Located, defaults_of
from tkc.tools.importer.spelling import Misfit, Spelling, check_floats
from tkc.tools.importer.tuning import Settings
from tkc.tools.importer.vocabulary import TYPES

_Scope = dict[str, Sorts]

_EXTENT = only(Constant(int, 1, 1 << 20))
_PASSED = {"bool": ANY[bool], "i32": Constant(int, I32.lowest, I32.highest), "f64": ANY[float]}
_MAX_DEPTH = 24  # of calls
_ROUNDS = 4  # of a loop's body: a type can only widen so often
_BLIND_TO_ZERO_SIGN = ("exp", "exp2", "fast_expf", "sigmoid", "cos", "abs")


def spell(
    kernel: DeviceFunction, cases: Sequence[Mapping[str, Declaration]], tuned: Sequence[Settings]
) -> Spelling:
    """One for all the cases. Raises `Misfit` if a guess would change what the body means."""
    frame = _Frame(kernel, {}, spelling := Spelling())
    for case in cases:
        is_shared = any(FLOAT in each.text for each in case.values())
        for shared in (F32, F16, BF16) if is_shared else (F32,):
            replace(frame, scope=frame.parameters(case, tuned, shared)).run(kernel.node.body)
    doubtful = {name for case in cases for name, each in case.items() if each.may_be_integer}
    for site in spelling.sites.values():
        check_floats(site, doubtful)
        spelling.settle(site)
    return spelling


@record
class _Frame:
    """One way through one call. All the frames of a kernel share `spelling` and what follows it."""

    function: DeviceFunction
    scope: _Scope
    spelling: Spelling
    blind: set[ast.expr] = field(default_factory=set)  # where the sign of a zero cannot show
    results: dict[Hashable, Sorts] = field(default_factory=dict)  # by a helper and its arguments
    returned: list[list[Sorts]] = field(default_factory=lambda: [[]])  # by each call under way

    def _at(self, node: Located) -> Occurrence:
        return Occurrence(self.function.source, node, self.spelling)

    def parameters(
        self, declarations: Mapping[str, Declaration], tuned: Sequence[Settings], shared: Number
    ) -> _Scope:
        scope: _Scope = {}
        # A heuristic sees a float before it is rounded.
        on_host = {n: only(_passed(n, x)) for n, x in declarations.items() if x.converted}
        for name, each in sorted(declarations.items(), key=lambda x: x[1].form == Form.DERIVED):
            text = each.text.replace(FLOAT, str(shared))
            if each.form == Form.ARGUMENT:
                item = only(_argument(name, replace(each, text=text)))
                scope[name] = only(Items((item,) * each.length)) if each.length else item
                continue
            texts = {text, *each.choices, *(x[name] for x in tuned if name in x)} - {""}
            sorts = union(self._declared(text, scope | on_host, name) for text in texts)
            scope[name] = sorts if each.form == Form.DERIVED else _named(name, sorts)
        return scope

    def _declared(self, text: str, scope: _Scope, name: str) -> Sorts:
        """The sorts of a tunable's value, or of a heuristic. Neither is rewritten."""
        if text in TYPES.values():
            return only(Number(text))
        tree = ast.parse(text, mode="eval").body
        for node in ast.walk(tree):
            ast.copy_location(node, self.function.parameters[name])
        aside = Spelling(requirements=self.spelling.requirements)
        return _Frame(self.function, scope, aside).evaluate(tree)

    def run(self, body: Sequence[ast.stmt]) -> None:
        for statement in body:
            match statement:
                case ast.AnnAssign(target, annotation, ast.expr() as value):
                    is_constant = self.function.is_constexpr(annotation)
                    self._bind(target, (self.evaluate if is_constant else self._assigned)(value))
                case ast.Assign(targets, value):
                    sorts = self._assigned(value)
                    for each in targets:
                        self._bind(each, sorts)
                case ast.AugAssign(target, operator, value):
                    place, sides = self._at(statement), map(self._operand, (target, value))
                    sorts = place.bounded(place.binary(operator, *sides))
                    self._bind(target, self._typed(statement, sorts))
                case ast.Expr(value) | ast.Assert(value):
                    self.evaluate(value)
                case ast.Return(ast.expr() as value):
                    self.returned[-1].append(self._assigned(value))
                case ast.If(test, inner, otherwise):
                    self._condition(test)
                    (taken := replace(self, scope=dict(self.scope))).run(inner)
                    self.run(otherwise)
                    self._merge(taken)
                case ast.While() | ast.For():
                    self._loop(statement)

    def _bind(self, target: ast.expr, sorts: Sorts) -> None:
        match target:
            case ast.Name(name):
                self.scope[name] = sorts
            case ast.Tuple(parts) | ast.List(parts):
                for position, part in enumerate(parts):
                    self._bind(part, union(x.item(position, len(parts)) for x in sorts.of(Items)))

    def _merge(self, other: _Frame) -> None:
        for name, sorts in other.scope.items():
            if sorts is not self.scope.get(name):
                self.scope[name] = union([self.scope.get(name, Sorts()), sorts])

    def _loop(self, loop: ast.While | ast.For) -> None:
        for lap in range(_ROUNDS):
            before, inner = dict(self.scope), replace(self, scope=dict(self.scope))
            if isinstance(loop, ast.While):
                inner._condition(loop.test)
            else:
                counters = self.evaluate(loop.iter)
                self._check_counter(loop, counters)
                inner._bind(loop.target, counters.any_item or counters)
            inner.run(loop.body)
            self._merge(inner)
            changed = [name for name in before if self.scope[name] != before[name]]
            if not changed:
                return
            if lap:
                self.scope.update({name: _widened(self.scope[name]) for name in changed})

    def _check_counter(self, loop: ast.For, counters: Sorts) -> None:
        for each in counters.of(Tensor):
            if each.element in (U32, U64) or each.element.bits < 32:
                self.spelling.convert(loop, str(each.element))
        if self.spelling.conversions.get(loop) and len(self.spelling.elements(loop.iter)) > 1:
            message = "this loop counts in several types, not all of which `.tk` counts in"
            raise self.function.source.error(loop.iter, message, "convert its bounds to one type")

    def _assigned(self, value: ast.expr) -> Sorts:
        if isinstance(value, ast.Tuple | ast.List) and not _has_star(value.elts):
            return only(Items(tuple(map(self._assigned, value.elts))))
        return self._typed(value, self.evaluate(value))

    def _typed(self, node: Located, sorts: Sorts) -> Sorts:
        """Triton gives a number a type when it is assigned, returned, or chosen at run time."""
        if not self.function.is_jit:
            return sorts
        if any(map(_are_numbers, sorts.of(Items))):
            self.spelling.convert(node, "each_run_time")
        self._at(node).promote(Rule.ASSIGNMENT, [(node, sorts)])
        return union(map(_as_tensor, sorts))

    def _condition(self, test: ast.expr) -> Sorts:
        if isinstance(test, ast.BoolOp):
            return self._logical(test, is_tested=True)
        return self.evaluate(test)

    def evaluate(self, node: ast.expr) -> Sorts:
        return self._at(node).bounded(self._operand(node)[1])

    def _operand(self, node: ast.expr) -> Operand:
        """As `evaluate`, but a constant may yet be one that would wrap."""
        sorts = self._expression(node)
        self.spelling.sorts[node] = Sorts(self.spelling.sorts[node] | sorts)
        return node, sorts

    def _expression(self, node: ast.expr) -> Sorts:
        evaluate, here = self.evaluate, self._at(node)
        if (meaning := self.function.meaning(node)) is not LOCAL:
            return Sorts(self.function.helpers(node)) or Sorts.of_value(meaning)
        match node:
            case ast.Constant(value):
                return Sorts.of_value(value)
            case ast.Name(name):
                return self.scope.get(name, Sorts())
            case ast.Tuple(parts) | ast.List(parts):
                return only(Items(tuple(map(evaluate, parts)), not _has_star(parts)))
            case ast.Starred(value):
                return evaluate(value).any_item
            case ast.Attribute(base, name):
                return union(_attribute(each, name) for each in evaluate(base))
            case ast.Subscript(base, index):
                positions = evaluate(index)
                return union(self._subscript(node, each, positions) for each in evaluate(base))
            case ast.Slice(start, stop):
                for end in filter(None, (start, stop)):
                    evaluate(end)
            case ast.UnaryOp(operator, inner):
                sorts = self._condition(inner) if isinstance(operator, ast.Not) else evaluate(inner)
                return here.unary(node, sorts, shows_zero_sign=node not in self.blind)
            case ast.BinOp(left, operator, right):
                return here.binary(operator, self._operand(left), self._operand(right))
            case ast.Compare(left, [relation], [right]):
                self.blind.update((left, right))
                return here.binary(relation, self._operand(left), self._operand(right))
            case ast.Compare():
                raise self.function.source.error(node, "Triton takes no chain of comparisons")
            case ast.BoolOp():
                return self._logical(node, is_tested=False)
            case ast.IfExp():
                return self._conditional(node)
            case ast.Call():
                return self._call(node)
        return Sorts()

    def _conditional(self, node: ast.IfExp) -> Sorts:
        tests = self._condition(node.test)
        sides = {side: self.evaluate(side) for side in (node.body, node.orelse)}
        if tests.of(Tensor):
            return union(self._typed(*side) for side in sides.items())
        either = union(sides.values())
        if tests.passed and either.of(Constant):
            raise Misfit(self.function.source, node, tests.passed)
        return either

    def _logical(self, node: ast.BoolOp, *, is_tested: bool) -> Sorts:
        """Triton gives one of the operands, as Python does, where `.tk` may give a `bool`."""
        either = union(map(self._condition if is_tested else self.evaluate, node.values))
        blocks, source = either.of(Tensor), self.function.source
        if blocks and any(map(self.function.writes_memory, node.values[1:])):
            message = "Triton evaluates every operand of this, and `.tk` would stop early"
            raise source.error(node, message, "write `&` or `|`")
        shows_value = not is_tested and any(x.element != BOOL for x in either.tensors)
        if either.passed and shows_value:
            raise Misfit(source, node, either.passed)
        if blocks and shows_value:
            if len(node.values) > 2:
                message = "only two operands of `and` or `or` may be other than `bool`s"
                raise source.error(node, message, "add parentheses")
            self._at(node).replace_by("operate")
            return either
        if blocks:
            return as_bool(either)
        return only(replace(ANY[bool], passed=either.passed)) if either.passed else either

    def _subscript(self, node: ast.Subscript, base: Sort, positions: Sorts) -> Sorts:
        indices = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        match base, list(positions):
            case Tensor(_, int(rank)) as block, _:
                kept = sum(isinstance(each, ast.Slice) for each in indices)
                if kept > rank:
                    self._at(node).replace_by("new_axes")
                return only(replace(block, rank=rank + len(indices) - kept))
            case Tensor(), _:
                return only(base)
            case Items(items), _ if isinstance(node.slice, ast.Slice):
                return only(Items((union(items),), has_length=False))
            case Items(items, True), [Constant(low=int(n)) as position] if position.is_exact:
                return items[n] if -len(items) <= n < len(items) else Sorts()
        return only(base).any_item

    def _call(self, node: ast.Call) -> Sorts:
        operation = self.function.operation(node)
        match node.func:  # a heuristic calls these by their bare names
            case ast.Name("cdiv" | "next_power_of_2" as name) if name not in self.scope:
                if operation is None and not self.function.helpers(node.func):
                    operation = Operation(f"triton.{name}", {}, None)
        written = operands_of(node, operation)
        if operation and operation.name.rpartition(".")[2] in _BLIND_TO_ZERO_SIGN:
            self.blind.update(written)
        operands = {each: self.evaluate(each) for each in written}
        if operation:
            source = self.function.source
            return result_of(Call(source, node, self.spelling, operation, operands, self._enter))
        values = [x for each in node.args for x in self._spread(each, operands[each])]
        named = {each.arg: operands[each.value] for each in node.keywords if each.arg}
        callees = self.evaluate(node.func).of(DeviceFunction)
        return union(self._enter(callee, values, named) for callee in callees)

    def _spread(self, argument: ast.expr, sorts: Sorts) -> list[Sorts]:
        if not isinstance(argument, ast.Starred):
            return [sorts]
        tuples = [each.items for each in self.spelling.sorts[argument.value].of(Items)]
        return [union(column) for column in zip(*tuples, strict=False)]

    def _enter(self, helper: DeviceFunction, values: list[Sorts], named: _Scope) -> Sorts:
        scope = dict(zip(helper.parameters, values, strict=False)) | named
        for name, default in defaults_of(helper.node).items():
            if name not in scope:
                scope[name] = replace(self, function=helper, scope={}).evaluate(default)
        if len(self.returned) > _MAX_DEPTH:  # recursion, which ends once the ranges stop moving
            scope = {name: _widened(sorts) for name, sorts in scope.items()}
        if (key := (helper, frozenset(scope.items()))) not in self.results:
            self.results[key] = Sorts()
            self.returned.append([])
            replace(self, function=helper, scope=scope).run(helper.node.body)
            self.results[key] = union(self.returned.pop())
        return self.results[key]


def _argument(name: str, declared: Declaration) -> Sort:
    if declared.is_constexpr:
        return _passed(name, declared)
    written = declared.converted or declared.text.removesuffix(" | None").partition("[")[0]
    element = Number(written.removeprefix("*"))
    if declared.block_shape:
        return Handle(element, element)
    if written.startswith("*"):
        return Tensor(Pointer(element), 0)
    return Tensor(element, 0, frozenset([name] if element.is_float else []))


def _passed(name: str, declared: Declaration) -> Constant:
    return replace(_PASSED[declared.text], formula=name, passed=frozenset([name]))


def _named(name: str, sorts: Sorts) -> Sorts:
    """A tunable or a generic, whose formula is its name."""
    constants = sorts.of(Constant)
    if len(constants) > 1 and all(each.kind is int for each in constants):
        sorts = Sorts(sorts.difference(constants) | {Constant.hull(constants)})
    return Sorts(replace(x, formula=name) if isinstance(x, Constant) else x for x in sorts)


def _attribute(base: Sort, name: str) -> Sorts:
    match base, name:
        case (_, "value" | "scalar") | (Tensor(), "T"):
            return only(base)
        case Tensor(element) | Handle(element), "dtype" | "type":
            return only(element)
        case Tensor(_, int(rank)), "shape":
            return only(Items((_EXTENT,) * rank))
        case (Tensor() | Number() | Pointer(), "shape") | (Handle(), "block_shape"):
            return only(Items((_EXTENT,), has_length=False))
        case Handle(), "shape" | "strides":
            element = I32 if name == "shape" else Number.I64
            return only(Items((only(Tensor(element, 0)),), has_length=False))
        case Tensor(), "numel":
            return _EXTENT
        case Pointer(pointee), "element_ty":
            return only(pointee)
        case Number() | Pointer() as element, "primitive_bitwidth" | "int_bitwidth":
            return only(Constant.exactly(element.bits))
    return Sorts()


def _widened(sorts: Sorts) -> Sorts:
    constants = [replace(ANY[x.kind], passed=x.passed) for x in sorts.of(Constant)]
    tuples = [Items((_widened(union(x.items)),), has_length=False) for x in sorts.of(Items)]
    return Sorts([*constants, *tuples, *(x for x in sorts if not isinstance(x, Constant | Items))])


def _as_tensor(sort: Sort) -> Sorts:
    match sort:
        case Constant():
            return Sorts(only(sort).tensors)
        case Items(items) if _are_numbers(sort):
            return only(replace(sort, items=tuple(union(map(_as_tensor, x)) for x in items)))
    return only(sort)


def _are_numbers(items: Items) -> bool:
    """Whether a tuple holds only numbers, and a constant among them."""
    sorts = union(items.items)
    are_numbers = all(isinstance(each, Constant | Tensor) for each in sorts)
    return are_numbers and bool(sorts.of(Constant))


def _has_star(items: Sequence[ast.expr]) -> bool:
    return any(isinstance(each, ast.Starred) for each in items)
