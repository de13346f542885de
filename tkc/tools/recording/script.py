"""Run the user's program as `python script.py` would, with the recorder waiting in it.

The way in is a `sitecustomize` module, so the program keeps its own `__main__`, arguments and
tracebacks, and the Python processes that it starts are recorded too.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tkc.devices import first_present
from tkc.driver.pool import unwind_on_signals
from tkc.tools.recording.records import BUDGET_VARIABLE, FOLDER_VARIABLE

_SITECUSTOMIZE = """\
import os, sys
sys.path.remove(os.path.dirname(__file__))
if sys.prefix == {prefix!r}:
    from tkc.tools.recording.startup import await_triton
    await_triton()
# Give way to the module that this one hides. If there is none, `site` expects the error.
del sys.modules["sitecustomize"]
import sitecustomize
"""


@contextmanager
def recording_folder() -> Iterator[Path]:
    """It may come to hold gigabytes, so it is deleted even if the command is told to end."""
    with ExitStack() as cleanup:
        unwind_on_signals(cleanup)
        yield Path(cleanup.enter_context(TemporaryDirectory(prefix="tkc-")))


def run_script(script: Path, arguments: Sequence[str], folder: Path, budget: int) -> int:
    """Record into `folder`, with at most `budget` bytes of tensors. Gives the program's status."""
    (startup := folder / "startup").mkdir()
    text = _SITECUSTOMIZE.format(prefix=sys.prefix)
    (startup / "sitecustomize.py").write_text(text, encoding="utf-8")
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(startup), os.environ.get("PYTHONPATH")])),
        FOLDER_VARIABLE: str(folder),
        BUDGET_VARIABLE: str(budget),
    }
    if not first_present(["cuda"]):
        environment["TRITON_INTERPRET"] = "1"
    # Ctrl-C ends only the program, so one that would train for days can still be imported.
    handler = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        return subprocess.call([sys.executable, "--", script, *arguments], env=environment)
    finally:
        signal.signal(signal.SIGINT, handler)
