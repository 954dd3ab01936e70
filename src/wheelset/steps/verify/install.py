"""Filling the test environment. It is kept, so that a second run installs only what changed."""

import compileall
import shlex
import site
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

from wheelset.formats import wheels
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


class Installation:
    def __init__(self, runtime: PythonRuntime, wheel_set: WheelSet, options: Options) -> None:
        self._runtime, self._wheel_set, self._options = runtime, wheel_set, options

    def prepare(self) -> None:
        """Make the environment, with the wheels and the guest code but no dependency yet."""
        wheel_set, options = self._wheel_set, self._options
        key = [
            self._runtime.identity,
            {wheel.name: wheel_set.dependencies(wheel) for wheel in wheel_set.all},
            [options.requires, options.find_links, options.use_installed],
        ]
        self._once("environment", key, self._runtime.create)
        self._once("wheels", [wheel.sha256 for wheel in wheel_set.all], self._install_wheels)
        guest = _guest_files()
        self._once("guest", list(map(files.sha256, guest.values())), lambda: self._copy(guest))
        if options.use_installed:
            self._once("borrowed", None, self._borrow)

    def add_dependencies(self, backends: Collection[str]) -> None:
        """Install what the core, the tests and these backends need.

        A backend's dependencies can be huge, so only those that have a device are named.
        """
        wanted = [self._wheel_set.core, *(self._wheel_set.backends[n] for n in sorted(backends))]
        needed = [each for wheel in wanted for each in self._wheel_set.dependencies(wheel)]
        needed += self._options.requires
        self._once("dependencies", needed, lambda: self._install(needed))

    def add_cpufeature(self) -> bool:
        """Install cpufeature where it has a wheel, out of the package's sight."""
        directory = self._runtime.root / "cpufeature"

        def install() -> None:
            quick = ["--only-binary=:all:", "--retries=0", "--timeout=5", "--no-deps"]
            with suppress(BuildError):
                self._runtime.install(*quick, "--target", directory, *self._sources, "cpufeature")

        self._once("cpufeature", None, install)
        return directory.is_dir()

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

    @property
    def _sources(self) -> list[str]:
        links = [f"--find-links={link}" for link in self._options.find_links]
        return ["--no-index", *links] if self._options.use_installed else links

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

    def _install(self, requirements: Sequence[str]) -> None:
        if not requirements:
            return
        if not self._options.use_installed:
            self._runtime.install(*self._sources, "--", *requirements)
        elif self._options.find_links:
            # What is missing may be installed under another name, as cupy's builds are.
            for requirement in requirements:
                with suppress(BuildError):
                    self._runtime.install(*self._sources, "--", requirement)

    def _copy(self, guest: dict[str, Path]) -> None:
        directory = files.empty_directory(self._runtime.site / GUEST)
        for name, path in guest.items():
            files.write(directory / name, path.read_bytes())
        compileall.compile_dir(directory, quiet=2)
        files.write(self._runtime.site / _PTH, _START.encode())

    def _borrow(self) -> None:
        """Put this Python's packages behind the environment's own, with their commands."""
        from importlib.metadata import entry_points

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
        for entry in entry_points(group="console_scripts"):
            launcher = Path(python).with_name(entry.name)
            if not launcher.exists():
                code = (
                    "import sys, pkgutil; del sys.path[0]; "
                    f"sys.exit(pkgutil.resolve_name('{entry.module}:{entry.attr}')())"
                )
                script = f'#!/bin/sh\nexec {shlex.join([python, "-c", code])} "$@"\n'
                files.write(launcher, script.encode())
                launcher.chmod(0o755)


def _guest_files() -> dict[str, Path]:
    """The guest code and the loader, laid out as here so that relative imports hold."""
    return {
        name: path
        for name, path in files.listing(resources.SHIPPED).items()
        if name.startswith(("loader/", "guest/", "__init__.py")) and "__pycache__" not in name
    }
