"""Stands in front of the project's repair tool in a cibuildwheel build: `repair TOOL ARGUMENT...`.

It prepares the wheel and adds wheelset's arguments, whatever else the project's command does.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from . import container, macho_rpaths, prepare, rpaths


def main() -> int:
    tool, *arguments = sys.argv[1:]
    request = json.loads(os.environ[container.REQUEST])
    excluded, build = request["excluded"], Path(request["compilers"]["directory"], "requirements")
    wheels = [Path(word) for word in arguments if word.endswith(".whl")]
    environment = dict(os.environ)
    if Path(tool).stem == "delocate-wheel":
        for wheel in wheels:
            macho_rpaths.fix(wheel)
        arguments += rpaths.delocate_arguments(excluded)
    elif "repair" in arguments and Path(tool).stem == "delvewheel":
        arguments += rpaths.delvewheel_arguments(excluded, arguments)
    elif "repair" in arguments:
        patchelf, state = shutil.which("patchelf") or "patchelf", prepare.shared_state(os.environ)
        removed = [path for wheel in wheels for path in rpaths.fix(wheel, patchelf, state, build)]
        environment = rpaths.library_path(removed, environment)
        arguments += rpaths.auditwheel_arguments(excluded)
    return subprocess.call([tool, *arguments], env=environment)
