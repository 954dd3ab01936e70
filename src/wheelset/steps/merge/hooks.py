"""Making every way into a package start the loader."""

import io
import posixpath
import tokenize
from dataclasses import dataclass

from wheelset.planning import validation
from wheelset.steps.merge.builds import Build, is_importable
from wheelset.system.errors import BuildError, UsageError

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
    def source_file(self) -> str:
        """The Python file that it is, or that stands in for it."""
        return f"{self.module.replace('.', '/')}{'/__init__' if self.is_package else ''}.py"


def entries(build: Build) -> list[Entry]:
    found: dict[str, Entry] = {}
    # As Python does, prefer a package to a module, and an extension to a source file.
    for name in filter(is_importable, build.paths):
        if module := build.module_name(name):
            rivals = [Entry(module, name), *([found[module]] if module in found else [])]
            found[module] = max(rivals, key=lambda entry: (entry.is_package, not entry.is_source))

    def is_enclosed(module: str) -> bool:
        parent = module.rpartition(".")[0]
        return bool(parent) and (parent in found or is_enclosed(parent))

    outermost = [entry for module, entry in sorted(found.items()) if not is_enclosed(module)]
    # Beside real packages, Python files in plain folders are scripts or data, unless the folder
    # is a namespace that holds native code too.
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


def main_entry(found: list[Entry], configured: str | None, project: str, build: Build) -> Entry:
    """The one that gets `_wheelset`."""
    by_module = {entry.module: entry for entry in found}
    if not found:
        raise UsageError("the wheel has nothing to import, so there is no place for the loader")
    if configured is None:

        def merit(entry: Entry) -> tuple[bool, ...]:
            folder = f"{entry.module.replace('.', '/')}/"
            return (
                entry.module.replace(".", "_").lower() == project,
                not entry.module.startswith(("_", "test", "example")),
                any(name.startswith(folder) for name in build.binaries),
                entry.is_package,
            )

        return max(found, key=merit)
    if configured not in by_module:
        raise UsageError(
            f"tool.wheelset.package: {validation.unknown('package', configured, by_module)}"
        )
    return by_module[configured]


def hooked(entry: Entry, source: bytes, loader: str, is_main: bool) -> bytes:
    """A module's source, with one line more after its docstring and `__future__` imports."""
    line = f"import {loader}.active; "
    if is_main and not entry.is_package:
        line += f"__path__ = [{loader}.__path__[0] + '/public']; "
    line += f"del {loader}  # {_NOTE}\n"
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(source).readline)
        lines = io.StringIO(source.decode(encoding), newline=None).readlines()
        at = _first_statement(lines)
    except (SyntaxError, UnicodeDecodeError, tokenize.TokenError) as error:
        raise BuildError(f"{entry.file} is not valid Python: {error}") from None
    before = "".join(lines[:at])
    if before and not before.endswith("\n"):
        before += "\n"
    return "".join([before, line, *lines[at:]]).encode(encoding)


def _first_statement(lines: list[str]) -> int:
    """Read only as far as needed: the rest may be syntax that is newer than this Python."""
    statement: list[tokenize.TokenInfo] = []
    is_first = True
    for token in tokenize.generate_tokens(iter(lines).__next__):
        if token.type == tokenize.NEWLINE:
            words = [each for each in statement if each.string not in "()"]
            is_docstring = is_first and all(each.type == tokenize.STRING for each in words)
            is_future = [each.string for each in words[:2]] == ["from", "__future__"]
            if statement and not is_docstring and not is_future:
                return statement[0].start[0] - 1
            statement, is_first = [], is_first and not statement
        elif token.type not in (tokenize.COMMENT, tokenize.NL):
            statement.append(token)
    return len(lines)


def stand_in(loader: str) -> bytes:
    """The Python file for an extension module that has no `__init__.py` above it to hook."""
    return (
        f"# {_NOTE}\nimport {loader}.active\n\n{loader}.active.import_module(__name__)\n".encode()
    )


def public_module(loader: str) -> bytes:
    """`PACKAGE._wheelset`."""
    return f'''\
"""Which build of this package runs here. Added by wheelset; run it with `python -m`."""

from {loader}.api import *
from {loader}.api import __all__ as __all__

if __name__ == "__main__":
    from {loader}.command import main

    main()
'''.encode()
