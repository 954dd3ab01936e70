"""Filling the test environment. It is kept, so that a second run installs only what changed."""

import compileall
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import NormalizedName, canonicalize_name

from wheelset.formats import wheels
from wheelset.steps.verify import hiding, launches
from wheelset.steps.verify.options import Options
from wheelset.steps.verify.runtimes import PythonRuntime, Unavailable
from wheelset.steps.verify.wheel_set import WheelSet
from wheelset.system import files, resources
from wheelset.system.errors import BadWheelError, BuildError, UsageError

GUEST = "_wheelset_verify"

# Its name sorts last, so that the tracer starts once the path is complete.
_PTH = "zz_wheelset_verify.pth"
_START = (
    "import os; 'WHEELSET_VERIFY' in os.environ and "
    f"__import__('{GUEST}.guest.tracer', fromlist='*').start()\n"
)
_EXTRA = re.compile(r"""\bextra\s*==\s*["']([^"']+)""")


class Installation:
    def __init__(self, runtime: PythonRuntime, wheel_set: WheelSet, options: Options) -> None:
        self._runtime, self._wheel_set, self._options = runtime, wheel_set, options

    def prepare(self) -> None:
        """Make the environment, with the wheels and the guest code but no dependency yet."""
        wheel_set, options = self._wheel_set, self._options
        for pin in map(Requirement, wheel_set.pins if options.use_installed else ()):
            own = (each.version for each in metadata.distributions(name=pin.name))
            if not pin.specifier.contains(next(own, "0"), prereleases=True):
                raise Unavailable(f"it needs {pin}, which is not what is installed")
        key = [
            self._runtime.identity,
            wheel_set.dependencies(wheel_set.core),
            [options.requires, options.find_links, options.use_installed],
        ]
        self._once("environment", key, self._create)
        self._once("wheels", [wheel.sha256 for wheel in wheel_set.all], self._install_wheels)
        guest = _guest_files()
        self._once("guest", list(map(files.sha256, guest.values())), lambda: self._copy(guest))
        if options.use_installed:
            self._once("borrowed", None, self._borrow)

    def prepare_from(self, other: PythonRuntime) -> None:
        """Make the environment a copy of a filled one, with this wheel in place of that one's."""
        self._runtime.create()
        files.remove(self._runtime.site)
        for directory in other.root.iterdir():
            is_shared = directory != other.scripts and directory.name != "caches"
            if is_shared and directory.is_dir() and not directory.is_symlink():
                _link_tree(directory, self._runtime.root / directory.name)
        self._install_wheels()

    def add_dependencies(self, backends: Collection[str], compile_now: bool = True) -> None:
        """Install what the core, the tests and these backends need.

        A backend's dependencies can be huge, so only those that have a device are named.
        Without `compile_now`, the first run compiles just the modules that it uses.
        """
        wanted = [self._wheel_set.core, *(self._wheel_set.backends[n] for n in sorted(backends))]
        needed = [each for wheel in wanted for each in self._wheel_set.dependencies(wheel)]
        needed += self._options.requires
        flags = [] if compile_now else ["--no-compile"]
        self._once(f"needs-{files.digest(needed)}", None, lambda: self._install(needed, flags))

    def cupti(self, driver: str) -> Path | None:
        """NVIDIA's profiling library, fetched out of the package's sight if it is not at hand."""
        sites = [self._runtime.site, self._runtime.root / "caches" / "cupti"]
        if not launches.find_cupti(driver, sites):
            with suppress(BuildError):
                target = ["--no-deps", "--upgrade", f"--target={sites[1]}"]
                self._install([launches.cupti_requirement(driver)], target)
        return launches.find_cupti(driver, sites)

    def undeclared(self) -> list[Path]:
        """The entries of site-packages that only `test-requires` brought in."""
        directory = self._runtime.site
        found = metadata.distributions(path=[str(directory)])
        installed = {canonicalize_name(each.name): each for each in found}
        declared = _required_by(["pip", *(wheel.name for wheel in self._wheel_set.all)], installed)
        if declared >= installed.keys():
            return []
        entries: dict[bool, set[str]] = {True: {"..", "__pycache__"}, False: set()}
        for name, distribution in installed.items():
            entries[name in declared].update(path.parts[0] for path in distribution.files or ())
        return [directory / name for name in sorted(entries[False] - entries[True])]

    @contextmanager
    def without(self, entries: Sequence[Path]) -> Iterator[None]:
        with self.watched(), hiding.moved_away(entries, self._runtime.root / "hidden"):
            yield

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Keep the environment for the next run only if its packages are the same afterwards."""

        def records() -> dict[Path, int]:
            found = self._runtime.site.glob("*.dist-info/RECORD")
            return {path: path.stat().st_mtime_ns for path in found}

        marker = self._runtime.root / "environment.done"
        key, before = marker.read_bytes() if marker.exists() else b"", records()
        marker.unlink(missing_ok=True)
        yield
        if records() == before:
            files.write(marker, key)

    def _once(self, name: str, key: object, action: Callable[[], None]) -> None:
        marker, digest = self._runtime.root / f"{name}.done", files.digest(key).encode()
        if marker.is_file() and marker.read_bytes() == digest:
            return
        marker.unlink(missing_ok=True)
        try:
            action()
        except BaseException:
            # pip may have stopped half way, so nothing here can be trusted next time.
            (self._runtime.root / "environment.done").unlink(missing_ok=True)
            raise
        files.write(marker, digest)

    def _create(self) -> None:
        """The environment gets a copy of wheelset's own pip, which is quicker than `ensurepip`."""
        self._runtime.create()
        if not (self._runtime.site / "pip").exists():
            pip = metadata.distribution("pip")
            for name in ("pip", f"pip-{pip.version}.dist-info"):
                _link_tree(Path(str(pip.locate_file(name))), self._runtime.site / name)
            self._add_command("pip", ["-m", "pip"])

    def _add_command(self, name: str, arguments: Sequence[str]) -> None:
        if self._runtime.system == "windows":
            line = subprocess.list2cmdline(arguments)
            files.write(self._runtime.scripts / f"{name}.bat", f'@"%~dp0python" {line} %*'.encode())
        elif not (path := self._runtime.scripts / name).exists():
            line = shlex.join([*self._runtime.python(), *arguments])
            files.write(path, f'#!/bin/sh\nexec {line} "$@"\n'.encode())
            path.chmod(0o755)

    def _install_wheels(self) -> None:
        paths = [wheel.path for wheel in self._wheel_set.all]
        try:
            self._runtime.install("--no-deps", "--no-index", "--force-reinstall", *paths)
        except BuildError as error:
            for path in paths:
                with wheels.open_wheel(path) as archive:
                    if damaged := archive.testzip():
                        raise BadWheelError(f"{path}: {damaged} is damaged") from None
            if "requires a different Python" in str(error):
                raise Unavailable(str(error).splitlines()[-1].removeprefix("ERROR: ")) from None
            raise

    def _install(self, requirements: Sequence[str], flags: Sequence[str]) -> None:
        flags = [*flags, *(f"--find-links={link}" for link in self._options.find_links)]
        if requirements and not self._options.use_installed:
            self._runtime.install(*flags, "--", *requirements)
        elif self._options.find_links:
            # What is missing may be installed under another name, as cupy's builds are.
            for requirement in requirements:
                with suppress(BuildError):
                    self._runtime.install("--no-index", *flags, "--", requirement)

    def _copy(self, guest: dict[str, Path]) -> None:
        directory = files.empty_directory(self._runtime.site / GUEST)
        for name, path in guest.items():
            files.write(directory / name, path.read_bytes())
        compileall.compile_dir(directory, quiet=2)
        files.write(self._runtime.site / _PTH, _START.encode())

    def _borrow(self) -> None:
        """Put this Python's packages behind the environment's own, with their commands."""
        python = self._runtime.python()[0]
        if Path(python).resolve() != Path(sys.executable).resolve() and sys.platform != "win32":
            raise UsageError("--use-installed needs wheelset to run in the wheel's own Python")
        directories = [
            directory for directory in sys.path if Path(directory).name.endswith("-packages")
        ]
        directories += site.getsitepackages()
        line = f"import site; list(map(site.addsitedir, {directories!a}))\n"
        files.write(self._runtime.site / "borrowed.pth", line.encode())
        # Their own launchers would start the other Python, which does not have the wheels.
        for entry in metadata.entry_points(group="console_scripts"):
            call = f"pkgutil.resolve_name('{entry.module}:{entry.attr}')()"
            code = f"import sys, pkgutil; del sys.path[0]; sys.exit({call})"
            self._add_command(entry.name, ["-c", code])


