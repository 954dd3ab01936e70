"""Starting one process on a target, and reading what it left behind."""

import itertools
import json
import logging
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from wheelset.formats.results.verify import NO_DEVICE
from wheelset.shipped.guest import tracer
from wheelset.shipped.guest.protocol import Action, Answer, Crash, Job, Machine, Trace, TracerConfig
from wheelset.shipped.loader.gpu.api_table import api_of
from wheelset.steps.verify import launches, programs
from wheelset.steps.verify.cases import Case
from wheelset.steps.verify.install import GUEST
from wheelset.steps.verify.options import Options
from wheelset.steps.verify.runtimes import PythonRuntime, Unavailable
from wheelset.steps.verify.wheel_set import WheelSet, layers_of
from wheelset.system import files, process

log = logging.getLogger(__name__)

T = TypeVar("T")

_TEST_TIME_FACTOR = 10
_CHILD = f"from {GUEST}.guest.child import main; main()"
_QEMU_NOISE = ("TCG doesn't support requested feature", "qemu: uncaught target signal")
# Settings in the user's shell that would change what a run proves.
_OVERRIDES = ("WHEELSET_", "QEMU_CPU", "QEMU_PAGESIZE", "PYTHONDONTWRITEBYTECODE")
# Compiled GPU kernels are kept with the environment, and not in the user's home.
_KERNEL_CACHES = ("CUDA_CACHE_PATH", "CUPY_CACHE_DIR", "MESA_SHADER_CACHE_DIR", "POCL_CACHE_DIR")
# These tell a library to assume this machine's CPU, which an emulated one is not.
_HOST_TUNING = ("OPENBLAS_CORETYPE", "BLIS_ARCH_TYPE", "ATEN_CPU_CAPABILITY", "NPY_ENABLE_CPU_")
_WINDOWS_FAULTS = {
    0xC0000005: "an access violation",
    0xC000001D: "an illegal instruction",
    0xC0000094: "a division by zero",
    0xC00000FD: "a stack overflow",
    0xC0000409: "an abort",
}


@dataclass(frozen=True, kw_only=True)
class Run:
    result: process.Result
    seconds: float
    timeout: float
    machine: Machine | None
    """None if Python did not start."""
    answer: Answer
    """Empty if the child gave none."""
    module: str | None
    """The last module that the child began to import by name."""
    crash: Crash | None
    traces: list[Trace]
    programs: Sequence[str] = ()
    """The wheel's programs that were started."""
    launches: int | None = None
    """The GPU kernels that were launched, if they were being counted."""

    @property
    def succeeded(self) -> bool:
        return not self.result.returncode and self.answer.get("error") == ""

    @property
    def features(self) -> frozenset[str]:
        return frozenset(self.machine["features"] if self.machine else ())

    @property
    def ending(self) -> str:
        """How the process ended, in words."""
        code = self.result.returncode
        if self.result.timed_out:
            return f"did not finish within the timeout of {self.timeout:g} s"
        if -code in set(signal.Signals):
            return f"crashed with {signal.Signals(-code).name} ({signal.strsignal(-code)})"
        if code in _WINDOWS_FAULTS:
            return f"crashed with {_WINDOWS_FAULTS[code]}"
        return f"exited with {code}"

    def tail(self, count: int = 12) -> str:
        """The end of its output, as text that can be stored."""
        lines = self.result.tail(count + 50).splitlines()
        said = [line[:300] for line in lines if line and not any(n in line for n in _QEMU_NOISE)]
        return "\n".join(said[-count:])


