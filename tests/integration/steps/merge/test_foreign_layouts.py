"""llama-cpp-python's layout on Windows and macOS, through the real repair tools.

CMake installs each library twice, inside the package and outside it, and the package opens its
libraries with ctypes.
"""

import json
import os
import shutil
import sys
import zipfile
from pathlib import PurePosixPath

import pytest

from support import act, projects, user
from support.user import needs_linux, needs_x86, run
from wheelset.formats import binaries
from wheelset.formats.identity import identity
from wheelset.shipped.builder import container, prepare
from wheelset.system import host
from wheelset.workspace import cross, wine

pytestmark = [pytest.mark.compiler, needs_linux, needs_x86]

MINGW = "x86_64-w64-mingw32"
OUTER = "const char *level(void); const char *outer(void) { return level(); }"
ON_WINDOWS = """\
import ctypes, os
directory = os.path.join(os.path.dirname(__file__), "lib")
os.environ["PATH"] = directory + os.pathsep + os.environ["PATH"]
library = ctypes.CDLL(os.path.join(directory, "outer.dll"), winmode=0)
library.outer.restype = ctypes.c_char_p
"""
CHECK = """\
import sample, sample._wheelset
def check():
    assert sample.library.outer().decode() == sample._wheelset.cpu()
    return {"one": [1]}
"""


def with_commands(directory, commands, config, files):
    project = projects.make(directory, "ctypes", config=config, files={"outer.c": OUTER, **files})
    path, own = project / "pyproject.toml", projects.STYLES["ctypes"][0][0]
    path.write_text(path.read_text().replace(own.replace("NAME_", "sample"), " && ".join(commands)))
    return project


def file_names(wheel, suffix):
    paths = map(PurePosixPath, zipfile.ZipFile(wheel).namelist())
    return sorted(str(path) for path in paths if suffix in path.name)


@pytest.mark.skipif(not shutil.which(f"{MINGW}-gcc"), reason=f"needs {MINGW}-gcc")
def test_two_dlls_are_equal_if_only_their_times_and_symbols_differ(tmp_path):
    def dll(value, time, *flags):
        path = tmp_path / str(time) / "a.dll"
        path.parent.mkdir()
        (tmp_path / "a.c").write_text(f"int value(void) {{ return {value}; }}")
        command = [f"{MINGW}-gcc", "-shared", "-Wl,--build-id,--image-base=0x10000000", *flags]
        run(*command, tmp_path / "a.c", "-o", path, env={"SOURCE_DATE_EPOCH": str(time)})
        return identity(path, binaries.read(path))

    assert dll(5, 1) == dll(5, 2, "-s") != dll(6, 3)


@pytest.mark.slow
@pytest.mark.emulator
@pytest.mark.skipif(not wine.is_ready(), reason=cross.setup_hint("windows-x86_64"))
def test_on_windows_the_package_imports_and_each_dll_is_stored_once(tmp_path):
    commands = [
        "COMPILE -c kernel.c",
        "$CXX -shared kernel.o runtime.cpp -o src/sample/lib/inner.dll",
        "$CC -shared outer.c src/sample/lib/inner.dll -o src/sample/lib/outer.dll",
        "mkdir src/include && touch src/include/sample.h",
        "cp -r src/sample/lib src/bin && $STRIP src/bin/*.dll",
    ]
    files = {
        "runtime.cpp": "#include <string>\nstd::string text(int n) { return std::string(n, 'x'); }",
        "src/sample/__init__.py": ON_WINDOWS,
        "check.py": CHECK,
    }
    config = 'cpu = ["v2"]\nsdist = false\ncatalogue.presets.flags.links-as-stubs = true'
    project = with_commands(tmp_path, commands, config, files)
    said = user.release(project, "--platform=windows-x86_64").stdout
    assert "passed the gate and can be published" in said
    wheel = user.core_wheel(project / "dist")
    assert [name for name in file_names(wheel, "inner") if "_wheelset" not in name] == [
        "sample/lib/inner.dll"
    ]
    assert len(file_names(wheel, "inner")) == 2
    assert [name for name in file_names(wheel, "__init__") if "_wheelset" not in name] == [
        "sample/__init__.py"
    ]
    (runtime,) = file_names(wheel, "libstdc++")
    assert not runtime.endswith("/libstdc++-6.dll")


