"""The config model as a JSON Schema, and that schema as the reference page."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

from wheelset.planning.catalogue import builtin
from wheelset.planning.config import Config
from wheelset.system import files

Schema = dict[str, Any]

_INTRODUCTION = """\
<!-- Written by `nox -s reference` from src/wheelset/planning/config.py and variants/. -->

# Configuration

The config is the `[tool.wheelset]` table of `pyproject.toml`. Every key is optional. Names of
levels, backends, presets and platforms may be in any case, with `_` for `-`. The file must be UTF-8
and at most 1 MiB. [wheelset.schema.json](wheelset.schema.json), also printed by `wheelset schema`,
describes the table to editors.

```toml
[tool.wheelset]
preset = "ggml"
cpu = ["default", "x86-64-v3+aes"]
gpu = ["vulkan"]
test = "pytest {project}/tests"
test-requires = ["pytest"]

[tool.wheelset.variants.x86-64-v3]
defines = { USE_FAST_PATH = true }
```
"""
# Few projects add to these parts of the catalogue.
_ONLY_IN_SCHEMA = [
    f"tool.wheelset.catalogue.{name}"
    for name in ("features", "backends", "presets", "toolkits", "runtimes", "tools")
]


def make() -> Schema:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **msgspec.json.schema(Config),
    }


def as_json() -> bytes:
    return files.to_json(make())


def reference() -> str:
    schema = make()
    tables = _tables(schema["$defs"], schema, "tool.wheelset", {})
    return "\n".join([_INTRODUCTION, *_levels(), *tables])


def _levels() -> Iterator[str]:
    catalogue = builtin()
    yield "## CPU levels\n"
    yield "Each architecture's levels run from the baseline to the most preferred.\n"
    yield "| Level | Default | Needs | Other names |\n|---|---|---|---|"
    for name, level in catalogue.levels.items():
        needs = ", ".join([*([f"`{level.base}`"] if level.base else []), *level.features])
        aliases = ", ".join(f"`{alias}`" for alias in level.aliases)
        yield f"| `{name}` | {'yes' if level.default else ''} | {needs} | {aliases} |"
    yield "\nA level takes more features after a `+`:\n"
    for arch, features in catalogue.features.items():
        yield f"- On `{arch}`: {', '.join(sorted(features))}."
    yield ""


def _tables(
    definitions: Schema, reference: Schema, path: str, seen: dict[str, str]
) -> Iterator[str]:
    """A section for a table, and then for each table inside it."""
    name = reference["$ref"].rpartition("/")[2]
    table = definitions[name]
    yield f"## `[{path}]`\n"
    if seen.setdefault(name, path) != path:
        yield f"The same keys as `[{seen[name]}]`.\n"
        return
    yield " ".join(table["description"].split()) + "\n"
    yield "| Key | Type | Default | Meaning |\n|---|---|---|---|"
    for key, value in table["properties"].items():
        default = "required" if key in table["required"] else ""
        if value.get("default") not in (None, (), [], {}) and "$ref" not in value:
            default = f"`{json.dumps(value['default'])}`"
        yield f"| `{key}` | {_type(value)} | {default} | {value['description']} |"
    yield ""
    for key, value in table["properties"].items():
        inner, suffix = value, ""
        while isinstance(inner.get("additionalProperties"), dict):
            inner, suffix = inner["additionalProperties"], f"{suffix}.NAME"
        inner = inner.get("items") or inner
        if "$ref" in inner and f"{path}.{key}" not in _ONLY_IN_SCHEMA:
            yield from _tables(definitions, inner, f"{path}.{key}{suffix}", seen)


def _type(value: Schema) -> str:
    if "anyOf" in value:
        return " or ".join(_type(each) for each in value["anyOf"] if each.get("type") != "null")
    if "enum" in value:
        return " or ".join(f"`{each}`" for each in value["enum"])
    if value.get("type") == "array":
        return f"list of {_type(value['items'])}" if value.get("items") else "list"
    if "additionalProperties" in value:
        return f"table of {_type(value['additionalProperties'])}"
    return "table" if "$ref" in value else str(value["type"])
