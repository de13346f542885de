"""Hook Triton and TorchInductor once the program has imported them itself.

Both read their settings as they are imported, and a program may change those first.
"""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def await_triton() -> None:
    sys.meta_path[:0] = [
        _AfterImport("triton", _hook_triton),
        _AfterImport("torch._inductor.runtime.triton_heuristics", _hook_inductor),
    ]


def _hook_triton(module: ModuleType) -> None:
    try:
        from tkc.tools.recording.recorder import the_recorder

        the_recorder().hook_triton()
    except (ImportError, AttributeError) as error:
        found = f"here Triton is {module.__version__}, and {error}"
        sys.exit(f"error: `tkc import --run` needs PyTorch and Triton 3.6; {found}")


def _hook_inductor(module: ModuleType) -> None:
    if "triton" in sys.modules:  # without it, Inductor makes only C++
        from tkc.tools.recording.recorder import the_recorder

        the_recorder().hook_inductor(module.CachingAutotuner)


class _AfterImport(Loader):
    """A finder of one module, which stands in for its loader until the module is to be run."""

    def __init__(self, name: str, then: Callable[[ModuleType], None]) -> None:
        self._name, self._then = name, then
        self._is_searching = False
        self._loader: Any = None

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.loader:
            self._loader, spec.loader = spec.loader, self
        return spec

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._then(module)
