"""Running jobs side by side in child processes, which may crash, hang or print anything.

An *outcome* is `{"value": ...}`, or `{"error": reason}` with `"passing": True` if the fault may
go away by itself. `child` is the other end.
"""

from __future__ import annotations

import marshal
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import IO, Any

MARK = b"\0wheelset answer\0"
RELAUNCHED = "_WHEELSET_CHILD"

may_relaunch = False
"""Set by `frozen`, through which an app promises to act as the child when it is started as one."""

_BOOT = (
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv[1]]; "
    "child = __import__(sys.argv[2], fromlist=['serve']); sys.path.pop(); child.serve()"
)
_NOISE_KEPT = 4096
# In lower case and without separators, as each runtime has its own spelling.
_PASSING_SIGNS = (
    *("memoryerror", "outofmemory", "outofdevicememory", "outofhostmemory", "outofresources"),
    *("allocationfailure", "allocfailed", "memoryallocation", "badalloc", "cannotallocate"),
    *("failedtoallocate", "busy", "deviceunavailable", "devicesunavailable", "devicenotavailable"),
    *("devicelost", "temporarilyunavailable", "toomanyopenfiles", "timedout", "sigkill"),
)


def time_limit(default: float) -> float:
    try:
        limit = float(os.environ.get("WHEELSET_TIMEOUT", ""))
    except ValueError:
        return default
    return min(limit, 86400) if limit > 0 else default


def interpreter() -> str | None:
    """A real Python. In a frozen or embedding program, `sys.executable` is that program."""
    if getattr(sys, "frozen", False):
        return None
    version = "{}.{}".format(*sys.version_info)
    usual = "python.exe" if sys.platform == "win32" else f"bin/python{version}"
    for path in (sys.executable or "", os.path.join(sys.exec_prefix, usual)):
        if os.path.basename(path).lower().startswith(("python", "pypy")) and os.path.isfile(path):
            return path
    return None


def by_fork() -> bool:
    """Whether children are copies of this process. macOS's frameworks do not survive that."""
    return sys.platform == "linux" and not may_relaunch and not interpreter()


def run(jobs: Sequence[Mapping[str, Any]], limit: float) -> list[dict[str, Any]]:
    """The outcome of each job, within `limit` seconds. A job's `variables` join its environment."""
    if not (interpreter() or may_relaunch or by_fork()):
        reason = f"this program has no Python to start; it must first import {__package__}.frozen"
        return [{"error": reason} for _ in jobs]
    deadline = time.monotonic() + limit
    children: list[_Child] = []
    try:
        for job in jobs:
            children.append(_Child({**job, "limit": limit}))
        for child in children:
            child.listen()
        for child in children:
            child.wait(deadline)
    except (OSError, RuntimeError) as error:  # out of processes, files or threads
        return [{"error": f"could not be started: {error}", "passing": True} for _ in jobs]
    finally:
        for child in children:
            child.kill()
        for child in children:
            child.reap()
    return [child.outcome(limit) for child in children]


