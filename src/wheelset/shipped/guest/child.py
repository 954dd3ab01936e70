"""The program that `verify` runs on a target."""

from __future__ import annotations

import faulthandler
import json
import os
import sys
import time
from importlib import machinery

from ..loader import cpu
from . import float_mode, tracer
from .results import validate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType

    from .protocol import Action, Answer, Job, Machine

_TIME_PER_BENCHMARK = 0.04
_SHORTEST_BATCH = 0.002
_SHORTEST_TIMED_CHECK = 0.001  # a shorter one spends its time in Python


class Malformed(Exception):
    """The check file is wrong in a way that no CPU would change."""


def main() -> None:
    with open(os.path.join(tracer.config["directory"], "job.json"), "rb") as file:
        job: Job = json.load(file)
    del sys.path[0]
    found = cpu.probe(job["features"])["cpu"]
    machine: Machine = {
        "features": found["features"],
        "error": found.get("error", ""),
        "translated": found.get("translated", False),
        "page_size": 4096 if sys.platform == "win32" else os.sysconf("SC_PAGE_SIZE"),
    }
    tracer.write("machine", machine)
    if job["locate_crash"]:
        from .crash_handler import install

        install()
    else:
        faulthandler.enable(all_threads=False)
    answer: Answer
    try:
        answer = _act(job)
        answer["error"] = ""
    except Malformed as error:
        answer = {"error": str(error), "malformed": True}
    except BaseException as error:
        answer = _describe(error)
    tracer.write("answer", answer)


def _act(job: Job) -> Answer:
    try:
        return _ACTIONS[job["action"]](job)
    except (ImportError, AttributeError) as error:
        if job["ordinary"] is None or "_wheelset" not in str(error):
            raise
    # The check asks `PACKAGE._wheelset` for the choice, and the ordinary wheel has no such module.
    package, baseline = job["ordinary"]
    api = sys.modules[f"{package}._wheelset"] = type(sys)("_wheelset")
    vars(api).update(cpu=lambda: baseline, gpu=lambda: None, backends=list)
    __import__(package)
    vars(sys.modules[package])["_wheelset"] = api
    return _ACTIONS[job["action"]](job)


def _describe(error: BaseException) -> Answer:
    import re
    import traceback

    from .crash_handler import importing

    summary = "".join(traceback.format_exception_only(type(error), error)).strip()
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    ours = re.compile(r"<frozen importlib|.*[/\\]_wheelset_\w+[/\\]")
    theirs = [f for f in traceback.extract_tb(error.__traceback__) if not ours.match(f.filename)]
    lines = [f"raised {summary}\n", *traceback.format_list(theirs[-4:])]
    return {"error": "".join(lines).rstrip(), "importing": importing(frames[-1])}


class _SourceGuard:
    """Keeps the package's own import statements from finding what lies beside the check file.

    That is usually the project's source, which would stand in for a module that the wheel lacks.
    """

    def __init__(self, directory: str) -> None:
        self._directory = directory

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        find = machinery.PathFinder.find_spec
        if path is not None or not find(name, [self._directory]):
            return
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_filename.startswith("<frozen importlib"):
            frame = frame.f_back
        if not tracer.is_own(frame.f_globals.get("__name__", "")):
            return
        # A package may still load the user's modules by name, as plug-ins or through pickle.
        operation = frame.f_code.co_code[frame.f_lasti]
        is_statement = operation == __import__("opcode").opmap["IMPORT_NAME"]
        elsewhere = [entry for entry in sys.path if entry != self._directory]
        if is_statement and name not in sys.builtin_module_names and not find(name, elsewhere):
            raise ModuleNotFoundError(f"No module named {name!r} in the wheel", name=name)


