"""Choose the atom of each dot, and put its operands in a form that the atom takes.

Full precision and batches of tiny matrices get multiply-adds. Every other dot gets the first of the
target's matrix atoms that fits it, or else multiply-adds too.

`acc + dot(a, b)` becomes `dot(a, b, acc)` here too. A dot with a widened operand may first be
rearranged, by `swap_operands` and `share_depth`.
"""

from __future__ import annotations

from dataclasses import replace

from tkc.analysis.dependence import is_widened
from tkc.ir import ops
from tkc.ir.atoms import MatrixAtom, MmaAtom, SharedFma, ThreadFma
from tkc.ir.core import Kernel, Op, Value
from tkc.ir.remarks import Remark
from tkc.ir.rewrite import Replacement, Rewriter, rewrite, users
from tkc.ir.target import Target
from tkc.ir.types import F16, F32, F64, U32
from tkc.layout.matrices import Side
from tkc.passes.canonical.simplify import constant, simplify

_TF32_DROPPED_BITS = 13
_FEW_COLUMNS = 16
_LEAST_MMA_PRODUCTS = 128  # in one instruction; about where multiply-adds take as long


def select_atoms(kernel: Kernel, target: Target, num_warps: int) -> Kernel:
    selector = _Selector(target, num_warps)
    kernel = _accumulate(kernel)
    if any(atom.uses_tensor_memory for atom in target.atoms):
        from tkc.passes.select.take_scales import take_scales  # few targets need it

        kernel = take_scales(kernel, target.atoms[0], selector.threads)
    if any(isinstance(op, ops.Dot) and is_widened(op.b) for op in kernel.body.walk()):
        from tkc.passes.select.swap_operands import swap_operands  # few kernels need it

        kernel = simplify(swap_operands(kernel, selector.atom_of))
    dots = (op for op in kernel.body.walk() if isinstance(op, ops.Dot))
    if slender := list(filter(is_bound_by_widening, dots)):
        from tkc.passes.select.share_depth import share_depth  # likewise

        kernel = share_depth(kernel, slender, selector.atom_of, num_warps)
    selected = selector.run(kernel)
    return replace(selected, remarks=(*selected.remarks, *selector.remarks))


def _accumulate(kernel: Kernel) -> Kernel:
    used_by = users(kernel.body)
    home = {op: region for region in kernel.body.nested() for op in region.ops}

    def fuse(b: Rewriter, op: Op) -> Value | None:
        if isinstance(op, ops.Binary) and op.function == "add":
            for acc, dot in ((op.a, op.b), (op.b, op.a)):
                from_zero = isinstance(dot, ops.Dot) and constant(dot.acc) == 0
                if from_zero and used_by[dot] == [op] and home[dot] is home[op]:
                    return b.emit(dot.clone(b.__getitem__, acc=b[acc]))
        return None

    return rewrite(kernel, fuse)


