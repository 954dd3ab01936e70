"""Finding the name that a project is imported by, without building it."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelset.cli.init.setup_script import SetupScript
from wheelset.planning import validation
from wheelset.planning.project import Project

_NOT_THE_PACKAGE = re.compile(
    r"(^|/)(tests?|docs?|examples?|benchmarks?|scripts|tools|vendor\w*|third.?party|extern\w*"
    r"|build|deps|subprojects)/"
)
# Directories that hold packages, and are no part of their names.
_ROOTS = {"src", "source", "lib", "python", "python3", "py", "pysrc", "py_src", "bindings"}
_NAMESPACE = re.compile(r"\b(extend_path|declare_namespace)\s*\(")
_MODULE_INIT = re.compile(r"\b(?:PyInit_|(?:PYBIND11|NB|BOOST_PYTHON)_MODULE\(\s*)(\w+)")
_NATIVE = (".c", ".cc", ".cpp", ".cxx")


def distribution(project: Project) -> str:
    if "name" in project.pyproject.get("project", {}):
        return project.name
    poetry = project.pyproject.get("tool", {}).get("poetry", {})
    declared = SetupScript(project.root).listed("name", "metadata")
    return str(next(iter(declared), poetry.get("name", project.name)))


def main(project: Project, paths: list[str]) -> str | None:
    """The package that gets `_wheelset`; None for a project of programs alone.

    `paths` are the project's files, relative to its directory.
    """
    if project.config.package:
        return project.config.package
    own = _plain(distribution(project))
    paths = [path for path in paths if not _NOT_THE_PACKAGE.search(path)]
    packages = _packages(project.root, paths)
    declared = [_outermost(name, packages) for name in _declared(project)]
    found = [_dotted(project, directory, own, paths) for directory in packages]
    for names in (declared, found, _extensions(project.root, paths)):
        if valid := [name for name in names if all(map(str.isidentifier, name.split(".")))]:
            # A private extension is the helper of a package that was not declared by name.
            best = max(valid, key=lambda name: _merit(name, own))
            return max([best, *found], key=lambda name: _merit(name, own))
    is_program = any(
        re.search(r"\b(int|fn)\s+main\s*\(", _text(project.root / path))
        for path in paths
        if path.endswith((*_NATIVE, "main.rs"))
    )
    return None if is_program else own


def _plain(name: str) -> str:
    return canonicalize_name(name).replace("-", "_")


def _merit(name: str, own: str) -> tuple[bool, ...]:
    is_public = not name.startswith(("_", "test"))
    return _plain(name) == own, is_public, _plain(name) in own or own in _plain(name)


def _declared(project: Project) -> Iterator[str]:
    tools, script = project.pyproject.get("tool", {}), SetupScript(project.root)
    yield from (
        name.partition(";")[0]
        for name in project.pyproject.get("project", {}).get("import-names", [])
    )
    setuptools = tools.get("setuptools", {})
    for key in ("packages", "py-modules"):
        if isinstance(names := setuptools.get(key), list):
            yield from names
        yield from (name for name in script.listed(key.replace("-", "_")) if ":" not in name)
    yield from (each.get("name", "") for each in setuptools.get("ext-modules", []))
    yield from script.extensions()
    maturin = tools.get("maturin", {})
    cargo = project.root / maturin.get("manifest-path", "Cargo.toml")
    if "module-name" in maturin:
        yield maturin["module-name"]
    elif (
        project.build_backend == "maturin" and cargo.is_file() and maturin.get("bindings") != "bin"
    ):
        crate = validation.read_toml(cargo)
        if "lib" in crate:
            yield crate["lib"].get("name") or crate.get("package", {}).get("name", "").replace(
                "-", "_"
            )


def _packages(root: Path, paths: list[str]) -> list[str]:
    """The directories of the outermost regular packages, shallowest first."""
    directories = {
        posixpath.dirname(path)
        for path in paths
        if posixpath.basename(path).startswith("__init__.py")
        and not _NAMESPACE.search(_text(root / path))
    } - {""}
    outermost = (
        f for f in directories if not any(f.startswith(f"{other}/") for other in directories)
    )
    return sorted(outermost, key=lambda directory: (directory.count("/"), directory))


def _outermost(name: str, packages: list[str]) -> str:
    """The regular package that holds a module, or else the module."""
    parts = name.replace("/", ".").split(".")
    for count in range(1, len(parts)):
        if any(f"/{directory}".endswith("/" + "/".join(parts[:count])) for directory in packages):
            return ".".join(parts[:count])
    return ".".join(parts)


def _dotted(project: Project, directory: str, own: str, paths: list[str]) -> str:
    """A package's name, with the namespaces above it. Only the project's use of it can tell."""
    parts = directory.split("/")
    while parts[1:] and (parts[0] in _ROOTS or not parts[0].isidentifier()):
        del parts[0]
    longer = [".".join(parts[start:]) for start in range(len(parts) - 1)]
    if not longer:
        return parts[0]
    texts = [_text(path) for path in project.root.glob("README*")]
    texts += [
        _text(project.root / p) for p in paths if p.startswith(directory) and p.endswith(".py")
    ]
    for name in longer:
        is_imported = re.compile(rf"\b(from|import) {re.escape(name)}\b")
        if _plain(name) == own or any(map(is_imported.search, texts)):
            return name
    return longer[0] if directory.startswith("src/") and _plain(parts[-1]) != own else parts[-1]


def _extensions(root: Path, paths: list[str]) -> list[str]:
    sources = (_text(root / path) for path in paths if path.endswith(_NATIVE))
    found = [name for text in sources for name in _MODULE_INIT.findall(text)]
    return found + [posixpath.basename(path)[:-4] for path in paths if path.endswith(".pyx")]


def _text(path: Path) -> str:
    return path.read_text("utf-8", "replace") if path.is_file() else ""
