"""Starting a child: from a Python, as the frozen app itself, or as a fork."""

from __future__ import annotations

import os
import sys

from . import interpreter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import IO, Any

    from .protocol import Job

RELAUNCHED = "_WHEELSET_CHILD"

may_relaunch = False
"""Set by `frozen`, through which an app promises to act as the child when it is started as one."""

_BOOT = (
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv[1]]; "
    "child = __import__(sys.argv[2], fromlist=['serve']); sys.path.pop(); child.serve()"
)


def by_fork() -> bool:
    """Whether children are copies of this process. macOS's frameworks do not survive that."""
    return sys.platform == "linux" and not may_relaunch and not interpreter()


def start(job: Job) -> Any:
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


def _fork(job: Job, files: Sequence[int]) -> int:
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