class Launcher:
    """Runs things in the test environment, each in a directory of its own."""

    def __init__(
        self,
        runtime: PythonRuntime,
        wheels: WheelSet,
        options: Options,
        scratch: Path,
        stands_for: WheelSet | None = None,
    ) -> None:
        """`stands_for` is the release, if `wheels` is its ordinary wheel."""
        self.runtime, self.wheels, self.options = runtime, wheels, options
        self.scratch = scratch
        self._ordinary = (stands_for.main_package, stands_for.baseline) if stands_for else None
        self.cupti: Path | None = None
        self._numbers = itertools.count(1)

    def child(
        self,
        case: Case,
        action: Action,
        *,
        names: Sequence[str] = (),
        optional: Sequence[str] = (),
        locate_crash: bool = False,
        env: Mapping[str, str] = {},
        timeout: float | None = None,
    ) -> Run:
        """Run one of the actions of `guest.child`, on the modules or the API in `names`."""
        check, directory = self.options.check, self._directory()
        job = Job(
            action=action,
            check=self.runtime.path(check) if check else "",
            names=list(names),
            optional=list(optional),
            ordinary=self._ordinary,
            locate_crash=locate_crash,
            features=msgspec.to_builtins(self.options.catalogue.features).get(
                self.runtime.arch, {}
            ),
        )
        files.write(directory / "job.json", json.dumps(job).encode())
        emulator = self.runtime.emulator(case.target)
        env = {**self._traced_env(case, directory, action != "benchmark"), **env}
        if action in ("check", "devices"):
            env |= self._counting_env(case, directory)
        if emulator and not case.target.follows_children:
            env[tracer.EMULATED] = "1"
        # On a GPU the loader runs the check too, as its self-test.
        timeout = timeout or self.options.timeout * (2 if case.target.backend else 1)
        command = [*emulator, *self.runtime.python(), "-c", _CHILD]
        return self._run(action, case, command, directory, env, timeout)

    def test(self, case: Case, command: str) -> Run:
        """Run the project's tests. If the emulator follows no child, the tracer restarts each."""
        directory, copy = self._directory(), self.options.copy_project
        project = copy(directory / "project") if copy and "{project}" in command else directory
        argv = self.runtime.shell(command, project, directory / "cwd")
        if case.target.follows_children:
            argv[:0] = self.runtime.emulator(case.target)
        env = self._traced_env(case, directory, record=True)
        if not self.options.check:
            env |= self._counting_env(case, directory)
        return self._run(
            "test", case, argv, directory, env, self.options.timeout * _TEST_TIME_FACTOR
        )

    def env(self, case: Case) -> dict[str, str]:
        """The whole environment of a process of this case."""
        dropped = _OVERRIDES + (_HOST_TUNING if case.emulated else ())
        # Mesa would reuse a shader that it compiled for another subgroup size.
        root, key = self.runtime.root / "caches", files.digest(case.target.environment)[:8]
        root.mkdir(exist_ok=True)  # Mesa makes no parent directory, and would cache nothing
        caches = {n: self.runtime.path(root / f"{n.lower()}-{key}") for n in _KERNEL_CACHES}
        forced = {
            "WHEELSET_GPU": case.backend,
            "WHEELSET_CPU": case.level,
            "QEMU_PAGESIZE": case.target.page_size,
        }
        return {
            **{k: v for k, v in self.runtime.env().items() if not k.startswith(dropped)},
            **caches,
            "PYOPENCL_NO_CACHE": "1",  # it has no variable for its directory
            "WHEELSET_GPU": "none",
            "WHEELSET_CACHE": self.runtime.path(self.scratch / "cache"),
            "WHEELSET_TIMEOUT": str(self.options.timeout),
            **case.target.environment,
            **{name: str(value) for name, value in forced.items() if value},
        }

    def _directory(self) -> Path:
        directory = self.scratch / f"run-{next(self._numbers)}"
        (directory / "cwd").mkdir(parents=True)
        return directory

    def _traced_env(self, case: Case, directory: Path, record: bool) -> dict[str, str]:
        manifest = self.wheels.manifest
        layers = layers_of(manifest) if manifest else []
        config = TracerConfig(
            directory=self.runtime.path(directory),
            emulator=[] if case.target.follows_children else self.runtime.emulator(case.target),
            record=record,
            packages=self.wheels.packages,
            loader=manifest.directory if manifest else None,
            modules=sorted({name for layer in layers for name in layer.modules}),
        )
        return self.env(case) | {
            tracer.VARIABLE: json.dumps(config),
            programs.LOG: str(directory / "programs"),
            programs.EMULATOR: programs.emulator(self.runtime, case.target),
        }

    def _counting_env(self, case: Case, directory: Path) -> dict[str, str]:
        manifest, backend = self.wheels.manifest, case.target.backend
        if manifest and backend and case.target_name != NO_DEVICE:
            with suppress(Unavailable):  # no compiler, so nothing is counted
                env = launches.env(api_of(backend), directory, self.cupti, manifest.directory)
                # An ICD loader may have no layers. Nor does it start them if the package gets its
                # devices through another, such as pyopencl's.
                if "OPENCL_LAYERS" in env and case.device:
                    env["LD_PRELOAD"] = env["OPENCL_LAYERS"]
                return env | ({} if case.target.software else {"WHEELSET_VERIFY_HARDWARE": "1"})
        return {}

    def _run(
        self,
        title: str,
        case: Case,
        command: list[str],
        directory: Path,
        env: Mapping[str, str],
        timeout: float,
    ) -> Run:
        started = time.monotonic()
        result = process.run(command, cwd=directory / "cwd", env=env, timeout=timeout, check=False)
        traces = (_read(path, Trace) for path in sorted(directory.glob("process-*.json")))
        ran = directory / "programs"
        run = Run(
            result=result,
            seconds=time.monotonic() - started,
            timeout=timeout,
            machine=_read(directory / "machine.json", Machine),
            answer=_read(directory / "answer.json", Answer) or {},
            module=_read(directory / "module.json", str),
            crash=_read(directory / "crash.json", Crash),
            traces=[trace for trace in traces if trace],
            programs=ran.read_text(errors="replace").splitlines() if ran.exists() else [],
            launches=launches.read(directory),
        )
        if not result.returncode:
            files.remove(directory)
        where = " ".join(filter(None, [case.target_name, case.backend, case.level]))
        log.debug("%s on %s: exit code %d in %.1f s", title, where, result.returncode, run.seconds)
        return run


def _read(path: Path, kind: type[T]) -> T | None:
    # The standard decoder, because it takes NaN, and the lone surrogates of undecodable file names.
    return msgspec.convert(json.loads(path.read_bytes()), kind) if path.exists() else None
