"""Where PyInstaller finds this release's hook, through an entry point of the core wheel."""

from __future__ import annotations

import os


def hook_directories() -> list[str]:
    from importlib.metadata import distribution

    from .manifest import MANIFEST

    directories = [os.path.join(os.path.dirname(__file__), "hooks")]
    for entry in distribution(MANIFEST["name"]).entry_points:
        if entry.name == f"hook-dirs-{MANIFEST['folder']}":  # the project's own hooks
            directories += entry.load()()
    return directories


def collect() -> tuple[list[tuple[str, str]], list[str]]:
    """The files that a frozen app needs, each with its directory there, and the modules."""
    from importlib.metadata import PackageNotFoundError, files

    from .manifest import MANIFEST

    data, modules = [], []
    names = [MANIFEST["name"], *(backend["distribution"] for backend in MANIFEST["backends"])]
    for name in names:
        try:
            installed = files(name) or []
        except PackageNotFoundError:
            continue
        for path in installed:
            top = path.parts[0]
            if top == ".." or top.endswith(".dist-info") or path.suffix == ".pyc":
                continue
            # The package's own Python is found by following imports. The loader's is needed as
            # files too, and no analysis sees what is chosen at run time.
            if path.suffix != ".py" or top.startswith("_wheelset_"):
                data.append((str(path.locate()), str(path.parent)))
            if path.suffix == ".py" and top == MANIFEST["folder"]:
                parts = path.with_suffix("").parts
                if parts[-1] != "pyinstaller" and not {
                    "variants",
                    "project",
                    "frozen",
                    "hooks",
                }.intersection(parts):
                    modules.append(".".join(part for part in parts if part != "__init__"))
    return data, modules
