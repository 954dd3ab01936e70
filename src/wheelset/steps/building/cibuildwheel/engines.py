"""The container engine that cibuildwheel builds Linux wheels in."""

import os
from functools import cache

from wheelset.steps.building.cibuildwheel.own import OwnSettings
from wheelset.system import host, process
from wheelset.system.errors import UsageError

HOST_BUILDER = '`--builder host`, or `builder = "host"` in [tool.wheelset]'


def working(setting: str) -> str:
    """The project's `container-engine` or, if it has none, an engine that works. Raises if none."""
    names = [name(setting)] if setting else ["docker", "podman"]
    for each in names:
        if _fault(each) is None:
            return setting or each
    raise UsageError(
        "cibuildwheel needs a container engine for Linux wheels, but "
        f"{' and '.join(f'{each} {_fault(each)}' for each in names)}. To use this machine's own "
        f"compilers, choose the host builder: {HOST_BUILDER}"
    )


def name(setting: str) -> str:
    return setting.partition(";")[0].removeprefix("name:").strip()


def image_identities(own: OwnSettings) -> list[str]:
    """Changes when an image that the project names is rebuilt under the same name."""
    tables = [own.table, own.table.get("linux", {}), *own.table.get("overrides", [])]
    images = {value for table in tables for key, value in table.items() if key.endswith("-image")}
    images |= {v for k, v in os.environ.items() if k.startswith("CIBW_") and k.endswith("_IMAGE")}
    if not images:
        return []
    query = [name(working(own.choice("container-engine", "linux"))), "image", "inspect"]
    return [
        process.run([*query, "--format={{.Id}}", image], check=False, stderr=False).output
        for image in sorted(images)
    ]


@cache
def _fault(engine: str) -> str | None:
    program = host.which(engine)
    if program is None:
        return "is not installed"
    result = process.run([program, "version"], check=False, timeout=60)
    complaints = [line for line in result.output.splitlines() if not line.startswith(" ")]
    return f"does not answer ({''.join(complaints[-1:])})" if result.returncode else None
