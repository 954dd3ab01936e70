"""Turning TOML that people write into typed, immutable values, with every mistake explained."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_origin

import msgspec

from wheelset.system.errors import UsageError

T = TypeVar("T")

MAX_TOML_BYTES = 1 << 20


class Model(msgspec.Struct, frozen=True, kw_only=True, rename="kebab", forbid_unknown_fields=True):
    """A table of the config or the catalogue."""


def doc(text: str) -> msgspec.Meta:
    """A setting's description, for the JSON Schema and the reference page."""
    return msgspec.Meta(description=text)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_TOML_BYTES:
            raise UsageError(f"{path} is larger than the limit of {MAX_TOML_BYTES >> 20} MiB")
        return tomllib.loads(path.read_bytes().decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text ({error.reason}); save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    except ValueError:
        raise UsageError(f"{path} is not valid TOML: a number has too many digits") from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply") from None


class _Project(msgspec.Struct, rename="kebab"):
    name: str = ""
    dynamic: list[str] = []
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}


class _Cibuildwheel(msgspec.Struct):
    linux: dict[str, Any] = {}
    macos: dict[str, Any] = {}
    windows: dict[str, Any] = {}
    overrides: list[dict[str, Any]] = []


class _Tools(msgspec.Struct):
    cibuildwheel: _Cibuildwheel | None = None


class _Pyproject(msgspec.Struct, rename="kebab"):
    project: _Project | None = None
    dependency_groups: dict[str, list[str | dict[str, str]]] = {}
    tool: _Tools | None = None


def require_standard_types(pyproject: Mapping[str, Any]) -> None:
    """Raise if a key that wheelset reads outside its own table has the wrong type."""
    try:
        msgspec.convert(pyproject, _Pyproject)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).replace(" | null", "").partition(" - at `$.")
        raise UsageError(f"{where.rstrip('`')}: {problem}".replace("`object`", "`table`")) from None


def convert(data: object, kind: type[T], where: str) -> T:
    """Return `data` as a `kind`, or raise with all that is wrong with it."""
    if unusable := list(_unusable(data, where)):
        raise UsageError("\n".join(unusable))
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        raise UsageError("\n".join(_problems(data, kind, where)) or f"{where}: {error}") from None


def _unusable(data: object, where: str) -> Iterator[str]:
    """Values that TOML can hold, and that no command line, environment or JSON file can."""
    if isinstance(data, dict):
        for key, value in data.items():
            if where.endswith(".environment") and (not key or "=" in key):
                yield f"{where}: {key!r} cannot be the name of an environment variable"
            yield from _unusable(key, where)
            yield from _unusable(value, f"{where}.{key}")
    elif isinstance(data, list):
        for index, value in enumerate(data):
            yield from _unusable(value, f"{where}[{index}]")
    elif isinstance(data, str) and "\0" in data:
        yield f"{where}: {data!r} holds a NUL character"
    elif isinstance(data, int) and data.bit_length() > 63:
        yield f"{where}: the number is too large"


def _problems(data: object, kind: Any, where: str) -> Iterator[str]:
    """msgspec stops at the first mistake, so walk down to the leaves and ask it about each."""
    bare = get_args(kind)[0] if get_origin(kind) is Annotated else kind
    if isinstance(data, dict) and isinstance(bare, type) and issubclass(bare, Model):
        fields = {field.encode_name: field for field in msgspec.structs.fields(bare)}
        for key, value in data.items():
            if key in fields:
                yield from _problems(value, fields[key].type, f"{where}.{key}")
            else:
                yield f"{where}: {unknown('key', key, fields)}"
        for key, field in fields.items():
            if field.required and key not in data:
                yield f"{where}: the key {key!r} is missing"
    elif isinstance(data, dict) and get_origin(bare) is dict:
        for key, value in data.items():
            yield from _problems(value, get_args(bare)[1], f"{where}.{key}")
    elif isinstance(data, list) and get_origin(bare) is tuple and get_args(bare)[-1] is ...:
        for index, value in enumerate(data):
            yield from _problems(value, get_args(bare)[0], f"{where}[{index}]")
    else:
        try:
            msgspec.convert(data, kind)
        except msgspec.ValidationError as error:
            choices = get_args(bare)
            if isinstance(data, str) and choices and all(isinstance(c, str) for c in choices):
                yield f"{where}: {unknown('value', data, choices)}"
            else:
                yield f"{where}: {error}".replace("`object`", "`table`")


def unknown(what: str, given: str, valid: Iterable[str] | Mapping[str, str]) -> str:
    """Describe a name that does not exist. `valid` may map spellings to the names they mean."""
    from difflib import get_close_matches

    names = dict(valid) if isinstance(valid, Mapping) else {name: name for name in valid}
    meant = {spelling: n if isinstance(n, str) else spelling for spelling, n in names.items()}
    nearest = get_close_matches(fold(given), meant, n=1, cutoff=0.5)
    hint = f" Did you mean {meant[nearest[0]]!r}?" if nearest else ""
    return f"unknown {what} {given!r}.{hint} Valid: {', '.join(dict.fromkeys(meant.values()))}"


def fold(name: str) -> str:
    """The form in which `X86_64_V3` and `x86-64-v3` are the same name."""
    return name.strip().lower().replace("_", "-")


def resolve(what: str, given: str, valid: Iterable[str], aliases: Mapping[str, str] = {}) -> str:
    """The name in `valid` that `given` means."""
    spellings = {fold(s): name for s, name in {**aliases, **{n: n for n in valid}}.items()}
    try:
        return spellings[fold(given)]
    except KeyError:
        raise UsageError(unknown(what, given, spellings)) from None
