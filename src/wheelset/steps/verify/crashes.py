"""Saying why a run failed, and whether the package or one of its dependencies is to blame."""

import signal
import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from wheelset.formats.results.verify import DEPENDENCY_CANNOT_RUN
from wheelset.shipped.guest.protocol import Action, Crash
from wheelset.steps.verify import syscalls
from wheelset.steps.verify.cases import Case, Verdict
from wheelset.steps.verify.install import GUEST
from wheelset.steps.verify.runs import Launcher, Run
from wheelset.steps.verify.wheel_set import is_binary
from wheelset.system.errors import WheelsetError

_FAULTHANDLER = ('  File "', "Fatal Python error", "Stack (most", "Extension modules:")


def explain(launcher: Launcher, case: Case, run: Run, action: Action) -> Verdict:
    """The verdict on a run of the child that did not succeed."""
    answer, crash = run.answer, None
    if answer.get("malformed"):
        return Verdict("failed", answer["error"])
    if answer.get("error") == "":
        return _at_exit(launcher, run, action)
    if answer.get("error"):
        summary, _, details = answer["error"].partition("\n")
        importing = answer["importing"]
    else:
        summary, details = run.ending, _last_words(run)
        if not run.result.returncode:
            summary += " before it returned"
        elif run.result.returncode < 0 and not run.result.timed_out:
            crash = _repeat(launcher, case, run, action)
        importing = crash["importing"] if crash else []
        summary += _location(launcher, run, crash) if crash else ""

    if case.emulated and (dependency := _dependency(launcher, case, run, crash, importing)):
        return Verdict(
            "untested",
            f"{dependency}{DEPENDENCY_CANNOT_RUN}: it {summary}\n"
            f"To test the package here, pin a release of {dependency} that runs on it in "
            "`test-requires`.",
        )
    if run.module:
        lines = [f"importing {run.module} {summary}", details]
        # With `test-requires`, the callers add `judge.UNDECLARED`, which says the same.
        if "ModuleNotFoundError" in summary and not launcher.options.requires:
            lines.append("If another project has that module, add it to `dependencies`.")
        if run.module != launcher.wheels.main_package and [run.module] != launcher.wheels.packages:
            lines.append(
                "If the package imports it only where it works, name it in `skip-imports`."
            )
    else:
        lines = [f"{'importing the package' if action == 'import' else action} {summary}", details]
    return Verdict("failed", "\n".join(filter(None, lines)))


def _at_exit(launcher: Launcher, run: Run, action: Action) -> Verdict:
    """The child gave its answer, so the fault came while Python was shutting down."""
    mapped = {path for trace in run.traces for path in trace["mapped"]}
    originals = (launcher.wheels.original_of(path) for path in mapped & launcher.wheels.members)
    libraries = ", ".join(sorted(filter(is_binary, originals))) or "a library"
    lines = [
        f"Python {run.ending} at exit, after the {action} had succeeded",
        f"The usual cause is a static destructor, an exit handler or a thread of {libraries} "
        "that uses Python or a driver after it has shut down.",
        _last_words(run),
    ]
    return Verdict("failed", "\n".join(filter(None, lines)))


def _last_words(run: Run) -> str:
    """What a process printed before it died, and the innermost of the user's Python frames."""
    lines = run.tail(200).splitlines()
    frames = [line for line in lines if line.startswith('  File "')]
    theirs = [line for line in frames if GUEST not in line and not line.startswith('  File "<')]
    said = [line for line in lines if not line.startswith(_FAULTHANDLER)]
    return "\n".join([*said[-8:], *theirs[:3]])


def _repeat(launcher: Launcher, case: Case, run: Run, action: Action) -> Crash | None:
    """Run again what crashed, this time to learn where."""
    if launcher.runtime.system != "linux":
        return None
    limit, imports = 2 * run.seconds + 5, [run.module] if run.module else []
    if not case.emulated or -run.result.returncode not in (signal.SIGILL, signal.SIGFPE):
        return launcher.child(case, action, names=imports, locate_crash=True, timeout=limit).crash
    with tempfile.NamedTemporaryFile("w+", errors="surrogateescape", dir=launcher.scratch) as log:
        logged = {"QEMU_STRACE": "1", "QEMU_LOG_FILENAME": log.name}
        launcher.child(case, action, names=imports, env=logged, timeout=2 * limit)
        found = syscalls.fault(log)
    if found is None:
        return None
    name, offset = found
    path, site = Path(name).resolve(), launcher.runtime.site.resolve()
    if name and path.is_relative_to(site):
        name = path.relative_to(site).as_posix()
    return Crash(frames=[(name, offset)], importing=[])


def _dependency(
    launcher: Launcher, case: Case, run: Run, crash: Crash | None, importing: Sequence[str]
) -> str | None:
    """The other project that this CPU is too old for, if that is why the run failed."""
    if crash and run.result.returncode == -signal.SIGILL:
        path = PurePosixPath(crash["frames"][0][0])
        if not path.name or str(path) in launcher.wheels.members:
            return None
        return path.name if path.is_absolute() else path.parts[0].partition(".")[0]
    # A dependency may test the CPU itself, and refuse. Then it does so without the package too.
    own = {package.partition(".")[0] for package in launcher.wheels.packages}
    tops = [name.partition(".")[0] for name in importing]
    name = tops[-1] if tops else None
    if name is None or name in own or name.startswith("_wheelset_"):
        return None
    alone = launcher.child(case, "import", names=[name])
    said = alone.answer.get("error", "")
    is_missing = said.startswith(("raised ModuleNotFoundError", "raised ImportError"))
    loaded_ours = any(
        launcher.wheels.members.intersection(trace["mapped"]) for trace in alone.traces
    )
    return None if alone.succeeded or is_missing or loaded_ours else name


def _location(launcher: Launcher, run: Run, crash: Crash) -> str:
    """The library, symbol and instruction of a crash, and the feature that the CPU lacks."""
    from wheelset.formats.decoders.explain import instruction_at

    frames = crash["frames"]
    if run.result.returncode == -signal.SIGABRT:  # it ends in the C library, whoever called that
        frames = [frame for frame in frames if frame[0] in launcher.wheels.members] or frames
    name, offset = frames[0]
    if not name:
        return f" at {offset:#x}, outside any library"
    try:
        found = instruction_at(launcher.runtime.site / Path(name), offset)
    except (WheelsetError, OSError):
        found = None
    name = launcher.wheels.describe(name)
    if found is None:
        return f" in {name} at offset {offset:#x}"
    where = f" in {name}, {found.symbol or f'at offset {offset:#x}'}"
    if run.result.returncode == -signal.SIGABRT:
        return where
    lacking = [feature for feature in found.features if feature not in run.features]
    if lacking and run.result.returncode == -signal.SIGILL:
        return f"{where}: `{found.text}` needs {', '.join(lacking)}, which this CPU lacks"
    return f"{where}: `{found.text}`"
