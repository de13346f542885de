"""Lower a kernel's manifest entry to its launch plan: all that a call does, stated once.

For `x: f32[n]` the plan is like this:

    Read x
    Check x.dtype is f32       "`x` must hold `f32`, but holds `{x.dtype}`"
    Check x.rank == 1          "`x` must have rank 1, but has {x's shape}"
    ...
    Deduce n = x.shape[0]      and Check n <= 2147483647
    Choose
        if x.ptr % 16 == 0 and the entry's shared memory fits:
            Let grid[0] = cdiv(n, 1024), and Check it
            Launch add_0(x.ptr, n)
        ...

`runtime.dispatch` evaluates a plan, `runtime.stub` specialises it to one form of call and prints it
as Python, and `artifact.c` prints it as C. Each adds only what its language alone can know: how
arguments are decoded, and autograd, devices and streams.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tkc.artifact.expressions import (
    GRID,
    Address,
    Binary,
    Constant,
    Expression,
    Extent,
    IsNone,
    Leaf,
    Name,
    Stride,
    Unary,
    deducible,
    leaves,
)
from tkc.artifact.manifest import (
    ELEMENT_BYTES,
    FLOAT_TYPES,
    Body,
    Choice,
    Entry,
    Generic,
    OpSpec,
    Parameter,
    Signature,
    integer_range,
)
from tkc.artifact.steps import (
    HAS_GRID,
    IS_PLAN,
    SHARED_BYTES,
    TARGET,
    Apart,
    Candidate,
    CaseKey,
    Check,
    Choose,
    Convert,
    Deduce,
    Distinct,
    Launch,
    Let,
    Message,
    OneOf,
    Origin,
    Phrase,
    Read,
    Refusal,
    Run,
    Show,
    Step,
    When,
)
from tkc.support.records import record
from tkc.support.targets import vendor

_GRID_LIMITS = (2**31 - 1, 65535, 65535)
_NEVER = Constant(0)
_NO_GRID = Check(Unary("not", HAS_GRID), ("it is an op, so the call must not pass `grid=`",))


@record
class LaunchPlan:
    early: tuple[Step, ...]  # these need no GPU
    choose: Choose


def launch_plan(kernel: Signature) -> LaunchPlan:
    planner = _Planner(kernel)
    return LaunchPlan(tuple(planner.early()), planner.choose())


def result_steps(op: OpSpec) -> Iterator[Step]:
    """For a launcher whose caller passes the results. A plan is not given them."""
    planner = _Planner(op)
    for result in op.results:
        yield from planner.result(result)


def choices(generic: Generic) -> str:
    return " or ".join(f"`{value}`" for value in generic.values)


class _Planner:
    def __init__(self, kernel: Signature) -> None:
        self.kernel, self.workspaces = kernel, kernel.workspaces
        self.arrays = [p for p in kernel.params if p.kind != "scalar"]
        self.generics = {generic.name: generic for generic in kernel.generics}
        self.dimensions = {dimension.name: dimension.type for dimension in kernel.dimensions}
        self.takes_grid = all(isinstance(x, Entry) and x.grid is None for x in kernel.entries)
        # Entries repeat each other's grids and conditions.
        self.grid, self.fast_only = functools.cache(_grid), functools.cache(_fast_only)

    def early(self) -> Iterator[Step]:
        scalars = [p for p in self.kernel.params if p.kind == "scalar"]
        for p in self.arrays:
            yield Read(p)
            yield _if_array(p, *self.element(p), *self.layout(p), *self.deduce_extents(p))
        for p in scalars:
            yield Read(p)
            if p.type in self.generics:
                yield _if_array(p, self.deduce_type(p))  # a NumPy scalar has an element type
        yield from self.defaults()
        for p in self.kernel.params:
            if p.kind == "scalar":
                yield from self.scalar(p)
            elif p.kind == "pointer" and not self.has_tunable_type(p):
                yield self.raw_address(p)
        for p in self.arrays:
            if p.extents and p.name not in self.workspaces:
                yield _if_array(p, *self.shape(p))
        if not self.kernel.may_overlap:
            for a, b in itertools.combinations(self.arrays, 2):
                if a.written or b.written:
                    yield _if_array(a, _if_array(b, _apart(a, b)))
        if self.takes_grid:
            yield from _grid(None)

    def choose(self) -> Choose:
        optionals = [p.name for p in self.arrays if p.optional]
        selectors = [TARGET.name, *(f"{name}.choice" for name in self.generics)]
        selectors += (str(IsNone(name)) for name in optionals)
        groups: dict[CaseKey, list[Choice]] = {}
        for entry in self.kernel.entries:
            chosen = (each.position(entry.generics[name]) for name, each in self.generics.items())
            absent = (int(name in entry.absent) for name in optionals)
            groups.setdefault((entry.target, *chosen, *absent), []).append(entry)
        no_case: Message = "it was not compiled for ", Show(TARGET.name, "target")
        for name in self.generics:
            no_case += f", `{name}` = ", Show(name, "generic")
        for name in optionals:
            no_case += f", `{name}` ", Show(name, "presence")
        no_case += self.case_advice(optionals)
        late = When(Unary("not", IS_PLAN), tuple(self.late()))
        cases = {key: self.case(entries, late) for key, entries in groups.items()}
        fresh = tuple(_fresh(p) for p in self.arrays if p.name in self.workspaces)
        return Choose(tuple(selectors), cases, no_case, fresh)

    def case_advice(self, optionals: Sequence[str]) -> Message:
        """The `-D`s for a case that `compile_for` may have left out."""
        flags: Message = ()
        for name in self.kernel.narrowed:
            if name in self.generics or name in optionals:
                value = Show(name, "generic" if name in self.generics else "side")
                flags += f"{' ' if flags else ''}-D {self.kernel.name}.{name}=", value
        return ("; compile it with `", *flags, "`") if flags else ()

    def requirement(self, condition: Expression, entry: Choice) -> Message:
        """With the `-D`s that would meet it, if it ties a narrowed tunable to the arguments."""
        message = _with_values(condition)
        tied = {n: x for n, x in self.kernel.narrowed.items() if x and n in entry.constants}
        match condition:
            case Binary("==", Constant(), other) | Binary("==", other, Constant()):
                if str(other) in tied.values():
                    flags = " ".join(f"-D {self.kernel.name}.{n}=<{x}>" for n, x in tied.items())
                    return *message, f" unless compiled with `{flags}`"
        return message

    def case(self, entries: Sequence[Choice], late: Step) -> tuple[Candidate, ...]:
        """A refusal comes from the entry that is nearest to being launched."""
        launches, too_big, fast_only = [], [], []
        for entry in entries:
            if isinstance(entry, Body):
                requires = {x: _with_values(x) for x in entry.when}
                launches.append(Candidate(entry, requires, (), (late, _NO_GRID, Run(entry))))
                continue
            assert isinstance(entry, Entry)
            own = len(entry.when) - len(entry.guard)
            requires = {x: self.requirement(x, entry) for x in entry.when[:own]}
            guard = entry.when[own:]
            fits = _binary(SHARED_BYTES, ">=", entry.shared_bytes)
            grid = () if self.takes_grid else self.grid(entry.grid)
            steps = late, *grid, *_thread_limit(entry), Launch(entry, _join("and", map(Name, GRID)))
            launches.append(Candidate(entry, requires, (*guard, fits), steps, cost=entry.cost))
            excuse = functools.partial(Candidate, entry, requires, is_excuse=True)
            if entry.shared_bytes:
                too_big.append((entry.shared_bytes, excuse(guard, (_too_big(entry),))))
            if guard:
                fast_only.append(excuse((), tuple(map(self.fast_only, guard))))
        launches.sort(key=lambda candidate: candidate.cost is not None)
        too_big.sort(key=lambda pair: pair[0])
        return *launches, *(candidate for _, candidate in too_big), *fast_only

    def late(self) -> Iterator[Step]:
        """The checks that read the entry's constants."""
        for p in self.arrays:
            if self.has_tunable_type(p):
                yield _if_array(p, _holds(p))
                if p.kind == "pointer":
                    yield self.raw_address(p)
            if p.name in self.workspaces:
                yield _if_array(p, *self.shape(p))

    def result(self, p: Parameter) -> Iterator[Step]:
        yield from (Let(str(x), x) for x in p.extents if not isinstance(x, Leaf))
        wanted = [(Show(str(x), "integer"),) for x in p.extents]
        is_possible = _join("and", (_binary(str(x), ">=", 0) for x in p.extents))
        yield Check(is_possible, _listed(f"`{p.name}` cannot have the shape [", wanted, "]"))
        yield Read(p)
        message = f"`{p.name}` is a result, so it must be dense, but has ", Show(p.name, "strides")
        dense = (Check(Binary("==", *pair), message) for pair in _dense_strides(p))
        layout = self.layout(replace(p, written=False, strided=True))  # since `dense` says more
        yield _if_array(p, *self.element(p), *layout, *self.shape(p), *dense)
        yield _fresh(p)

    def has_tunable_type(self, p: Parameter) -> bool:
        return p.type not in ELEMENT_BYTES and p.type not in self.generics

    def elements(self, p: Parameter) -> tuple[str, ...]:
        """The types that `p` may have, as far as is known before an entry is chosen."""
        if generic := self.generics.get(p.type):
            return tuple(str(value) for value in generic.values if value in ELEMENT_BYTES)
        return (p.type,) if p.type in ELEMENT_BYTES else tuple(ELEMENT_BYTES)

    def if_type(self, p: Parameter, name: str, types: Sequence[str], *steps: Step) -> list[Step]:
        """`steps`, for calls in which `name`, which holds the type of `p`, is one of `types`."""
        if len(types) == len(self.elements(p)):
            return list(steps)
        return [When(OneOf(name, tuple(types)), steps)]

    def element(self, p: Parameter) -> Iterator[Step]:
        if p.type in self.generics:
            yield self.deduce_type(p)
            yield _holds(p, Origin(p.type, ", as `%s` does", f", since `{p.type}` says so"))
        elif self.has_tunable_type(p):
            found = f"`{p.name}` holds `", Show(f"{p.name}.dtype", "element")
            yield Check(
                OneOf(f"{p.name}.dtype", self.elements(p)), (*found, "`, which no kernel can")
            )
        else:
            yield Check(OneOf(f"{p.name}.dtype", (p.type,)), _must_hold(p, f"`{p.type}`"))

    def deduce_type(self, p: Parameter) -> Deduce:
        message = _must_hold(p, choices(self.generics[p.type]))
        check = Check(OneOf(p.type, self.elements(p)), message)
        return Deduce(p.type, Name(f"{p.name}.dtype"), p.name, (check,))

    def layout(self, p: Parameter) -> Iterator[Step]:
        name, rank = p.name, len(p.extents)
        if p.kind == "tensor":
            yield Check(
                _binary(f"{name}.rank", "==", rank),
                (f"`{name}` must have rank {rank}, but has ", Show(name, "shape")),
            )
        if p.written:
            message = f"`{name}` must be writable, but is read-only"
            yield Check(Name(f"{name}.is_writable"), (message,))
        yield Check(
            _binary(_binary(Address(name), "!=", 0), "or", f"{name}.is_empty"),
            (f"`{name}` is not empty, but ", Phrase("its address is 0", "its `data` is NULL")),
        )
        yield from self.alignment(p, f"{name}.dtype")
        if rank and not p.strided:
            problem = f"`{name}` must have stride 1 on its last axis, but has "
            advice = "; pass a contiguous copy, or declare it `strided`"
            is_unit = _binary(Stride(name, rank - 1), "==", 1)
            yield Check(is_unit, (problem, Show(name, "strides"), advice))
        if p.written:
            problem = f"`{name}` is written, so it must not repeat an element, but has "
            yield Check(Distinct(p), (problem, Show(name, "repetition")))

    def alignment(self, p: Parameter, type_name: str) -> Iterator[Step]:
        for size in 2, 4, 8:
            if types := [each for each in self.elements(p) if ELEMENT_BYTES[each] == size]:
                problem = f"`{p.name}` must be aligned to {size} bytes, but is at "
                is_aligned = _binary(_binary(Address(p.name), "%", size), "==", 0)
                check = Check(is_aligned, (problem, Show(f"{p.name}.ptr", "address")))
                yield from self.if_type(p, type_name, types, check)

    def raw_address(self, p: Parameter) -> When:
        fits = _within(p.name, "u64", f"`{p.name}` must be a 64-bit address")
        return When(Unary("not", Name(f"{p.name}.is_array")), (fits, *self.alignment(p, p.type)))

    def deduce_extents(self, p: Parameter) -> Iterator[Step]:
        for axis, extent in enumerate(p.extents):
            name, offset = deducible(extent) or ("", 0)
            gives = f"`{p.name}` gives `{name}` = ", Show(name)
            if generic := self.generics.get(name):
                allowed = OneOf(name, tuple(x for x in generic.values if type(x) is int))
                checks = [Check(allowed, (*gives, f", which must be {choices(generic)}"))]
            elif width := self.dimensions.get(name):
                fits = _binary(name, "<=", integer_range(width)[-1])
                checks = [Check(fits, (*gives, f", which does not fit `{width}`"))]
                if offset > 0:
                    checks.append(Check(_binary(name, ">=", 0), (*gives, ", which is negative")))
            else:
                continue
            found = Extent(p.name, axis)
            yield Deduce(name, _binary(found, "-", offset) if offset else found, p.name, (*checks,))

    def defaults(self) -> Iterator[Step]:
        """What is still unbound may describe only absent arguments."""
        for name, generic in self.generics.items():
            users = self.kernel.users(name)
            is_unused: Expression = _NEVER
            if users and all(p.optional for p in users):
                is_unused = _join("and", (IsNone(p.name) for p in users))
            message = f"`{name}` must be passed by keyword, as {choices(generic)}"
            yield Deduce(name, None, checks=(Check(is_unused, (message,)),))
        for name in self.dimensions:
            yield Deduce(name, Constant(0))

    def scalar(self, p: Parameter) -> Iterator[Step]:
        if self.has_tunable_type(p):
            yield Check(_NEVER, (Refusal.TUNABLE_TYPE % p.name,))
            return
        for element in self.elements(p):
            problem = f"`{p.name}` must fit `{element}`"
            steps: list[Step] = [Convert(p, element, (f"{problem}, but is ", Show(p.name, "real")))]
            if element not in FLOAT_TYPES:
                fits = integer_range(element)
                steps.append(_within(p.name, element, f"{problem}, from {fits[0]} to {fits[-1]}"))
            yield from self.if_type(p, p.type, [element], *steps)

    def shape(self, p: Parameter) -> Iterator[Step]:
        wanted = list(map(str, p.extents))  # the name of an extent is its text
        yield from (Let(str(x), x) for x in p.extents if not isinstance(x, Leaf))
        shape = _listed(
            f"`{p.name}` must have the shape [", [(Show(x, "integer"),) for x in wanted], "]"
        )
        found = _listed("[", [(Show(f"{p.name}.shape[{i}]"),) for i in range(len(wanted))], "]")
        for axis, extent in enumerate(p.extents):
            why = [(f"`{x}` = ", Show(x), Origin(x, " from `%s`")) for x in _names(extent)]
            message = (*shape, *_listed(" (", why, ")"), ", but has ", *found)
            yield Check(_binary(Extent(p.name, axis), "==", wanted[axis]), message)


