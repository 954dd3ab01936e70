"""Running jobs side by side in child processes, which may crash, hang or print anything.

A job's outcome has its `value`, or an `error` that may be `transient`. `child` is the other end.
"""

import marshal
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

from . import JOB, MARK, PROBE_SECONDS, Table, system, time_limit

_BOOT = (
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv[1]]; "
    "child = __import__(sys.argv[2], fromlist=['serve']); sys.path.pop(); child.serve()"
)
_INHERITED = ("PYTHONPYCACHEPREFIX", "PYTHONHOME", "PYTHONUTF8", "PYTHONUSERBASE")
# In lower case and without separators, as each runtime has its own spelling.
_TRANSIENT_SIGNS = (
    *("memoryerror", "outofmemory", "outofdevicememory", "outofhostmemory", "outofresources"),
    *("allocationfailure", "allocfailed", "memoryallocation", "badalloc", "cannotallocate"),
    *("failedtoallocate", "busy", "deviceunavailable", "devicesunavailable", "devicenotavailable"),
    *("devicelost", "temporarilyunavailable", "toomanyopenfiles", "timedout", "sigkill", "sigalrm"),
)


def probe(found: dict[str, Table]) -> dict[str, Table]:
    """Each API's report, given what `drivers.find` says of it."""
    jobs = [{"api": api, "library": d["library"]} for api, d in found.items() if "library" in d]
    outcomes = zip(jobs, run(jobs, time_limit(PROBE_SECONDS)))
    return found | {job["api"]: o.get("value") or blame("its probe", o) for job, o in outcomes}


def blame(subject: str, outcome: Table) -> Table:
    """An outcome's error as a sentence about the job."""
    return {**outcome, "error": f"{subject} {outcome['error']}"}


def run(jobs: list[Table], limit: float, wait_for_exit: bool = False) -> list[Table]:
    """The outcome of each job, within `limit` seconds.

    A driver is slow to let go of a process, and one that is stuck in it cannot even be killed.
    So children are collected in the background unless `wait_for_exit` is set.
    """
    if not (command := _command()):
        reason = f"has no Python to run in; this program must first import {__spec__.parent}.frozen"
        return [{"error": reason} for _ in jobs]
    children: list[_Child] = []
    try:
        children.extend(_Child(command, job, limit) for job in jobs)
        return [child.outcome() for child in children]
    except (OSError, RuntimeError) as error:  # out of processes, files or threads
        return [{"error": f"could not be started: {error}", "transient": True} for _ in jobs]
    finally:
        for child in children:
            child.kill()
            child.reader.join(2 if wait_for_exit else 0.005)


def _command() -> "list[str] | None":
    """In a frozen or embedding program `sys.executable` is that program, which is no Python."""
    own = "" if getattr(sys, "frozen", False) else sys.executable or ""
    if f"{__spec__.parent}.frozen" in sys.modules and not _is_python(own):
        return [sys.executable]
    usual = (os.path.join(each, system.PYTHON) for each in (sys.exec_prefix, sys.base_prefix))
    python = next(filter(_is_python, (own, *usual)), None)
    root = os.path.abspath(os.path.join(__file__, *[os.pardir] * len(__name__.split("."))))
    flags = "-S" + "B" * sys.dont_write_bytecode + "s" * bool(sys.flags.no_user_site)
    return [python, flags, "-c", _BOOT, root, f"{__spec__.parent}.child"] if python else None


def _is_python(path: str) -> bool:
    return os.path.basename(path).lower().startswith(("python", "pypy")) and os.path.isfile(path)


class _Child:
    def __init__(self, command: list[str], job: Table, limit: float) -> None:
        inherited = () if sys.flags.ignore_environment else _INHERITED
        env = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON") or k in inherited}
        env.update(job.get("env", {}), PYTHONSAFEPATH="1")
        self._process = subprocess.Popen(
            command,
            env={**env, JOB: marshal.dumps({**job, "env": None, "limit": limit}).hex()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self._limit, self._deadline = limit, time.monotonic() + limit
        self._answer: Table = {}
        self._output, self._done = b"", threading.Event()
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def _read(self) -> None:
        """Stops at the answer's end, since a driver's own helper may hold the pipe open."""
        with self._process as process, suppress(OSError, EOFError, ValueError):
            for line in process.stdout or ():
                if line.endswith(MARK):
                    self._answer = marshal.load(process.stdout)  # type: ignore[arg-type]
                    self._done.set()
                    break
                self._output = (self._output + line)[-4096:]
            self.kill()
        self._done.set()

    def kill(self) -> None:
        """End the child with all that it started."""
        with suppress(OSError):
            if sys.platform == "win32":
                self._process.kill()
            elif self._process.returncode is None:  # or its number may be another's by now
                os.killpg(self._process.pid, signal.SIGKILL)

    def outcome(self) -> Table:
        is_late = not self._done.wait(max(0, self._deadline - time.monotonic()))
        output = self._output.decode(errors="replace").strip()
        if "error" in self._answer:
            reason = f"failed: {self._answer['error']}"
        elif self._answer:
            return self._answer
        elif is_late:
            reason = f"timed out after {self._limit:g} s"
        else:
            last_words = f": {output.splitlines()[-1][:300]}" if output else ""
            reason = _death(self._process.returncode) + last_words
        letters = "".join(filter(str.isalpha, f"{reason}{output}".lower()))
        is_transient = any(sign in letters for sign in _TRANSIENT_SIGNS)
        return {"error": reason, "transient": True} if is_transient else {"error": reason}


def _death(status: "int | None") -> str:
    if not status:  # also when SIGCHLD is ignored, which discards the status
        return "ended without an answer"
    names = {-number: number.name for number in signal.Signals}
    how = names.get(status, f"signal {-status}") if status < 0 else f"{status:#x}"
    return f"exited with {status}" if 0 < status < 256 else f"crashed with {how}"
