"""Building on Linux for another platform, with the inputs in `build/cross/`."""

import sys
import sysconfig
from functools import cache
from pathlib import Path

from wheelset.planning import validation
from wheelset.system import host, resources
from wheelset.system.errors import UsageError

INPUTS = resources.BUILD_INPUTS / "cross"

Version = tuple[int, int]
PYTHON: Version = sys.version_info[:2]
"""The build backend runs in this Python, so the target's has the same version."""


class CrossTarget(validation.Model, frozen=True, kw_only=True):
    tag: str
    """The platform as `sysconfig` spells it."""
    conda: str
    """The platform as conda-forge spells it."""
    suffix: str
    """The end of an extension module's name."""
    sysroot: str = ""
    programs: dict[str, tuple[str, ...]]
    """The command for CC, CXX, AR and so on."""

    @property
    def commands(self) -> dict[str, tuple[str, ...]]:
        return {
            role: (program.format(here=INPUTS), *arguments)
            for role, (program, *arguments) in self.programs.items()
        }

    @property
    def extension_suffix(self) -> str:
        return self.suffix.format(python="{}{}".format(*PYTHON))


@cache
def targets() -> dict[str, CrossTarget]:
    return validation.convert(
        validation.read_toml(INPUTS / "targets.toml"), dict[str, CrossTarget], "cross"
    )


def target(platform: str) -> CrossTarget:
    """How to build for a platform here. Raises if that cannot be done."""
    advice = "build it on its own kind of machine, or with `--builder cibuildwheel`"
    if not host.platform().startswith("linux-"):
        raise UsageError(f"cross builds need Linux with glibc; for {platform}, {advice}")
    if platform not in targets():
        raise UsageError(f"there is no cross toolchain for {platform}; {advice}")
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise UsageError(f"cross builds need an ordinary CPython; for {platform}, {advice}")
    return targets()[platform]


def python_directory(platform: str, version: Version = PYTHON) -> Path:
    """Where `setup` puts a Python of another platform."""
    return host.tools_directory() / "pythons" / platform / "{}.{}".format(*version)


def installed_pythons(platform: str) -> list[Version]:
    """The versions that `setup` has installed, this Python's own first."""
    found = [(3, int(path.suffix[1:])) for path in python_directory(platform).parent.glob("3.*")]
    return sorted(found, key=lambda version: (version != PYTHON, version))


def setup_hint(platform: str) -> str:
    return f"`wheelset setup --platform {platform}` installs it"
