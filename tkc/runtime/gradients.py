"""How an op that gives gradients is called, in any framework.

    op attention(q, k, v, scale) -> (out, lse)
    op attention_backward(q, k, v, out, lse, dout, scale) -> (dq, dk, dv)

A parameter that has the name of one of the forward op's gets that argument. The others get, in
order, all of the forward op's results or none, and then the gradients of its first results. The
backward op returns the gradients of the first of the forward op's float arrays.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from tkc.artifact.manifest import FLOAT_TYPES, OpSpec, Parameter
from tkc.support.errors import LaunchError


class Gradients:
    """Raises `LaunchError` if the two signatures do not fit."""

    def __init__(self, forward: OpSpec, backward: OpSpec) -> None:
        self._forward, self._backward = forward, backward
        own = {p.name for p in forward.params}
        others = [p for p in backward.params if p.name not in own and p.kind != "scalar"]
        self.takes_results = len(others) > len(forward.results)
        skipped = len(forward.results) if self.takes_results else 0
        self._results, self._incoming = others[:skipped], others[skipped:]
        self._floats = [p for p in forward.params if p.kind != "scalar" and self._is_float(p)]
        self.taken = [p.name for p in backward.params if p.name in own]  # the forward's arguments
        self.outgoing = [p.name for p in self._floats[: len(backward.results)]]
        if problem := self._problem():
            raise LaunchError(
                f"`{backward.name}` cannot give the gradients of `{forward.name}`: {problem}"
            )

    def arguments(
        self,
        given: Mapping[str, Any],
        results: Sequence[Any],
        incoming: Sequence[Any],
        zeros: Callable[[int], Any],
    ) -> dict[str, Any]:
        """The backward op's, by name. `given` has the forward op's, less any that were left out.

        `incoming` has None for a result that was not used, and `zeros` makes one like that result.
        """
        defaults = {p.name: p.default for p in self._forward.params}
        named = {name: given.get(name, defaults[name]) for name in self.taken}
        named |= {x.name: given[x.name] for x in self._backward.generics if x.name in given}
        named |= zip((p.name for p in self._results), results, strict=False)
        for position, (p, gradient) in enumerate(zip(self._incoming, incoming, strict=False)):
            named[p.name] = zeros(position) if gradient is None and not p.optional else gradient
        return named

    def check(
        self, given: Mapping[str, Any], incoming: Sequence[Any], wanted: Collection[str]
    ) -> None:
        """Refuse a backward pass to the `wanted` parameters, if it would be wrong."""
        forward, backward = f"`{self._forward.name}`", f"`{self._backward.name}`"
        for position in range(len(self._incoming), len(incoming)):
            if incoming[position] is not None:
                raise LaunchError(
                    f"{backward} takes no gradient for result {position} of {forward}; detach that"
                )
        if missing := [name for name in wanted if name not in self.outgoing]:
            raise LaunchError(f"{backward} gives no gradient for `{missing[0]}` of {forward}")
        for p in self._forward.params:
            is_ignored = p.default is not None and p.name not in self.taken
            if is_ignored and given.get(p.name, p.default) != p.default:
                raise LaunchError(
                    f"{backward} does not take `{p.name}`, so {forward} must have its default"
                )

    def _is_float(self, parameter: Parameter) -> bool:
        generics = {each.name: each.values for each in self._forward.generics}
        return not FLOAT_TYPES.isdisjoint(generics.get(parameter.type, [parameter.type]))

    def _problem(self) -> str | None:
        forward, backward = self._forward, self._backward
        if any(p.written for p in (*forward.params, *backward.params)):
            return "neither may write a parameter"
        if not self._incoming:
            return "it takes no gradient of a result"
        if len(self._incoming) > len(forward.results):
            return f"nothing stands for its parameter `{self._incoming[len(forward.results)].name}`"
        for p in backward.params:
            if p.kind == "scalar" and p.default is None and p.name not in self.taken:
                return f"nothing stands for its parameter `{p.name}`"
        if not 0 < len(backward.results) <= len(self._floats):
            return f"it must return from 1 to {len(self._floats)} gradients"
        for group in self._results, self._incoming:
            for position, (p, result) in enumerate(zip(group, forward.results, strict=False)):
                if _ranks_differ(p, result):
                    return f"`{p.name}` must have the rank of result {position}"
        for position, (result, p) in enumerate(zip(backward.results, self._floats, strict=False)):
            if _ranks_differ(p, result):
                return f"its result {position} must have the rank of `{p.name}`"
        return None


def _ranks_differ(parameter: Parameter, result: Parameter) -> bool:
    return parameter.kind == "tensor" and len(parameter.extents) != len(result.extents)
