"""`python -m PACKAGE._wheelset`."""

import argparse
import json
import os
import signal

from . import active, cpu
from .manifest import MANIFEST
from .report import describe


def main() -> None:
    parser = argparse.ArgumentParser(
        prog=f"python -m {active.PACKAGE}._wheelset",
        description=f"Show which build of {MANIFEST['name']} runs here, and why.",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--machine", metavar="FILE", help="choose for `wheelset doctor`'s profile")
    arguments = parser.parse_args()
    explanation = active.explain()
    try:
        explanation.update(_replay(arguments.machine) if arguments.machine else {})
    except (OSError, ValueError, ImportError) as error:
        parser.error(f"{arguments.machine}: {error}")
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        parser.error(f"{arguments.machine} is not a machine profile ({error!r})")
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # `| head` is no error
    print(json.dumps(explanation, indent=2) if arguments.json else describe(explanation))


def _replay(path: str) -> "dict[str, object]":
    with open(path, "rb") as file:
        machine = json.load(file)
    if type(machine["format"]) is not int or not isinstance(machine["cpu"]["features"], list):
        raise TypeError("`format` must be a number, and `cpu.features` a list")
    if machine["format"] != 1:
        raise ValueError(f"profile format {machine['format']} is newer than this release")
    if machine["arch"] != MANIFEST["arch"]:
        raise ValueError(f"the machine is {machine['arch']}, but this wheel is {MANIFEST['arch']}")
    requested = os.environ.get("WHEELSET_CPU", "").strip()
    if requested.lower() == "off":
        return {}
    choice = cpu.choose(MANIFEST, machine["cpu"], requested)
    if not MANIFEST["backends"]:
        return {"cpu": choice}
    from .gpu.selection import Selection

    gpu = Selection(MANIFEST).replay(machine.get("gpu", {}), choice["features"])
    return {"cpu": choice, "gpu": gpu}
