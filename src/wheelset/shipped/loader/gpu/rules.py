"""Which devices meet a backend's requirements, and how they rank. Pure, so it can be replayed.

A *report* is one API's part of a machine profile: `{"devices": [...]}` or `{"error": reason}`.
"""

from __future__ import annotations

from ..cpu import unmet
from .api_table import APIS, api_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence
    from typing import Any

    Table = Mapping[str, Any]

KINDS = ("discrete", "integrated", "virtual", "other", "cpu")

# The chips that run each of LLVM's generic AMD targets, by the start of their names.
_GENERIC = {
    "gfx9-generic": ("gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"),
    "gfx9-4-generic": ("gfx942", "gfx950"),
    "gfx10-1-generic": ("gfx101",),
    "gfx10-3-generic": ("gfx103",),
    "gfx11-generic": ("gfx110", "gfx115"),
    "gfx11-7-generic": ("gfx117",),
    "gfx12-generic": ("gfx120",),
    "gfx12-5-generic": ("gfx125",),
    "gfx13-generic": ("gfx13",),
}
# Tegra chips run no cubin but their own.
_TEGRA = (53, 62, 72, 87, 101)


def requested(value: str, shipped: Sequence[str]) -> str:
    """What a value of WHEELSET_GPU asks for: a backend, `none`, or "" for the best."""
    name = value.strip().lower()
    if name in ("", "auto"):
        return ""
    if name != "none" and name not in shipped and api_of(name) not in APIS:
        names = ", ".join(dict.fromkeys([*shipped, *APIS, "none"]))
        raise unmet(f"WHEELSET_GPU={value} is not a GPU backend; the values are {names}")
    return name


def rank(
    backends: Sequence[Table], reports: Mapping[str, Table], forced: str = ""
) -> tuple[dict[str, list[Table]], dict[str, str]]:
    """The usable backends with their devices, both best first, and the reason for each other one.

    `backends` have a `name` and `requires`, and come in order of preference. That order decides
    between APIs whose best devices are of one kind. Among the wheels of one API, the best runs on
    the most devices, and then needs the least compiling from PTX.
    """
    usable, reasons = {}, {}
    for backend in backends:
        name = backend["name"]
        if forced and forced not in (name, backend.get("group")):
            reasons[name] = f"WHEELSET_GPU={forced}"
            continue
        report = reports.get(api_of(name), {"error": "no driver is installed"})
        devices, refusals = [], []
        for device in report.get("devices", ()):
            lacks = list(shortfalls(backend.get("requires", {}), device))
            if device["kind"] == "cpu" and not forced:
                lacks.append(f"runs on the CPU, so it is used only with WHEELSET_GPU={name}")
            if lacks:
                refusals.append(f"{device['name']} {' and '.join(lacks)}")
            else:
                devices.append(device)
        if devices:
            usable[name] = sorted(devices, key=lambda d: (_kind(d), -_gibibytes(d), d["index"]))
        else:
            reasons[name] = report.get("error") or "; ".join(dict.fromkeys(refusals)) or "no device"
    apis = list(dict.fromkeys(api_of(backend["name"]) for backend in backends))
    built = {b["name"]: b.get("requires", {}).get("architectures", ()) for b in backends}

    def merit(name: str) -> tuple[int, ...]:
        devices = usable[name]
        gap = sum(_ptx_gap(built[name], device.get("architecture", "")) for device in devices)
        return _kind(devices[0]), apis.index(api_of(name)), -len(devices), gap

    return {name: usable[name] for name in sorted(usable, key=merit)}, reasons


def has_gpu(report: Table) -> bool:
    """Whether a report shows a GPU, or a driver that failed for another cause than lacking one."""
    if "devices" in report:
        return any(device["kind"] != "cpu" for device in report["devices"])
    return not report.get("error", "no device").startswith(
        ("no device", "no driver", "there is no")
    )


