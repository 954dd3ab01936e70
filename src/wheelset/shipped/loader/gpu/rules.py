"""Which devices meet a backend's requirements, and how they rank. Pure, so it can be replayed.

A *report* is one API's part of a machine profile: `{"devices": [...]}` or `{"error": reason}`.
"""

from __future__ import annotations

from ..cpu import unmet
from . import api_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..types import Any, Mapping, Sequence

    Table = Mapping[str, Any]

KINDS = ("discrete", "integrated", "virtual", "other", "cpu")

# Tegra chips run no cubin but their own.
_TEGRA = (53, 62, 72, 87, 101)


def requested(value: str, backends: Sequence[Table], apis: Table) -> str:
    """What a value of WHEELSET_GPU asks for: a backend, `none`, or "" for the best."""
    name = value.strip().lower()
    known = [*(backend[key] for backend in backends for key in ("group", "name")), *apis, "none"]
    if name not in ("", "auto", *known) and api_of(name) not in apis:
        names = ", ".join(dict.fromkeys(known))
        raise unmet(f"WHEELSET_GPU={value} is not a GPU backend; the values are {names}")
    return "" if name == "auto" else name


def allows(forced: str, backend: Table) -> bool:
    return forced in ("", backend["name"], backend.get("group"))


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
        if not allows(forced, backend):
            reasons[name] = f"WHEELSET_GPU={forced}"
            continue
        report = reports.get(api_of(name), {"error": "no driver is installed"})
        devices, refusals = [], []
        for device in report.get("devices", ()):
            lacks = shortfalls(backend.get("requires", {}), device)
            if device["kind"] == "cpu" and not forced:
                lacks.append(f"runs on the CPU, so it is used only with WHEELSET_GPU={name}")
            if lacks:
                refusals.append(f"{device['name']} {' and '.join(lacks)}")
            else:
                devices.append(device)
        if devices:
            usable[name] = sorted(devices, key=_place)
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
    return not report.get("error", "no device").startswith(("no device", "no driver", "no probe"))


def _ptx_gap(built: list[str], chip: str) -> int:
    """0 if there is machine code for the chip, and otherwise more the older the PTX is."""
    matches = [code for code in built if runs(code, chip)]
    if not matches or not all(code.startswith("compute_") for code in matches):
        return 0
    return 1 + int(chip[3:]) - max(int(code[8:].rstrip("af")) for code in matches)


def _kind(device: Table) -> int:
    return KINDS.index(device["kind"] if device["kind"] in KINDS else "other")


def _place(device: Table) -> tuple[int, int, int]:
    """Memory is rounded, as cards of one model differ a little, and should keep the API's order."""
    return _kind(device), -round(device.get("memory", 0) / 2**30), device["index"]


def shortfalls(requires: Table, device: Table) -> list[str]:
    """Each way in which a device misses the requirements, as a phrase that follows its name."""
    found = [device["error"]] if "error" in device else []
    found += requires.get("objections", ())  # from `dependency.narrow`
    for key, what in (("driver", "a driver for version"), ("api", "API version")):
        if version(device.get(key)) < version(requires.get(key)):
            found.append(f"has {what} {device.get(key) or 'unknown'}, not {requires[key]} or newer")
    built, chip = requires.get("architectures", ()), device.get("architecture") or "unknown"
    driver, toolkit = device.get("driver"), requires.get("toolkit")
    if built and not any(runs(code, chip) for code in built):
        found.append(f"is {chip}, but the code is for {', '.join(built)}")
    elif _ptx_gap(built, chip) and version(driver) < version(toolkit):
        found.append(f"needs PTX of CUDA {toolkit}, which a driver for {driver} cannot read")
    for key in ("features", "extensions"):
        if lacking := [name for name in requires.get(key, ()) if name not in device.get(key, ())]:
            found.append(f"lacks {', '.join(lacking)}")
    sizes, wanted = device.get("subgroup_sizes", ()), requires.get("subgroup-sizes")
    if wanted and not set(sizes) & set(wanted):
        has, needs = (" or ".join(map(str, each)) for each in (sizes, wanted))
        found.append(f"has subgroups of {has or 'unknown size'}, not {needs}")
    for name, least in requires.get("limits", {}).items():
        if not (values := _limit(device.get("limits", {}), name)):
            found.append(f"does not report {name}")
        elif min(values) < least:
            found.append(f"has {name} of {min(values)}, below {least}")
    if (memory := device.get("memory", 0) >> 20) < requires.get("memory", 0):
        found.append(f"has {memory} MiB of memory, below {requires['memory']}")
    return found


def runs(code: str, chip: str) -> bool:
    """Whether a chip (`sm_86`, `gfx90a:xnack-`) runs code built for an architecture."""
    if code.startswith("gfx"):
        from . import amd

        return amd.runs(code, chip)
    if not chip.startswith("sm_"):
        return False
    kind, _, number = code.partition("_")
    built, present = int(number.rstrip("af")), int(chip[3:])
    if number.endswith("a") or (kind == "sm" and present in _TEGRA):
        return present == built
    if kind == "sm" or number.endswith("f"):
        return present // 10 == built // 10 and present >= built
    return present >= built


def _limit(limits: Table, name: str) -> list[int]:
    """A limit's value in each dimension, or for `name[1]` in that one."""
    name, _, dimension = name.rstrip("]").partition("[")
    value = limits.get(name, [])
    values = [value] if isinstance(value, int) else value
    return values[int(dimension) :][:1] if dimension else values


def version(text: str | None) -> list[int]:
    """A dotted version as three numbers."""
    return [int(part) for part in f"{text or 0}.0.0".split(".")[:3]]
