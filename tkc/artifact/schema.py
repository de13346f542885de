"""The manifest's JSON Schema, for launchers in other languages."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin

from tkc.artifact.expressions import Expression
from tkc.artifact.host_steps import Step
from tkc.artifact.manifest import Key, Manifest, Setting, keys

_Schema = dict[str, Any]
_TYPES = {bool: "boolean", float: "number", str: "string", NoneType: "null"}
_EXPRESSION = "A launch expression. Parse it; never run it."
_SETTING = "A type or a helper is given by its name."


def manifest_schema() -> _Schema:
    setting = {"type": [*_TYPES.values(), "array"], "items": {"$ref": "#/$defs/Setting"}}
    definitions = {"Setting": {"description": _SETTING, **setting}}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"tkc manifest, format {Manifest.format}",
        **_record(Manifest, definitions),
        "$defs": definitions,
    }


def _record(cls: type, definitions: _Schema, skipped: str = "") -> _Schema:
    schema: _Schema = {"description": inspect.getdoc(cls), "type": "object", "properties": {}}
    for name, (hint, key) in keys(cls).items():
        if name == skipped:
            continue
        about = {"description": key.about} if key.about else {}
        schema["properties"][name] = {**about, **_value(hint, key, definitions), **key.schema}
        if key.presence == "required" and key.kinds:
            has_it = {"properties": {"kind": {"enum": list(key.kinds)}}}
            schema.setdefault("allOf", []).append({"if": has_it, "then": {"required": [name]}})
        elif key.presence == "required":
            schema.setdefault("required", []).append(name)
    return schema


def _value(hint: Any, key: Key, definitions: _Schema, skipped: str = "") -> _Schema:
    kind, parts = get_origin(hint), get_args(hint)
    if hint == "Step":  # inside another
        return _value(Step, key, definitions)
    if key.choices or kind is Literal:
        return {"enum": list(key.choices or parts)}
    if hint in _TYPES:
        return {"type": _TYPES[hint]}
    if hint is int:
        return {"type": "integer", "minimum": key.least, "maximum": 2**31 - 1}
    if hint in (Expression, Expression | None):
        return {"description": _EXPRESSION, "type": ["string", "integer", "boolean"]}
    if kind is UnionType and hint is not Setting:
        return {"anyOf": [_value(part, key, definitions) for part in parts]}
    if kind is Mapping:
        return {"type": "object", "additionalProperties": _value(parts[1], key, definitions)}
    if kind is tuple and key.by_name:
        _, only, *others = keys(parts[0]).values()
        rest = _value(parts[0], key, definitions, "name") if others else _value(*only, definitions)
        return {"type": "object", "additionalProperties": rest}
    if kind is tuple:
        bounds = key.items if parts[-1] is ... else (len(parts), len(parts))
        lengths = dict(zip(("minItems", "maxItems"), bounds, strict=False))
        return {"type": "array", "items": _value(parts[0], key, definitions), **lengths}
    name = "Setting" if hint is Setting else hint.__name__
    if name not in definitions:
        definitions[name] = {}  # a step may hold its own kind
        definitions[name] = _record(hint, definitions, skipped)
    return {"$ref": f"#/$defs/{name}"}
