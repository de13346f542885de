"""Turn an entry into a `Program`: resolve names, lay out variables, and decode each statement.

Control flow is decoded here, and everything else by `instructions`. A call is inlined, so a thread
needs only a program counter. Its arguments and results live in local memory, where the callee's
parameters are other names for them.
"""

from __future__ import annotations

import re

from tkc.simulator.datatypes import PRED, U32
from tkc.simulator.fault import Fault
from tkc.simulator.instruction import Instruction
from tkc.simulator.instructions import decode
from tkc.simulator.instructions.arithmetic import CARRY
from tkc.simulator.instructions.system import SYSTEM_CALLS
from tkc.simulator.operands import Scope, Symbol, Variable
from tkc.simulator.program import Jump, Op, Program, Reader, RegisterFile, Step, Target
from tkc.simulator.spaces import SHARED_BASE
from tkc.simulator.syntax import Block, Declaration, Function, Label, Source, Statement
from tkc.simulator.variables import Arena, ModuleData
from tkc.support.errors import KernelFault


class Linker:
    """For one entry."""

    def __init__(self, source: Source, data: ModuleData) -> None:
        self._source = source
        self._ops: list[Op] = []
        self._registers = RegisterFile()
        self._module_scope = Scope(None, {CARRY: self._registers.allocate(PRED), **data.variables})
        self._local, self._shared = Arena(), Arena(SHARED_BASE)
        self._static_shared: dict[Declaration, Variable] = {}
        self._dynamic_alignment = 16
        self._calls: list[tuple[Function, Target]] = []  # each with where its `ret` goes

    def link(self, entry: Function) -> Program:
        arena = Arena()
        offsets = [arena.allocate(each.size, each.alignment) for each in entry.parameters]
        self._function(entry, [Variable("param", offset) for offset in offsets])
        dynamic_base = self._shared.allocate(0, self._dynamic_alignment)
        return Program(self._ops, self._registers, offsets, dynamic_base, self._local.end)

    def _function(self, function: Function, bound: list[Symbol]) -> None:
        names = (each.name for each in function.results + function.parameters)
        scope = Scope(self._module_scope, dict(zip(names, bound, strict=True)))
        for variable in self._source.variables:
            # Only the shared variables that a kernel names take room in its CTA.
            if variable.space == "shared" and re.search(
                rf"{re.escape(variable.name)}(?![\w$])", function.text
            ):
                self._declare(variable, scope)
        end = Target()
        self._calls.append((function, end))
        self._block(function.body, scope)
        self._calls.pop()
        end.index = len(self._ops)

    def _block(self, block: Block, outer: Scope) -> None:
        labels = [item for item in block if isinstance(item, Label)]
        targets = {label.name: Target() for label in labels if not label.targets}
        scope = Scope(outer, dict(targets))
        for item in block:
            if isinstance(item, Statement):
                self._statement(item, scope)
            elif isinstance(item, Declaration):
                self._declare(item, scope)
            elif isinstance(item, list):
                self._block(item, scope)
            elif item.targets:
                scope.symbols[item.name] = [self._target(name, scope) for name in item.targets]
            else:
                targets[item.name].index = len(self._ops)

    def _declare(self, declaration: Declaration, scope: Scope) -> None:
        name, size, alignment = declaration.name, declaration.size, declaration.alignment
        if declaration.is_family:
            scope.families[name] = declaration.type
        elif declaration.space == "reg":
            scope.symbols[name] = self._registers.allocate(declaration.type)
        elif declaration.space in ("local", "param"):
            scope.symbols[name] = Variable("local", self._local.allocate(size, alignment))
        elif declaration.space != "shared":
            raise KernelFault(f"unsupported `.{declaration.space}` variable `{name}` in a function")
        elif size == 0:
            self._dynamic_alignment = max(self._dynamic_alignment, alignment)
            scope.symbols[name] = Variable("shared", None)
        else:
            if declaration not in self._static_shared:
                address = self._shared.allocate(size, alignment)
                self._static_shared[declaration] = Variable("shared", address)
            scope.symbols[name] = self._static_shared[declaration]

    def _statement(self, statement: Statement, scope: Scope) -> None:
        instruction = Instruction(statement, scope, self._registers, len(self._calls) == 1)
        try:
            guard = instruction.read(statement.guard, PRED) if statement.guard else None
            self._decode(instruction, guard, scope)
            instruction.modifiers.finish()
        except Fault as fault:
            raise KernelFault(f"{fault}\n  at {statement}") from None
        except (ValueError, LookupError) as error:  # too few or too many, or of no such type
            raise KernelFault(f"unsupported operands\n  at {statement}") from error

    def _decode(self, instruction: Instruction, guard: Reader | None, scope: Scope) -> None:
        name, statement = instruction.modifiers.name, instruction.statement
        if name in ("bra", "brx", "call", "ret"):
            instruction.modifiers.flag("uni")
        if name in ("bra", "ret", "exit"):
            end = self._calls[-1 if name == "ret" else 0][1]
            target = self._target(instruction.operands[0], scope) if name == "bra" else end
            self._ops.append(Jump(statement, target, guard))
            return
        if name not in ("call", "brx"):
            decode(instruction)
            if len(instruction.ops) == 1 and isinstance(step := instruction.ops[0], Step):
                step.guard = guard
                self._ops.append(step)
                return

        # Threads whose guard is false jump over an instruction of several ops.
        after = Target()
        if guard:
            self._ops.append(Jump(statement, after, lambda cluster: ~guard(cluster)))
        if name == "call":
            self._call(instruction)
        elif name == "brx":
            self._indexed_branch(instruction)
        self._ops += instruction.ops
        after.index = len(self._ops)

    def _call(self, instruction: Instruction) -> None:
        operands = list(instruction.operands)
        results = instruction.vector(operands.pop(0)) if operands[0][0] == "(" else ()
        name, arguments = operands[0], instruction.vector(operands[1]) if operands[1:] else ()
        bound = [instruction.symbol(each) for each in (*results, *arguments)]
        variables: list[Symbol] = [each for each in bound if isinstance(each, Variable)]
        if len(variables) < len(bound):
            raise Fault("unsupported call with operands that are not `.param` variables")
        if name in SYSTEM_CALLS:
            SYSTEM_CALLS[name](instruction, arguments)
        elif name not in self._source.functions:
            raise Fault(f"call of `{name}`, which the module does not define")
        elif any(function.name == name for function, _ in self._calls):
            raise Fault(f"unsupported recursive call of `{name}`")
        else:
            self._function(self._source.functions[name], variables)

    def _indexed_branch(self, instruction: Instruction) -> None:
        instruction.modifiers.require("idx")
        index = instruction.read(instruction.operands[0], U32)
        table = instruction.symbol(instruction.operands[1])
        if not isinstance(table, list):
            raise Fault(f"`{instruction.operands[1]}` is not a table of branch targets")

        def selects(case: int) -> Reader:
            return lambda cluster: index(cluster) == case

        def out_of_range(*_: object) -> None:
            raise Fault("the index is past the end of the branch table")

        statement = instruction.statement
        self._ops += [Jump(statement, target, selects(i)) for i, target in enumerate(table)]
        instruction.step(out_of_range)

    def _target(self, name: str, scope: Scope) -> Target:
        target = scope.find(name, self._registers)
        if not isinstance(target, Target):
            raise Fault(f"unknown label `{name}`")
        return target
