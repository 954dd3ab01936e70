"""Small projects, one for each way that packages load native code.

Each has `level()`, the level that its running code was compiled for, and `total(width)`.
"""

import json
import shutil
from pathlib import Path

SAMPLE = Path(__file__).parent / "sample"

# The same bytes at every level, as the parts of ggml that do not compute are.
PLAIN = "${CC} -O2 -fPIC"
BY_PATH = """\
import ctypes, pathlib
_library = ctypes.CDLL(str(pathlib.Path(__file__).parent / "lib" / "{}"))
_library.total.restype = ctypes.c_double
_library.level.restype = ctypes.c_char_p
total = _library.total
def level(): return _library.level().decode()
"""

STYLES = {
    "extension": (
        ["COMPILE -shared -I$PYINC -DNAME=_core module.c kernel.c -o src/NAME_/_core.abi3.so"],
        "from ._core import level, total\n",
    ),
    # A package, and beside it an extension module that can be imported without it.
    "top-level": (
        ["COMPILE -shared -I$PYINC -DNAME=_NAME_ module.c kernel.c -o src/_NAME_.abi3.so"],
        "from _NAME_ import level, total\n",
    ),
    # Nothing but an extension module.
    "bare": (
        ["COMPILE -shared -I$PYINC -DNAME=NAME_ module.c kernel.c -o src/NAME_.abi3.so"],
        None,
    ),
    "linked": (
        [
            "COMPILE -shared kernel.c -Wl,-soname,libNAME_.so.1 -o src/NAME_/lib/libNAME_.so.1",
            "cp src/NAME_/lib/libNAME_.so.1 src/NAME_/lib/libNAME_.so",
            f"{PLAIN} -shared -I$PYINC -DNAME=_core module.c -Lsrc/NAME_/lib -lNAME_"
            " '-Wl,-rpath,$ORIGIN/lib' -o src/NAME_/_core.abi3.so",
        ],
        "from ._core import level, total\n",
    ),
    "ctypes": (
        ["COMPILE -shared kernel.c -o src/NAME_/lib/libNAME_.so"],
        BY_PATH.format("libNAME_.so"),
    ),
    # ggml's way: no SONAMEs, and the library that is opened links to the one that differs.
    "ctypes-linked": (
        [
            "COMPILE -shared kernel.c -o src/NAME_/lib/libNAME_-cpu.so",
            f"{PLAIN} -shared -xc /dev/null -Lsrc/NAME_/lib -Wl,--no-as-needed -lNAME_-cpu"
            " '-Wl,-rpath,$ORIGIN' -o src/NAME_/lib/libNAME_.so",
        ],
        BY_PATH.format("libNAME_.so"),
    ),
}

CHECK = """\
import NAME_

def check():
    return {"total": [NAME_.total(width) for width in (0, 1, 5, 10, 97, 512)]}
"""


def if_defined(macro, command):
    """A build command that runs only where the compiler has a macro, as from `flags`."""
    return f'case "$($CC -dM -E -xc /dev/null)" in *"{macro} "*) {command};; esac'


def make(
    directory,
    style="extension",
    *,
    name="sample",
    config='cpu = ["x86-64-v3", "armv8.2-dotprod"]\ntargets = ["native"]',
    plant="",
    commands=(),
    files=None,
):
    """Write a project and return its directory.

    `config` is the rest of `[tool.wheelset]`. `plant` is C code for the start of `total`.
    `commands` are more build commands, where COMPILE is the compiler with the variant's flags;
    what ends up under `src/` is the wheel. `files` are added, or replace others.
    """
    module = name.replace("-", "_")
    own_commands, source = STYLES[style]
    shutil.copytree(SAMPLE, directory, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__py*"))
    steps = ["mkdir -p src/NAME_/lib" if source else "mkdir -p src", *own_commands, *commands]
    written = {
        "pyproject.toml": f"""\
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]

[project]
name = "{name}"
version = "1.0"

[tool.sample]
tag = "{"py3-none" if style.startswith("ctypes") else "cp39-abi3"}"
commands = {json.dumps(steps, indent=2)}

[tool.wheelset]
check = "check.py"
{config}
""",
        "kernel.c": (SAMPLE / "kernel.c").read_text().replace("/* PLANT */", f"\n{plant}\n"),
        "check.py": CHECK,
        **({"src/NAME_/__init__.py": f'"""A sample."""\n{source}'} if source else {}),
        **(files or {}),
    }
    for path, text in written.items():
        target = Path(directory, path.replace("NAME_", module))
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text.replace("NAME_", module))
    return Path(directory)
