"""The child's side of `children`: do one job, answer, and leave without any clean-up."""

import marshal
import os
from importlib import import_module

from . import JOB, MARK, Table, system
from .apis import DriverError, Library


def serve() -> None:
    job = marshal.loads(bytes.fromhex(os.environ.pop(JOB)))
    pipe = os.fdopen(os.dup(1), "wb")

    def answer(outcome: Table) -> None:
        for descriptor in (1, 2):  # whatever a driver's threads print stays out of the answer
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        pipe.write(MARK + marshal.dumps(outcome))
        pipe.flush()
        os._exit(0)

    system.contain(job["limit"] + 5)
    try:
        api = job.get("library") and import_module(f"..apis.{job['api']}", __name__)
        if "path" not in job:
            answer({"value": _report(api, job["library"])})
        if hasattr(api, "warm_up"):  # the device starts while the package is imported
            from threading import Thread

            Thread(target=api.warm_up, args=(Library(job["library"]), job["device"])).start()
            if hasattr(os, "register_at_fork"):  # a started driver does not survive a fork
                os.register_at_fork(before=lambda: answer({"forks": True}))
        from . import self_test_child

        answer({"value": self_test_child.run(job["path"], job["site"])})
    except BaseException as error:
        answer({"error": _describe(error)})


def _report(api: object, library: str) -> Table:
    try:
        devices = enumerate(api.devices(Library(library)))  # type: ignore[attr-defined]
        return {"devices": [{"index": index, **device} for index, device in devices]}
    except DriverError as error:
        return {"error": str(error), **({"transient": True} if error.transient else {})}


def _describe(error: "BaseException | None") -> str:
    """An exception and its causes, on one line."""
    parts: list[str] = []
    while error is not None and len(parts) < 4:
        text = " ".join(str(error).split())[:500]
        parts.append(f"{type(error).__name__}: {text}" if text else type(error).__name__)
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return ", from ".join(parts)
