"""Finding out whether one build of a GPU backend can serve every Python."""

import mmap
import re
from pathlib import Path

from wheelset.formats import binaries, wheels
from wheelset.formats.identity import identity
from wheelset.system import files

# A name of the C API, as the import tables of all three binary formats store it.
_PYTHON_SYMBOL = re.compile(rb"[\0_]Py[A-Za-z]{0,20}_[A-Za-z]{3}\w{0,60}\0")


def backend_files(wheel: Path, reference: Path, scratch: Path) -> list[str] | None:
    """The files in which a backend's wheel differs from the CPU build's, for the same Python.

    None if one of them uses Python's C API, so that each Python needs a build of its own.
    """
    own = wheels.unpack(wheel, files.empty_directory(scratch / "backend"))
    others = wheels.unpack(reference, files.empty_directory(scratch / "reference"))
    changed = [
        name
        for name, path in sorted(own.items())
        if not name.partition("/")[0].endswith(".dist-info")
        and not (name in others and _behave_alike(path, others[name]))
    ]
    return None if any(_uses_python(own[name]) for name in changed) else changed


def _behave_alike(first: Path, second: Path) -> bool:
    if files.sha256(first) == files.sha256(second):
        return True
    found = [(path, binaries.read(path)) for path in (first, second)]
    one, other = (binary and identity(path, binary) for path, binary in found)
    return one is not None and one == other


def _uses_python(path: Path) -> bool:
    if binaries.read(path) is None:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return _PYTHON_SYMBOL.search(data) is not None
