"""Which drivers are installed, and what would change their answers, from file checks alone.

This runs at every import, so it loads no driver and starts no process.
"""

from __future__ import annotations

import os
import sys

from ..cpu import architecture, system
from .api_table import APIS
from .files import fingerprint, listing, read

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from ..types import Table

LINKER_CACHE = "/etc/ld.so.cache"

# One list serves all APIs, as a vendor's variables reach each API that it implements.
_VARIABLES = (
    "LD_PRELOAD",
    "WHEELSET_TIMEOUT",
    *(prefix for api in APIS.values() for prefix in api.variables),
)


def find(apis: Iterable[str]) -> dict[str, Table]:
    """For each API, the `library` to open and the `files` that identify it, or an `error`."""
    search = Search()
    return {api: _driver(api, search) for api in apis}


def variables() -> list[tuple[str, str]]:
    """The environment variables that steer drivers."""
    names = [name for name in os.environ if name.startswith(_VARIABLES) or "VISIBLE_DEV" in name]
    return [(name, os.environ.get(name, "")) for name in sorted(names)]


def selects_devices(variable: str) -> bool:
    """Whether a variable only says which devices are seen, and in what order."""
    return "VISIBLE_DEV" in variable or variable == "CUDA_DEVICE_ORDER"


def hardware() -> object:
    """A value that changes when the GPUs may have: with a restart, or with the devices in reach."""
    if sys.platform == "win32":
        from ..windows import display_adapters

        return display_adapters()
    nodes = [
        f"/dev/{name}" for name in listing("/dev") if name.startswith(("nvidia", "kfd", "dxg"))
    ]
    for directory in ("/dev/dri", "/dev/nvidia-caps"):
        nodes += [f"{directory}/{name}" for name in listing(directory)]
    in_reach = [node for node in nodes if os.access(node, os.R_OK | os.W_OK)]
    # A batch scheduler shows each job all the nodes, and lets it open only some.
    job = os.environ.get("SLURM_JOB_ID")
    return read("/proc/sys/kernel/random/boot_id") or os.uname().nodename, in_reach, job


def software(sites: list[str]) -> object:
    """A value that changes with the packages and libraries that a backend may rely on."""
    directories = {*sites, *(p for p in sys.path if isinstance(p, str) and p.endswith("-packages"))}
    installed = sorted(n for each in directories for n in listing(each) if n.endswith(".dist-info"))
    search_path = os.environ.get("PATH") if sys.platform == "win32" else library_path()
    return sys.version, installed, search_path, fingerprint(LINKER_CACHE)


def library_path() -> str:
    """LD_LIBRARY_PATH as this process's linker read it at the start. Later changes miss it."""
    entries = read("/proc/self/environ").split(b"\0")
    if b"=" not in entries[0]:  # not Linux, or overwritten by a process title
        return os.environ.get("LD_LIBRARY_PATH", "")
    values = [entry.partition(b"=")[2] for entry in entries if entry[:16] == b"LD_LIBRARY_PATH="]
    return os.fsdecode(values[-1]) if values else ""


def expanded(roots: Iterable[str]) -> list[str]:
    """Paths, in which `$NAME` stands for a variable that may not be set."""
    values = (os.environ.get(root[1:], "") if root[:1] == "$" else root for root in roots)
    return [value for value in values if value]


def _driver(name: str, search: Search) -> Table:
    api = APIS[name]
    libraries = api.libraries.get(system() if system() in ("macos", "windows") else "linux")
    if not libraries:
        return {"error": f"there is no probe for {name} on {system()}"}
    if system() == "macos":  # A framework's library is in the shared cache, not on the disk.
        if not os.path.isdir(os.path.dirname(libraries[0])):
            return {"error": "no driver is installed"}
        return {"library": libraries[0], "files": [os.uname().version]}

    installed = [f"{root}/lib/" for root in expanded(api.roots)]
    for library in (prefix + each for each in libraries for prefix in ("", *installed)):
        if any(files := search.locate(library)):
            break
    else:
        return {"error": f"no driver is installed ({libraries[0]} was not found)"}
    # Except for CUDA, the system's library only leads to drivers, and is often there without any.
    # One that the user points at may be a driver itself, as on phones. So may Windows's.
    trusted = system() == "windows" or _in(search.own, library)
    if api.nodes and not (trusted or any(map(os.path.exists, api.nodes))):
        return {"error": f"no driver is installed (there is no {api.nodes[0]})"}
    if api.has_icds:
        from . import icd

        vendors = icd.vulkan() if name == "vulkan" else icd.opencl()
        if not (trusted or vendors):
            return {"error": f"no driver is installed ({library} has no ICD file to load)"}
        for vendor in vendors:
            files += [fingerprint(vendor), *search.locate(icd.library(vendor))]
    return {"library": library, "files": files}


class Search:
    """The places where the system looks for a library, in its order."""

    def __init__(self) -> None:
        self.own: list[str] = []
        self._cache = b""
        if system() == "windows":
            system32 = os.path.join(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32")
            self._default = [os.path.dirname(sys.executable or ""), system32]
            return
        if path := os.environ.get("LD_LIBRARY_PATH"):
            self.own = [directory or "." for directory in path.replace(";", ":").split(":")]
        self._cache = read(LINKER_CACHE)
        if self._cache.startswith(b"glibc-ld.so.cache1.1"):  # only the strings are of use
            self._cache = self._cache[48 + 24 * int.from_bytes(self._cache[20:24], "little") :]
        self._default = _default_directories()

    def locate(self, name: str) -> list[object]:
        """The fingerprints of the files that may be loaded for a library's name or path."""
        if not name or os.path.isabs(name):
            return [fingerprint(name)]
        return _in(self.own, name) or _in(self._cached(name), name) or _in(self._default, name)

    def _cached(self, name: str) -> Iterator[str]:
        ending = os.fsencode(f"/{name}\0")
        end = self._cache.find(ending)
        while end >= 0:
            yield os.fsdecode(self._cache[self._cache.rfind(b"\0", 0, end) + 1 : end])
            end = self._cache.find(ending, end + 1)


def _in(directories: Iterable[str], name: str) -> list[object]:
    # Most are missing, and `access` says so without the cost of an exception.
    paths = [f"{directory}/{name}" for directory in directories]
    return [fingerprint(path) for path in paths if os.access(path, os.F_OK)]


def _default_directories() -> list[str]:
    """Where glibc and musl look last, and where conda's Python looks by its own run path."""
    machine = architecture()
    musl = os.fsdecode(read(f"/etc/ld-musl-{machine}.path")).replace(":", "\n").split()
    usual = [f"/usr/lib/{machine}-linux-gnu", "/usr/lib64", "/usr/lib", "/lib", "/usr/local/lib"]
    return [*musl, *usual, os.path.join(sys.base_prefix, "lib")]
