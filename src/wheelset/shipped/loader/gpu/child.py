"""The child's side of `children`: do one job, answer, and leave without any clean-up."""

from __future__ import annotations

import marshal
import os
import sys

from .children import MARK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any, NoReturn


def serve() -> NoReturn:
    with open(0, "rb", closefd=False) as request:
        job = marshal.load(request)
    with open(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # whatever a driver prints stays out of the answer
        _contain(job["limit"])
        try:
            answer = marshal.dumps({"value": _work(job)})
        except BaseException as error:
            answer = marshal.dumps({"error": _describe(error)})
        answers.write(MARK + len(answer).to_bytes(4, "big") + answer)
    os._exit(0)


def _work(job: Mapping[str, Any]) -> object:
    if "api" in job:
        from . import apis

        return apis.ask(job["api"], job["library"])
    from . import trial

    return trial.run(job)


def _contain(limit: float) -> None:
    """Let a crash leave no core file or dialog box, and a hang not outlive a killed parent."""
    if sys.platform == "win32":
        from ..native import call

        call("SetErrorMode", 0x8003)
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal = __import__(
            "_signal" if "_signal" in sys.builtin_module_names else "signal"
        )  # no enum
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
