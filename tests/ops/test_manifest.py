"""An op in the manifest: it reads back whole, fits the schema, and damage to it is named."""

import contextlib

import jsonschema
import pytest
import yaml

import tkc
from tkc.artifact.reader import parse_manifest
from tkc.artifact.schema import manifest_schema
from tkc.artifact.writer import manifest_text

SOURCE = """
kernel bump(x: f32[n], out: f32[n], amount: f32, times: i32):
    grid(1)
    store(out[:64], load(x[:64]) + amount * times)

op k(x: f32[rows, 8], amount: f32) -> f32[8]:
    y = x[0]
    for i in range(rows):
        z = empty(8, f32)
        bump(y, z, amount, i)
        y = z
    out = empty(8, f32)
    if rows > 1:
        bump(y, out, 0.5, 1)
    return out
"""


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    (path := tmp_path_factory.mktemp("op") / "k.tk").write_text(SOURCE)
    options = {"sm": [80, 90], "kernels": "k", "emit": "ptx", "fast_only": True}
    return tkc.compile(path, out_dir=path.parent, **options).read_text()


def test_it_reads_back_and_fits_the_schema(text):
    assert manifest_text(parse_manifest(text.encode())) == text
    jsonschema.validate(yaml.safe_load(text), manifest_schema())


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("callee: bump@sm_80.0", "callee: bump@sm_90.0", "not a known callee of its target"),
        ("base: x", "base: y", "`y`, which is not a known base"),
        ("stop: rows", "stop: cols", "`cols`, which is not a known integer"),
        ("{kind: passed, name: amount}", "{kind: passed, name: x}", "scalar or pointer"),
        ("kind: for", "kind: while", "kind` should be one of"),
    ],
)
def test_an_edit_is_named(text, old, new, words):
    with pytest.raises(tkc.ArtifactError, match=words):
        parse_manifest(text.replace(old, new, 1).encode())


def test_no_value_of_the_wrong_type_crashes_the_reader(text):
    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    document = yaml.safe_load(text)
    del document["ops"]["k"]["entries"][1], document["callees"]["bump@sm_90.0"]
    dumper, refused = getattr(yaml, "CSafeDumper", yaml.SafeDumper), 0
    for turn, (node, key) in enumerate(list(places(document["ops"]))):
        original, node[key] = node[key], (None, -1, "?", [[]], {1: 2})[turn % 5]
        refused += 1
        with contextlib.suppress(tkc.ArtifactError):
            parse_manifest(yaml.dump(document, Dumper=dumper).encode())
            refused -= 1
        node[key] = original
    assert refused > 100