class _Selector(Rewriter):
    def __init__(self, target: Target, num_warps: int) -> None:
        super().__init__()
        self.target, self.threads = target, target.threads(num_warps)
        self.remarks: list[Remark] = []

    def visit(self, op: Op) -> Replacement:
        if not isinstance(op, ops.Dot) or op.scales:
            return self.copy(op)
        a, b, acc = self.all(op.operands)
        if _is_too_precise(op, self.target):
            rule = f"its `{a.element}` operands keep their full precision"
            self.remarks.append(Remark(op.span, rule, None, "atom"))
            return self.emit(op.clone(self.__getitem__, atom=self.target.multiply_adds))
        if not isinstance(atom := self.atom_of(op), MatrixAtom):
            return self._by_multiply_adds(op.clone(a=a, b=b, acc=acc, atom=atom))
        if atom.keeps_f32 and op.precision == "tf32":
            a, b = self._rounded_to_tf32(a), self._rounded_to_tf32(b)
        if a.element == F32 and op.precision == "tf32x3" and not atom.keeps_f32:
            return self._three_products(op, a, b, acc)
        return self._on_matrix_unit(op, a, b, acc)

    def atom_of(self, dot: ops.Dot) -> MmaAtom:
        if _is_too_precise(dot, self.target):
            return self.target.multiply_adds
        if is_tiny_batch(dot, self.target):
            return ThreadFma()
        fitting = (atom for atom in self.target.atoms if not self._misfit(atom, dot))
        return next(fitting, self.target.multiply_adds)

    def _by_multiply_adds(self, dot: ops.Dot) -> Value:
        a, b = dot.a, dot.b
        if dot.precision == "tf32":
            a, b = self._rounded_to_tf32(a), self._rounded_to_tf32(b)
        if isinstance(dot.atom, SharedFma):
            rules = [self._misfit(atom, dot) for atom in self.target.atoms]
            for rule in filter(None, rules or [f"tkc uses no matrix unit on {self.target.name}"]):
                self.remarks.append(Remark(dot.span, rule, None, "atom"))
            if a.element.is_float and a.element.bits == 8:  # or each reader would widen them
                a, b = self.cast(a, F16), self.cast(b, F16)
        return self.emit(dot.clone(a=a, b=b, precision="ieee"))

    def _on_matrix_unit(self, dot: ops.Dot, a: Value, b: Value, acc: Value) -> Value:
        atom = next(atom for atom in self.target.atoms if self._suits(atom, dot))
        if atom.longest_sum(a.number) and not dot.fast_accum and constant(acc) != 0:
            # The accumulator is a longer sum, so it is added at full precision.
            return self.binary("add", acc, self._on_matrix_unit(dot, a, b, self.like(acc, 0)))
        a, b = (self.cast(x, atom.operand_type(x.number)) for x in (a, b))
        depth, rank = atom.depth_bytes // a.element.size, len(a.shape)
        a = self._padded(a, Side.LEFT.depth_axis(rank), depth)
        b = self._padded(b, Side.RIGHT.depth_axis(rank), depth)
        precision = "tf32" if a.element == F32 and not atom.keeps_f32 else "ieee"
        return self.emit(dot.clone(a=a, b=b, acc=acc, precision=precision, atom=atom))

    def _suits(self, atom: MatrixAtom, dot: ops.Dot) -> bool:
        if rule := self._misfit(atom, dot):
            self.remarks.append(Remark(dot.span, rule, None, "atom"))
        return rule is None

    def _misfit(self, atom: MatrixAtom, dot: ops.Dot) -> str | None:
        rule = atom.misfit(dot.shape, dot.a.number, self.threads)
        longest = atom.longest_sum(dot.a.number)
        if longest and dot.a.shape[-1] > longest and not dot.fast_accum:
            rule = rule or f"the faster instruction would sum over {longest} products imprecisely"
        if atom.reads_in_place and is_bound_by_widening(dot):
            rule = rule or "with so few columns, it gains more from widening whole words"
        return rule

    def _padded(self, x: Value, axis: int, multiple: int) -> Value:
        """`x` with zeros added along `axis`, up to a whole number of instructions."""
        if x.shape[axis] % multiple == 0:
            return x
        rule = f"its depth of {x.shape[axis]} is first padded to a multiple of {multiple}"
        self.remarks.append(Remark(self.span, rule, None, "space"))
        shape = tuple(n + -n % multiple if i == axis else n for i, n in enumerate(x.shape))
        inside = self.compare("lt", self.coordinate(axis, shape), x.shape[axis])
        index = self.flat_index(shape, x.shape)
        return self.emit(ops.Take(x, self.select(inside, index, self.like(index, -1))))

    def _three_products(self, dot: ops.Dot, a: Value, b: Value, acc: Value) -> Value:
        """Split each operand into two `tf32` parts, and leave out only the smallest product."""
        (a_high, a_low), (b_high, b_low) = self._split(a), self._split(b)
        small = self._on_matrix_unit(dot, a_low, b_high, self.like(acc, 0))
        small = self._on_matrix_unit(dot, a_high, b_low, small)
        # An infinite operand makes these terms NaN, though the main product has the right answer.
        small = self.select(self.compare("eq", small, small), small, self.like(small, 0))
        return self.binary("add", acc, self._on_matrix_unit(dot, a_high, b_high, small))

    def _split(self, x: Value) -> tuple[Value, Value]:
        high = self._truncated(self.emit(ops.Bitcast(x, U32)))
        return self._unless_nan(x, high), self.binary("sub", x, high)

    def _rounded_to_tf32(self, x: Value) -> Value:
        """To nearest, ties away from zero, as a matrix unit's operands are; but still an `f32`."""
        word = self.binary("add", self.emit(ops.Bitcast(x, U32)), 1 << _TF32_DROPPED_BITS - 1)
        return self._unless_nan(x, self._truncated(word))

    def _truncated(self, word: Value) -> Value:
        return self.emit(ops.Bitcast(self.binary("and", word, -1 << _TF32_DROPPED_BITS), F32))

    def _unless_nan(self, x: Value, changed: Value) -> Value:
        """A NaN may have only low bits set, and must not become an infinity."""
        return self.select(self.compare("eq", x, x), changed, x)


def _is_too_precise(dot: ops.Dot, target: Target) -> bool:
    """Whether it must keep more of its operands' precision than a matrix unit would."""
    if dot.a.element == F32 and dot.precision == "ieee":
        return not (target.atoms and all(atom.keeps_f32 for atom in target.atoms))
    return dot.a.element == F64


def is_bound_by_widening(dot: ops.Dot) -> bool:
    """Whether its products take less time than making its left operand. See `deal_depth`."""
    return dot.shape[-1] <= _FEW_COLUMNS and dot.a.element.size == 2 and is_widened(dot.a)


def is_tiny_batch(dot: ops.Dot, target: Target) -> bool:
    """Whether even the smallest matrix atom would multiply little but padding."""
    (*batch, m, k), n = dot.a.shape, dot.shape[-1]
    if not batch:
        return False
    if not target.atoms:
        return m * n * k < _LEAST_MMA_PRODUCTS
    if k * dot.a.element.size > (atom := target.atoms[-1]).depth_bytes:
        return False
    instructions = -(-m // atom.rows) * -(-n // atom.columns)
    return m * n * k < _LEAST_MMA_PRODUCTS * instructions
