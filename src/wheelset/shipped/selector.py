"""The build backend of `NAME-auto`: hands the installer a wheel that requires the right backend.

This file and the loader are copied into that sdist. They run on users' machines, on Python 3.9
and with the standard library alone.

SPDX-License-Identifier: MIT
"""

from __future__ import annotations

import json
import os
import shutil
import sys
from pathlib import Path

_HERE = Path(__file__).resolve().parent


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    try:
        answer = _pick()
    except Exception as error:  # The package works without a backend, so the install goes on.
        print(f"no GPU backend was picked: {error}", file=sys.stderr)
        answer = "none"
    (wheel,) = (_HERE / "answers" / answer).iterdir()
    shutil.copyfile(wheel, Path(wheel_directory, wheel.name))
    return wheel.name


def _pick() -> str:
    from .loader import cpu
    from .loader.gpu import api_table, probe, rules

    machines = json.loads((_HERE / "backends.json").read_bytes())
    backends = machines.get(f"{cpu.system()}-{cpu.architecture()}", [])
    names = [backend[key] for backend in backends for key in ("group", "name")]
    forced = rules.requested(os.environ.get("WHEELSET_GPU", ""), names)
    if forced:  # No probe: an image is often built away from its GPU.
        return forced if forced in names else "none"

    wanted = [backend for backend in backends if backend["install"] == "auto"]
    reports = probe.machine(sorted({api_table.api_of(backend["name"]) for backend in wanted}))
    usable, reasons = rules.rank(wanted, reports)
    for name, reason in reasons.items():
        print(f"passed over {name}: {reason}", file=sys.stderr)
    return next(iter(usable), "none")
