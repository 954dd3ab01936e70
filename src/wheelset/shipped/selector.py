"""The build backend of `NAME-auto`: hands the installer a wheel that requires the right backend.

This file and the loader are copied into that sdist. They run on users' machines, on Python 3.9
and with the standard library alone.

SPDX-License-Identifier: MIT
"""

from __future__ import annotations

import argparse
import json
import os
import re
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
    forced = rules.requested(os.environ.get("WHEELSET_GPU", ""), backends, api_table.APIS)
    if forced:  # No probe: an image is often built away from its GPU.
        return forced if forced in names else "none"

    wanted = [backend for backend in backends if backend["install"] == "auto"]
    wanted = [backend for backend in wanted if _is_obtainable(backend["distribution"])]
    reports = probe.machine(sorted({api_table.api_of(backend["name"]) for backend in wanted}))
    usable, reasons = rules.rank(wanted, reports)
    for name, reason in reasons.items():
        print(f"passed over {name}: {reason}", file=sys.stderr)
    return next(iter(usable), "none")


def _is_obtainable(distribution: str) -> bool:
    """False if the installer is limited to hashed requirements or directories that lack it.

    Those may come from a machine without a GPU, and asking for more would fail the whole install.
    """
    installer = Path(f"/proc/{os.getppid()}")  # only Linux shows another process's arguments
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-r", "--requirement", "--requirements", action="append", default=[])
    parser.add_argument("-f", "--find-links", action="append", default=[])
    parser.add_argument("--no-index", action="store_true", default="PIP_NO_INDEX" in os.environ)
    try:
        words = os.fsdecode((installer / "cmdline").read_bytes()).split("\0")
        paths = parser.parse_known_args(words)[0].requirement
        for path in paths + (words[words.index("sync") + 1 :] if "sync" in words else []):
            if (installer / "cwd" / path).is_file():
                text = (installer / "cwd" / path).read_text(errors="replace")
                words += re.sub("#.*", "", text).split()
        options = parser.parse_known_args(words)[0]
        if any(word.startswith("--hash") for word in words):
            offered = words
        elif options.no_index:
            links = options.find_links + os.environ.get("PIP_FIND_LINKS", "").split()
            offered = [name for link in links for name in os.listdir(installer / "cwd" / link)]
        else:
            return True
    except (OSError, argparse.ArgumentError):
        return True
    pattern = re.compile(distribution.replace("-", "[-_.]") + r"(==|-[\d.]+[^-]*-.*-.*-)", re.I)
    return any(map(pattern.match, offered))