def _load(path: str) -> ModuleType:
    """Import the check file. What lies beside it can be imported, but hides nothing installed."""
    from importlib.util import find_spec, module_from_spec, spec_from_file_location

    sys.path.append(os.path.dirname(path))
    sys.meta_path.insert(0, _SourceGuard(os.path.dirname(path)))
    name = os.path.basename(path).partition(".")[0]
    # Under its own name where that is free, so that `multiprocessing` can find it again.
    if not name or name in sys.modules or getattr(find_spec(name), "origin", path) != path:
        name = "_check"
    spec = spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise Malformed(f"{os.path.basename(path)} is not a Python file")
    module = sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    if not callable(getattr(module, "check", None)):
        raise Malformed(f"{os.path.basename(path)} has no function check()")
    return module


def _import(job: Job) -> Answer:
    return _import_all(job, float_mode.Monitor())


def _import_all(job: Job, monitor: float_mode.Monitor) -> Answer:
    unimportable = {}
    for name in (name for name in job["names"] + job["optional"] if name not in sys.modules):
        tracer.write("module", name)
        try:
            __import__(name)
        except BaseException as error:
            if name in job["names"]:
                raise
            unimportable[name] = type(error).__name__
        monitor.look(f"importing {name}")
    return {"unimportable": unimportable, "float_mode": monitor.change}


def _check(job: Job) -> Answer:
    """The check goes first, so that it meets the package as a user's program would."""
    monitor = float_mode.Monitor()
    module = _load(job["check"])
    monitor.look("an import in the check file")
    started = time.process_time()
    returned = module.check()
    is_slow = time.process_time() - started > _SHORTEST_TIMED_CHECK
    monitor.look("a library that check() loaded or called")
    results = {}
    if not _is_empty(returned):
        try:
            results = validate(returned)
        except ValueError as error:
            raise Malformed(error) from None
        tracer.end_of_use()
    answer = _import_all(job, monitor)
    answer["worth_timing"] = is_slow or hasattr(module, "benchmark")
    answer.update({"results": results, "note": str(getattr(module.check, "note", ""))})
    return answer


def _is_empty(results: object) -> bool:
    """A check that is still to be written returns `{}`, and counts as none."""
    return isinstance(results, dict) and not results


def _benchmark(job: Job) -> Answer:
    module = _load(job["check"])
    if not hasattr(module, "benchmark"):
        return {"timings": {} if _is_empty(module.check()) else {"check": _time(module.check)}}
    work = module.benchmark()
    if not isinstance(work, dict) or not all(map(callable, work.values())):
        raise Malformed("benchmark() must return {name: function}")
    for function in work.values():
        function()  # to warm up
    names = (str(name).encode(errors="backslashreplace").decode() for name in work)
    return {"timings": dict(zip(names, map(_time, work.values())))}


def _time(function: Callable[[], object]) -> float:
    """The best time of a call. Quick functions are timed in batches."""
    best, calls = float("inf"), 1
    deadline = time.perf_counter() + _TIME_PER_BENCHMARK
    while True:
        started = time.perf_counter()
        for _ in range(calls):
            function()
        ended = time.perf_counter()
        best = min(best, (ended - started) / calls)
        if ended > deadline:
            return best
        if ended - started < _SHORTEST_BATCH:
            calls *= 2


def _devices(job: Job) -> Answer:
    from ..loader.gpu import probe

    (report,) = probe.machine(job["names"]).values()
    return {"report": report}


def _load_libraries(job: Job) -> Answer:
    import ctypes
    from importlib import import_module

    try:  # first, as a plug-in may need its host's symbols
        import_module(job["optional"][0])
    except Exception:
        pass  # it may well refuse to import without a device
    overlay = import_module(f"{tracer.config['loader']}.active").overlay
    for original in job["names"]:
        ctypes.CDLL(overlay.prepare(original))
    return {}


_ACTIONS: dict[Action, Callable[[Job], Answer]] = {
    "import": _import,
    "check": _check,
    "benchmark": _benchmark,
    "devices": _devices,
    "load": _load_libraries,
}
