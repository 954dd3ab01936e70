"""Finding headers on whose meaning code of two levels would disagree.

A header can size, align or allocate a type by macros such as `__AVX__`. That is harmless while all
code that shares the header has one level. It is not for a prebuilt library, or for a file that
keeps lower flags. Each compile leaves a record, each link examines the new records, and wheelset
reads these notes after the build:

levelled    a header that code of the level includes
shared      a header that means something else in a file that keeps lower flags
defined     a symbol that the build defines
external    a header that depends on the level, and declares a symbol that the level's code uses
"""

from __future__ import annotations

import marshal
import os
import sys

from . import arguments, state
from .driver import Driver

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import TypedDict

    from .flags import Command
    from .prepare import Program, Settings

    class Unit(TypedDict):
        """One compiled source."""

        program: Program
        cwd: str
        source: str
        object: str
        options: list[str]
        other_options: list[str]
        """The options of the code that it may meet: the level's, or else the ordinary build's."""
        macros: list[str]
        """The macros that differ between the two. Without any, only its symbols matter."""
        is_levelled: bool
        depfile: str


_RECORDS = "units"


def record(settings: Settings, driver: Driver, command: Command, depfile: str) -> None:
    from .flags import Change

    other = command.at_level if command.exception else Change()
    macros = command.macros(command.change).items() ^ command.macros(other).items()
    # A baseline that only takes a compiler's higher default away has nothing to disagree with.
    if driver.program["fortran"] or not command.gains(command.at_level):
        macros = set()
    if not (macros or (settings["level"] and settings["level"]["features"])):
        return
    directory, options = (
        os.path.join(settings["directory"], _RECORDS),
        arguments.options(command.args),
    )
    os.makedirs(directory, exist_ok=True)
    is_alone = len(command.sources) == 1 and "-c" in command.args
    for number, source in enumerate(command.sources):
        unit: Unit = {
            "program": driver.program,
            "cwd": os.getcwd(),
            "source": source,
            "object": arguments.outputs(command.args)[number] if "-c" in command.args else "",
            "options": command.change.applied_to(options),
            "other_options": other.applied_to(options),
            "macros": sorted({name for name, _ in macros}),
            "is_levelled": not command.exception,
            "depfile": os.fsdecode(_read(depfile)) if is_alone and macros else "",
        }
        partial = os.path.join(settings["directory"], f"{os.getpid()}.unit")
        with open(partial, "wb") as file:
            file.write(marshal.dumps(dict(unit)))
        os.rename(partial, os.path.join(directory, f"{os.getpid()}-{number}"))


def examine(settings: Settings) -> None:
    directory, start = os.path.join(settings["directory"], _RECORDS), os.getcwd()
    examiner = _Examiner(settings)
    for name in sorted(os.listdir(directory)) if os.path.isdir(directory) else ():
        try:
            unit: Unit = marshal.loads(_read(os.path.join(directory, name)))
            os.unlink(os.path.join(directory, name))
            os.chdir(unit["cwd"])
        except (OSError, EOFError):  # another link took it, or it was a probe that is gone
            continue
        if os.path.exists(unit["source"]):
            examiner.examine(unit)
    os.chdir(start)
    examiner.finish()


