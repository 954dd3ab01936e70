"""CMake often installs a package's libraries a second time, outside the package."""

import zipfile

from support import projects, user
from support.user import needs_linux, needs_x86

pytestmark = [needs_linux, needs_x86]


def test_a_variant_is_stored_once_also_without_sonames(tmp_path):
    commands = ["cp -r src/NAME_/lib src/lib"]
    project = projects.make(tmp_path, "ctypes-linked", config='cpu = ["v2"]', commands=commands)
    wheel = user.core_wheel(user.merge(project))
    assert len([name for name in zipfile.ZipFile(wheel).namelist() if "x86-64-v2" in name]) == 1

    code = """
import ctypes, pathlib, sample
outside = ctypes.CDLL(pathlib.Path(sample.__file__).parents[1] / "lib" / "libsample.so")
outside.level.restype = ctypes.c_char_p
print(sample.level(), outside.level().decode())
"""
    python = user.install(tmp_path / "environment", wheel)
    assert user.run(python, "-c", code).stdout == "x86-64-v2 x86-64-v2\n"
