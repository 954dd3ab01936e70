"""Filling the test environment. It is kept, so that a second run installs only what changed."""

import compileall
import shlex
import site
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from wheelset.formats import wheels
from wheelset.steps.verify.options import Options
from wheelset.steps.verify.runtimes import Runtime, Unavailable
from wheelset.steps.verify.subject import Subject
from wheelset.system import files, resources
from wheelset.system.errors import BadWheelError, BuildError, UsageError

GUEST = "_wheelset_verify"

# Its name sorts last, so that the witness starts once the path is complete.
_PTH = "zz_wheelset_verify.pth"
_START = (
    "import os; 'WHEELSET_VERIFY' in os.environ and "
    f"__import__('{GUEST}.guest.witness', fromlist='*').start()\n"
)


class Installation:
    def __init__(self, runtime: Runtime, subject: Subject, options: Options) -> None:
        self._runtime, self._subject, self._options = runtime, subject, options

    def prepare(self) -> None:
        """Install the wheels, and all that the core and the tests need."""
        subject, options = self._subject, self._options
        needed = [*subject.dependencies(subject.core), *options.requires]
        key = [
            self._runtime.identity,
            {wheel.name: subject.dependencies(wheel) for wheel in subject.wheels},
            [options.requires, options.find_links, options.use_installed],
        ]
        self._once("environment", key, self._runtime.create)
        self._once("wheels", [wheel.sha256 for wheel in subject.wheels], self._install_wheels)
        guest = _guest_files()
        self._once("guest", list(map(files.sha256, guest.values())), lambda: self._copy(guest))
        if options.use_installed:
            self._once("borrowed", None, self._borrow)
        self._once("dependencies", None, lambda: self._install(needed))

    def add_backend(self, name: str) -> None:
        """Install a backend's dependencies, which can be huge, once a device can use them."""
        needed = self._subject.dependencies(self._subject.backends[name])
        self._once(f"backend-{name}", None, lambda: self._install(needed))

    def add_cpufeature(self) -> bool:
        """Install the second opinion where it has a wheel, out of the package's sight."""
        folder = self._runtime.root / "cpufeature"

        def install() -> None:
            quick = ["--only-binary=:all:", "--retries=0", "--timeout=5", "--no-deps"]
            with suppress(BuildError):
                self._runtime.install(*quick, "--target", folder, *self._sources, "cpufeature")

        self._once("cpufeature", None, install)
        return folder.is_dir()

    def _once(self, name: str, key: object, action: Callable[[], None]) -> None:
        stamp, digest = self._runtime.root / f"{name}.done", files.digest(key).encode()
        if stamp.is_file() and stamp.read_bytes() == digest:
            return
        stamp.unlink(missing_ok=True)
        try:
            action()
        except BaseException:
            # pip may have stopped half way, so nothing here can be trusted next time.
            (self._runtime.root / "environment.done").unlink(missing_ok=True)
            raise
        files.write(stamp, digest)

    @property
    def _sources(self) -> list[str]:
        links = [f"--find-links={link}" for link in self._options.find_links]
        return ["--no-index", *links] if self._options.use_installed else links

    def _install_wheels(self) -> None:
        paths = [wheel.path for wheel in self._subject.wheels]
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
        folder = files.empty_folder(self._runtime.site / GUEST)
        for name, path in guest.items():
            files.write(folder / name, path.read_bytes())
        compileall.compile_dir(folder, quiet=2)
        files.write(self._runtime.site / _PTH, _START.encode())

    def _borrow(self) -> None:
        """Put this Python's packages behind the environment's own, with their commands."""
        from importlib.metadata import entry_points

        python = self._runtime.python()[0]
        if Path(python).resolve() != Path(sys.executable).resolve() and sys.platform != "win32":
            raise UsageError("--use-installed needs wheelset to run in the wheel's own Python")
        folders = [folder for folder in sys.path if Path(folder).name.endswith("-packages")]
        folders += site.getsitepackages()
        line = f"import site; list(map(site.addsitedir, {folders!a}))\n"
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
