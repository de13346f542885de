"""A copy of the part of tkc that loads artifacts, for a package to carry in place of a dependency.

Its imports are made relative, so it works under any name and shares no file with an installed tkc.
Each module that it names but lacks is replaced by one that says so.
"""

from __future__ import annotations

import re
from pathlib import Path, PurePath

from tkc.version import VERSION

REQUIREMENTS = ("cuda-bindings>=12.9.4,<14", "ml_dtypes>=0.5", "numpy>=2", "pyyaml>=6")
_PACKAGE = Path(__file__).parents[1]
_COPIED = (
    "__init__.py", "api.py", "devices.py", "host_memory.py", "jax.py", "torch.py", "version.py",
    "artifact/*.py", "runtime/**/*.py", "simulator/**/*.py", "support/**/*.py",
)  # fmt: skip
_IMPORT = re.compile(r"^( *)from tkc\b\.?([\w.]*) import ", re.MULTILINE)
_MARK = "# A copy from tkc "
_MISSING = """\
from tkc.support.diagnostics import Diagnostic
from tkc.support.errors import CompileError

raise CompileError(
    Diagnostic(
        "this copy of tkc has no compiler: it only loads what was compiled",
        help="compile with the whole of tkc, and ship the manifest and its binaries",
    )
)
"""


def runtime_files() -> dict[PurePath, bytes]:
    paths = sorted(path for pattern in _COPIED for path in _PACKAGE.glob(pattern))
    texts = {PurePath(x.relative_to(_PACKAGE)): x.read_text(encoding="utf-8") for x in paths}
    present = {path.with_suffix("") for path in texts} | {path.parent for path in texts}
    for module in {found[2] for text in texts.values() for found in _IMPORT.finditer(text)}:
        path = PurePath(*module.split("."))
        for outer in (each for each in (path, *path.parents) if each not in present):
            if outer.parent in present:
                texts[outer.with_suffix(".py")] = _MISSING
    texts = {path: _relative(text, len(path.parts)) for path, text in sorted(texts.items())}
    texts[PurePath("requirements.txt")] = "".join(f"{each}\n" for each in REQUIREMENTS)
    heading = f"{_MARK}{VERSION}, which the next copy replaces.\n"
    return {path: (heading + text).encode() for path, text in texts.items()}


def is_copy(contents: bytes) -> bool:
    return contents.startswith(_MARK.encode())


def _relative(text: str, depth: int) -> str:
    return _IMPORT.sub(rf"\1from {'.' * depth}\2 import ", text)
