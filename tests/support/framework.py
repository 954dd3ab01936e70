"""A made-up dependency, `frame`, that is to the sample what torch is to an extension.

Its wheel has a library, which its import loads. Each version renames that library's one function,
so a build against another version does not load.
"""

import sysconfig
from pathlib import Path

from support import projects, user
from wheelset.formats import wheels

CONFIG = """\
build-against.name = "frame"
build-against.libraries = ["libframe.so"]
build-against.marks."the new ABI" = { "frame/traits" = "new" }
build-against.marks.cuda-13 = { "frame/traits" = "cu13" }
build-against.marks.cuda-12 = { "frame/traits" = "cu12" }
"""
_INIT = """\
import ctypes, os
HOME = os.path.dirname(__file__)
ctypes.CDLL(os.path.join(HOME, "libframe.so"))
"""
_HOME = "$(python -c 'import frame; print(frame.HOME)')"
_FLAGS = f"-include {_HOME}/frame.h -Wl,--no-as-needed,-rpath,{_HOME} -L{_HOME} -lframe"
PLANT = "if (width < 0) return frame_version();"


def publish(directory, version, traits="new cu13", python="py3-none"):
    """Write its wheel into a directory for `--find-links`."""
    directory.mkdir(parents=True, exist_ok=True)
    number = int(version.split(".")[1])
    source, library = directory.with_name("frame.c"), directory.with_name("libframe.so")
    source.write_text(f"int frame_{number}(void) {{ return {number}; }}")
    user.run("cc", "-shared", "-fPIC", "-Wl,-soname,libframe.so", source, "-o", library)
    tag = f"{python}-{sysconfig.get_platform().replace('-', '_')}"
    info = f"frame-{version}.dist-info"
    members = {
        "frame/__init__.py": _INIT,
        "frame/frame.h": f"#define frame_version frame_{number}\nint frame_version(void);\n",
        "frame/traits": traits,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: frame\nVersion: {version}\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    path = directory / f"frame-{version}-{tag}.whl"
    wheels.pack(path, {k: v.encode() for k, v in members.items()} | {"frame/libframe.so": library})
    return path


def variables(directory):
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(directory)}


def project(directory, config, style="extension", plant="", **options):
    """The sample, whose `total(-1)` is the minor version of the `frame` that it calls."""
    root = projects.make(directory, style, config=CONFIG + config, plant=PLANT + plant, **options)
    path = Path(root, "pyproject.toml")
    text = path.read_text().replace("requires = []", 'requires = ["frame"]', 1)
    text = text.replace('version = "1.0"', 'version = "1.0"\ndependencies = ["frame"]')
    path.write_text(text.replace(" kernel.c ", f" kernel.c {_FLAGS} "))
    return root
