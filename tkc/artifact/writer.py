"""A manifest as YAML. The bytes depend on the manifest alone."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

import yaml

from tkc.artifact.expressions import Constant, Expression
from tkc.artifact.manifest import Manifest, keys


class _Dumper(yaml.SafeDumper):
    # It looks at every character, and entries repeat the same few words.
    analyze_scalar = functools.lru_cache(1024)(yaml.SafeDumper.analyze_scalar)

    def ignore_aliases(self, data: object) -> bool:
        # Aliases would make the text depend on which equal values happen to be one object.
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Only double quotes have escapes. Elsewhere, YAML reads some characters as line ends.
        is_plain = text.replace("\n", "").isprintable()
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if is_plain else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def manifest_text(manifest: Manifest) -> str:
    return yaml.dump(
        _plain(manifest),
        Dumper=_Dumper,
        sort_keys=False,
        default_flow_style=None,
        allow_unicode=True,
        width=1 << 20,
    )


def _plain(value: Any) -> object:
    if isinstance(value, Expression):
        return value.value if isinstance(value, Constant) else str(value)
    if isinstance(value, tuple):
        return list(map(_plain, value))
    if isinstance(value, Mapping):
        return {name: _plain(each) for name, each in value.items()}
    return _record(value) if is_dataclass(value) else value


def _record(record: Any) -> dict[str, object]:
    document = {}
    for name, (_, key) in keys(record.__class__).items():
        value = getattr(record, name)
        # A mapping's default, which is empty, is no attribute of the class.
        is_default = key.presence == "sparse" and value == getattr(type(record), name, {})
        if not is_default and (not key.kinds or record.kind in key.kinds):
            document[name] = dict(map(_named, value)) if key.by_name else _plain(value)
    return document


def _named(record: Any) -> tuple[object, object]:
    rest = _record(record)
    return rest.pop("name"), rest if len(rest) > 1 else rest.popitem()[1]
