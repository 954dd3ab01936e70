"""What the GPU choice asks of Windows. `posix` has the same names, and explains them."""

import os
import sys

from .files import fingerprint

assert sys.platform == "win32"

PYTHON = "python.exe"
LIBRARY_DIRECTORIES = ("bin/x86_64", "bin/x64", "bin")
LINKER_CACHE = ""
_ADAPTERS = r"SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}"


def search_path() -> dict[str, str]:
    return {"PATH": os.environ.get("PATH", "")}


def is_given(library: str) -> bool:
    """Windows has an API's library only if a driver brought it."""
    return True


def locate(library: str) -> list[object]:
    system32 = os.path.join(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32")
    directories = os.path.dirname(sys.executable or ""), system32
    return list(filter(None, (fingerprint(os.path.join(each, library)) for each in directories)))


def hardware() -> object:
    import winreg

    found: list[object] = [os.environ.get("COMPUTERNAME")]
    for index in range(16):
        try:
            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, rf"{_ADAPTERS}\{index:04}") as key:
                for name in ("MatchingDeviceId", "DriverVersion"):
                    found.append(winreg.QueryValueEx(key, name)[0])
        except OSError:
            continue
    return found


def cache_places() -> list[str]:
    parents = (os.environ.get(name, "") for name in ("LOCALAPPDATA", "TEMP"))
    return [os.path.join(parent, "wheelset-gpu") for parent in parents if os.path.isabs(parent)]


def is_private(directory: str) -> bool:
    return True


def lock(file: int, take: bool) -> None:
    import msvcrt

    msvcrt.locking(file, msvcrt.LK_NBLCK if take else msvcrt.LK_UNLCK, 1)


def contain(seconds: float) -> None:
    """In a child: let a crash open no dialog box."""
    from ..native import call

    call("SetErrorMode", 0x8003)


def require_dlls(binary: str, names: list[str]) -> None:
    """Name the DLLs that a binary imports and that do not load, as Windows's own error does not."""
    from ..native import open_library

    missing = []
    for name in names:
        beside = os.path.join(os.path.dirname(binary), name)
        try:
            open_library(beside if os.path.exists(beside) else name, 0)
        except OSError:
            missing.append(name)
    if missing:
        own = os.path.basename(binary)
        raise OSError(f"{own} needs {', '.join(missing)}, which cannot be loaded") from None
