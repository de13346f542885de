"""The C functions of each kernel and op: their names, and how each argument is passed.

    kernel scale[T: (f16, f32), EXACT: (False, True)](x: T[n], factor: f32)

    int demo_scale(void *stream, const tkc_tensor *x, float factor, bool EXACT_);

This depends on the kernel's signature alone, so callers need no change when it is compiled with
other defines, variants or targets. That is why every pointer is `const`: whether a kernel writes
through one can depend on those.
"""

from __future__ import annotations

from collections.abc import Sequence

from tkc.artifact.c.spelling import Namespace
from tkc.artifact.manifest import (
    ELEMENT_BYTES,
    FLOAT_TYPES,
    Entry,
    Generic,
    OpSpec,
    Parameter,
    Setting,
    Signature,
)
from tkc.support.records import record


@record
class Passing:
    """How one value is passed."""

    type: str  # in C
    member: str = "integer"  # of `tkc_value`
    # How `printf` shows a generic that is passed so.
    format: str = '"%" PRId64'
    shown: str = "{value}.integer"


_ARRAYS = {"tensor": "const tkc_tensor *", "pointer": "const void *"}
_TYPE = Passing("int32_t", "integer", '"%s"', "tkc_element_of({value}.integer)->name")
_TEXT = Passing("const char *", "pointer", '"%s"', "tkc_text_of({value})")
_BOOL, _FLOAT = Passing("bool"), Passing("float", "real")
_DOUBLE = Passing("double", "real", '"%.9g"', "{value}.real")


@record
class Interface:
    kernel: Signature  # or an op
    launch: str
    plan: str
    passed: dict[str, Passing]  # the parameters, the results, the generics that cannot be deduced

    @property
    def is_op(self) -> bool:
        return isinstance(self.kernel, OpSpec)

    @property
    def takes_grid(self) -> bool:
        first = self.kernel.entries[0]
        return isinstance(first, Entry) and first.grid is None

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return *self.kernel.params, *_results(self.kernel)

    @property
    def outputs(self) -> list[str]:
        """The tensors that a plan fills in."""
        return [*self.kernel.workspaces, *(result.name for result in _results(self.kernel))]

    def names(self) -> list[str]:
        namespace = Namespace(["stream", "plan", "workspace" if self.is_op else "grid"])
        return [namespace.claim_parameter(name) for name in self.passed]

    def launch_prototype(self, names: Sequence[str]) -> str:
        first = ["void *stream", "const uint32_t grid[3]"] if self.takes_grid else ["void *stream"]
        types = [passing.type for passing in self.passed.values()]
        if self.is_op:
            return _prototype(self.launch, first, [*types, "void *"], [*names, "workspace"])
        return _prototype(self.launch, first, types, names)

    def plan_prototype(self, names: Sequence[str]) -> str:
        outputs = self.outputs
        types = ["tkc_tensor *" if name in outputs else x.type for name, x in self.passed.items()]
        first = "tkc_op_plan *plan" if self.is_op else "tkc_plan *plan"
        return _prototype(self.plan, [first], types, names)

    def values(self, names: Sequence[str]) -> list[str]:
        """Each argument as a `tkc_value`."""
        pairs = zip(self.passed.values(), names, strict=True)
        return [f"tkc_{passing.member}({name})" for passing, name in pairs]


def interfaces(kernels: Sequence[Signature], prefix: str, namespace: Namespace) -> list[Interface]:
    # Kernels choose first, so one that is called `x_plan` keeps its name.
    launches = [namespace.claim(f"{prefix}_{kernel.name}") for kernel in kernels]
    return [
        Interface(kernel, launch, namespace.claim(f"{prefix}_{kernel.name}_plan"), _passed(kernel))
        for kernel, launch in zip(kernels, launches, strict=True)
    ]


def callee_interface(kernel: Signature) -> Interface:
    """A kernel that only ops call has no function, and is passed no generic."""
    return Interface(kernel, "", "", _passed_parameters(kernel))


def _results(kernel: Signature) -> tuple[Parameter, ...]:
    return kernel.results if isinstance(kernel, OpSpec) else ()


def _prototype(function: str, first: list[str], types: list[str], names: Sequence[str]) -> str:
    rest = (f"{t}{'' if t.endswith('*') else ' '}{n}" for t, n in zip(types, names, strict=True))
    parameters = [*first, *rest]
    line = f"int {function}({', '.join(parameters)})"
    return line if len(line) < 99 else f"int {function}(\n    " + ",\n    ".join(parameters) + ")"


def _passed(kernel: Signature) -> dict[str, Passing]:
    generics = {g.name: _generic(g) for g in kernel.generics if not _is_deduced(g, kernel)}
    return _passed_parameters(kernel) | generics


def _passed_parameters(kernel: Signature) -> dict[str, Passing]:
    values = {generic.name: generic.values for generic in kernel.generics}
    return {
        p.name: _scalar(values.get(p.type, [p.type]))
        if p.kind == "scalar"
        else Passing(_ARRAYS[p.kind], "pointer")
        for p in (*kernel.params, *_results(kernel))
    }


def _scalar(types: Sequence[Setting]) -> Passing:
    """The narrowest C type that holds a scalar of any of `types`."""
    integers = [str(t) for t in types if t in ELEMENT_BYTES and t not in FLOAT_TYPES]
    if len(integers) < len(types):
        return _FLOAT if set(types) <= FLOAT_TYPES - {"f64"} else _DOUBLE
    if integers == ["bool"]:
        return _BOOL
    bits = 8 * ELEMENT_BYTES[integers[0]] if len(integers) == 1 else 64
    is_signed = any(integer.startswith("i") for integer in integers)
    return Passing(f"int{bits}_t" if is_signed else f"uint{bits}_t")


def _generic(generic: Generic) -> Passing:
    if all(value in ELEMENT_BYTES for value in generic.values):
        return _TYPE
    kinds = {type(value) for value in generic.values}
    by_kind = {bool: _BOOL, int: Passing("int64_t"), float: _DOUBLE}
    return by_kind.get(kinds.pop(), _TEXT) if len(kinds) == 1 else _TEXT


def _is_deduced(generic: Generic, kernel: Signature) -> bool:
    """Whether every call shows the generic in some tensor, or else has no use for it."""
    users = kernel.users(generic.name)
    # A plan is not given the workspaces.
    givers = [p for p in users if p.kind == "tensor" and p.name not in kernel.workspaces]
    return any(not p.optional for p in givers) or (bool(users) and givers == users)