@pytest.fixture(scope="module")
def delocate(tmp_path_factory):
    """Its program, and an environment with Apple's tools as they are built for Linux."""
    directory = tmp_path_factory.mktemp("delocate")
    programs = user.install(directory, "delocate").parent
    apple = act.program("codesign", "cctools_osx-arm64", "sigtool").parent
    for name in ("install_name_tool", "lipo", "codesign_allocate"):
        (programs / name).symlink_to(next(apple.glob(f"*-{name}")))
    # This otool is LLVM's, which lacks the option that takes file names literally.
    without = 'for word; do shift; [ "$word" = -m ] || set -- "$@" "$word"; done'
    prepare.script(programs / "otool", f'{without}\nexec {next(apple.glob("*-otool"))} "$@"')
    (programs / "codesign").symlink_to(apple / "codesign")
    return programs / "delocate-wheel", {"PATH": f"{programs}{os.pathsep}{host.search_path()}"}


@pytest.mark.slow
@pytest.mark.skipif(not host.which("zig"), reason=cross.setup_hint("macos-aarch64"))
def test_on_macos_delocate_accepts_it_and_each_level_is_stored_once(tmp_path, delocate):
    link = "-shared -Wl,-headerpad_max_install_names"
    inside = f"{link} -Wl,-rpath,@loader_path -Wl,-install_name,@rpath"
    commands = [
        "cd src/sample/lib",
        f"COMPILE {inside}/libinner.0.dylib ../../../kernel.c -o libinner.0.dylib",
        f"$CC {inside}/libouter.0.dylib ../../../outer.c libinner.0.dylib -o libouter.0.dylib",
        "cp libinner.0.dylib libinner.dylib && cp libouter.0.dylib libouter.dylib",
        "cp -r . ../../lib && cd ../../lib",
        # CMake has removed this one's run path.
        f"$CC {link} ../../outer.c libinner.0.dylib -o libcommon.dylib",
    ]
    project = with_commands(tmp_path / "project", commands, "", {})
    (program, env), given = delocate, []
    env |= {"CC": f"{cross.INPUTS / 'zig-clang'} cc -target aarch64-macos.11.0"}
    request = json.dumps({"excluded": [], "compilers": {"directory": str(tmp_path)}})
    env |= {"_PYTHON_HOST_PLATFORM": "macosx_11_0_arm64", container.REQUEST: request}
    for level, flags in [("armv8", ""), ("armv8.6-i8mm", "-march=armv8.2-a+fp16+dotprod+i8mm")]:
        source = shutil.copytree(project, tmp_path / level)
        build = "import backend; backend.build_wheel('.')"
        run(sys.executable, "-c", build, cwd=source, env=env | {"CFLAGS": flags})
        arguments = ["--require-archs", "arm64", "-w", source / "repaired", user.core_wheel(source)]
        assert "Could not find all dependencies" in run(program, *arguments, env=env, code=1).stderr
        run(*prepare.command_for("repair"), program, *arguments, env=env)
        given.append(f"{level}={user.core_wheel(source / 'repaired')}")

    for preset, outside in [("flags", 5), ("ggml", 1)]:
        user.wheelset("merge", *given, f"--preset={preset}", f"--output-dir={tmp_path / preset}")
        wheel = user.core_wheel(tmp_path / preset)
        assert json.loads(user.wheelset("audit", "--json", wheel).stdout)["verdict"] == "pass"
        with zipfile.ZipFile(wheel) as archive:
            added = [name for name in archive.namelist() if "armv8.6-i8mm" in name]
            assert [b"armv8.6-i8mm" in archive.read(name) for name in added] == [True]
        assert sum(name.startswith("lib/") for name in file_names(wheel, ".dylib")) == outside