def _fresh(p: Parameter) -> When:
    """Stand in for a workspace that a plan was not given, as a new array would."""
    steps = [Let(str(Extent(p.name, axis)), extent) for axis, extent in enumerate(p.extents)]
    steps += (Let(str(stride), dense) for stride, dense in _dense_strides(p))
    is_settled = _binary(IsNone(p.name), "or", f"{p.name}.is_array")
    return When(Unary("not", is_settled), tuple(steps))


def _dense_strides(p: Parameter) -> Iterator[tuple[Stride, Expression]]:
    """Each stride from the last, and what it is if the axes after it are dense."""
    dense: Expression = Constant(1)
    for axis in reversed(range(len(p.extents))):
        yield (stride := Stride(p.name, axis)), dense
        dense = _binary(_binary(Extent(p.name, axis), "*", stride), "max", 1)


def _grid(declared: Sequence[Expression] | None) -> tuple[Step, ...]:
    steps: list[Step]
    if declared:
        # The compiler relies on the declared grid for the range of `program_id`.
        message = "it declares its own `grid`, so the call must not pass `grid=`"
        steps = [Check(Unary("not", HAS_GRID), (message,)), *map(Let, GRID, declared)]
    else:
        missing = "it has no `grid`, so the call must pass ", Phrase("`grid=`", "one")
        steps = [Check(Binary("or", HAS_GRID, IS_PLAN), missing)]
    for axis, (extent, limit) in enumerate(zip(GRID, _GRID_LIMITS, strict=True)):
        formula = f" (`{declared[axis]}`)" if declared else ""
        problem = f"axis {axis} of the grid{formula} must be from 0 to {limit}, but is "
        fits = Binary("or", _binary(extent, "<=", limit), _is_empty_grid())
        steps.append(Check(Binary("and", _binary(extent, ">=", 0), fits), (problem, Show(extent))))
    return tuple(steps)


