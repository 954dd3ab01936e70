"""The files outside the source that a build reads, as strace sees them.

A build is reused only while all of these are unchanged. Without strace none is reused.
"""

import codecs
import os
import re
import sys
import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from wheelset.system import host, process

_OPENING = "?open,openat,?openat2,execve,?access,faccessat,?faccessat2"
_LOOKING = "?stat,?newfstatat,statx"
_CALL = re.compile(rb'(\d+) +(\w+)\((?:\w+(?:<(.*?)>)?, )?"((?:[^"\\]|\\.)+)"(.*)')
_WRITES = re.compile(rb"O_(WRONLY|RDWR|CREAT)")
_VOLATILE = ("/proc/", "/sys/", "/dev/", "/run/")


def traced(command: process.Command, log: Path, with_stat: bool) -> process.Command:
    """The command, such that it adds the file names that it and its children use to `log`.

    `with_stat` also sees files whose mere existence is tested, at three times the cost.
    """
    calls = f"{_OPENING},{_LOOKING}" if with_stat else _OPENING
    return (
        [*_strace(), f"--trace={calls}", f"--output={log}", "--", *command]
        if _strace()
        else command
    )


@cache
def _strace() -> list[str]:
    program = host.which("strace") if sys.platform == "linux" else None
    if program is None:
        return []
    # With --daemonize the command returns when the build does, even if a compiler server lives on.
    command = [program, "--daemonize", "--follow-forks", "--seccomp-bpf", "--output-append-mode"]
    command += ["--quiet=all", "--signal=none", "--decode-fds=path"]
    trial = process.run([*command, "--trace=execve", "true"], check=False, logged=False)
    return command if not trial.returncode and "execve(" in trial.output else []


def paths(log: Path) -> list[str] | None:
    """What the traced commands read or looked for, and did not write. None if none was traced.

    A directory whose listing was read has a final slash.
    """
    if not log.exists():
        return None
    read: set[bytes] = set()
    written: set[bytes] = set()
    git: set[bytes] = set()  # what git reads is part of the source's own hash
    with log.open("rb") as file:
        for call in filter(None, map(_CALL.match, file)):
            pid, name, cwd, path, rest = call.groups()
            if name == b"execve" and path.endswith(b"/git"):
                git.add(pid)
            if pid not in git and (cwd or path.startswith(b"/")):
                whole = os.path.join(cwd or b"", path) + b"/" * (b"O_DIRECTORY" in rest)
                (written if _WRITES.search(rest) else read).add(whole)
    log.unlink()
    return sorted({_normalised(os.fsdecode(codecs.escape_decode(p)[0])) for p in read - written})


def outside(read: Iterable[str], private: Iterable[str | Path]) -> list[str]:
    """The paths that are worth watching: those that are not below `private`, and that can stay."""
    homes = [os.path.join(each, "") for each in private]
    # The listings of the temporary directory, and of those above ours, change with every build.
    busy = [*homes, os.path.join(tempfile.gettempdir(), "")]
    return [
        path.rstrip("/") if any(each.startswith(path) for each in busy) else path
        for path in read
        if not f"{path}/".startswith((*homes, *_VOLATILE))
    ]


def _normalised(path: str) -> str:
    # Python opens a module's cached bytecode in place of its source.
    path = re.sub(r"/__pycache__/([^/.]+)\.[^/]*\.pyc$", r"/\1.py", path)
    # `..` may follow a symbolic link, so only the file system can resolve it.
    resolved = os.path.realpath(path) if "/.." in path else os.path.normpath(path)
    return os.path.join(resolved, "") if path.endswith("/") else resolved
