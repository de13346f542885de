"""Find the blocks that Triton takes to start at or after zero.

    columns = (pid_n * BLOCK + tl.arange(0, BLOCK)) % N

Triton loads these columns in vectors, though the remainders of negative numbers do not count up in
whole vectors. tkc needs the author's word on the sign, so the importer writes down what Triton
supposed, where a reader can see it and `tkc check` can test it.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator

from tkc.tools.importer.functions import DeviceFunction
from tkc.tools.importer.sources import stored_names


def wrapped_starts(function: DeviceFunction) -> list[ast.expr]:
    """Each `pid_n * BLOCK` that is used as above, directly or through a variable."""
    nodes, assignments = list(ast.walk(function.node)), defaultdict[str, list[ast.stmt]](list)
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.For):
            for target in stored_names(node.target if isinstance(node, ast.For) else node):
                assignments[target.id].append(node)

    def definition(value: ast.expr) -> ast.expr:
        match assignments[value.id] if isinstance(value, ast.Name) else None:
            case [ast.Assign([ast.Name()], assigned)]:
                return assigned
        return value

    def numbers_a_block(name: str) -> bool:
        if not assignments[name] or name in function.parameters:
            return False
        names = [name]
        for each in names:
            for part in (x for made in assignments[each] for x in _signed_parts(made)):
                if _may_mean_a_negative(function, part):
                    return False
                if isinstance(part, ast.Name) and part.id not in names:
                    names.append(part.id)
        return True

    starts: list[ast.expr] = []
    for node in nodes:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
            match definition(node.left):
                case ast.BinOp(
                    ast.BinOp(ast.Name(name), ast.Mult(), size) as start, ast.Add(), rest
                ):
                    if numbers_a_block(name) and _counts_to(function, rest, size):
                        starts.append(start)
    return starts


def _signed_parts(node: ast.AST) -> Iterator[ast.AST]:
    """What the sign of `node` may come from. A divisor, such as a group's size, is a count."""
    yield node
    match node:
        case ast.BinOp(dividend, ast.FloorDiv() | ast.Mod()):
            yield from _signed_parts(dividend)
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _signed_parts(child)


def _may_mean_a_negative(function: DeviceFunction, node: ast.AST) -> bool:
    if isinstance(node, ast.Call) and (operation := function.operation(node)):
        return "load" in operation.name or "atomic" in operation.name
    return isinstance(node, ast.Sub | ast.USub | ast.For)


def _counts_to(function: DeviceFunction, value: ast.expr, size: ast.expr) -> bool:
    operation = function.operation(value) if isinstance(value, ast.Call) else None
    if operation and operation.name == "tl.cast" and operation.receiver:
        return _counts_to(function, operation.receiver, size)
    if not operation or operation.name != "tl.arange":
        return False
    return [ast.unparse(x) for x in operation.arguments.values()] == ["0", ast.unparse(size)]