def _required_by(
    roots: Sequence[str], installed: Mapping[NormalizedName, metadata.Distribution]
) -> set[NormalizedName]:
    """These distributions and all that they depend on. Of the markers, only `extra` is read."""
    seen, pending = set(), list(map(Requirement, roots))
    for requirement in pending:
        name = canonicalize_name(requirement.name)
        extras = frozenset(map(canonicalize_name, requirement.extras))
        if name in installed and (name, extras) not in seen:
            seen.add((name, extras))
            for line in installed[name].requires or ():
                only_for = set(map(canonicalize_name, _EXTRA.findall(line)))
                if not only_for or only_for & extras:
                    with suppress(InvalidRequirement):
                        pending.append(Requirement(line))
    return {name for name, _ in seen}


def _link_tree(source: Path, target: Path) -> None:
    """Copy a directory, with hard links where the file system allows them."""

    def link(old: str, new: str) -> None:
        try:
            os.link(old, new)
        except OSError:
            shutil.copy2(old, new)

    shutil.copytree(source, target, copy_function=link, dirs_exist_ok=True)


def _guest_files() -> dict[str, Path]:
    """The guest code and the loader, laid out as here so that relative imports hold."""
    return {
        name: path
        for name, path in files.listing(resources.SHIPPED).items()
        if name.startswith(("loader/", "guest/", "__init__.py")) and "__pycache__" not in name
    }
