"""A winner as a `variant` line, whose condition holds only where the winner was checked."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from tkc.artifact.expressions import NUM_SMS, leaves
from tkc.artifact.manifest import Body
from tkc.frontend.defines import OPTIONS
from tkc.runtime.binding import Binding
from tkc.support.targets import TARGETS, capability
from tkc.tools.tune.candidates import Candidate


def variant_line(
    winner: Candidate, binding: Binding, chosen: Collection[str], conditions: Collection[str]
) -> str:
    """`chosen` are the tunables to set. The others are the build's to decide, as with `-D`."""
    spelled, spec = winner.spelled(), winner.spec
    tunables = winner.variant.constants
    settings = [
        # A bare tuple would be a list of values to compile.
        f"{name}=({text},)" if isinstance(tunables.get(name), tuple) else f"{name}={text}"
        for name, text in spelled.items()
        if name in OPTIONS or name in chosen
    ]
    parts = [_same_target(winner.settings.targets[0]), *_same_case(winner, binding)]
    parts += (*_same_tunables(winner, chosen), *conditions)
    return f"variant {spec.name}({', '.join(settings)}) if {' and '.join(parts)}"


def _same_target(target: str) -> str:
    sm = capability(target)
    is_shared = any(capability(other) == sm for other in TARGETS if other != target)
    return f'TARGET == "{target}"' if is_shared else f"SM == {sm}"


def _same_case(winner: Candidate, binding: Binding) -> Iterator[str]:
    spelled, spec = winner.spelled(), winner.spec
    if _may_read_num_sms(winner):
        yield f"{NUM_SMS} == {binding.scope[NUM_SMS.name]}"
    yield from (f"{name} == {spelled[name]}" for name in winner.variant.generics)
    for name in (each.name for each in spec.params if each.optional):
        yield f"{name} is None" if name in binding.absent else f"{name} is not None"


def _may_read_num_sms(winner: Candidate) -> bool:
    if isinstance(winner.variant, Body):
        return True  # in any of its steps or kernels
    extents = (extent for each in winner.spec.params for extent in each.extents)
    return any(NUM_SMS in leaves(each) for each in (*(winner.variant.grid or ()), *extents))


def _same_tunables(winner: Candidate, chosen: Collection[str]) -> Iterator[str]:
    """`-D` or a new default may change one tunable, and leave a mixture that was never checked."""
    spelled = winner.spelled()
    match list(winner.variant.constants):
        case [name] if name not in chosen:
            yield f"{name} == {spelled[name]}"
        case [_, _, *_] as names:
            yield f"({', '.join(names)}) == ({', '.join(spelled[name] for name in names)})"
