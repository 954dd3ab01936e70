"""Making a built wheel's RPATHs lead to its own files, and to none of the build machine.

A project that copies binaries out of its build tree leaves them looking for each other there, and
auditwheel would bundle a second copy of each. One that preloads its libraries gives them no path to
each other, and auditwheel would stop. pyenv, conda and CMake add directories of their own.
"""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import os
import posixpath
import re
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

_ORIGIN = re.compile(r"\$ORIGIN|\$\{ORIGIN\}")
# delvewheel 1.13 visits a DLL twice if the wheel links to it, and fails on the names that it gave.
_MANGLED = f"*-{'[0-9a-f]' * 16}*.dll"


class Elf(NamedTuple):
    soname: str
    needed: list[str]
    rpath: list[str]


def auditwheel_arguments(excluded: Sequence[str]) -> list[str]:
    # Higher levels are what we are here for.
    return ["--disable-isa-ext-check", *(f"--exclude={pattern}" for pattern in excluded)]


def delvewheel_arguments(excluded: Sequence[str], own: Sequence[str] = ()) -> list[str]:
    # The wheel's own DLLs stay as they are, so that only those that differ make up a variant.
    # Those that are bundled get unique names, since Windows would use any loaded DLL of that name.
    dlls = os.pathsep.join(each for each in excluded if ".so" not in each)
    mangling = ["--with-mangle", "--strip", f"--no-mangle={_MANGLED}"]
    if "--no-mangle-all" in own:
        mangling = []
    exclusion = ["--exclude", dlls] if dlls else []
    return ["--ignore-existing", "--analyze-existing", *mangling, *exclusion]


def delocate_arguments(excluded: Sequence[str]) -> list[str]:
    # It takes parts of paths, and seeks each library before it excludes it. The audit finds any
    # other library that is missing.
    parts = [f"--exclude={pattern.strip('*')}" for pattern in excluded]
    return [*parts, "--ignore-missing-dependencies"] if parts else []


def fix(wheel: Path, patchelf: str, state: str, build: Path) -> list[str]:
    """Edit a wheel in place. Returns the absolute directories that were taken out of its RPATHs.

    auditwheel may still have to bundle libraries from those. `state` may have files that the
    wheel holds only stand-ins for. `build` is the build backend's environment.
    """
    from . import provided, stand_ins

    with tempfile.TemporaryDirectory(dir=wheel.parent) as scratch:
        with zipfile.ZipFile(wheel) as archive:
            paths = {
                member.filename: Path(archive.extract(member, scratch))
                for member in archive.infolist()
                if _is_wanted(archive, member)
            }
        changed = {n: p for n, p in paths.items() if n.endswith(".pc") and _fix_pkg_config(n, p)}
        changed |= stand_ins.restore(state, paths, patchelf)
        found = {n: elf for n, path in paths.items() if (elf := read(path, patchelf))}
        installed = {installed_name(name): elf for name, elf in found.items()}
        removed: list[str] = []
        for name, elf in found.items():
            rpath = _rpath(installed_name(name), installed)
            if rpath != elf.rpath:
                _set_rpath(paths[name], rpath, patchelf)
                changed[name] = paths[name]
                removed += [entry for entry in elf.rpath if entry not in rpath]
        replace_members(wheel, paths, changed, Path(scratch, wheel.name))
    needed = {name for elf in found.values() for name in elf.needed}
    provided.note(wheel, needed.difference(map(posixpath.basename, found)), removed, build, state)
    return list(dict.fromkeys(removed))


