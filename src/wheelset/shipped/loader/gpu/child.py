"""The child's side of `children`: do one job, answer, and leave without any clean-up."""

from __future__ import annotations

import marshal
import os
import signal
import sys

from . import JOB, MARK, apis

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..types import Table


def serve() -> None:
    job = marshal.loads(bytes.fromhex(os.environ.pop(JOB)))
    pipe = os.fdopen(os.dup(1), "wb")

    def answer(outcome: Table) -> None:
        for descriptor in (1, 2):  # whatever a driver's threads print stays out of the answer
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        pipe.write(MARK + marshal.dumps(outcome))
        pipe.flush()
        os._exit(0)

    _contain(job["limit"])
    try:
        if "path" not in job:
            answer({"value": apis.ask(job["api"], job["library"])})
        if job.get("library") and apis.warm_up(job["api"], job["library"], job["device"]):  # noqa: SIM102
            if hasattr(os, "register_at_fork"):  # a started driver does not survive a fork
                os.register_at_fork(before=lambda: answer({"forks": True}))
        from . import self_test_child

        answer({"value": self_test_child.run(job["path"], job["site"])})
    except BaseException as error:
        answer({"error": _describe(error)})


def _contain(limit: float) -> None:
    """Let a crash leave no core file or dialog box, and a hang not outlive a killed parent."""
    if sys.platform == "win32":
        from ..native import call

        call("SetErrorMode", 0x8003)
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.alarm(int(limit) + 5)


def _describe(error: BaseException | None) -> str:
    """An exception and its causes, on one line."""
    parts: list[str] = []
    while error is not None and len(parts) < 4:
        text = " ".join(str(error).split())[:500]
        parts.append(f"{type(error).__name__}: {text}" if text else type(error).__name__)
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return ", from ".join(parts)