class _Examiner:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._texts: dict[str, bytes] = {}
        self._mentions: dict[tuple[str, ...], dict[str, bool]] = {}
        self._builtin: dict[str, str] = {}
        self._levelled: set[str] = set()
        self._units: list[Unit] = []
        self._callers: list[tuple[Unit, list[str], set[str]]] = []

    def examine(self, unit: Unit) -> None:
        self._units.append(unit)
        if not unit["macros"]:
            return
        driver = Driver(self._settings, unit["program"])
        source = os.path.abspath(unit["source"])
        listed = arguments.prerequisites(unit["depfile"]) or driver.headers(unit["options"], source)
        files = self._without_compilers_own(driver, listed)
        is_assembly = source.lower().endswith((".s", ".sx"))
        if not (is_assembly or self._any_mentions(files, unit["macros"])):
            return
        if unit["is_levelled"]:
            self._levelled.update(files)
            self._callers.append((unit, files, _symbols(self._settings, [unit], defined=False)))
        else:
            shared = self._differing(driver, unit) - {source}
            state.note(self._settings["state"], source, {"shared": sorted(shared)})

    def finish(self) -> None:
        seen = _symbols(self._settings, self._units, defined=True)
        notes = {"levelled": sorted(self._levelled), "defined": sorted(seen)}
        state.note(self._settings["state"], "", notes)
        for unit, files, undefined in self._callers:
            if external := sorted(filter(_is_from_library, undefined - seen)):
                start = os.getcwd()
                os.chdir(unit["cwd"])
                for header, symbol in self._level_dependent(unit, files, external):
                    state.note(self._settings["state"], header, {"external": [symbol]})
                os.chdir(start)
            seen |= undefined

    def _level_dependent(
        self, unit: Unit, files: list[str], symbols: list[str]
    ) -> Iterator[tuple[str, str]]:
        """Each header that names one of the symbols, if the level changes what it declares."""
        import re

        driver, source = Driver(self._settings, unit["program"]), os.path.abspath(unit["source"])
        differing = self._differing(driver, unit)
        language = "c" if source.endswith(".c") else "c++"
        for header in (path for path in files if differing and path != source):
            names = set(re.findall(r"\w+", os.fsdecode(self._text(header))))
            if named := [symbol for symbol in symbols if names.issuperset(_identifiers(symbol))]:
                included = driver.headers([*unit["options"], "-x", language], header)
                if not differing.isdisjoint([header, *included]):
                    yield from ((header, symbol) for symbol in named)

    def _differing(self, driver: Driver, unit: Unit) -> set[str]:
        """The files whose text, after preprocessing, depends on which options a source gets."""
        one, other = (
            _by_file(driver.ask([*unit[options], "-w", "-E", unit["source"]]))
            for options in ("options", "other_options")
        )
        changed = (path for path in one.keys() | other.keys() if one.get(path) != other.get(path))
        return set(self._without_compilers_own(driver, changed))

    def _without_compilers_own(self, driver: Driver, paths: Iterable[str]) -> list[str]:
        """Intrinsics and the C++ standard library keep their layouts at every level."""
        compiler = driver.program["path"]
        if compiler not in self._builtin:
            self._builtin[compiler] = os.path.abspath(
                driver.ask(["-print-file-name=include"]).strip()
            )
        builtin = self._builtin[compiler]
        return [path for path in paths if not path.startswith(builtin) and "/c++/" not in path]

    def _any_mentions(self, paths: list[str], macros: list[str]) -> bool:
        """If no file names a macro that differs, then nothing differs. That is quick to see."""
        import re

        known = self._mentions.setdefault(tuple(macros), {})
        pattern = re.compile("|".join(macros).encode())
        for path in paths:
            if path not in known:
                known[path] = bool(pattern.search(self._text(path)))
            if known[path]:
                return True
        return False

    def _text(self, path: str) -> bytes:
        if path not in self._texts:
            self._texts[path] = _read(path)
        return self._texts[path]


def _symbols(settings: Settings, units: list[Unit], defined: bool) -> set[str]:
    """The demangled global symbols that some sources define, or else those that they need."""
    import shutil
    import tempfile

    if not units:
        return set()
    driver = Driver(settings, units[0]["program"])
    named = driver.ask(["-print-prog-name=nm"]).strip()
    nm = shutil.which(named, path=driver.env["PATH"]) or shutil.which("nm")
    if nm is None:
        return set()
    start, objects = os.getcwd(), []
    with tempfile.TemporaryDirectory() as directory:
        for number, unit in enumerate(units):
            path = os.path.join(unit["cwd"], unit["object"])
            if not os.path.isfile(path):  # it was compiled and linked in one command
                path = os.path.join(directory, f"{number}.o")
                os.chdir(unit["cwd"])
                args = [*unit["options"], "-O0", "-w", "-c", unit["source"], "-o", path]
                Driver(settings, unit["program"]).ask(args)
            objects.append(path)
        os.chdir(start)
        listings = [
            driver.output([nm, "-g", "-C", *objects[n : n + 500]], driver.env)
            for n in range(0, len(objects), 500)
        ]
    # A line is an address or spaces, a letter, and the name. Other lines name an object.
    # `nm -u` would not do: for Mach-O it prints bare names.
    rows = (line.partition(" ")[2].lstrip() for each in listings for line in each.splitlines())
    return {row[2:] for row in rows if row[1:2] == " " and (row[0] not in "Uvw") == defined}


def _is_from_library(symbol: str) -> bool:
    """Whether a symbol is no part of Python, the C library or the compiler's runtimes."""
    import ctypes

    names = _identifiers(symbol)
    if not names or names[0] in ("std", "operator") or names[0].startswith(("__", "Py", "_Py")):
        return False
    return "(" in symbol or not hasattr(ctypes.pythonapi, names[0])


def _identifiers(symbol: str) -> list[str]:
    """`geometry::Mesh<float>::area(int) const` as geometry, Mesh and area."""
    import re

    name, count = re.sub(r"^[\w ]+ for |\[abi:\w+\]", "", symbol), 1
    while count:
        name, count = re.subn(r"<[^<>]*>", "", name)
    name = name.partition("(")[0]
    qualified = name.partition("operator")[0].rpartition(" ")[2] or name
    if sys.platform == "darwin" and "(" not in symbol:
        qualified = qualified.removeprefix("_")  # Mach-O puts one before each name of C
    return re.findall(r"\w+", qualified)


def _by_file(preprocessed: str) -> dict[str, list[str]]:
    """The tokens that came from each file."""
    import re

    parts = re.split(r'(?m)^# \d+ "(.*)".*$', preprocessed)
    found: dict[str, list[str]] = {}
    for path, text in zip(parts[1::2], parts[2::2]):
        if text.strip():
            found.setdefault(os.path.abspath(path), []).extend(text.split())
    return found


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""
