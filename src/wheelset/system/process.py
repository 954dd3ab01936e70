"""Running subprocesses. Each command and its output go to the step's log."""

import contextlib
import logging
import os
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from wheelset.system.errors import BuildError, UsageError

log = logging.getLogger(__name__)

Command = Sequence[str | Path]

_groups: set[subprocess.Popen[bytes]] = set()


@dataclass(frozen=True)
class Result:
    returncode: int
    """Negative for a signal."""
    output: str
    """Standard output, and standard error unless that was kept to the log."""
    timed_out: bool = False

    def tail(self, lines: int = 20) -> str:
        return "\n".join(self.output.splitlines()[-lines:])


def run(
    command: Command,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    check: bool = True,
    stderr: bool = True,
    stdin: IO[bytes] | None = None,
    logged: bool = True,
) -> Result:
    """Run a command to its end. `env` is its whole environment.

    At `timeout` seconds it is killed with all that it started. With `check`, failure raises.
    Without `stderr`, the result holds standard output alone.
    """
    line = shell_line(command, cwd, env)
    log.debug("$ %s", line)
    try:
        child = subprocess.Popen(
            [os.fspath(argument) for argument in command],
            cwd=cwd,
            env=env,
            stdin=stdin or subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if stderr else subprocess.PIPE,
            start_new_session=timeout is not None,
        )
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None

    lines: list[str] = []
    readers = [threading.Thread(target=_read, args=(child.stdout, lines, logged), daemon=True)]
    if not stderr:
        readers.append(threading.Thread(target=_read, args=(child.stderr, [], logged), daemon=True))
    if timeout is not None:
        _groups.add(child)
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        _kill(child)

    timer = threading.Timer(timeout or 0, expire)
    try:
        for thread in readers if timeout is None else [*readers, timer]:
            thread.start()
        child.wait()
    finally:
        timer.cancel()
        _kill(child)
        child.wait()
        _groups.discard(child)
    for reader in readers:
        reader.join(5)  # a daemon that it started, such as a compiler server, may hold the pipe

    result = Result(child.returncode, "".join(lines), expired.is_set())
    if check and result.returncode:
        how = f"ran past {timeout:g} s" if result.timed_out else f"exited with {result.returncode}"
        raise BuildError(f"{shlex.join(map(str, command))} {how}:\n{result.tail()}")
    return result


def kill_all() -> None:
    """End every time-limited command. They have their own sessions, so Ctrl-C misses them."""
    for child in list(_groups):
        _kill(child)


def shell_line(command: Command, cwd: Path | None, env: Mapping[str, str] | None) -> str:
    """The command as it could be pasted into a shell."""
    changed = {key: value for key, value in (env or {}).items() if os.environ.get(key) != value}
    assignments = [f"{key}={shlex.quote(value)}" for key, value in changed.items()]
    line = " ".join([*assignments, shlex.join(map(str, command))])
    return f"cd {shlex.quote(str(cwd))} && {line}" if cwd else line


def _read(stream: IO[bytes], lines: list[str], logged: bool) -> None:
    with stream:
        for raw in stream:
            lines.append(raw.decode(errors="surrogateescape"))
            if logged:
                log.debug("%s", raw.decode(errors="replace").rstrip())


def _kill(child: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if sys.platform != "win32" and child in _groups:
            os.killpg(child.pid, signal.SIGKILL)
        else:
            child.kill()
