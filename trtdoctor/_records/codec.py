"""Results to and from JSON. The records' type hints drive both, and the published schema."""

from __future__ import annotations

import dataclasses
import functools
import json
import types
import typing
from pathlib import Path
from typing import Any, Literal

from .errors import UsageError
from .result import SCHEMA_VERSION, Result

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_UNIONS = (typing.Union, types.UnionType)


@functools.cache
def _fields(record: Any) -> dict[str, tuple[Any, bool]]:
    """Each field's type, and whether it is required."""
    hints = typing.get_type_hints(record)
    if dataclasses.is_dataclass(record):
        unset = dataclasses.MISSING
        return {
            each.name: (hints[each.name], each.default is unset and each.default_factory is unset)
            for each in dataclasses.fields(record)
        }
    return {name: (hints[name], name not in record._field_defaults) for name in record._fields}


def encode(value: Any) -> Any:
    if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
        return {
            name: encode(getattr(value, name))
            for name, (_, required) in _fields(type(value)).items()  # type: ignore[arg-type]
            if required or getattr(value, name) is not None
        }
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    return value


def _decode(hint: Any, data: Any, where: str) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in _UNIONS:
        for option in arguments[1:]:
            if type(data) is option:
                return data
        return _decode(arguments[0], data, where)
    if origin is Literal:
        if data in arguments:
            return data
    elif origin is tuple:
        if isinstance(data, list):
            return tuple(_decode(arguments[0], item, where) for item in data)
    elif origin is dict:
        if isinstance(data, dict):
            return {key: _decode(arguments[1], item, where) for key, item in data.items()}
    elif hint in _SCALARS:
        if type(data) is hint or (hint is float and type(data) is int):
            return data
    elif isinstance(data, dict):
        values = {}
        for name, (field_hint, required) in _fields(hint).items():
            if name in data:
                values[name] = _decode(field_hint, data[name], f"{where}.{name}")
            elif required:
                raise UsageError(f"{where}.{name} is missing")
        return hint(**values)
    raise UsageError(f"{where} has the unexpected value {str(data)[:40]!r}")


def decode_result(data: object) -> Result:
    version = data.get("schema_version") if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise UsageError("it has no schema_version")
    if version > SCHEMA_VERSION:
        raise UsageError(f"its schema_version is {version}; upgrade trtdoctor to read it")
    result: Result = _decode(Result, data, "result")
    return result


def load_result(path: Path) -> Result:
    try:
        # Given bytes, json detects the UTF-16 that PowerShell's `>` writes.
        return decode_result(json.loads(path.read_bytes()))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not a usable trtdoctor JSON result: {error}") from None


def json_schema() -> dict[str, Any]:
    definitions: dict[str, Any] = {}

    def describe(hint: Any) -> dict[str, Any]:
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if origin in _UNIONS:
            return {"anyOf": [describe(option) for option in arguments]}
        if origin is Literal:
            return {"enum": list(arguments)}
        if origin is tuple:
            return {"type": "array", "items": describe(arguments[0])}
        if origin is dict:
            return {"type": "object", "additionalProperties": describe(arguments[1])}
        if hint in _SCALARS:
            return {"type": _SCALARS[hint]}
        fields = _fields(hint)
        definitions[hint.__name__] = {
            "type": "object",
            "properties": {name: describe(kind) for name, (kind, _) in fields.items()},
            "required": [name for name, (_, required) in fields.items() if required],
        }
        return {"$ref": f"#/$defs/{hint.__name__}"}

    describe(Result)
    root = definitions.pop("Result")
    root["required"] = ["schema_version", "verdict", "findings", "checks"]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "trtdoctor result",
        **root,
        "$defs": definitions,
    }
