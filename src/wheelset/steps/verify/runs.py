"""Starting one process on a target, and reading what it left behind."""

import itertools
import json
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from wheelset.planning.catalogue.targets import Target
from wheelset.shipped.guest import witness
from wheelset.steps.verify.install import GUEST
from wheelset.steps.verify.options import Options
from wheelset.steps.verify.runtimes import Runtime
from wheelset.steps.verify.subject import Subject
from wheelset.system import files, process

log = logging.getLogger(__name__)

T = TypeVar("T")

TEST_TIME_FACTOR = 10

_CHILD = f"from {GUEST}.guest.child import main; main()"
_QEMU_NOISE = ("TCG doesn't support requested feature", "qemu: uncaught target signal")
# Settings in the user's shell that would change what a run proves.
_OVERRIDES = ("WHEELSET_", "QEMU_CPU")
# Compiled GPU kernels are kept with the environment, and not in the user's home.
_KERNEL_CACHES = ("CUDA_CACHE_PATH", "CUPY_CACHE_DIR", "MESA_SHADER_CACHE_DIR", "POCL_CACHE_DIR")
# These tell a library to assume this machine's CPU, which an emulated one is not.
_HOST_TUNING = ("OPENBLAS_CORETYPE", "BLIS_ARCH_TYPE", "ATEN_CPU_CAPABILITY", "NPY_ENABLE_CPU_")


class Machine(msgspec.Struct, frozen=True):
    """What the target's CPU says of itself."""

    features: frozenset[str]
    error: str = ""
    translated: bool = False


class Answer(msgspec.Struct, frozen=True):
    """What the child returned."""

    error: str = ""
    malformed: bool = False
    importing: list[str] = []
    numbers: dict[str, list[Any]] = {}
    timings: dict[str, float] = {}
    flags: dict[str, bool] = {}
    report: dict[str, Any] = {}


class Crash(msgspec.Struct, frozen=True):
    frames: list[tuple[str, int]]
    """The file and offset of the instruction that failed, and of its callers."""
    importing: list[str]


class Trace(msgspec.Struct, frozen=True):
    """What one Python process used. Files in site-packages have relative paths."""

    cpu: str | None = None
    gpu: dict[str, Any] = {}
    detected: frozenset[str] = frozenset()
    """The CPU features that the wheel's own loader found."""
    mapped: frozenset[str] = frozenset()
    opened: frozenset[str] = frozenset()
    escaped: list[str] = []


@dataclass(frozen=True)
class Place:
    """A target, with the variables that steer the loader there."""

    name: str
    target: Target
    variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def emulated(self) -> bool:
        return self.target.qemu is not None


@dataclass(frozen=True)
class Run:
    result: process.Result
    seconds: float
    machine: Machine | None
    """None if Python did not start."""
    answer: Answer | None
    crash: Crash | None
    traces: list[Trace]

    @property
    def succeeded(self) -> bool:
        return not self.result.returncode and self.answer is not None and not self.answer.error

    def tail(self, count: int = 12) -> str:
        """The end of its output, as text that can be stored."""
        lines = self.result.tail(count + 50).splitlines()
        said = [line[:300] for line in lines if line and not any(n in line for n in _QEMU_NOISE)]
        return "\n".join(said[-count:])


