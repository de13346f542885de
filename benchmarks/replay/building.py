"""`tkc import` and `tkc compile` of one launch. The library's source is taken as it is."""

import re
from pathlib import Path

import tkc
from benchmarks.builds import Artifact, Build, compile_build
from benchmarks.replay.records import FREE, SAME, Launch
from tkc.tools.importer import Wishes, import_file

_OPTIONS = re.compile(r"^    options\(num_warps=\d+, num_stages=\d+\)\n", re.MULTILINE)


def build_launch(launch: Launch, sm: int, folder: Path) -> dict[str, Artifact]:
    wishes = Wishes(launch.signature, num_warps=launch.num_warps, num_stages=launch.num_stages)
    try:
        imported = import_file(launch.path, [launch.kernel], wishes)
        if imported.left_out:
            raise tkc.CompileError(imported.diagnostics[-1])
    except Exception as error:  # a bug in the importer is a failure to count, like any other
        return dict.fromkeys((SAME, FREE), Artifact(None, f"does not import: {error}"))
    free, found = _OPTIONS.subn("", imported.text)
    assert found == 1, "the importer no longer writes its options on one line"

    folder.mkdir(parents=True, exist_ok=True)
    artifacts, (kernel,) = {}, imported.kernels
    for name, text in {SAME: imported.text, FREE: free}.items():
        (source := folder / f"{name}.tk").write_text(text, encoding="utf-8")
        artifacts[name] = compile_build(Build(source, kernel, ()), sm, folder)
    return artifacts