def _is_wanted(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bool:
    with archive.open(member) as file:
        return member.filename.endswith(".pc") or file.read(4) == b"\x7fELF"


def installed_name(member: str) -> str:
    return re.sub(r"^[^/]+\.data/(purelib|platlib)/", "", member)


def read(path: Path, patchelf: str) -> Elf | None:
    answers = []
    for question in ("needed", "soname", "rpath"):
        command = [patchelf, f"--print-{question}", str(path)]
        result = subprocess.run(command, capture_output=True, errors="surrogateescape")
        if result.returncode and question == "needed":  # not dynamically linked
            return None
        answers.append(result.stdout.strip("\n"))
    return Elf(answers[1], answers[0].splitlines(), [e for e in answers[2].split(":") if e])


def _rpath(name: str, found: Mapping[str, Elf]) -> list[str]:
    elf, home = found[name], posixpath.dirname(name)
    rpath = [entry for entry in elf.rpath if _ORIGIN.match(entry)]
    if name.partition("/")[0].endswith(".data"):  # where that lands, only the installer knows
        return rpath
    for needed in elf.needed:
        reached = [posixpath.normpath(_ORIGIN.sub(lambda _: f"./{home}", e)) for e in rpath]
        directories = [
            posixpath.dirname(other) or "."
            for other in found
            if posixpath.basename(other) == needed and not other.partition("/")[0].endswith(".data")
        ]
        if directories and not {*directories} & {*reached}:
            nearest = min(directories, key=lambda directory: relative(directory, name).count(".."))
            rpath.append(f"$ORIGIN/{relative(nearest, name)}".removesuffix("/."))
    return rpath


def _set_rpath(path: Path, rpath: list[str], patchelf: str) -> None:
    # Dependencies inherit DT_RPATH and not DT_RUNPATH, so the kind must stay.
    kind = ["--force-rpath"] if has_dt_rpath(path) else []
    # Setting a path wipes the old text from the file; removing it would not.
    value = ":".join(rpath) or "$ORIGIN"
    subprocess.run([patchelf, *kind, "--set-rpath", value, str(path)], check=True)


def has_dt_rpath(path: Path) -> bool:
    """Whether a 64-bit little-endian file has DT_RPATH alone. patchelf does not say."""

    def number(at: int, size: int) -> int:
        file.seek(at)
        return int.from_bytes(file.read(size), "little")

    with path.open("rb") as file:
        if number(4, 2) != 0x0102:
            return False
        headers = [number(32, 8) + 56 * index for index in range(number(56, 2))]
        dynamic = next((at for at in headers if number(at, 4) == 2), None)
        if dynamic is None:
            return False
        start, size = number(dynamic + 8, 8), number(dynamic + 32, 8)
        tags = {number(at, 8) for at in range(start, start + size, 16)}
    return 15 in tags and 29 not in tags


def _fix_pkg_config(name: str, path: Path) -> bool:
    """These name the random directory that scikit-build-core staged the wheel in."""
    staging = re.escape(os.fsencode(tempfile.gettempdir())) + rb"/[^/\n]+/wheel/platlib"
    text, count = re.subn(
        staging, f"${{pcfiledir}}/{relative('.', name)}".encode(), path.read_bytes()
    )
    path.write_bytes(text)
    return bool(count)


def relative(directory: str, name: str) -> str:
    """The way from a file of the wheel to one of its directories."""
    return posixpath.relpath(f"/{directory}", posixpath.dirname(f"/{name}"))


def replace_members(
    wheel: Path, unpacked: Mapping[str, Path], changed: Mapping[str, Path], partial: Path
) -> None:
    """Write the wheel again, uncompressed, since the repair tool unpacks it next."""
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(partial, "w") as new:
        for member in old.infolist():
            name = member.filename
            copy = zipfile.ZipInfo(name, member.date_time)
            copy.external_attr, copy.file_size = member.external_attr, member.file_size
            if name.endswith(".dist-info/RECORD") and name.count("/") == 1:
                new.writestr(copy, _record(old.read(member), changed))
                continue
            path = changed.get(name) or unpacked.get(name)
            with path.open("rb") if path else old.open(member) as source, new.open(copy, "w") as to:
                shutil.copyfileobj(source, to, 1 << 20)
    partial.replace(wheel)


def _record(record: bytes, changed: Mapping[str, Path]) -> bytes:
    text = io.StringIO()
    for row in csv.reader(record.decode().splitlines()):
        if row and row[0] in changed:
            data = changed[row[0]].read_bytes()
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
            row[1:] = [f"sha256={digest.decode()}", str(len(data))]
        csv.writer(text, lineterminator="\n").writerow(row)
    return text.getvalue().encode()


def library_path(directories: Sequence[str], environment: Mapping[str, str]) -> dict[str, str]:
    """The environment in which auditwheel still finds what the removed RPATHs led to."""
    name = "AUDITWHEEL_LD_LIBRARY_PATH"
    return {**environment, name: ":".join(filter(None, [*directories, environment.get(name)]))}