class Runner:
    """Runs things in the test environment, each in a folder of its own."""

    def __init__(self, runtime: Runtime, subject: Subject, options: Options, scratch: Path) -> None:
        self.runtime, self.subject, self.options = runtime, subject, options
        self.scratch = scratch
        self._numbers = itertools.count(1)

    def child(
        self,
        place: Place,
        action: str,
        *,
        names: Sequence[str] = (),
        autopsy: bool = False,
        variables: Mapping[str, str] = {},
        timeout: float | None = None,
    ) -> Run:
        """Run one of the actions of `guest.child`, on the modules or the API in `names`."""
        check = self.options.check
        rules = msgspec.to_builtins(self.options.catalogue.features)
        job = {
            "action": action,
            "check": check and self.runtime.path(check),
            "names": names,
            "autopsy": autopsy,
            "features": rules.get(self.runtime.arch, {}),
        }
        emulator = self.runtime.emulator(place.target)
        command = [*emulator, *self.runtime.python(), "-c", _CHILD, json.dumps(job)]
        folder = self._folder()
        whole = {**self._watched(place, folder, watch=action != "benchmark"), **variables}
        if emulator:
            whole[witness.EMULATED] = "1"
        run = self._run(command, folder, whole, timeout or self.time_limit(place))
        return _logged(run, action, place)

    def test(self, place: Place, command: str) -> Run:
        """Run the project's tests. The witness moves each Python onto the emulator."""
        folder = self._folder()
        copy = self.options.copy_project
        project = copy(folder / "project") if copy and "{project}" in command else folder
        words = self.runtime.shell(command, project, folder / "cwd")
        variables = self._watched(place, folder, watch=True)
        run = self._run(words, folder, variables, self.options.timeout * TEST_TIME_FACTOR)
        return _logged(run, "test", place)

    def time_limit(self, place: Place) -> float:
        """On a GPU the loader runs the check too, before it trusts the backend."""
        return self.options.timeout * (2 if place.target.backend else 1)

    def variables(self, place: Place) -> dict[str, str]:
        """The whole environment of a process there."""
        dropped = _OVERRIDES + (_HOST_TUNING if place.emulated else ())
        return {
            **{k: v for k, v in self.runtime.variables().items() if not k.startswith(dropped)},
            **{
                name: self.runtime.path(self.runtime.root / name.lower()) for name in _KERNEL_CACHES
            },
            "PYOPENCL_NO_CACHE": "1",  # it has no variable for its folder
            "WHEELSET_GPU": "none",
            "WHEELSET_CACHE": self.runtime.path(self.scratch / "cache"),
            "WHEELSET_TIMEOUT": str(self.options.timeout),
            **place.target.environment,
            **place.variables,
        }

    def _folder(self) -> Path:
        folder = self.scratch / f"run-{next(self._numbers)}"
        (folder / "cwd").mkdir(parents=True)
        return folder

    def _watched(self, place: Place, folder: Path, watch: bool) -> dict[str, str]:
        manifest = self.subject.manifest
        variants = manifest.owners().values() if manifest else ()
        orders = {
            "folder": self.runtime.path(folder),
            "emulator": self.runtime.emulator(place.target),
            "watch": watch,
            "packages": self.subject.packages,
            "loader": manifest and manifest.folder,
            "modules": sorted({name for variant in variants for name in variant.layer.modules}),
        }
        return self.variables(place) | {witness.VARIABLE: json.dumps(orders)}

    @staticmethod
    def _run(command: list[str], folder: Path, variables: dict[str, str], timeout: float) -> Run:
        started = time.monotonic()
        result = process.run(
            command, cwd=folder / "cwd", env=variables, timeout=timeout, check=False
        )
        traces = (_read(path, Trace) for path in sorted(folder.glob("process-*.json")))
        run = Run(
            result=result,
            seconds=time.monotonic() - started,
            machine=_read(folder / "machine.json", Machine),
            answer=_read(folder / "answer.json", Answer),
            crash=_read(folder / "crash.json", Crash),
            traces=[trace for trace in traces if trace is not None],
        )
        if not result.returncode:
            files.remove(folder)
        return run


def _logged(run: Run, what: str, place: Place) -> Run:
    where = " ".join([place.name, *place.variables.values()])
    log.debug("%s on %s: exit code %d in %.1f s", what, where, run.result.returncode, run.seconds)
    return run


def _read(path: Path, kind: type[T]) -> T | None:
    # The standard decoder, because file names may hold lone surrogates.
    return msgspec.convert(json.loads(path.read_bytes()), kind) if path.exists() else None
