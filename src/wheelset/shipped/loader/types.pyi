"""The manifest as the loader reads it. A test keeps these equal to formats/manifest.py."""

from collections.abc import Callable as Callable
from collections.abc import Mapping as Mapping
from collections.abc import Sequence as Sequence
from typing import Any as Any
from typing import TypedDict

Table = dict[str, Any]
Registers = dict[str, int]
Rules = dict[str, dict[str, Any]]

class Layer(TypedDict):
    files: dict[str, str]
    modules: dict[str, str]
    needs: dict[str, list[str]]
    links: dict[str, str]
    stubs: dict[str, dict[str, str]]
    names: dict[str, str]
    runtimes: dict[str, list[str]]
    dlls: dict[str, list[str]]
    musl: bool
    data: list[str]
    programs: dict[str, str]

class Variant(TypedDict):
    name: str
    level: str
    layer: Layer
    version: str
    marks: dict[str, bool]

class Dependency(TypedDict):
    name: str
    module: str
    libraries: list[str]
    stable_abi: bool
    marks: dict[str, dict[str, str]]

class Runtime(TypedDict):
    requirement: str | None
    directory: str | None

class Backend(TypedDict):
    name: str
    distribution: str
    folder: str
    stamp: str
    install: str
    requires: dict[str, Any]
    variants: list[Variant]
    group: str
    mixes: bool
    runtimes: dict[str, Runtime]
    roots: list[str]

class Manifest(TypedDict):
    format: int
    name: str
    version: str
    build: str
    package: str
    folder: str
    arch: str
    features: dict[str, dict[str, Any]]
    levels: dict[str, list[str]]
    aliases: dict[str, str]
    common: Layer
    variants: list[Variant]
    backends: list[Backend]
    apis: dict[str, Any]
    offered: list[str]
    extensions: dict[str, str]
    parts: list[str]
    check: str | None
    tolerance: dict[str, float]
    dependency: Dependency | None
    gpu_only: bool
