"""Saying why a run failed, and whether the package or one of its dependencies is to blame."""

import signal
import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from wheelset.formats.results.verify import Status
from wheelset.steps.verify import syscalls
from wheelset.steps.verify.install import GUEST
from wheelset.steps.verify.runs import Crash, Place, Run, Runner
from wheelset.system.errors import WheelsetError

_FAULTHANDLER = ('  File "', "Fatal Python error", "Stack (most", "Extension modules:")
_WINDOWS_FAULTS = {
    0xC0000005: "an access violation",
    0xC000001D: "an illegal instruction",
    0xC0000094: "a division by zero",
    0xC00000FD: "a stack overflow",
    0xC0000409: "an abort",
}


def ending(run: Run, timeout: float) -> str:
    """How a process ended, in words."""
    code = run.result.returncode
    if run.result.timed_out:
        return f"did not finish within the timeout of {timeout:g} s"
    if -code in set(signal.Signals):
        return f"crashed with {signal.Signals(-code).name} ({signal.strsignal(-code)})"
    if code in _WINDOWS_FAULTS:
        return f"crashed with {_WINDOWS_FAULTS[code]}"
    return f"exited with {code}"


def explain(
    runner: Runner, place: Place, run: Run, action: str, imports: Sequence[str] = ()
) -> tuple[Status, str]:
    """The verdict on a run of the child that did not succeed."""
    what = "importing the package" if action == "import" else action
    if run.answer and run.answer.malformed:
        return "failed", run.answer.error
    crash = None
    if run.answer and run.answer.error:
        summary, _, details = run.answer.error.partition("\n")
        importing = run.answer.importing
    else:
        summary, details = ending(run, runner.time_limit(place)), _last_words(run)
        if not run.result.returncode:
            summary += " before it returned"
        elif run.result.returncode < 0 and not run.result.timed_out:
            crash = _repeat(runner, place, run, action, imports)
        importing = crash.importing if crash else []
        summary += _location(runner, run, crash) if crash else ""

    if place.emulated and (dependency := _dependency(runner, place, run, crash, importing)):
        return "untested", (
            f"{dependency}, a dependency, does not run on this CPU: it {summary}\n"
            f"To test the package here, pin a release of {dependency} that runs on it in "
            "`test-requires`."
        )
    return "failed", f"{what} {summary}\n{details}".rstrip()


def _last_words(run: Run) -> str:
    """What a process printed before it died, and the innermost of the user's Python frames."""
    lines = run.tail(200).splitlines()
    frames = [line for line in lines if line.startswith('  File "')]
    theirs = [line for line in frames if GUEST not in line and not line.startswith('  File "<')]
    said = [line for line in lines if not line.startswith(_FAULTHANDLER)]
    return "\n".join([*said[-8:], *theirs[:3]])


def _repeat(
    runner: Runner, place: Place, run: Run, action: str, imports: Sequence[str]
) -> Crash | None:
    """Run again what crashed, this time to learn where."""
    if runner.runtime.system != "linux":
        return None
    limit = 2 * run.seconds + 5
    if not place.emulated or -run.result.returncode not in (signal.SIGILL, signal.SIGFPE):
        return runner.child(place, action, names=imports, autopsy=True, timeout=limit).crash
    with tempfile.NamedTemporaryFile("w+", errors="surrogateescape", dir=runner.scratch) as log:
        logged = {"QEMU_STRACE": "1", "QEMU_LOG_FILENAME": log.name}
        runner.child(place, action, names=imports, variables=logged, timeout=2 * limit)
        found = syscalls.fault(log)
    if found is None:
        return None
    name, offset = found
    path, site = Path(name).resolve(), runner.runtime.site.resolve()
    if name and path.is_relative_to(site):
        name = path.relative_to(site).as_posix()
    return Crash([(name, offset)], [])


def _dependency(
    runner: Runner, place: Place, run: Run, crash: Crash | None, importing: Sequence[str]
) -> str | None:
    """The other project that this CPU is too old for, if that is why the run failed."""
    if crash and run.result.returncode == -signal.SIGILL:
        path = PurePosixPath(crash.frames[0][0])
        if not path.name or str(path) in runner.subject.members:
            return None
        return path.name if path.is_absolute() else path.parts[0].partition(".")[0]
    # A dependency may test the CPU itself, and refuse. Then it does so without the package too.
    own = {package.partition(".")[0] for package in runner.subject.packages}
    tops = [name.partition(".")[0] for name in importing]
    name = tops[-1] if tops else None
    if name is None or name in own or name.startswith("_wheelset_"):
        return None
    alone = runner.child(place, "import", names=[name])
    said = alone.answer.error if alone.answer else ""
    is_missing = said.startswith(("raised ModuleNotFoundError", "raised ImportError"))
    loaded_ours = any(trace.mapped & runner.subject.members for trace in alone.traces)
    return None if alone.succeeded or is_missing or loaded_ours else name


def _location(runner: Runner, run: Run, crash: Crash) -> str:
    """The library, symbol and instruction of a crash, and the feature that the CPU lacks."""
    from wheelset.formats.decoders.explain import instruction_at

    frames = crash.frames
    if run.result.returncode == -signal.SIGABRT:  # it ends in the C library, whoever called that
        frames = [frame for frame in frames if frame[0] in runner.subject.members] or frames
    name, offset = frames[0]
    if not name:
        return f" at {offset:#x}, outside any library"
    try:
        found = instruction_at(runner.runtime.site / Path(name), offset)
    except (WheelsetError, OSError):
        found = None
    if found is None:
        return f" in {name} at offset {offset:#x}"
    where = f" in {name}, {found.symbol or f'at offset {offset:#x}'}"
    if run.result.returncode == -signal.SIGABRT:
        return where
    present = run.machine.features if run.machine else frozenset()
    lacking = [feature for feature in found.features if feature not in present]
    if lacking and run.result.returncode == -signal.SIGILL:
        return f"{where}: `{found.text}` needs {', '.join(lacking)}, which this CPU lacks"
    return f"{where}: `{found.text}`"
