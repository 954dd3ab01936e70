"""Traces every Python process of a test environment, from a `.pth` file.

It keeps each one on the emulator, makes it import the installed package and not source that
happens to be on its path, and records which files it used.
"""

from __future__ import annotations

import _frozen_importlib_external as _machinery  # the standard name costs time under an emulator
import atexit
import json
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

    from .protocol import Trace, TracerConfig

VARIABLE = "WHEELSET_VERIFY"
EMULATED = "WHEELSET_VERIFY_EMULATED"
PRELOAD = "WHEELSET_VERIFY_PRELOAD"
"""A library that stands in for a GPU driver."""

SITE = os.path.realpath(os.path.join(__file__, *[os.pardir] * 3))
config: TracerConfig = json.loads(os.environ.get(VARIABLE, "{}"))

_opened: set[str] = set()
_escaped: set[str] = set()
_used: list[set[str]] = []


def start() -> None:
    if any(isinstance(finder, _Installed) for finder in sys.meta_path):
        return  # a virtual environment reads its `.pth` files twice
    # qemu-user does not follow execve. Pop the flag, so that a child Python restarts under QEMU.
    if config["emulator"] and not os.environ.pop(EMULATED, None):
        with open("/proc/self/cmdline", "rb") as file:
            arguments = [os.fsdecode(word) for word in file.read().split(b"\0")[1:-1]]
        command = [*config["emulator"], sys.executable, *arguments]
        os.execve(command[0], command, {**os.environ, EMULATED: "1"})
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if os.environ.get(PRELOAD):
        __import__("ctypes").CDLL(os.environ[PRELOAD])
    sys.meta_path.insert(0, _Installed())
    if config["record"]:
        # A process that ends without running its exit handlers still shows that it started.
        blank: Trace = {
            "cpu": None,
            "gpu": None,
            "mapped": [],
            "used": [],
            "escaped": [],
        }
        write(f"process-{os.getpid()}", blank)
        sys.addaudithook(_audit_hook)
        atexit.register(record)


class _Installed:
    """Finds the wheel's packages in site-packages, whatever comes first on the path."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in config["packages"]:
            return None
        return _machinery.PathFinder.find_spec(name, [os.path.join(SITE, *name.split(".")[:-1])])


def is_own(module: str) -> bool:
    """Whether a module belongs to the wheel under test."""
    return any(f"{module}.".startswith(f"{package}.") for package in config["packages"])


def _audit_hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("open", "wheelset.path"):
        path = arguments[0]
        if isinstance(path, str) and "site-packages" in path and not path.endswith(".pyc"):
            _opened.add(path)
    elif event in ("subprocess.Popen", "os.exec", "os.posix_spawn") and config["emulator"]:
        if isinstance(arguments[0], int):  # an open file, which has no name to go by
            return
        program, env = os.fsdecode(arguments[0]), arguments[-1]
        if _escapes(program, os.environ if env is None else env):
            _escaped.add(program)
            record()


def _escapes(program: str, env: Any) -> bool:
    """Whether a program of the test environment would run without the emulator."""
    import shutil

    path = os.path.abspath(shutil.which(program) or program)
    if not path.startswith(os.path.join(sys.prefix, "")) or not os.path.isfile(path):
        return False
    if VARIABLE not in env:
        return True
    with open(path, "rb") as file:
        return file.read(2) != b"#!" and not os.path.samefile(path, sys.executable)


def end_of_use() -> None:
    """From here on, what the process loads is no evidence that the user's code needed it."""
    _used.append(_files()[1])


def _files() -> tuple[set[str], set[str]]:
    """The files that are mapped, and those together with the ones that were opened."""
    loaders = (getattr(sys.modules.get(name), "__loader__", None) for name in config["modules"])
    imported = filter(None, (getattr(loader, "path", None) for loader in loaders))
    mapped = set(map(relative, set(_libraries())))
    return mapped, mapped.union(map(relative, {*_opened, *imported}))


def record() -> None:
    """Write down what this process has loaded so far."""
    active = sys.modules.get(f"{config['loader']}.active")
    gpu = getattr(active, "gpu_choice", {})
    mapped, used = _files()
    trace: Trace = {
        "cpu": getattr(active, "cpu_choice", {}).get("chosen"),
        "gpu": gpu.get("variant") or gpu.get("chosen"),
        "mapped": sorted(mapped),
        "used": sorted(_used[0] if _used else used),
        "escaped": sorted(_escaped),
    }
    write(f"process-{os.getpid()}", trace)


def write(name: str, value: object) -> None:
    path = os.path.join(config["directory"], name)
    try:
        with open(f"{path}.part", "w", encoding="utf-8") as file:
            file.write(json.dumps(value))
        os.replace(f"{path}.part", f"{path}.json")
    except FileNotFoundError:
        pass  # a daemon outlived its run


def relative(path: str) -> str:
    """A file's name in the wheel if it is in site-packages, and otherwise its absolute path."""
    path = os.path.realpath(path)
    if os.path.normcase(path).startswith(os.path.normcase(os.path.join(SITE, ""))):
        path = path[len(SITE) + 1 :]
    return path.replace(os.sep, "/")


def regions() -> list[tuple[int, int, int, str]]:
    """The start, end, file offset and path of each mapping of a file, on Linux."""
    with open("/proc/self/maps", "rb") as file:
        rows = [line.split(None, 5) for line in file.read().splitlines()]
    found = []
    for span, _, offset, _, _, path in (row for row in rows if len(row) == 6):
        low, high = span.split(b"-")
        if path.startswith(b"/"):
            found.append((int(low, 16), int(high, 16), int(offset, 16), os.fsdecode(path)))
    return found


def _libraries() -> list[str]:
    """The files that are mapped into this process, as the operating system tells."""
    if sys.platform == "linux" and "QEMU_PAGESIZE" not in os.environ:
        return [region[3] for region in regions()]
    import ctypes

    if sys.platform == "linux":  # to emulate larger pages, QEMU copies files instead of mapping
        paths: list[bytes] = []
        visitor = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_char_p))

        def visit(info: Any) -> int:
            paths.append(info[1])  # dlpi_name
            return 0

        ctypes.CDLL(None).dl_iterate_phdr(visitor(visit), None)
        return [os.fsdecode(path) for path in paths if path.startswith(b"/")]
    if sys.platform == "darwin":
        system = ctypes.CDLL(None)
        system._dyld_get_image_name.restype = ctypes.c_char_p
        images = map(system._dyld_get_image_name, range(system._dyld_image_count()))
        return [os.fsdecode(name) for name in images if name]
    kernel = ctypes.CDLL("kernel32")
    modules, size = (ctypes.c_void_p * 8192)(), ctypes.c_ulong()
    this_process = ctypes.c_void_p(-1)
    kernel.K32EnumProcessModules(this_process, modules, ctypes.sizeof(modules), ctypes.byref(size))
    name = ctypes.create_unicode_buffer(32768)
    return [
        name.value
        for module in filter(None, modules)
        if kernel.GetModuleFileNameW(ctypes.c_void_p(module), name, len(name))
    ]
