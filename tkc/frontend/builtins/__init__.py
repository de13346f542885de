"""The builtins that the compiler itself provides. The rest are in the standard library.

To add one, write a function in the file for its family and mark it `@builtin()`. Importing the
files fills the tables.
"""

from tkc.frontend.builtins import (  # noqa: F401
    assembly,
    basics,
    clusters,
    debugging,
    elementwise,
    matrices,
    memory,
    microscaling,
    promises,
    reductions,
    shapes,
    sorting,
)
from tkc.frontend.builtins.registry import FUNCTIONS, METHODS

__all__ = ["FUNCTIONS", "METHODS"]
