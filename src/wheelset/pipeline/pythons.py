"""The Pythons that a release builds for and verifies on: finding them, and fetching them."""

import logging
import os
import re

from wheelset.formats.results.build import Merged
from wheelset.shipped.loader import cpu
from wheelset.system import environments, host, on_demand, process
from wheelset.system.errors import UsageError
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)

_VERSION = re.compile(r"3\.\d+t?")


def of(workspace: Workspace) -> str | None:
    """The interpreter that the host builder builds for, if it is not wheelset's own."""
    if workspace.python is None:
        return None
    if found := _find(workspace.python):
        return found
    if _VERSION.fullmatch(workspace.python):
        raise UsageError(
            f"python{workspace.python} is not on PATH; give its path, or fetch it with "
            f"`wheelset setup --python {workspace.python}`"
        )
    raise UsageError(f"{workspace.python} is neither a version such as 3.12 nor a Python that runs")


def fetch_named(workspace: Workspace) -> None:
    """Fetch the versions that were asked for and PATH lacks."""
    for python in workspace.plan.scope.pythons:
        if _VERSION.fullmatch(python) and not _find(python):
            _fetch(python)


def fetch_for_wheels(workspace: Workspace) -> None:
    """Fetch each Python that this machine's merged wheels need and PATH lacks."""
    from wheelset.steps.verify import runtimes
    from wheelset.steps.verify.wheel_set import Wheel

    for step in workspace.plan.steps.values():
        if step.kind != "merge" or step.platform != host.platform():
            continue
        for family in workspace.results.result(step.name, Merged).families:
            wheel = Wheel.read(workspace.results.path(step.name) / family.core)
            try:
                runtimes.find(wheel, workspace.work.scratch("pythons"))
            except runtimes.Unavailable:
                tag = min(wheel.tags, key=str)
                _fetch(f"3.{tag.interpreter[3:]}{'t' * tag.abi.endswith('t')}")


def _find(python: str) -> str | None:
    found = environments.find_python(f"python{python}" if _VERSION.fullmatch(python) else python)
    return found[0] if found else None


def _fetch(version: str) -> None:
    """If this fails, verify reports the wheels as untested."""
    places = {
        "UV_PYTHON_INSTALL_DIR": str(host.tools_directory() / "interpreters"),
        "UV_PYTHON_BIN_DIR": str(host.tools_directory() / "bin"),
    }
    # In full, because on Windows for Arm uv would rather take an x64 Python.
    request = f"cpython-{version.replace('t', '+freethreaded')}-{cpu.system()}-{cpu.architecture()}"
    command = [str(on_demand.uv()), "python", "install", "--no-config", "--no-registry", request]
    result = process.run(command, env=os.environ | places, check=False)
    log.info("%s: %s", request, result.tail(1) if result.returncode else "ready")