def _ptx_gap(built: Sequence[str], chip: str) -> int:
    """0 if there is machine code for the chip, and otherwise more the older the PTX is."""
    matches = [code for code in built if runs(code, chip)]
    if not matches or not all(code.startswith("compute_") for code in matches):
        return 0
    return 1 + int(chip[3:]) - max(int(code[8:].rstrip("af")) for code in matches)


def _kind(device: Table) -> int:
    return KINDS.index(device["kind"] if device["kind"] in KINDS else "other")


def _gibibytes(device: Table) -> int:
    """Rounded, as cards of one model differ a little, and should keep the API's order."""
    memory: int = device.get("memory", 0)
    return round(memory / 2**30)


def shortfalls(requires: Table, device: Table) -> Iterator[str]:
    """Each way in which a device misses the requirements, as a phrase that follows its name."""
    if "error" in device:
        yield device["error"]
    for key, what in (("driver", "a driver for version"), ("api", "API version")):
        if version(device.get(key)) < version(requires.get(key)):
            yield f"has {what} {device.get(key) or 'unknown'}, not {requires[key]} or newer"
    if requires.get("architectures"):
        yield from _code_shortfalls(requires, device)
    for key in ("features", "extensions"):
        lacking = [name for name in requires.get(key, ()) if name not in device.get(key, ())]
        if lacking:
            yield f"lacks {', '.join(lacking)}"
    sizes, wanted = device.get("subgroup_sizes", ()), requires.get("subgroup-sizes")
    if wanted and not set(sizes) & set(wanted):
        yield f"has subgroups of {_either(sizes) or 'unknown size'}, not {_either(wanted)}"
    for name, least in requires.get("limits", {}).items():
        value = _limit(device.get("limits", {}), name)
        if value is None:
            yield f"does not report {name}"
        elif value < least:
            yield f"has {name} of {value}, below {least}"
    memory = device.get("memory", 0) >> 20
    if memory < requires.get("memory", 0):
        yield f"has {memory} MiB of memory, below {requires['memory']}"


def _code_shortfalls(requires: Table, device: Table) -> Iterator[str]:
    built, chip = requires["architectures"], device.get("architecture", "")
    matches = [code for code in built if runs(code, chip)]
    if not matches:
        yield f"is {chip or 'of unknown architecture'}, but the code is for {', '.join(built)}"
    elif all(code.startswith("compute_") for code in matches):
        toolkit = requires.get("toolkit")
        if version(device.get("driver")) < version(toolkit):
            yield f"needs PTX of CUDA {toolkit}, which a driver for {device['driver']} cannot read"


def runs(code: str, chip: str) -> bool:
    """Whether a chip (`sm_86`, `gfx90a:xnack-`) runs code built for an architecture."""
    if code.startswith("gfx"):
        (target, *modes), (name, *chip_modes) = code.split(":"), chip.split(":")
        covered = name == target or name.startswith(_GENERIC.get(target, ()))
        return covered and set(modes) <= set(chip_modes)
    if not chip.startswith("sm_"):
        return False
    kind, _, number = code.partition("_")
    built, present = int(number.rstrip("af")), int(chip[3:])
    if number.endswith("a"):
        return present == built
    if kind == "sm" and present in _TEGRA:
        return present == built
    if kind == "sm" or number.endswith("f"):
        return present // 10 == built // 10 and present >= built
    return present >= built


def _limit(limits: Table, name: str) -> int | None:
    """A limit's value. Of one with several dimensions, `name[1]` is one and `name` the least."""
    name, _, dimension = name.rstrip("]").partition("[")
    value = limits.get(name)
    values = [] if value is None else [value] if isinstance(value, int) else value
    if dimension:
        values = values[int(dimension) :][:1]
    least: int | None = min(values, default=None)
    return least


def version(text: str | None) -> list[int]:
    """A dotted version as three numbers."""
    return [int(part) for part in f"{text or 0}.0.0".split(".")[:3]]


def _either(sizes: Sequence[int]) -> str:
    return " or ".join(map(str, sizes))
