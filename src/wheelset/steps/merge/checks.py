"""The check that ships in the core wheel: the project's with what it imports, or a preset's."""

import ast
import posixpath
from collections.abc import Collection
from pathlib import Path

from wheelset.formats import binaries
from wheelset.planning.catalogue.presets import Preset
from wheelset.steps.merge.builds import Build
from wheelset.system import resources
from wheelset.system.errors import UsageError

NAME = "check.py"


def with_siblings(
    check: Path, publishable: Collection[Path], installed: Collection[str] = ()
) -> dict[str, Path]:
    """The check and each publishable file beside it that it imports, directly or not.

    `installed` are the wheel's top-level names, whose source may lie there too.
    """
    if check.resolve() not in publishable:
        raise UsageError(
            f"{check} ships in the wheel, as the self-test of its GPU backends, but git ignores "
            "it or it lies outside the source. Commit it, or list it in `include`."
        )
    found, home = {NAME: check}, check.parent
    pending = [check]
    for path in pending:
        for parts in (name.split(".") for name in _imports(path, home)):
            if parts[0] in installed:
                continue
            stems = ["/".join(parts[:count]) for count in range(1, len(parts) + 1)]
            for relative in (f"{stem}{end}" for stem in stems for end in (".py", "/__init__.py")):
                if relative not in found and (home / relative).resolve() in publishable:
                    found[relative] = home / relative
                    pending.append(home / relative)
    return found


def _imports(path: Path, home: Path) -> list[str]:
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"{path} is not valid Python: {error}") from None
    names: list[str] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = path.relative_to(home).parts[: -node.level] if node.level else ()
            base = [*package, *filter(None, [node.module])]
            names += [".".join([*base, alias.name]) for alias in node.names]
    return names


def of_preset(preset: Preset, baseline: Build, package: str, loader: str) -> bytes | None:
    """The preset's check for this wheel. None if the wheel does not export what that calls."""
    if preset.check is None:
        return None
    libraries: list[str] = []
    exported: set[str] = set()
    # CMake may install a second copy outside the package, which the package never loads.
    for name in sorted(baseline.binaries, key=baseline.in_package, reverse=True):
        if name not in baseline.symlinks:
            path, binary = baseline.paths[name], baseline.binaries[name]
            own = binaries.interface(path, binary).exports.intersection(preset.check_symbols)
            if own - exported:
                libraries.append(name)
                exported |= own
    if not exported.issuperset(preset.check_symbols):
        return None
    # Those that link to the others come first, so that all are loaded as the package loads them.
    libraries.sort(key=lambda name: (-len(baseline.needs(name)), posixpath.basename(name)))
    text = (resources.BUILD_INPUTS / "checks" / preset.check).read_text(encoding="utf-8")
    settings = f"PACKAGE, LOADER, LIBRARIES = {(package, loader, libraries)!r}"
    return text.replace('PACKAGE, LOADER, LIBRARIES = "", "", []', settings).encode()
