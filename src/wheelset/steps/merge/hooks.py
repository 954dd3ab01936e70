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
_START = "try: {start}\nexcept ModuleNotFoundError: pass"
# Python puts a package into `sys.modules` before it runs `__init__.py`, and from then on another
# thread loads the package's modules without waiting (before 3.15). This makes that thread start the
# loader first. It may import nothing before it is in place, since reading a file lets the other
# thread go ahead. A finder would not do, as it would wait while it holds the global import lock.
_GUARDED_START = """\
def start():
 try: {start}
 except ModuleNotFoundError: pass
def wait(loader, name):
 if name == 'create_module' and loader.name.startswith(module['__name__'] + '.'): start()
 return object.__getattribute__(loader, name)
try:
 [base] = [each for each in type(module['__loader__']).__mro__ if each.__name__ == 'FileLoader']
 base.__getattribute__ = wait
except Exception: base = object
try: start()
finally:
 if base.__getattribute__ is wait: del base.__getattribute__"""
_COMPOUND = ("@", "async", "class", "def", "for", "if", "match", "try", "while", "with")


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
    """A module's source, which starts the loader after its docstring and `__future__` imports.

    The call shares a line with the module's own code where it can, so that no line number changes.
    """
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(source).readline)
        lines = io.StringIO(source.decode(encoding), newline=None).readlines()
        header_end, first = _opening(lines)
    except (SyntaxError, UnicodeDecodeError, tokenize.TokenError) as error:
        raise BuildError(f"{entry.file} is not valid Python: {error}") from None
    call = _call(entry, loader)
    if lines and not lines[-1].endswith("\n"):
        lines[-1] += "\n"
    if header_end:
        row, column = header_end[0] - 1, header_end[1]
        lines[row] = f"{lines[row][:column]}; {call}{lines[row][column:]}"
    elif first and first.string not in _COMPOUND:
        lines[first.start[0] - 1] = f"{call}; {lines[first.start[0] - 1]}"
    else:
        row = first.start[0] - 1 if first else len(lines)
        blank = next((number for number in range(row) if not lines[number].strip()), None)
        lines[slice(row, row) if blank is None else slice(blank, blank + 1)] = [f"{call}\n"]
    return "".join([*lines, _explanation(loader)]).encode(encoding)


def _call(entry: Entry, loader: str) -> str:
    """One simple statement. It finds the loader in a vendored installation, and may find none."""
    name = f"(module['__name__'].rpartition('.{entry.module}')[0] + '.{loader}').lstrip('.')"
    start = f"__import__({name}, fromlist=['enter']).enter(module)"
    code = _GUARDED_START if entry.is_package else _START
    return f'exec({code.format(start=start)!r}, {{"module": globals()}})'


def _explanation(loader: str) -> str:
    return f"""
# wheelset added the `exec` above, which picks the best build for this machine. Other threads wait
# for it before they load this package's modules. It is a string, to move no line.
if not globals():  # pragma: no cover
    import {loader}.api  # never runs; freezers follow import statements
"""


def _opening(lines: list[str]) -> tuple[tuple[int, int] | None, tokenize.TokenInfo | None]:
    """Where the docstring and `__future__` imports end, and the first token after them.

    The rest is not read, as it may be newer syntax than this Python's.
    """
    statement: list[tokenize.TokenInfo] = []
    header_end = None
    for token in tokenize.generate_tokens(iter(lines).__next__):
        if token.type == tokenize.NEWLINE or token.exact_type == tokenize.SEMI:
            words = [each for each in statement if each.string not in "()"]
            is_docstring = not header_end and all(each.type == tokenize.STRING for each in words)
            is_future = [each.string for each in words[:2]] == ["from", "__future__"]
            if statement and not is_docstring and not is_future:
                return header_end, statement[0]
            statement, header_end = [], statement[-1].end if statement else header_end
        elif token.type not in (tokenize.COMMENT, tokenize.NL):
            statement.append(token)
    return header_end, None


def stand_in(entry: Entry, loader: str, baseline: str, frozen: str) -> bytes:
    """The Python file for an extension module that has no `__init__.py` above it to hook.

    `baseline` is the path of the baseline's copy, and `frozen` a module that leads freezers to it.
    """
    home = posixpath.dirname(f"/{entry.stand_in}")
    usual, stored = (posixpath.relpath(f"/{path}", home) for path in (entry.file, baseline))
    return f"""\
# Added by wheelset: picks the best build for this machine, and loads it in place of this module.
{_call(entry, loader)}


def _load_extension(stand_in, is_package={entry.is_package}):
    import os
    import sys
    from importlib.machinery import ExtensionFileLoader

    name, spec, here = __name__, __spec__, os.path.dirname(__file__)
    usual, path = (os.path.normpath(os.path.join(here, way)) for way in {(usual, stored)!r})
    if not os.path.isfile(path):  # in a frozen app
        usual = path = __import__("importlib.util").util.find_spec({frozen!r}).origin
    if path is None:  # never; freezers follow import statements
        import {frozen}, {loader}.api
    spec.origin, spec.loader = path, ExtensionFileLoader(name, path)
    if not is_package:
        spec.submodule_search_locations = None
        del stand_in["__path__"]
    del stand_in["_load_extension"]
    stand_in.update(__file__=usual, __loader__=spec.loader, __package__=spec.parent)
    if any(key[:2] != "__" and key != "_wheelset" for key in stand_in):
        return  # this is a reload, which leaves an extension module as it is

    # Whoever runs a module by hand, as LazyLoader does, keeps the object that they made.
    own = sys.modules.get(name) if is_package else sys.modules.pop(name, None)
    is_imported = spec.loader_state is None and getattr(own, "__dict__", None) is stand_in
    module = spec.loader.create_module(spec)
    given = ("__file__", "__loader__", "__package__", "__path__", "__spec__", "_wheelset")
    vars(module).update({{key: stand_in[key] for key in given if key in stand_in}})
    if is_imported:
        sys.modules[name] = module
    spec.loader.exec_module(module)
    if own is not None and not is_imported:
        sys.modules[name] = own
    stand_in.update(vars(module))  # another thread may be waiting with the stand-in in hand


_load_extension(globals())
""".encode()


def public_stub(loader: str) -> bytes:
    """What type checkers see of `PACKAGE._wheelset`, which the loader serves."""
    return f"from {loader}.api import *\nfrom {loader}.api import __all__ as __all__\n".encode()
