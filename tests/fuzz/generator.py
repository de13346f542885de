"""From a seed to a random well-typed kernel, whose results are the same on every device.

writer        the kernel so far, and how floats are kept exact
places        addresses
expressions   values
statements    stores, atomics and control flow
products      loops of matrix products
chains        products that feed one another
"""

from fuzz.case import Case
from fuzz.chains import chains
from fuzz.expressions import HELPERS
from fuzz.products import products
from fuzz.statements import overwrite_an_input, statements
from fuzz.writer import Writer


def generate(seed):
    """Odd seeds give products, every fourth of them in chains, and even ones everything else."""
    w = Writer(seed)
    w.warps = w.choice(
        [4, 4, 4, 4, 4, 8, 8, 8, 8, 1, 2, 16, 16, 32] if seed % 2 else [1, 1, 2, 4, 4, 4, 8, 16, 32]
    )
    options = [f"num_warps={w.warps}"] * w.chance(0.9)
    options += [f"num_stages={w.choice([1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 9])}"] * w.chance(0.75)
    if seed % 2 and w.chance(0.25):
        w.programs, w.cluster = w.choice([(2, 2), (2, 2), (4, 2), (4, 4), (3, 2), (8, 8)])
        options.append(f"cluster={w.cluster}")
    w.line(f"grid({w.programs})", needed=True)
    if options:
        w.line(f"options({', '.join(options)})")
    if seed % 2:
        w.tidy = w.chance(0.8)
        (chains if seed % 8 == 7 else products)(w)
    else:
        while len(w.lines) < 12 or not any("store(" in line.text for line in w.lines):
            statements(w, 1)
    if w.chance(0.15):
        overwrite_an_input(w)
    return Case(seed, HELPERS, tuple(w.tensors), w.scalars, tuple(w.lines))
