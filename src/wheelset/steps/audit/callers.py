"""Who uses each binary of a wheel, and whether they may test the CPU first.

Python code is searched as text, and only ever to turn a `fail` into an `undecided`, or to find
more entry points.
"""

import ast
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from wheelset.formats import binaries, wheels
from wheelset.formats.binaries import Binary, Interface
from wheelset.steps.audit.policy import Policy
from wheelset.system import files

_QUERIES = (
    *(b"cpuinfo", b"cpuid", b"cpufeature", b"cpu_feature", b"isprocessorfeaturepresent"),
    *(b"hw.optional", b"machdep.cpu", b"getauxval", b"archspec"),
)
_FEATURES = (b"avx", b"sse4", b"ssse3", b"aesni", b"aes_ni", b"clmul", b"dotprod", b"x86_64_v")
_FOREIGN_CALLS = (b"ctypes", b"ffi")
_ASKS = re.compile(r"cpu|simd|feature|cap|support|isa|arch|avx|sse", re.IGNORECASE)
"""In the name of a function or variable that may give an answer of the CPU."""
_TESTS = re.compile(r"(?:^|/)(?:tests?|testing)/")


@dataclass(frozen=True, kw_only=True)
class Callers:
    used_exports: frozenset[str] | None = None
    """The only exports that anything calls; None if users may call any."""
    loader_may_test: bool = False
    """Whether other code may test the CPU before it loads the file."""
    caller_may_test: bool = False
    """Whether other code may test the CPU before it calls a function of the file."""
    callee_may_test: bool = False
    """Whether a library that the file links to may give it an answer of the CPU."""


class Users:
    """The binaries and the Python code of a wheel and its backend wheels."""

    def __init__(
        self,
        archives: Sequence[Path],
        found: Mapping[str, Binary],
        interfaces: Mapping[str, Interface],
        asking: Set[str],
        policy: Policy,
    ) -> None:
        """`asking` has the binaries that ask the CPU about itself."""
        self._archives, self._interfaces, self._policy = archives, interfaces, policy
        self._binaries = {policy.original(file): binary for file, binary in found.items()}
        self._imports = cache(self._parse_imports)
        self._asking = set(map(policy.original, asking))
        self._needs = {
            name: set(filter(None, needed.values()))
            for name, needed in binaries.links(self._binaries).items()
        }

    def of(self, file: str) -> Callers:
        name, interface = self._policy.original(file), self._interfaces[file]
        linking, is_module = self._linking(name), self._is_module(file)
        used = interface.exports & self._used_names
        is_private = (
            (bool(used - {"_init", "_fini"}) and not self._python_asks)
            or is_module
            or linking
            or files.matches(name, wheels.VENDORED)
        )
        return Callers(
            used_exports=used if is_private else None,
            caller_may_test=self._python_asks or not self._asking.isdisjoint(linking),
            callee_may_test=not self._asking.isdisjoint(self._needs[name])
            and any(map(_ASKS.search, interface.imports)),
        )

    def loader_may_test(self, file: str) -> bool:
        """This parses Python files, so it is asked only of a binary that would otherwise fail."""
        name = self._policy.original(file)
        may_be_opened = not self._is_module(file) and not self._linking(name)
        may_test = self._python_asks or (may_be_opened and bool(self._asking - {name}))
        return may_test and not self._is_always_loaded(name, set())

    def _linking(self, name: str) -> set[str]:
        return {user for user, needed in self._needs.items() if name in needed}

    def _is_module(self, file: str) -> bool:
        has_init = bool(self._binaries[self._policy.original(file)].module_inits)
        return has_init and any("Module" in each for each in self._interfaces[file].imports)

    @cached_property
    def _sources(self) -> dict[str, bytes]:
        """The Python files, without the project's tests and wheelset's loader."""
        manifest, sources = self._policy.manifest, {}
        for path in self._archives:
            with wheels.open_wheel(path) as archive:
                for name in archive.namelist():
                    is_loader = manifest and name.startswith(f"{manifest.directory}/")
                    if name.endswith(".py") and not is_loader and not _TESTS.search(name):
                        sources[wheels.installed_name(name)] = archive.read(name)
        return sources

    @cached_property
    def _python_asks(self) -> bool:
        words = _QUERIES + (_FEATURES if self._asking else ())
        texts = (source.lower() for source in self._sources.values())
        return any(word in text for text in texts for word in words)

    @cached_property
    def _used_names(self) -> set[str]:
        names = {name for interface in self._interfaces.values() for name in interface.imports}
        for source in self._sources.values():
            if any(word in source for word in _FOREIGN_CALLS):
                names.update(re.findall(r"\w+", source.decode(errors="replace")))
        return names

    def _is_always_loaded(self, file: str, seen: set[str]) -> bool:
        """Whether a chain of links and unconditional imports leads to a binary or a Python file,
        from a module that only users import."""
        if file in seen:
            return False
        seen.add(file)
        directory, base = posixpath.split(file)
        stem = posixpath.basename(directory) if base == "__init__.py" else base.partition(".")[0]
        word = re.compile(rb"\b%s\b" % re.escape(stem.encode()))
        naming = [
            n
            for n, text in self._sources.items()
            if stem.encode() in text and n != file and word.search(text)
        ]
        is_package = base == "__init__.py" and "/" not in directory
        if is_package or (file.endswith(".py") and not naming):
            return True
        users = sorted(self._linking(file))
        importers = (name for name in sorted(naming, key=len) if stem in self._imports(name))
        return any(
            self._is_always_loaded(user, seen) for each in (users, importers) for user in each
        )

    def _parse_imports(self, file: str) -> set[str]:
        with suppress(SyntaxError, ValueError, RecursionError):
            return set(_unconditional_imports(ast.parse(self._sources[file]).body))
        return set()


def _unconditional_imports(body: list[ast.stmt]) -> Iterator[str]:
    """Each part of the dotted names. `try` is no condition, since it cannot catch SIGILL."""
    for statement in body:
        if isinstance(statement, ast.Try | ast.With):
            yield from _unconditional_imports(statement.body)
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            names = [getattr(statement, "module", None) or "", *(a.name for a in statement.names)]
            yield from ".".join(names).split(".")
