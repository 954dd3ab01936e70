"""Making every way into a package start the loader."""

import io
import posixpath
import re
import tokenize
from dataclasses import dataclass

from wheelset.planning import validation
from wheelset.steps.merge.builds import Build, is_importable
from wheelset.system.errors import BuildError, UsageError

_NAMESPACE = re.compile(rb"\b(extend_path|declare_namespace)\s*\(")
_NOTE = "Added by wheelset: picks the best build of this package for this machine."


@dataclass(frozen=True)
class Entry:
    """A module that no regular package encloses, and so can be the first to be imported."""

    module: str
    file: str

    @property
    def is_package(self) -> bool:
        return posixpath.basename(self.file).startswith("__init__.")

    @property
    def is_source(self) -> bool:
        return self.file.endswith(".py")

    @property
    def stand_in(self) -> str:
        """The file that stands in for it. A package outranks an extension of the same name."""
        return f"{self.module.replace('.', '/')}/__init__.py"


def entries(build: Build) -> list[Entry]:
    found: dict[str, Entry] = {}
    # As Python does, prefer a package to a module, and an extension to a source file.
    for name in filter(is_importable, build.paths):
        if module := build.module_name(name):
            rivals = [Entry(module, name), *([found[module]] if module in found else [])]
            found[module] = max(rivals, key=lambda entry: (entry.is_package, not entry.is_source))

    def encloses(module: str) -> bool:
        """A pkgutil-style namespace does not: other distributions overwrite its `__init__.py`."""
        entry = found.get(module)
        if entry is None or not entry.is_source:
            return entry is not None
        return not _NAMESPACE.search(build.paths[entry.file].read_bytes())

    def is_enclosed(module: str) -> bool:
        parent = module.rpartition(".")[0]
        return bool(parent) and (encloses(parent) or is_enclosed(parent))

    outermost = [entry for module, entry in sorted(found.items()) if not is_enclosed(module)]
    # Beside real packages, Python files in plain directories are scripts or data, unless the
    # directory is a namespace that holds native code too.
    native = {name.partition("/")[0] for name in build.binaries} - {"bin", "lib", "lib64"}
    has_package = any(entry.is_package for entry in outermost)
    return [
        entry
        for entry in outermost
        if entry.is_package
        or not has_package
        or "." not in entry.module
        or entry.file.partition("/")[0] in native
    ]


def main_entry(
    found: list[Entry], configured: str | None, project: str, build: Build
) -> Entry | None:
    """The one that gets `_wheelset`. A wheel of programs alone has none."""
    by_module = {entry.module: entry for entry in found}
    if not found and build.programs:
        return None
    if not found:
        raise UsageError("the wheel has nothing to import, so there is no place for the loader")
    if configured is None:

        def merit(entry: Entry) -> tuple[bool, ...]:
            directory = f"{entry.module.replace('.', '/')}/"
            return (
                entry.module.replace(".", "_").lower() == project,
                not entry.module.startswith(("_", "test", "example")),
                any(name.startswith(directory) for name in build.binaries),
                entry.is_package,
            )

        return max(found, key=merit)
    if configured not in by_module:
        raise UsageError(
            f"tool.wheelset.package: {validation.unknown('package', configured, by_module)}"
        )
    return by_module[configured]


def hooked(entry: Entry, source: bytes, loader: str) -> bytes:
    """A module's source, which starts the loader after its docstring and `__future__` imports."""
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(source).readline)
        lines = io.StringIO(source.decode(encoding), newline=None).readlines()
        row, column = _first_statement(lines)
    except (SyntaxError, UnicodeDecodeError, tokenize.TokenError) as error:
        raise BuildError(f"{entry.file} is not valid Python: {error}") from None
    text = "".join(lines)
    at = sum(map(len, lines[:row])) + max(column, 0)
    before = text[:at].rstrip(" \t\f\\\n").removesuffix(";") if column >= 0 else text[:at]
    if before and not before.endswith("\n"):
        before += "\n"
    hook = f"{_start(entry, loader)}else:\n    {loader}.enter(globals())\n    del {loader}\n"
    return f"{before}{hook}{text[at:]}".encode(encoding)


def _start(entry: Entry, loader: str) -> str:
    """Import the loader. Freezers follow the first form; the second finds it when vendored.

    Nothing but a request that cannot be met may stop the package.
    """
    return f"""\
try:  # {_NOTE}
    if __name__ in ({entry.module!r}, "__main__"):
        import {loader}.active as {loader}
    else:  # pragma: no cover
        {loader} = __name__.rpartition({entry.module!r})[0] + "{loader}.active"
        {loader} = __import__({loader}, fromlist=["enter"])
except Exception as {loader}:  # pragma: no cover
    if getattr({loader}, "requested", False):
        raise
"""


def _first_statement(lines: list[str]) -> tuple[int, int]:
    """Its row, and its column if it follows a semicolon or else -1.

    The rest is not read, as it may be newer syntax than this Python's.
    """
    statement: list[tokenize.TokenInfo] = []
    is_first, follows_semicolon = True, False
    for token in tokenize.generate_tokens(iter(lines).__next__):
        if token.type == tokenize.NEWLINE or token.exact_type == tokenize.SEMI:
            words = [each for each in statement if each.string not in "()"]
            is_docstring = is_first and all(each.type == tokenize.STRING for each in words)
            is_future = [each.string for each in words[:2]] == ["from", "__future__"]
            if statement and not is_docstring and not is_future:
                row, column = statement[0].start
                return row - 1, column if follows_semicolon else -1
            statement, is_first = [], is_first and not statement
            follows_semicolon = token.type != tokenize.NEWLINE
        elif token.type not in (tokenize.COMMENT, tokenize.NL):
            statement.append(token)
    return len(lines), -1


def stand_in(entry: Entry, loader: str, baseline: str, frozen: str) -> bytes:
    """The Python file for an extension module that has no `__init__.py` above it to hook.

    `baseline` is the path of the baseline's copy. `frozen` names another copy as a module, for
    freezers that take only what they see imported.
    """
    way = posixpath.relpath(f"/{baseline}", posixpath.dirname(f"/{entry.stand_in}"))
    return f"""\
{_start(entry, loader)}    {loader}_failed = True
else:
    {loader}_failed = not {loader}.replace(globals(), {entry.file!r})

if {loader}_failed:  # pragma: no cover
    import importlib.machinery
    import importlib.util
    import os
    import sys

    path = os.path.normpath(os.path.join(os.path.dirname(__file__), {way!r}))
    if not os.path.isfile(path):
        path = importlib.util.find_spec({frozen!r}).origin
    if path is None:
        import {frozen}
    spec = importlib.util.spec_from_file_location(
        __name__,
        path,
        loader=importlib.machinery.ExtensionFileLoader(__name__, path),
        submodule_search_locations={"__path__" if entry.is_package else None},
    )
    sys.modules[__name__] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[__name__])
""".encode()


def public_stub(loader: str) -> bytes:
    """What type checkers see of `PACKAGE._wheelset`, which the loader serves."""
    return f"from {loader}.api import *\nfrom {loader}.api import __all__ as __all__\n".encode()
