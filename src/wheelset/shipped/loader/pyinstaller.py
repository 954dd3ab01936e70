"""What PyInstaller must bundle. It finds this module through an entry point of the core wheel."""

import os
from importlib.metadata import Distribution, distribution

from .manifest import MANIFEST


def hook_directories() -> "list[str]":
    directories = [os.path.join(os.path.dirname(__file__), "hooks")]
    for entry in distribution(MANIFEST["name"]).entry_points:
        if entry.name == f"hook-dirs-{MANIFEST['folder']}":  # the project's own hooks
            directories += entry.load()()
    return directories


def collect(
    installed: Distribution, every_module: bool = False
) -> "tuple[list[tuple[str, str]], list[str]]":
    """A distribution's files, each with its directory in the app, and the modules to analyse."""
    data, modules = [], []
    for path in installed.files or ():
        if path.parts[0] == ".." or path.suffix == ".pyc" or path.name == "direct_url.json":
            continue
        # No analysis sees what is chosen at run time, and the loader opens it as files.
        is_ours = path.parts[0].startswith("_wheelset_")
        if is_ours or path.suffix != ".py":
            data.append((str(path.locate()), str(path.parent)))
        parts = [part for part in path.with_suffix("").parts if part != "__init__"]
        is_tool = {"__main__", "pyinstaller", "hooks", "test", "tests", "conftest"} & set(parts)
        if path.suffix == ".py" and (is_ours or every_module) and not is_tool:
            modules.append(".".join(parts))
    if dependency := MANIFEST["dependency"]:  # the loader reads its version from this directory
        own = distribution(dependency["name"]).files or ()
        data += [(str(path.locate()), str(path.parent)) for path in own if path.name == "METADATA"]
        modules.append(dependency["module"])
    return data, modules
