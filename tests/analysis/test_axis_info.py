"""Every claim of the info analysis must hold of the values that the interpreter computes."""

from collections import Counter

import numpy as np
import pytest
from analysis.random_integers import RandomIntegers

from tkc import KernelFault
from tkc.analysis.axis_info.analysis import AxisAnalysis
from tkc.interpreter import debugging, run_kernel
from tkc.ir.text import print_ir

PROGRAMS_PER_BATCH = 150


@pytest.fixture
def observe(monkeypatch):
    """Run a kernel, and give each value that it prints with its contents."""
    seen = []

    def record(op, values, pid):
        seen.append((op.values[0], values[0]))
        return ()

    monkeypatch.setattr(debugging, "printed_lines", record)

    def observe(kernel, inputs):
        seen.clear()
        try:
            run_kernel(kernel, inputs)
        except KernelFault as fault:
            # An `assume` speaks for the whole of its region, even what came before it.
            return [] if "`assume`" in str(fault) else list(seen)
        return list(seen)

    return observe


def claims(info, x):
    """Each claim that says anything about `x`, and whether it holds."""
    unsigned = x.astype(f"u{x.itemsize}")  # in which counting up wraps
    wide = x.astype(np.uint64)
    yield "range", info.low <= int(x.min()) and int(x.max()) <= info.high
    if info.divisor > 1:
        yield "divisor", not (wide % info.divisor).any()
    for index, axis in enumerate(info.axes):
        here = np.moveaxis(unsigned, index, 0)
        steps = np.diff(here, axis=0)
        position = np.arange(1, len(here))
        if axis.contiguous > 1:
            yield "contiguous", (steps[position % axis.contiguous != 0] == info.step).all()
        if axis.constant > 1:
            yield "constant", not steps[position % axis.constant != 0].any()
        if axis.falling > axis.constant and x.dtype == bool:
            yield "falling", (steps[position % axis.falling != 0] != 1).all()
        for group in (1, 2, 4, 8, 16, axis.contiguous):
            if (lead := info.divisibility(index, group)) > info.divisor:
                yield "divisibility", not (np.moveaxis(wide, index, 0)[::group] % lead).any()


@pytest.mark.parametrize(
    "batch", [*range(4), *(pytest.param(n, marks=pytest.mark.full) for n in range(4, 60))]
)
def test_every_claim_holds(batch, observe):
    checked = Counter()
    for seed in range(batch * PROGRAMS_PER_BATCH, (batch + 1) * PROGRAMS_PER_BATCH):
        program = RandomIntegers(seed)
        known = AxisAnalysis(program.kernel)
        for inputs in (program.inputs() for _ in range(3)):
            for value, contents in observe(program.kernel, inputs):
                for name, holds in claims(known.of(value), contents):
                    checked[name] += 1
                    assert holds, (
                        f"seed {seed}: the {name} of {value!r} is not as in {known.of(value)}\n"
                        f"{contents}\nwith {inputs} for\n{print_ir(program.kernel)}"
                    )
    # An analysis that knew nothing would be sound too.
    assert (
        min(checked[name] for name in ("divisor", "contiguous", "constant", "divisibility")) > 500
    )
    assert checked["falling"] > 25
