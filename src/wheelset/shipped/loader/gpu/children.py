"""Running jobs side by side in child processes, which may crash, hang or print anything.

An *outcome* is `{"value": ...}`, or `{"error": reason}` with `"transient": True` if the fault may
go away by itself. `child` is the other end.
"""

from __future__ import annotations

import marshal
import os
import sys
import time

from . import interpreter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from threading import Thread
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
_TRANSIENT_SIGNS = (
    *("memoryerror", "outofmemory", "outofdevicememory", "outofhostmemory", "outofresources"),
    *("allocationfailure", "allocfailed", "memoryallocation", "badalloc", "cannotallocate"),
    *("failedtoallocate", "busy", "deviceunavailable", "devicesunavailable", "devicenotavailable"),
    *("devicelost", "temporarilyunavailable", "toomanyopenfiles", "timedout", "sigkill"),
)


def by_fork() -> bool:
    """Whether children are copies of this process. macOS's frameworks do not survive that."""
    return sys.platform == "linux" and not may_relaunch and not interpreter()


def run(jobs: Sequence[Mapping[str, Any]], limit: float, grace: float = 2) -> list[dict[str, Any]]:
    """The outcome of each job, within `limit` seconds. A job's `variables` join its environment.

    A driver is slow to let go of a process, and one that is stuck in it cannot even be killed.
    Children that have not gone `grace` seconds after the end are collected in the background.
    """
    if not (interpreter() or may_relaunch or by_fork()):
        reason = f"has no Python to run in; this program must first import {__package__}.frozen"
        return [{"error": reason} for _ in jobs]
    deadline = time.monotonic() + limit
    children: list[_Child] = []
    try:
        for job in jobs:
            children.append(_Child({**job, "limit": limit}))
        for child in children:  # only now, so that no fork sees these threads
            child.listen()
        for child in children:
            child.wait(deadline)
    except (OSError, RuntimeError) as error:  # out of processes, files or threads
        return [{"error": f"could not be started: {error}", "transient": True} for _ in jobs]
    finally:
        for child in children:
            child.kill()
        deadline = time.monotonic() + grace
        for child in children:
            child.collect(deadline)
    return [child.outcome(limit) for child in children]


class _Child:
    """One process. It reads its job from standard input, and answers on standard output."""

    def __init__(self, job: dict[str, Any]) -> None:
        self._job = job
        self._process = _start(job)
        self._answer: dict[str, Any] | None = None
        self._noise = b""
        self._late = self._gone = False
        self._status: int | None = None
        self._threads: list[Thread] = []

    def listen(self) -> None:
        from threading import Thread

        for work in (self._talk, self._reap, self._drain):
            thread = Thread(target=work, daemon=True)
            thread.start()
            self._threads.append(thread)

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

    def _reap(self) -> None:
        self._status = self._process.wait()
        self.kill()  # whatever it left behind
        self._gone = True

    def wait(self, deadline: float) -> None:
        talker = self._threads[0]
        talker.join(max(0, deadline - time.monotonic()))
        self._late = talker.is_alive()
        if not self._late and "value" not in (self._answer or ()):
            self.collect(time.monotonic() + 2)  # to learn how it died, and its last words

    def kill(self) -> None:
        try:
            if not self._gone:  # or its number may be another's by now
                self._process.kill()
        except OSError:
            pass

    def collect(self, deadline: float) -> None:
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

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
        transient = any(sign in letters for sign in _TRANSIENT_SIGNS)
        return {"error": reason, "transient": True} if transient else {"error": reason}


def _death(status: int | None) -> str:
    import signal

    if not status:  # also when SIGCHLD is ignored, which discards the status
        return "ended without an answer"
    if status > 0:
        return f"exited with {status}" if status < 256 else f"crashed with {status:#x}"
    names = {number.value: number.name for number in signal.Signals}
    return f"crashed with {names.get(-status, f'signal {-status}')}"


def _start(job: Mapping[str, Any]) -> Any:
    """A Popen, or something like one."""
    if by_fork():
        return _Process(lambda files: _fork(job, files))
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
    if sys.platform == "win32":
        from subprocess import CREATE_NO_WINDOW, PIPE, Popen

        pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
        return Popen(command, env=variables, creationflags=CREATE_NO_WINDOW, **pipes)
    return _Process(lambda files: _spawn(command, variables, files))


def _spawn(command: list[str], variables: dict[str, str], files: Sequence[int]) -> int:
    if files[0] == 0:  # this process has no standard input, and a dup2 onto itself does nothing
        os.set_inheritable(0, True)
    actions = [(os.POSIX_SPAWN_DUP2, file, number) for number, file in enumerate(files)]
    return os.posix_spawn(command[0], command, variables, file_actions=actions, setpgroup=0)


def _fork(job: Mapping[str, Any], files: Sequence[int]) -> int:
    """Make a copy of this process, which does the job and never returns to the program."""
    from . import child

    pid = os.fork()
    if pid:
        return pid
    try:
        os.setpgid(0, 0)
        for number, file in enumerate(files):
            os.dup2(file, number)
        os.environ.update(job.get("variables", {}))
        # Half-done imports, the package's among them, must start afresh.
        for name, module in list(sys.modules.items()):
            if getattr(getattr(module, "__spec__", None), "_initializing", False):
                del sys.modules[name]
        child.serve()
    finally:
        os._exit(1)


class _Process:
    """A child and its three pipes. Importing subprocess would take as long as starting it."""

    def __init__(self, start: Callable[[Sequence[int]], int]) -> None:
        request, answer, noise = os.pipe(), os.pipe(), os.pipe()
        self.stdin: IO[bytes] = os.fdopen(request[1], "wb")
        self.stdout, self.stderr = os.fdopen(answer[0], "rb"), os.fdopen(noise[0], "rb")
        theirs = (request[0], answer[1], noise[1])
        try:
            self.pid = start(theirs)
        finally:
            for file in theirs:
                os.close(file)

    def kill(self) -> None:
        """End it with all that it started."""
        os.killpg(self.pid, 9)

    def wait(self) -> int:
        try:
            return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        except ChildProcessError:  # SIGCHLD is ignored
            return 0
