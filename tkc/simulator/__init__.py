"""Run PTX on the CPU, and fault where a GPU would silently misbehave.

    module = Module(ptx)
    module.launch("add", (4, 1, 1), (128, 1, 1), 0, params, memory)

The way through: `syntax` cuts the text into statements; `linker` turns an entry into a `program`
of closures; `scheduler` runs that on each `cluster`, whose threads are the lanes of NumPy arrays.

    decoding    `instruction`, `modifiers`, `operands`; the decoders in `instructions`, and the
                pure ones, as functions of arrays, in `formulas`
    threads     `geometry`, `lanes`, `turns`
    memory      `spaces`, `variables`, `tensor_map`
    waiting     `barriers`, `pending`, `register_pool`
    races       `ordering`, `shadow` and `visits` for shared memory; `global_races` and
                `bulk_races` for global; `predecessors` between launches
    `tcgen05`   `tensor_cores`, `tensor_memory`, `tensor_races`, `instruction_descriptor`, `forms`;
                and `descriptors`, which `wgmma` shares

`docs/simulator.md` lists what is checked, and what is assumed beyond the PTX ISA.
"""

from tkc.simulator.module import Module
from tkc.simulator.tensor_map import encode_tensor_map

__all__ = ["Module", "encode_tensor_map"]
