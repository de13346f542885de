"""Walk a kernel's ops in order, handing each to the file for its family."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar, assert_never

from tkc.analysis.demands import POINTWISE
from tkc.artifact import manifest
from tkc.artifact.expressions import parse
from tkc.ir import ops, transfers
from tkc.ir.atoms import SharedFma, ThreadFma
from tkc.ir.core import Argument, Kernel, Op, Region
from tkc.ir.op_set import BackendOp, ChannelOp, KnownOp, as_known
from tkc.ir.target import Target
from tkc.ir.types import BF16, F4E2M1, F16, Pointer
from tkc.lower import (
    atomics,
    control,
    debugging,
    dots,
    exchange,
    global_memory,
    pointwise,
    reductions,
    shared_memory,
    sorting,
    unit_factors,
)
from tkc.lower.llvm import Scalar, constant, type_of
from tkc.lower.thread import Registers, Thread
from tkc.support.diagnostics import SourceSpan
from tkc.support.records import record

# The ops that have no neutral lowering. A `Dot` is one if it uses a matrix instruction.
VendorOp = (
    ops.InlineAsm | ops.Dot | transfers.CommitCopies | transfers.WaitCopies | ChannelOp | BackendOp
)
_TIGHT = 0.85  # of the most registers that a thread can have
Lowered = Registers | list[Registers] | None  # an op's result, its several results, or none


@record
class Parameter:
    declaration: str
    passed: manifest.Argument | manifest.TensorMap  # how a launcher is to make it


class KernelLowering(ABC):
    """Making one lowers the kernel's body, into `t.b`."""

    debug_kind: ClassVar[str]  # LLVM's `emissionKind` for source lines alone

    def __init__(
        self,
        kernel: Kernel,
        target: Target,
        num_warps: int,
        locate: Callable[[SourceSpan | None], str],
    ) -> None:
        self.kernel, self.locate = kernel, locate
        self.t = t = self.thread(kernel, target, num_warps)
        t.run, t.fetch = self._region, partial(pointwise.fetch, t)
        used = (argument for argument in kernel.arguments if t.users[argument])
        self._parameters = [self._parameter(*pair) for pair in enumerate(used)]
        self._region(kernel.body, ())

    @abstractmethod
    def thread(self, kernel: Kernel, target: Target, num_warps: int) -> Thread:
        """A new thread, with this back end's `Isa`."""

    @abstractmethod
    def vendor_op(self, op: VendorOp) -> Lowered: ...

    @abstractmethod
    def header(self, signature: str, num_threads: int) -> str:
        """`define`, with the calling convention and attributes around `@name(parameters)`."""

    def arch(self) -> str:
        """What LLVM must compile this for. A name that sorts later has more instructions."""
        return self.t.target.name

    def parameters(self) -> list[Parameter]:
        return self._parameters

    def _parameter(self, index: int, argument: Argument) -> Parameter:
        """Numbers are passed as integers of their size in memory, so a `bool` is a byte."""
        b, held, type = self.t.b, argument.held, type_of(argument.held)
        is_pointer = isinstance(held, Pointer)
        raw = Scalar(type if is_pointer else f"i{8 * held.size}", f"%argument{index}")
        value = b.compare("ne", raw, 0) if held.is_bool else b.bitcast(raw, type)
        self.t.values[argument] = {0: value}
        passed = manifest.Argument("ptr" if is_pointer else str(held), parse(argument.name))
        return Parameter(str(raw), passed)

    def _region(self, region: Region, arguments: Sequence[Registers]) -> None:
        t, outer, index = self.t, self.t.b.location, self.t.index
        t.values.update(zip(region.params, arguments, strict=True))
        ahead: Sequence[Op] = ()  # that were lowered together with an earlier one
        for op in region.ops:
            t.b.location = self.locate(op.span)
            if op in ahead or (ahead := _scaled_nibbles(t, op, region)):
                continue
            made = self._op(as_known(op))
            if isinstance(made, list):
                t.results[op] = made
            elif made is not None:
                t.values[op] = made
            if self._is_short_of_registers(op):
                # Or what comes after would share addresses with the loop, and keep them through it.
                t.index = t.isa.unrecognisable(t.index)
        t.b.location, t.index = outer, index

    def _is_short_of_registers(self, op: Op) -> bool:
        """Whether it is an outermost loop with dots, which is likely to need every register."""
        budget = self.kernel.budget
        if not isinstance(op, ops.For | ops.Loop) or self.t.b.loop_depth or not budget:
            return False
        is_tight = budget.registers > _TIGHT * self.t.target.multiprocessor.thread_registers
        return is_tight and any(isinstance(each, ops.Dot) for each in op.body.ops)

    def _op(self, op: KnownOp) -> Lowered:
        t = self.t
        match op:
            case ops.Binary("mul", _, ops.Broadcast()) if scaled := unit_factors.rescale(t, op):
                return scaled
            case _ if isinstance(op, POINTWISE):
                if not t.deferred.isdisjoint((op, *op.operands)):
                    t.deferred.add(op)
                elif op.layout or not op.shape:  # any other is evaluated by its users
                    layout = t.layout(op)
                    values = pointwise.evaluate(t, op, layout, layout.registers)
                    return dict(zip(layout.registers, values, strict=True))
            case ops.Const(value, element):
                return {0: constant(value, element)}
            case ops.ProgramId(axis):
                return {0: t.isa.program_id(axis)}
            case ops.NumPrograms(axis):
                return {0: t.isa.num_programs(axis)}
            case ops.Result(source, index):
                return t.results[source][index]

            case ops.Load():
                return global_memory.load(t, op)
            case ops.Store():
                global_memory.store(t, op)
            case ops.Prefetch():
                global_memory.prefetch(t, op)
            case ops.Atomic():
                return atomics.atomic(t, op)
            case ops.Barrier(warps=warps):
                t.barrier(warps)

            case ops.Reduce():
                return reductions.reduce(t, op)
            case ops.Scan():
                return reductions.scan(t, op)
            case ops.Sort():
                return sorting.sort(t, op)
            case ops.Dot(atom=SharedFma()):
                return dots.fma(t, op)
            case ops.Dot(atom=ThreadFma()):
                return dots.within_thread(t, op)

            case ops.If():
                results = [user for user in t.users[op] if isinstance(user, ops.Result)]
                return control.branch(t, op, sorted(results, key=lambda result: result.index))
            case ops.For():
                return control.counted_loop(t, op)
            case ops.Loop():
                return control.loop(t, op)

            case ops.Print():
                debugging.print_lines(t, op)
            case ops.Assert():
                debugging.check(t, op, self.kernel.name)
            case ops.Assume() | transfers.Alloc() | transfers.View():
                pass

            case transfers.Convert():
                return exchange.convert(t, op)
            case transfers.Rematerialize():
                return exchange.rematerialize(t, op)
            case transfers.ReadShared(is_deferred=True):
                t.deferred.add(op)
            case transfers.ReadShared(view):
                return shared_memory.Reader.of(t, view, t.layout(op)).some(t.layout(op).registers)
            case transfers.WriteShared():
                shared_memory.write_shared(t, op)
            case transfers.TakeShared():
                return shared_memory.take_shared(t, op)
            case transfers.AddShared():
                shared_memory.add_shared(t, op)
            case transfers.CopyAsync():
                shared_memory.copy_async(t, op)

            case ops.Take() | ops.Histogram() | ops.Exchange():
                raise op.error("must go through shared memory before it is lowered")
            case _ if isinstance(op, VendorOp):
                return self.vendor_op(op)
            case _:
                assert_never(op)
        return None


def _scaled_nibbles(t: Thread, op: Op, region: Region) -> Sequence[Op]:
    match op:
        case ops.Cast(x, to) if x.element == F4E2M1 and to in (F16, BF16) and t.isa.pairs_halves:
            from tkc.lower.scaled_nibbles import lower_with_dot  # few kernels need it

            return lower_with_dot(t, op, region)
    return ()