def _is_empty_grid() -> Expression:
    return _join("or", (_binary(extent, "==", 0) for extent in GRID))


def _thread_limit(entry: Entry) -> Iterator[Step]:
    """AMD's GPUs count a grid in threads, and in 32 bits."""
    if vendor(entry.target) == "amd":
        most = (2**32 - 1) // entry.block[0]
        problem = f"axis 0 of the grid must be at most {most} on {entry.target}, but is "
        yield Check(
            Binary("or", _binary(GRID[0], "<=", most), _is_empty_grid()), (problem, Show(GRID[0]))
        )


def _with_values(condition: Expression) -> Message:
    values = [
        (f"`{name}` is ", Show(name, "address" if name.endswith(".ptr") else "integer"))
        for name in _names(condition)
    ]
    return f"`{condition}`", *_listed(" (", values, ")")


def _fast_only(condition: Expression) -> Check:
    advice = "there is no general entry; compile it without `--fast-only` to admit these arguments"
    return Check(condition, ("its fast entry needs ", *_with_values(condition), f", and {advice}"))


def _too_big(entry: Entry) -> Check:
    problem = f"it needs {entry.shared_bytes} bytes of shared memory, but this GPU allows "
    advice = "; compile it for this GPU, or with smaller tiles or fewer stages"
    return Check(_NEVER, (problem, Show(SHARED_BYTES.name), advice))


