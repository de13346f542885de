"""Run PTX on the CPU, and fault where a GPU would silently misbehave.

    module = Module(ptx)
    module.launch("add", (4, 1, 1), (128, 1, 1), 0, params, memory)

The way through: `syntax` cuts the text into statements; `linker` turns an entry into a `program`
of closures, with the help of `instructions` and `formulas`; `scheduler` runs that on each
`cluster`, whose threads are the lanes of NumPy arrays. `docs/simulator.md` lists what is checked.
"""

from tkc.simulator.module import Module
from tkc.simulator.tensor_map import encode_tensor_map

__all__ = ["Module", "encode_tensor_map"]
