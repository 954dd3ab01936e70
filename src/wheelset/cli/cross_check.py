"""Checking the loader's probes against cupy, `vulkan` and pyopencl."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec

from wheelset.shipped.loader.gpu.api_table import APIS
from wheelset.system import process, resources

LIBRARIES = {name: api.binding for name, api in APIS.items() if api.binding}
TIME_LIMIT = 120

_SCRIPT = resources.SHIPPED / "ask.py"
_MARK = "cross-check: "

Device = Mapping[str, Any]


class CrossCheck(msgspec.Struct, frozen=True, omit_defaults=True):
    api: str
    library: str
    skipped: str | None = None
    """Why nothing was compared. That is not agreement."""
    disagreements: tuple[str, ...] = ()

    def describe(self) -> str:
        if self.skipped:
            return f"{self.library} {self.skipped}"
        if self.disagreements:
            return f"{self.library} disagrees: {'; '.join(self.disagreements)}"
        return f"{self.library} agrees"


class _Answer(msgspec.Struct):
    devices: list[dict[str, Any]] = []
    skipped: str | None = None


def gather(
    python: str | Path,
    reports: Mapping[str, Mapping[str, Any]],
    env: Mapping[str, str] | None = None,
) -> list[CrossCheck]:
    """A cross-check of each API in `reports`, the `gpu` table of a profile, that has a library.

    Each library is asked in a child of `python`, whose whole environment is `env`.
    """

    def consult(api: str) -> CrossCheck:
        answer = _ask(python, api, env)
        if answer.skipped:
            return CrossCheck(api, LIBRARIES[api], answer.skipped)
        views = [reports[api].get("devices", []), answer.devices]
        if api == "opencl":  # of a driver that is named twice, some ICD loaders list both
            views = [list({device["name"]: device for device in view}.values()) for view in views]
        return CrossCheck(api, LIBRARIES[api], None, tuple(disagreements(*views)))

    with ThreadPoolExecutor() as pool:
        return list(pool.map(consult, [api for api in reports if api in LIBRARIES]))


def _ask(python: str | Path, api: str, env: Mapping[str, str] | None) -> _Answer:
    command = [python, _SCRIPT, api, LIBRARIES[api], _MARK]
    result = process.run(command, env=env, timeout=TIME_LIMIT, check=False, stderr=False)
    for line in result.output.splitlines():
        if line.startswith(_MARK):
            return msgspec.json.decode(line.removeprefix(_MARK), type=_Answer)
    return _Answer(skipped="timed out" if result.timed_out else f"exited with {result.returncode}")


def disagreements(ours: Sequence[Device], theirs: Sequence[Device]) -> Iterator[str]:
    """Where two lists of devices differ, in what both of them tell."""
    # By name, as pyopencl brings an ICD loader that may order the platforms in its own way.
    ours, theirs = (sorted(each, key=lambda d: str(d["name"])) for each in (ours, theirs))
    names = [[device["name"] for device in each] for each in (ours, theirs)]
    if names[0] != names[1]:
        yield f"the loader sees {names[0]}, but it sees {names[1]}"
        return
    for mine, other in zip(ours, theirs, strict=True):
        facts, claims = _facts(mine), _facts(other)
        for key in sorted(facts.keys() & claims.keys()):
            if facts[key] != claims[key]:
                yield f"{mine['name']}: {key} is {claims[key]}, not {facts[key]}"
        for name in sorted({*mine.get("extensions", ())} ^ {*other.get("extensions", ())}):
            yield f"{mine['name']}: only one of the two sees {name}"
        for name, present in other.get("features", {}).items():
            if present != (name in mine.get("features", ())):
                yield f"{mine['name']}: only one of the two sees {name}"


def _facts(device: Device) -> dict[str, Any]:
    plain = ("kind", "memory", "api", "driver", "architecture")
    return {key: device[key] for key in plain if key in device} | dict(device.get("limits", {}))
