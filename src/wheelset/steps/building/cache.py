"""Putting ccache in front of every compiler, whichever build backend calls it."""

import os
import sys
from pathlib import Path

from wheelset.steps.building.toolchain import Toolchain
from wheelset.system import files, host

# The private copy may be very new, but nothing edits it during a build.
FRESH_SOURCE = {"CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime"}


def variables(work: Path, toolchain: Toolchain, search_path: str) -> dict[str, str]:
    """What to set for a cached build, PATH included. Without ccache, PATH alone."""
    ccache = host.which("ccache")
    if ccache is None or sys.platform == "win32":
        return {"PATH": search_path}
    # Under a compiler's name, ccache runs the next program of that name on PATH.
    folder = files.empty_folder(work / "cached-compilers")
    names = {"cc", "c++", "gcc", "g++", "clang", "clang++"}
    names |= {Path(c[0]).name for role, c in toolchain.programs.items() if role in ("CC", "CXX")}
    for name in filter(host.which, names - {"ccache"}):
        (folder / name).symlink_to(ccache)
    compilers = Toolchain({r: c for r, c in toolchain.programs.items() if r in ("CC", "CXX")})
    launchers = {f"CMAKE_{language}_COMPILER_LAUNCHER": ccache for language in ("C", "CXX", "CUDA")}
    defaults = {
        **launchers,
        # ccache expands variables in its settings once, and has no way to quote a `$` in a path.
        "WHEELSET_WORK": str(work),
        "CCACHE_DIR": "${WHEELSET_WORK}/ccache",
        # A wrapper script can stay the same while the compiler behind it changes.
        "CCACHE_EXTRAFILES": f"${{WHEELSET_WORK}}/{folder.name}/identity",
        **FRESH_SOURCE,
    }
    (folder / "identity").write_text(compilers.identity())
    unset = {name: value for name, value in defaults.items() if name not in os.environ}
    return {**unset, "PATH": os.pathsep.join([str(folder), search_path])}
