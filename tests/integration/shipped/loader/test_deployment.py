"""Released packages in the layouts that projects have, and the places that people put them."""

import os
import shutil
import sys
import tempfile
import zipfile

import pytest

from support import projects, user
from support.user import needs_linux, needs_x86, run

pytestmark = [pytest.mark.compiler, needs_linux, needs_x86]

CONFIG = 'cpu = ["x86-64-v2"]\ntargets = ["native"]'
LEVEL = "import sample; print(sample.level())"


def installed(tmp_path, style, **options):
    directory = projects.make(tmp_path / "project", style, **{"config": CONFIG, **options})
    user.release(directory)
    return user.install(tmp_path / "env", "--no-compile", user.core_wheel(directory / "dist"))


def test_a_moved_read_only_environment(tmp_path):
    installed(tmp_path, "ctypes-linked")
    moved = shutil.move(tmp_path / "env", tmp_path / "déplacé ici")
    script = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && "$0/bin/python" -c "$1"'
    result = run(
        "unshare", "-Urm", "sh", "-c", script, moved, LEVEL, code=None, env={"HOME": str(moved)}
    )
    if result.stderr.startswith(("unshare:", "mount:")):
        pytest.skip("needs user namespaces")
    assert (result.stdout, result.stderr) == ("x86-64-v2\n", "")


def test_namespace_packages_and_executables(tmp_path):
    module = "COMPILE -shared -I$PYINC module.c kernel.c"
    python = installed(
        tmp_path,
        "ctypes",
        commands=[
            "mv src/sample src/space/",
            f"{module} -DNAME=_loose -o src/space/_loose.abi3.so",
            "COMPILE main.c kernel.c -o src/space/sample/tool",
        ],
        config=CONFIG + '\npackage = "space.sample"',
        files={
            "src/space/helper.py": "from space._loose import level\n",
            "main.c": "#include <stdio.h>\nchar *level(void);\nint main() { puts(level()); }\n",
            "check.py": "import space.sample as a, space._loose as b\n"
            "def check(): return {'total': [a.total(5), b.total(5)]}\n",
        },
    )
    for name in ("space.sample", "space._loose", "space.helper"):
        assert run(python, "-c", f"import {name}; print({name}.level())").stdout == "x86-64-v2\n"
    assert "CPU: x86-64-v2" in run(python, "-m", "space.sample._wheelset").stdout
    (tool,) = (tmp_path / "env").rglob("space/sample/tool")
    assert run(tool).stdout == "x86-64-v2\n"
    assert not (tool.parents[1] / "__init__.py").exists()


@pytest.mark.slow
def test_libraries_that_look_for_each_other_in_the_build_tree(tmp_path):
    link = (
        f"-Lbuilt -Wl,--no-as-needed -lsample -lextra -Wl,-rpath,$PWD/built:{sys.base_prefix}/lib"
    )
    python = installed(
        tmp_path,
        "bare",
        commands=[
            "mkdir built",
            "COMPILE -shared kernel.c -Wl,-soname,libsample.so -o built/libsample.so",
            "cp built/libsample.so src",
            "$CC -shared -xc /dev/null -o built/libextra.so",
            f"COMPILE -shared -I$PYINC -DNAME=sample module.c {link} -o src/sample.abi3.so",
        ],
    )
    assert run(python, "-c", LEVEL).stdout == "x86-64-v2\n"
    with zipfile.ZipFile(user.core_wheel(tmp_path / "project/dist")) as wheel:
        (bundled,) = (name for name in wheel.namelist() if ".libs/" in name)
        assert bundled.startswith("sample.libs/libextra-")
        assert not [name for name in wheel.namelist() if os.fsencode(tmp_path) in wheel.read(name)]


def test_a_library_with_no_path_to_its_sibling_and_a_pkg_config_file(tmp_path):
    link = "-Lsrc/sample/lib -Wl,--no-as-needed -lsample"
    prefix = f"prefix={tempfile.gettempdir()}/tmp1234/wheel/platlib\n"
    python = installed(
        tmp_path,
        "ctypes",
        commands=[f"$CC -shared -xc /dev/null {link} -o src/sample/libmore.so"],
        files={"src/sample/lib/sample.pc": prefix},
    )
    script = "import ctypes, sample; more = ctypes.CDLL(sample.__path__[0] + '/libmore.so')"
    script += "; print(ctypes.cast(more.level, ctypes.CFUNCTYPE(ctypes.c_char_p))().decode())"
    assert run(python, "-c", script).stdout == "x86-64-v2\n"
    (described,) = (tmp_path / "env").glob("lib/*/*/sample/lib/sample.pc")
    assert described.read_text() == "prefix=${pcfiledir}/../..\n"


@pytest.mark.slow
def test_cffi_opens_the_chosen_copy(tmp_path):
    source = """\
import cffi, pathlib
ffi = cffi.FFI()
ffi.cdef("const char *level(void); double total(int);")
library = ffi.dlopen(str(pathlib.Path(__file__).parent / "lib" / "libsample.so"))
total = library.total
def level(): return ffi.string(library.level()).decode()
"""
    directory = projects.make(
        tmp_path / "p", "ctypes", config=CONFIG, files={"src/sample/__init__.py": source}
    )
    pyproject = directory / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().replace('"1.0"', '"1.0"\ndependencies = ["cffi"]'))
    user.release(directory)
    python = user.install(tmp_path / "env", user.core_wheel(directory / "dist"))
    assert run(python, "-c", LEVEL).stdout == "x86-64-v2\n"


def test_pyinstaller_bundles_every_variant(tmp_path):
    styles = {"sample": "ctypes-linked", "other": "top-level", "third": "linked"}
    for name, style in styles.items():
        directory = user.merge(projects.make(tmp_path / name, style, name=name, config=CONFIG))
        user.pip(
            sys.executable,
            "install",
            "--target",
            tmp_path / "site",
            user.core_wheel(directory, name),
        )
    script = "import sample, other, third; print(sample.level(), other.level(), third.level())"
    (tmp_path / "work").mkdir()
    (tmp_path / "work/app.py").write_text(script)
    env = {"PYTHONPATH": str(tmp_path / "site"), "PYINSTALLER_CONFIG_DIR": str(tmp_path / "cache")}
    run(sys.executable, "-m", "PyInstaller", "app.py", cwd=tmp_path / "work", env=env)
    shutil.rmtree(tmp_path / "site")

    app = tmp_path / "work/dist/app/app"
    assert run(app).stdout.split() == ["x86-64-v2"] * 3
    assert run(app, env={"WHEELSET_CPU": "x86-64"}).stdout.split() == ["x86-64"] * 3
