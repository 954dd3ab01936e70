"""The child's side of `children`: do a job or two, answer, and leave without any clean-up."""

from __future__ import annotations

import marshal
import os
import sys

from . import MARK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import IO, NoReturn

    from .protocol import Job, Outcome


def serve() -> NoReturn:
    with open(0, "rb", closefd=False) as requests, open(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # whatever a driver prints stays out of the answer
        job: Job = marshal.load(requests)
        _answer(answers, job["limit"], lambda: _work(job))
        if job.get("keep") and requests.peek(1):
            test: Job = marshal.load(requests)
            _answer(answers, test["limit"], lambda: _work_after(job, test, answers))
    os._exit(0)


def _answer(answers: IO[bytes], limit: float, work: Callable[[], object]) -> None:
    _contain(limit)
    try:
        _send(answers, {"value": work()})
    except BaseException as error:
        _send(answers, {"error": _describe(error)})


def _send(answers: IO[bytes], outcome: Outcome) -> None:
    data = marshal.dumps(dict(outcome))
    answers.write(MARK + len(data).to_bytes(4, "big") + data)
    answers.flush()


def _work(job: Job) -> object:
    if "library" in job:
        from . import apis

        return apis.ask(job["api"], job["library"])
    from . import self_test_child

    return self_test_child.run(job)


def _work_after(probe: Job, test: Job, answers: IO[bytes]) -> object:
    """A self-test, with the driver that the probe has started."""
    from . import apis

    def give_up() -> None:
        _send(answers, {"error": "a driver does not survive a fork", "needs_new_child": True})
        os._exit(0)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=give_up)
    os.environ.update(test["variables"])
    apis.warm_up(probe["api"], probe["library"], test["device"])
    return _work(test)


def _contain(limit: float) -> None:
    """Let a crash leave no core file or dialog box, and a hang not outlive a killed parent."""
    if sys.platform == "win32":
        from ..native import call

        call("SetErrorMode", 0x8003)
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # `signal` imports enum, which is slow.
        signal = __import__("_signal" if "_signal" in sys.builtin_module_names else "signal")
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.alarm(int(limit) + 5)


def _describe(error: BaseException) -> str:
    """An exception and its causes, on one line."""
    parts: list[str] = []
    cause: BaseException | None = error
    while cause is not None and len(parts) < 4:
        text = " ".join(str(cause).split())[:500]
        parts.append(f"{type(cause).__name__}: {text}" if text else type(cause).__name__)
        cause = cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__)
    return ", from ".join(parts)
