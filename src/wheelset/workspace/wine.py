"""Running Windows programs, in a Wine prefix that is wheelset's own."""

from pathlib import Path

from wheelset.system import files, host, process
from wheelset.system.environments import clean_variables
from wheelset.workspace import cross

_OVERRIDES = (
    "ucrtbase=n,b",  # Python's copy of the C library: Wine's lacks functions that NumPy calls
    "winedbg.exe=",  # a crash must end the process, not wait for a debugger
    "mscoree,mshtml,winemenubuilder.exe=",  # no offer to download .NET, no desktop entries
)


def prefix() -> Path:
    return host.tools_directory() / "wine"


def is_ready() -> bool:
    return bool(host.which("wine")) and (prefix() / "ready").exists()


def create_prefix() -> None:
    prefix().mkdir(parents=True, exist_ok=True)
    process.run(command("winecfg", "-v", "win10"), env=variables())
    files.write(prefix() / "ready", b"")


def command(*words: str | Path) -> list[str]:
    return [str(cross.INPUTS / "run-wine"), *map(str, words)]


def variables() -> dict[str, str]:
    desktop = ("DISPLAY", "WAYLAND_DISPLAY")
    return {
        **{key: value for key, value in clean_variables().items() if key not in desktop},
        "PATH": host.search_path(),
        "LC_ALL": "C.UTF-8",  # the encoding of file names
        "WINEPREFIX": str(prefix()),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": ";".join(_OVERRIDES),
    }


def path(path: Path) -> str:
    """A path of this machine, as Windows programs spell it."""
    return "Z:" + str(path.absolute()).replace("/", "\\")