def _if_array(p: Parameter, *steps: Step) -> When:
    return When(Name(f"{p.name}.is_array"), steps)


def _holds(p: Parameter, *why: Origin) -> Check:
    """That an array has the type of its generic or tunable."""
    message = _must_hold(p, "`", Show(p.type, "element"), "`", *why)
    return Check(_binary(f"{p.name}.dtype", "==", p.type), message)


def _must_hold(p: Parameter, *wanted: str | Show | Origin) -> Message:
    found = Show(f"{p.name}.dtype", "element")
    return f"`{p.name}` must hold ", *wanted, ", but holds `", found, "`"


def _within(name: str, element: str, problem: str) -> Check:
    fits = integer_range(element)
    test = Binary("and", _binary(name, ">=", fits[0]), _binary(name, "<=", fits[-1]))
    return Check(test, (f"{problem}, but is ", Show(name)))


def _apart(a: Parameter, b: Parameter) -> Check:
    written, other = (a, b) if a.written else (b, a)
    message = (
        f"`{written.name}` is written, and overlaps `{other.name}` without being the same array; "
        "pass a copy, or order the accesses with `barrier()`"
    )
    return Check(Apart(a, b), (message,))


def _binary(left: Expression | str, operator: str, right: Expression | str | int) -> Binary:
    """Text stands for a name, and an integer for itself."""
    right = Constant(right) if isinstance(right, int) else right
    return Binary(operator, *(Name(x) if isinstance(x, str) else x for x in (left, right)))


def _join(operator: str, operands: Iterable[Expression]) -> Expression:
    return functools.reduce(functools.partial(Binary, operator), operands)


def _names(expression: Expression) -> list[str]:
    return list(dict.fromkeys(map(str, leaves(expression))))


def _listed(opening: str, items: Sequence[Message], closing: str) -> Message:
    """The items with commas between them, or nothing if there are none."""
    parts = [part for item in items for part in (", ", *item)]
    return (opening, *parts[1:], closing) if items else ()
