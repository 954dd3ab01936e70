"""Large packages that few commands need. They are fetched from PyPI on first use."""

import importlib.util
import logging
import sys
import sysconfig
import tempfile
from pathlib import Path

from wheelset.system import files, host, process
from wheelset.system.environments import clean_variables
from wheelset.system.errors import BuildError

log = logging.getLogger(__name__)

# Each has one wheel for all Pythons, and no dependency.
_UV = "uv>=0.14,<0.15"
_RATTLER = "py-rattler==0.30.*"


def uv() -> Path:
    """The uv program: that of wheelset's own environment, if it has one."""
    if importlib.util.find_spec("uv"):
        return Path(importlib.import_module("uv").find_uv_bin())
    return _fetched(_UV) / "bin" / ("uv.exe" if sys.platform == "win32" else "uv")


def provide_rattler() -> None:
    """Make `import rattler` work."""
    if not importlib.util.find_spec("rattler"):
        sys.path.append(str(_fetched(_RATTLER)))


def _fetched(requirement: str) -> Path:
    parent = host.tools_directory() / "packages"
    target = parent / files.digest([requirement, host.platform(), sysconfig.get_platform()])[:12]
    if target.is_dir():
        return target
    log.info("fetching %s", requirement)
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as partial:
        command = [sys.executable, "-m", "pip", "install", "--only-binary=:all:", "--no-deps"]
        command += ["--disable-pip-version-check", "--no-input", f"--target={partial}/site"]
        result = process.run([*command, requirement], env=clean_variables(), check=False)
        if result.returncode:
            raise BuildError(
                f"cannot fetch {requirement}; install it beside wheelset\n{result.tail(3)}"
            )
        try:
            Path(partial, "site").rename(target)
        except OSError:
            if not target.is_dir():  # else another run was faster
                raise
    return target
