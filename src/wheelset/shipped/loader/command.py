"""`python -m PACKAGE._wheelset`."""

from __future__ import annotations

import argparse
import json
import os
from typing import Any

from . import active
from .cpu import choose_cpu
from .manifest import MANIFEST
from .report import describe


def main() -> None:
    parser = argparse.ArgumentParser(
        prog=f"python -m {MANIFEST['package']}._wheelset",
        description=f"Show which build of {MANIFEST['name']} runs here, and why.",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--machine", metavar="FILE", help="choose for a profile from `wheelset doctor --json`"
    )
    arguments = parser.parse_args()
    explanation = active.explain()
    if arguments.machine:
        try:
            explanation.update(_replay(arguments.machine))
        except (OSError, ValueError, ImportError) as error:
            parser.error(f"{arguments.machine}: {error}")
        except (LookupError, TypeError, AttributeError, RecursionError) as error:
            parser.error(f"{arguments.machine} is not a machine profile ({error!r})")
    print(json.dumps(explanation, indent=2) if arguments.json else describe(explanation))


def _replay(path: str) -> dict[str, Any]:
    with open(path, "rb") as file:
        machine = json.load(file)
    features = machine["cpu"]["features"]
    if type(machine["format"]) is not int or not isinstance(features, list):
        raise TypeError("`format` must be a number, and `cpu.features` a list")
    if machine["format"] != 1:
        raise ValueError(f"profile format {machine['format']} is newer than this release")
    if machine["arch"] != MANIFEST["arch"]:
        raise ValueError(f"the machine is {machine['arch']}, but this wheel is {MANIFEST['arch']}")
    cpu = choose_cpu(MANIFEST, machine, os.environ.get("WHEELSET_CPU", ""))
    if not MANIFEST.get("backends"):
        return {"cpu": cpu}
    from .gpu.selection import replay

    return {"cpu": cpu, "gpu": replay(MANIFEST, machine.get("gpu", {}), cpu["features"])}
