"""Letting a build run its own output on a machine that lacks the level.

The baseline is built first, and each file that it links is recorded. In the level's build, each
linked file is put aside and the baseline's stands in for it, so that generators run and modules can
be imported. The level's files then replace the stand-ins in the finished wheel. The build may have
moved, stripped and patched those, so they are known by their build ID.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from pathlib import Path

from . import rpaths, state

_SINCE = "first-stand-in"
_VENDORED_HASH = re.compile(r"-[0-9a-f]{8}(?=\.)")


def build_id(output: str) -> str:
    """The same for a linked file in both builds, though its temporary directory may differ."""
    path = re.sub(r"tmp\w{8}\b", "tmp", os.path.abspath(output))
    python = sysconfig.get_config_var("SOABI") or sys.version
    return hashlib.sha256(os.fsencode(f"{python} {path}")).hexdigest()[:40]


def after_link(directory: str, mode: str, output: str) -> None:
    baseline = Path(directory, f"{build_id(output)}.baseline")
    if not os.path.isfile(output):
        return
    if mode == "record" and baseline.exists():  # probes, such as configure's, share one name
        baseline.write_bytes(b"")
    elif mode == "record":
        shutil.copy(output, baseline)
    elif baseline.exists() and baseline.stat().st_size:
        shutil.copy(output, baseline.with_suffix(".level"))
        shutil.copy(baseline, output)
        if "levelled" in state.notes(directory) and not Path(directory, _SINCE).exists():
            Path(directory, _SINCE).touch()


def note_generated(directory: str, read: Iterable[str]) -> None:
    """Note the compiled files that a stand-in may have written, if it depends on the level."""
    since = Path(directory, _SINCE)
    if since.exists():
        start = since.stat().st_mtime_ns
        new = [path for path in read if os.path.exists(path) and os.stat(path).st_mtime_ns >= start]
        state.note(directory, "", {"generated": new})


def restore(directory: str, files: Mapping[str, Path], patchelf: str) -> dict[str, Path]:
    """Put the level's files in place of the stand-ins among `files`. Returns those replaced."""
    built = {bytes.fromhex(path.stem): path for path in Path(directory).glob("*.level")}
    replaced = {}
    if built:
        for name, path in files.items():
            content = path.read_bytes()
            if own := next((built[mark] for mark in built if mark in content), None):
                _replace(path, content, own, patchelf)
                replaced[name] = path
    return replaced


def _replace(path: Path, content: bytes, own: Path, patchelf: str) -> None:
    """Do to the level's file what the build did to its stand-in."""
    installed, uses_rpath = rpaths.read(path, patchelf), rpaths.has_dt_rpath(path)
    shutil.copyfile(own, path)
    if b".symtab\0" not in content or b".debug_info\0" not in content:
        which = "--strip-debug" if b".symtab\0" in content else "--strip-unneeded"
        subprocess.run([os.environ.get("STRIP") or "strip", which, str(path)], check=True)
    linked = rpaths.read(path, patchelf)
    if installed is None or linked is None:
        return
    renamed = {_VENDORED_HASH.sub("", name): name for name in installed.needed}
    edits = [
        ["--replace-needed", name, renamed[name]]
        for name in linked.needed
        if renamed.get(name, name) != name
    ]
    if installed.soname != linked.soname:
        edits.append(["--set-soname", installed.soname])
    if installed.rpath != linked.rpath:
        kind = ["--force-rpath"] if uses_rpath else []
        edits.append([*kind, "--set-rpath", ":".join(installed.rpath) or "$ORIGIN"])
    for edit in edits:
        subprocess.run([patchelf, *edit, str(path)], check=True)
