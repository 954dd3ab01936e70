"""What the GPU choice asks of Linux and macOS. `windows` has the same names."""

import os
import sys

from .files import fingerprint, listing, read

PYTHON = "bin/python{}.{}".format(*sys.version_info)
LIBRARY_DIRECTORIES = ("lib", "lib64")
LINKER_CACHE = "/etc/ld.so.cache"


def search_path() -> dict[str, str]:
    """The variable as this process's linker read it at the start. Later changes miss the linker."""
    entries = os.fsdecode(read("/proc/self/environ")).split("\0")
    # It is unreadable on macOS, and a process title may have overwritten it.
    start = dict(each.partition("=")[::2] for each in entries) if "=" in entries[0] else os.environ
    return {"LD_LIBRARY_PATH": start.get("LD_LIBRARY_PATH", "")}


def is_given(library: str) -> bool:
    """Whether the user points the linker at a library."""
    return any(os.access(f"{each}/{library}", os.F_OK) for each in _given_directories())


def locate(library: str) -> list[object]:
    """The fingerprints of the files that the linker may load for a library's name or path."""
    if sys.platform == "darwin":  # a framework's library is in the shared cache, not on the disk
        return [os.uname().version] if os.path.isdir(os.path.dirname(library)) else []
    directories, cache = _given_directories(), read(LINKER_CACHE)
    for before in cache.split(os.fsencode(f"/{library}\0"))[:-1]:
        directories.append(os.fsdecode(before.rpartition(b"\0")[2]))
    # Where musl and glibc look last, and where conda's Python looks by its own RPATH.
    machine = os.uname().machine
    directories += os.fsdecode(read(f"/etc/ld-musl-{machine}.path")).replace(":", " ").split()
    directories += [f"/usr/lib/{machine}-linux-gnu", "/usr/lib64", "/usr/lib", "/lib"]
    directories += ["/usr/local/lib", f"{sys.base_prefix}/lib"]
    paths = dict.fromkeys(os.path.join(each, library) for each in directories)
    return [fingerprint(path) for path in paths if os.access(path, os.F_OK)]


def _given_directories() -> list[str]:
    value = os.environ.get("LD_LIBRARY_PATH")
    return [each or "." for each in value.replace(";", ":").split(":")] if value else []


def hardware() -> object:
    """A value that changes when the GPUs may have: with a restart, or with the devices in reach."""
    nodes = [f"/dev/{n}" for n in listing("/dev") if n.startswith(("nvidia", "kfd", "dxg"))]
    nodes += [f"{each}/{n}" for each in ("/dev/dri", "/dev/nvidia-caps") for n in listing(each)]
    in_reach = [node for node in nodes if os.access(node, os.R_OK | os.W_OK)]
    # A batch scheduler shows each job all the nodes, and lets it open only some.
    job = os.environ.get("SLURM_JOB_ID")
    return read("/proc/sys/kernel/random/boot_id") or os.uname().nodename, in_reach, job


def cache_places() -> list[str]:
    home, user = os.path.expanduser("~"), os.geteuid()
    usual = f"{home}/Library/Caches" if sys.platform == "darwin" else f"{home}/.cache"
    # Under sudo the home is another's, and a directory of root's in it would lock them out.
    is_own = os.path.isdir(home) and os.stat(home).st_uid == user
    own = os.environ.get("XDG_CACHE_HOME") or (usual if is_own else "")
    shared = (os.environ.get("TMPDIR", ""), "/tmp", "/dev/shm")
    names = [(own, "wheelset-gpu"), *((each, f"wheelset-gpu-{user}") for each in shared)]
    return [f"{parent}/{name}" for parent, name in names if os.path.isabs(parent)]


def is_private(directory: str) -> bool:
    """Whether nobody else can write there. In /tmp, anyone could have made the directory first."""
    status = os.lstat(directory)
    is_closed = status.st_uid == os.geteuid() and not status.st_mode & 0o022
    return is_closed and not os.path.islink(directory)


def lock(file: int, take: bool) -> None:
    import fcntl

    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if take else fcntl.LOCK_UN)


def contain(seconds: float) -> None:
    """In a child: let a crash leave no core file, and a hang not outlive a killed parent."""
    import resource
    import signal

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.alarm(int(seconds))
