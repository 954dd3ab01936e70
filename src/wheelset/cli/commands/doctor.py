"""`wheelset doctor`."""

import argparse
import json
import sys
import textwrap
from pathlib import Path
from typing import Any

import msgspec

from wheelset.cli import cross_check
from wheelset.planning.catalogue import Catalogue, builtin
from wheelset.shipped.loader import cpu
from wheelset.shipped.loader.gpu import probe
from wheelset.shipped.loader.gpu.api_table import APIS
from wheelset.shipped.loader.report import describe_device

EXAMPLES = """\
examples:
  wheelset doctor
  wheelset doctor --save machine.json
  python -m PACKAGE._wheelset --machine machine.json"""

_DETAILS = {"architecture": "", "api": "API ", "driver": "driver for ", "driver_name": "driver "}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the profile as JSON")
    parser.add_argument("--save", type=Path, metavar="FILE", help="write the profile to a file")
    parser.add_argument(
        "--python",
        default=sys.executable,
        metavar="PATH",
        help="the Python whose cupy, vulkan and pyopencl check the probes (default: this one)",
    )


def run(arguments: argparse.Namespace) -> None:
    catalogue = builtin()
    machine = cpu.probe(msgspec.to_builtins(catalogue.features).get(cpu.architecture(), {}))
    apis = [name for name in APIS if machine["os"] in catalogue.backends[name].systems]
    machine["gpu"] = probe.machine(apis)
    checks = {each.api: each for each in cross_check.gather(arguments.python, machine["gpu"])}
    machine["second_opinions"] = {api: check.describe() for api, check in checks.items()}
    profile = json.dumps(machine, indent=2)
    if arguments.save:
        arguments.save.write_text(f"{profile}\n")
    if arguments.json:
        print(profile)
        return
    print(f"{machine['os']} on {machine['arch']}")
    _show_cpu(catalogue, machine)
    print("GPUs:")
    for api, report in machine["gpu"].items():
        _show_api(api, report, checks.get(api))


def _show_cpu(catalogue: Catalogue, machine: dict[str, Any]) -> None:
    present = machine["cpu"]["features"]
    print(textwrap.fill(f"CPU features: {' '.join(present)}", 100, subsequent_indent="  "))
    for level in catalogue.levels_of(machine["arch"]):
        lacking = [name for name in catalogue.level_features(level) if name not in present]
        print(f"  {level:<18}", f"lacks {', '.join(lacking)}" if lacking else "runs")


def _show_api(api: str, report: dict[str, Any], check: cross_check.CrossCheck | None) -> None:
    lines = []
    for device in report.get("devices", ()):
        details = [f"{label}{device[key]}" for key, label in _DETAILS.items() if device.get(key)]
        if device["subgroup_sizes"]:
            details.append(f"subgroups of {' or '.join(map(str, device['subgroup_sizes']))}")
        if "error" in device:
            details.append(device["error"])
        lines += [describe_device(device), f"  {', '.join(details)}"]
    found_any = bool(lines)
    if not found_any:
        lines.append(report.get("error", "no device"))
    if check and (found_any or check.disagreements):
        lines.append(f"cross-check: {check.describe()}")
    print(f"  {api:<8} " + f"\n{'':11}".join(lines))
