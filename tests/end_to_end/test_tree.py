"""What `.importlinter` cannot say of the tree: it checks packages, and these are about files."""

from pathlib import Path

import grimp

PACKAGE = Path(__file__).parents[2] / "tkc"


def test_no_two_files_import_each_other():
    graph = grimp.build_graph("tkc", cache_dir=None)
    imports = {(a, b) for a in graph.modules for b in graph.find_modules_directly_imported_by(a)}
    assert imports
    assert sorted((a, b) for a, b in imports if a < b and (b, a) in imports) == []


def test_the_root_holds_only_the_promised_modules():
    public = {
        "__init__",
        "__main__",
        "api",
        "devices",
        "emit_ptx",
        "host_memory",
        "jax",
        "parser",
        "torch",
        "version",
    }
    assert {path.stem for path in PACKAGE.glob("*.py")} == public
