"""What PyInstaller must bundle for the installed backends."""

from importlib.metadata import PackageNotFoundError, distribution

from packaging.requirements import Requirement  # PyInstaller depends on it
from packaging.utils import canonicalize_name

from .. import pyinstaller
from ..manifest import MANIFEST


def collect() -> tuple[list[tuple[str, str]], list[str]]:
    """The core, the backends and all that they depend on.

    Packages import a backend's modules, and its runtime, by a name that is known only at run time.
    """
    core = canonicalize_name(MANIFEST["name"])
    names = [canonicalize_name(backend["distribution"]) for backend in MANIFEST["backends"]]
    data, modules = [], []
    for name in names:
        try:
            installed = distribution(name)
        except PackageNotFoundError:
            continue
        own_data, own_modules = pyinstaller.collect(installed, every_module=True)
        data += own_data
        modules += own_modules
        for needed in map(Requirement, installed.requires or () if name != core else ()):
            applies = not needed.marker or needed.marker.evaluate({"extra": ""})
            if applies and canonicalize_name(needed.name) not in names:
                names.append(canonicalize_name(needed.name))
    return (data, modules) if core in names else pyinstaller.collect(distribution(core))
