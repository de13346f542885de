"""Import a library's kernels without the rest of it."""

import importlib
import importlib.util
import sys
from types import ModuleType


def import_alone(name: str, *skipped: str) -> ModuleType:
    """Import a module, but do not run the `__init__.py` of the `skipped` packages above it.

    Those import the whole library, and all that it depends on.
    """
    for package in skipped:
        if package not in sys.modules:
            sys.modules[package] = importlib.util.module_from_spec(
                importlib.util.find_spec(package)
            )
    return importlib.import_module(name)