class _Child:
    """One process. It reads its job from standard input, and answers on standard output."""

    def __init__(self, job: dict[str, Any]) -> None:
        import threading

        self._job = job
        self._process = _Fork(job) if by_fork() else _spawn(job)
        self._answer: dict[str, Any] | None = None
        self._noise = b""
        self._late = False
        self._status: int | None = None
        self._talker = threading.Thread(target=self._talk, daemon=True)
        self._drainer = threading.Thread(target=self._drain, daemon=True)

    def listen(self) -> None:
        self._drainer.start()
        self._talker.start()

    def _talk(self) -> None:
        """Stops at the answer's end, since a driver's own helper may hold the pipe open."""
        try:
            with self._process.stdout as stream:
                with self._process.stdin as request:
                    request.write(marshal.dumps(self._job))
                seen = b""
                while seen != MARK:  # a wrapper script may have printed first
                    byte = stream.read(1)
                    if not byte:
                        return
                    seen = (seen + byte)[-len(MARK) :]
                self._answer = marshal.loads(stream.read(int.from_bytes(stream.read(4), "big")))
        except (OSError, EOFError, ValueError):
            pass

    def _drain(self) -> None:
        with self._process.stderr as stream:
            while data := os.read(stream.fileno(), 65536):
                self._noise = (self._noise + data)[-_NOISE_KEPT:]

    def wait(self, deadline: float) -> None:
        self._talker.join(max(0, deadline - time.monotonic()))
        self._late = self._talker.is_alive()
        if not self._late and self._answer is None:
            self.reap()  # learn how it died before killing it

    def kill(self) -> None:
        try:
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, 9)
        except OSError:
            pass

    def reap(self) -> None:
        """Bounded, as a process that is stuck inside a driver cannot even be killed."""
        deadline = time.monotonic() + 2
        while self._status is None and time.monotonic() < deadline:
            self._status = self._process.poll()
            if self._status is None:
                time.sleep(0.001)
        for thread in (self._talker, self._drainer):
            if thread.is_alive():
                thread.join(0.2)

    def outcome(self, limit: float) -> dict[str, Any]:
        if self._answer and "value" in self._answer:
            return self._answer
        noise = self._noise.decode(errors="replace").strip()
        if self._answer:
            reason = f"failed: {self._answer['error']}"
        elif self._late:
            reason = f"timed out after {limit:g} s"
        else:
            reason = _death(self._status) + (f": {noise.splitlines()[-1][:300]}" if noise else "")
        letters = "".join(filter(str.isalpha, f"{reason}{noise}".lower()))
        passing = any(sign in letters for sign in _PASSING_SIGNS)
        return {"error": reason, "passing": True} if passing else {"error": reason}


def _death(status: int | None) -> str:
    import signal

    if not status:  # also when SIGCHLD is ignored, which discards the status
        return "ended without an answer"
    if status > 0:
        return f"exited with {status}" if status < 256 else f"crashed with {status:#x}"
    names = {number.value: number.name for number in signal.Signals}
    return f"crashed with {names.get(-status, f'signal {-status}')}"


def _spawn(job: Mapping[str, Any]) -> Any:
    import subprocess

    kept = ("PYTHONPYCACHEPREFIX", "PYTHONHOME", "PYTHONUTF8", "PYTHONUSERBASE")
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("PYTHON") or (name in kept and not sys.flags.ignore_environment)
    }
    variables.update(job.get("variables", {}), PYTHONSAFEPATH="1")
    python = interpreter()
    if python:
        root = os.path.abspath(__file__)
        for _ in __name__.split("."):
            root = os.path.dirname(root)
        flags = "-S" + "B" * sys.dont_write_bytecode + "s" * bool(sys.flags.no_user_site)
        command = [python, flags, "-c", _BOOT, root, f"{__package__}.child"]
    else:
        command, variables[RELAUNCHED] = [sys.executable], __name__
    pipe = subprocess.PIPE
    return subprocess.Popen(
        command,
        env=variables,
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


class _Fork:
    """A copy of this process that does a job and never returns to the program. Like a Popen."""

    def __init__(self, job: Mapping[str, Any]) -> None:
        from . import child

        request, answer, noise = os.pipe(), os.pipe(), os.pipe()
        theirs = (request[0], answer[1], noise[1])
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.setsid()
                for number, file in enumerate(theirs):
                    os.dup2(file, number)
                os.environ.update(job.get("variables", {}))
                # Half-done imports, the package's among them, must start afresh.
                for name, module in list(sys.modules.items()):
                    if getattr(getattr(module, "__spec__", None), "_initializing", False):
                        del sys.modules[name]
                child.serve()
            finally:
                os._exit(1)
        for file in theirs:
            os.close(file)
        self.stdin: IO[bytes] = os.fdopen(request[1], "wb")
        self.stdout, self.stderr = os.fdopen(answer[0], "rb"), os.fdopen(noise[0], "rb")

    def poll(self) -> int | None:
        try:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
        except ChildProcessError:
            return 0
        return os.waitstatus_to_exitcode(status) if pid else None
