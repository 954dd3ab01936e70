"""Running jobs side by side in child processes, which may crash, hang or print anything.

`child` is the other end.
"""

from __future__ import annotations

import marshal
import os
import time

from . import MARK, interpreter, spawn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from threading import Thread

    from .protocol import Job, Outcome

_GRACE, _PATIENCE = 0.005, 2
_NOISE_KEPT = 4096
# In lower case and without separators, as each runtime has its own spelling.
_TRANSIENT_SIGNS = (
    *("memoryerror", "outofmemory", "outofdevicememory", "outofhostmemory", "outofresources"),
    *("allocationfailure", "allocfailed", "memoryallocation", "badalloc", "cannotallocate"),
    *("failedtoallocate", "busy", "deviceunavailable", "devicesunavailable", "devicenotavailable"),
    *("devicelost", "temporarilyunavailable", "toomanyopenfiles", "timedout"),
    *("sigkill", "sigalrm"),
)


class Pool:
    """Runs jobs. A probe's child may be kept, so that a self-test finds its driver started."""

    def __init__(self) -> None:
        self._kept: dict[str, _Child] = {}

    def run(self, jobs: Sequence[Job], limit: float, wait_for_exit: bool = False) -> list[Outcome]:
        """The outcome of each job, within `limit` seconds.

        A driver is slow to let go of a process, and one that is stuck in it cannot even be killed.
        So children are collected in the background unless `wait_for_exit` is set.
        """
        if not (interpreter() or spawn.may_relaunch or spawn.by_fork()):
            reason = f"has no Python to run in; this program must first import {__package__}.frozen"
            return [{"error": reason} for _ in jobs]
        # A fork must not see the threads that listen to a child.
        may_keep, deadline = not spawn.by_fork(), time.monotonic() + limit
        children: list[_Child] = []
        try:
            for job in jobs:
                kept = self._kept.pop(job.get("api", ""), None)
                children.append(kept if kept and not kept.is_gone else _Child(job))
            for child, job in zip(children, jobs):
                child.send({**job, "limit": limit, "keep": may_keep and job.get("keep", False)})
            for child in children:
                child.wait(deadline)
            self._kept.update({job["api"]: c for c, job in zip(children, jobs) if c.is_waiting})
        except (OSError, RuntimeError) as error:  # out of processes, files or threads
            return [{"error": f"could not be started: {error}", "transient": True} for _ in jobs]
        finally:
            grace = _PATIENCE if wait_for_exit else _GRACE
            _end([child for child in children if child not in self._kept.values()], grace)
        return [child.outcome(limit) for child in children]

    def close(self) -> None:
        _end(list(self._kept.values()), _GRACE)
        self._kept.clear()


def _end(children: Sequence[_Child], grace: float) -> None:
    for child in children:
        child.end()
    deadline = time.monotonic() + grace
    for child in children:
        child.collect(deadline)


class _Child:
    """One process. It reads each job from standard input, and answers on standard output."""

    def __init__(self, job: Job) -> None:
        self._process = spawn.start(job)
        self._answer: Outcome = {}
        self._noise = b""
        self._late = self.is_gone = self.is_waiting = False
        self._status: int | None = None
        self._threads: list[Thread] = []

    def send(self, job: Job) -> None:
        if not self._threads:
            self._in_thread(self._reap)
            self._in_thread(self._drain)
        self._answer, self._noise, self.is_waiting = {}, b"", False
        self._in_thread(lambda: self._talk(job))

    def _in_thread(self, work: Callable[[], None]) -> None:
        from threading import Thread

        thread = Thread(target=work, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _talk(self, job: Job) -> None:
        """Stops at the answer's end, since a driver's own helper may hold the pipe open."""
        requests, answers, seen = self._process.stdin, self._process.stdout, b""
        try:
            requests.write(marshal.dumps(dict(job)))
            requests.flush() if job["keep"] else requests.close()
            while seen != MARK:  # a wrapper script may have printed first
                byte = answers.read(1)
                if not byte:
                    raise EOFError
                seen = (seen + byte)[-len(MARK) :]
            self._answer = marshal.loads(answers.read(int.from_bytes(answers.read(4), "big")))
        except (OSError, EOFError, ValueError):
            pass
        self.is_waiting = job["keep"] and "devices" in self._answer.get("value", ())
        if not self.is_waiting:
            self._hang_up()

    def _hang_up(self) -> None:
        for stream in (self._process.stdin, self._process.stdout):
            try:
                stream.close()
            except OSError:  # it died before it had read its job
                pass

    def _drain(self) -> None:
        with self._process.stderr as stream:
            while data := os.read(stream.fileno(), 65536):
                self._noise = (self._noise + data)[-_NOISE_KEPT:]

    def _reap(self) -> None:
        self._status = self._process.wait()
        self._kill()  # whatever it left behind
        self.is_gone = True

    def wait(self, deadline: float) -> None:
        talker = self._threads[-1]
        talker.join(max(0, deadline - time.monotonic()))
        self._late = talker.is_alive()
        if not self._late and "value" not in self._answer:
            self.collect(time.monotonic() + _PATIENCE)  # for how it died, and its last words

    def end(self) -> None:
        self._kill()
        if self.is_waiting:
            self._hang_up()

    def _kill(self) -> None:
        try:
            if not self.is_gone:  # or its number may be another's by now
                self._process.kill()
        except OSError:
            pass

    def collect(self, deadline: float) -> None:
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def outcome(self, limit: float) -> Outcome:
        if "value" in self._answer or "needs_new_child" in self._answer:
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
