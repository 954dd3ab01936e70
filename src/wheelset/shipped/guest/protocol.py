"""The JSON that `verify` and its child processes exchange.

The host validates what it reads against these types. The children import them only for type
checking, since `typing` is slow to import under an emulator.
"""

from __future__ import annotations

from typing import Any, Literal, TypedDict

Action = Literal["import", "check", "benchmark", "devices", "load"]


class TracerConfig(TypedDict):
    """For every Python of a run, in the environment variable `WHEELSET_VERIFY`."""

    directory: str
    """Where the run's other messages are, each in a file."""
    emulator: list[str]
    record: bool
    packages: list[str]
    loader: str | None
    modules: list[str]
    """Those that the loader serves."""


class Job(TypedDict):
    """For `child`, in job.json."""

    action: Action
    check: str
    names: list[str]
    """The modules to import; for `devices`, the GPU API; for `load`, libraries."""
    optional: list[str]
    """More modules to import, whose exceptions are only reported."""
    ordinary: tuple[str, str] | None
    """In the ordinary wheel: the package that has `_wheelset` in the release, and the baseline."""
    locate_crash: bool
    features: dict[str, Any]


class Machine(TypedDict):
    """What the target's CPU says of itself, in machine.json."""

    features: list[str]
    error: str
    translated: bool
    page_size: int


class Answer(TypedDict, total=False):
    """In answer.json: an `error` with its details, or an empty one with the action's own key."""

    error: str
    malformed: bool
    float_mode: str
    """What changed the floating-point mode, and how; empty if nothing did."""
    importing: list[str]
    results: dict[str, list[Any]]
    note: str
    """What the check says of its run, through `check.note`."""
    worth_timing: bool
    timings: dict[str, float]
    unimportable: dict[str, str]
    """The type of the exception, for each optional import that raised one."""
    report: dict[str, Any]


class Crash(TypedDict):
    """In crash.json."""

    frames: list[tuple[str, int]]
    """The file and offset of the instruction that failed, and of its callers."""
    importing: list[str]


class Trace(TypedDict):
    """What one Python process loaded, in process-PID.json. Paths in site-packages are relative."""

    cpu: str | None
    """The CPU variant that the loader chose."""
    gpu: str | None
    """The GPU variant."""
    mapped: list[str]
    used: list[str]
    """The files that the user's code mapped or opened, without those that `child` added."""
    escaped: list[str]
    """The programs that it started outside the emulator."""
