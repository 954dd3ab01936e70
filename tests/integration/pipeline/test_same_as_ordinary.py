"""A released wheel behaves as the project's ordinary wheel, or the release stops with a remedy.

test_generated.py covers how symbols bind, data beside binaries, and package layouts.
"""

import os
import shutil
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest

from support import projects, user
from support.drivers import Drivers
from support.user import needs_linux, needs_x86, run
from wheelset.formats import wheels

pytestmark = [pytest.mark.compiler, needs_linux, needs_x86]

BASELINE, V2 = "x86-64", "x86-64-v2"
CONFIG = f'cpu = ["{V2}"]\ntargets = ["native"]\n'
LIBRARY = "sample/lib/libsample.so.1"
COUNTER = "int next(void) { static int count; return ++count; }\n"
USES_CFFI = "def load(path):\n    return __import__('cffi').FFI().dlopen(path)\n"
KERNEL = (projects.SAMPLE / "kernel.c").read_text() + COUNTER


def merged(directory, style="linked", config="", **options):
    """Merge a sample, and return the directory that it is installed in."""
    options["files"] = {"kernel.c": KERNEL, **options.get("files", {})}
    project = projects.make(directory / "project", style, config=CONFIG + config, **options)
    for wheel in user.merge(project).glob("*.whl"):
        wheels.unpack(wheel, directory / "site")
    return directory / "site"


def refusal(directory, style="linked", config="", **options):
    return user.release(
        projects.make(directory, style, config=CONFIG + config, **options), code=1
    ).stderr


def python(site, script, program=sys.executable, **env):
    return run(
        program, "-Bc", textwrap.dedent(script), env={"PYTHONPATH": str(site), **env}
    ).stdout.split()


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    return merged(tmp_path_factory.mktemp("linked"), files={"src/sample/plugin.py": USES_CFFI})


@pytest.fixture(scope="module")
def extension(tmp_path_factory):
    return merged(tmp_path_factory.mktemp("extension"), "extension")


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return merged(tmp_path_factory.mktemp("bare"), "bare")


OPENERS = {
    "ctypes": "import ctypes; library = ctypes.CDLL(path)",
    "ctypes through a link": (
        "import ctypes, os; link = sys.path[-1] + '/other.so'; os.symlink(path, link); "
        "library = ctypes.CDLL(link)"
    ),
    "cffi in line": (
        "import cffi; ffi = cffi.FFI(); ffi.cdef('int next(void);'); library = ffi.dlopen(path)"
    ),
    "cffi out of line": "from outline import ffi; library = ffi.dlopen(path)",
}


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("before", ["", "import cffi, ctypes, _cffi_backend"])
def test_whoever_opens_a_library_gets_the_one_copy(linked, tmp_path, opener, before):
    make = "import cffi; f = cffi.FFI(); f.set_source('outline', None); f.cdef('int next(void);')"
    run(sys.executable, "-c", f"{make}; f.compile()", cwd=tmp_path)
    script = f"""
        {before}
        import sys, sample
        sys.path.append({str(tmp_path)!r})
        path = {str(linked / LIBRARY)!r}
        {OPENERS[opener]}
        print(sample.level(), library.next(), library.next())
        print(len({{x.split()[-1] for x in open("/proc/self/maps") if {str(linked)!r} in x}}))
    """
    assert python(linked, script) == [V2, "1", "2", "4"]  # with cpuid.bin, a stub and `_core`


def test_a_library_that_another_package_loaded_first_keeps_all_at_the_baseline(linked):
    script = f"""
        import ctypes
        ctypes.CDLL({str(linked / LIBRARY)!r}).next()
        import sample, sample._wheelset
        print(sample.level(), sample._wheelset.cpu(), ctypes.CDLL({str(linked / LIBRARY)!r}).next())
    """
    assert python(linked, script) == [BASELINE, BASELINE, "2"]


def test_two_equal_libraries_keep_their_own_state(tmp_path):
    build = "COMPILE -shared kernel.c -Wl,-soname,libtwin.so -o src/sample/lib/liba.so"
    copies = (
        "cd src/sample && cp lib/liba.so lib/libb.so && cp lib/liba.so lib/libtwin.so "
        "&& cp lib/liba.so libtwin.so"
    )
    site = merged(tmp_path, "ctypes", commands=[build, copies])
    script = """
        import ctypes, sample
        for name in ("lib/liba.so", "lib/libb.so", "lib/libtwin.so", "libtwin.so"):
            print(ctypes.CDLL(f"{sample.__path__[0]}/{name}").next())
    """
    assert python(site, script) == ["1"] * 4


def test_plug_in_discovery_sees_nothing_new(linked):
    script = """
        import glob, pathlib, pkgutil, sample
        print(*(each.name for each in pkgutil.iter_modules(sample.__path__)))
        print(*sorted(path.name for path in pathlib.Path(sample.__path__[0]).rglob("*.so")))
        from sample import _wheelset
        print(_wheelset.cpu())
    """
    assert python(linked, script) == ["_core", "plugin", "_core.abi3.so", "libsample.so", V2]


@pytest.mark.parametrize("name", ["linked", "bare"])
def test_a_vendored_installation(request, tmp_path, name):
    shutil.copytree(request.getfixturevalue(name), tmp_path / "app/_vendor")
    assert python(tmp_path, "from app._vendor import sample; print(sample.level())") == [V2]


def test_a_checkout_that_comes_first_keeps_its_own_extension(extension, tmp_path):
    (tmp_path / "sample").mkdir()
    shutil.copy(extension / "sample/_core.abi3.so", tmp_path / "sample")
    (tmp_path / "sample/__init__.py").touch()
    script = f"""
        import sys, _wheelset_sample.active
        sys.path.insert(0, {str(tmp_path)!r})
        from sample import _core
        print(_core.level(), _core.__file__.startswith(sys.path[0]))
    """
    assert python(extension, script) == [BASELINE, "True"]


def test_a_sibling_may_overwrite_a_shared_namespace(tmp_path):
    shared = "__path__ = __import__('pkgutil').extend_path(__path__, __name__)\n"
    site = merged(
        tmp_path,
        "extension",
        commands=["mv src/sample src/space"],
        files={"src/space/__init__.py": shared},
    )
    (site / "space/__init__.py").write_text(shared)
    assert python(site, "from space import sample; print(sample.level())") == [V2]


@pytest.mark.parametrize(
    "load",
    [
        (
            "spec.loader = util.LazyLoader(spec.loader); m = sys.modules['sample'] = "
            "util.module_from_spec(spec); spec.loader.exec_module(m)"
        ),
        "m = util.module_from_spec(spec); spec.loader.exec_module(m)",
        "import importlib, sample; m = importlib.reload(sample); assert m is sample",
        (
            "kept = sys.meta_path[:]; import _wheelset_sample.active; sys.meta_path[:] = "
            "kept; import sample as m"
        ),
    ],
)
def test_a_top_level_extension_is_loaded_in_any_way(bare, load):
    script = f"import sys, importlib.util as util; spec = util.find_spec('sample'); {load}"
    assert python(bare, f"{script}; print(m.level())") == [V2]


def test_type_checkers_see_the_source_of_a_compiled_package(tmp_path):
    source = "def total(width: int) -> float: ...\n"
    site = merged(
        tmp_path,
        "bare",
        commands=["mv src/sample.abi3.so src/sample/__init__.abi3.so"],
        files={"src/sample/__init__.py": source, "src/sample/py.typed": ""},
    )
    assert (site / "sample/__init__.pyi").read_text() == source
    assert python(site, "import sample; print(sample.level())") == [V2]


def damage(site, how):
    loader = site / "_wheelset_sample"
    variants = list(site.rglob(f"*.{V2}"))
    if how == "no loader":
        shutil.rmtree(loader)
    elif how == "no variant":
        variants[0].unlink()
    elif how == "empty variant":
        variants[0].write_bytes(b"")
    else:
        (loader / how).write_bytes(b"" if how == "cpuid.bin" else b"raise RuntimeError")


@pytest.mark.parametrize(
    "how", ["no loader", "no variant", "empty variant", "cpuid.bin", "manifest.py", "native.py"]
)
@pytest.mark.parametrize("name", ["linked", "bare"])
def test_whatever_is_wrong_with_the_loader_the_baseline_loads(request, tmp_path, name, how):
    site = shutil.copytree(request.getfixturevalue(name), tmp_path / "site")
    damage(site, how)
    assert python(site, "import sample; print(sample.level())") == [BASELINE]


@pytest.mark.skipif(not shutil.which("pypy3"), reason="needs pypy3")
def test_pypy_gets_the_variant(tmp_path):
    site = merged(tmp_path, "ctypes-linked")
    assert python(site, "import sample; print(sample.level())", program="pypy3") == [V2]


@pytest.mark.slow
def test_nuitka_freezes_it(tmp_path):
    freezer = user.install(tmp_path / "env", "nuitka", "patchelf")
    sites = [
        merged(tmp_path / n, style, name=n)
        for n, style in (("sample", "linked"), ("other", "bare"))
    ]
    script = (
        "import sample, other, sample._wheelset as w; print(sample.total(5), "
        "other.total(5), w.cpu())"
    )
    (tmp_path / "app.py").write_text(
        script.replace(
            "sample._wheelset as w;", "importlib; w = importlib.import_module('sample._wheelset');"
        )
    )
    env = {"PYTHONPATH": os.pathsep.join(map(str, sites)), "CFLAGS": "-O0"}
    env["PATH"] = f"{freezer.parent}{os.pathsep}{os.environ['PATH']}"
    run(freezer, "-m", "nuitka", "--standalone", "--lto=no", "app.py", cwd=tmp_path, env=env)
    assert run(tmp_path / "app.dist/app.bin").stdout.split() == ["15.0", "15.0", BASELINE]


def test_data_that_differs_per_level_stops_the_release(tmp_path):
    table = "cc -E kernel.c | grep x86-64 > src/sample/table.bin"
    message = refusal(tmp_path / "a", commands=[table])
    assert 'set `use-baseline = ["sample/table.bin"]`' in message
    site = merged(tmp_path / "b", config='use-baseline = ["*.bin"]', commands=[table])
    assert V2 not in (site / "sample/table.bin").read_text()


def test_a_library_that_c_code_may_open_stops_the_release(tmp_path):
    opener = "void *dlopen(const char *, int); void *load(char *path) { return dlopen(path, 2); }"
    options = {
        "files": {"open.c": opener},
        "commands": [f"{projects.PLAIN} -shared open.c -o src/sample/libopen.so"],
    }
    message = refusal(tmp_path / "a", "ctypes", **options)
    assert "sample/libopen.so can open libraries by itself" in message
    assert 'set `linked-only = ["sample/lib/libsample.so"]`' in message
    site = merged(tmp_path / "b", "ctypes", 'linked-only = ["libsample.so"]', **options)
    assert python(site, "import sample; print(sample.level())") == [V2]


def test_a_backend_is_not_mixed_with_code_of_another_level(tmp_path):
    """The backend replaces the library, and the extension that links to it differs per level."""
    module = (
        projects.SAMPLE / "module.c"
    ).read_text() + "#ifdef __SSE4_2__\nint wide = 1;\n#endif\n"
    link = "-Lsrc/sample/lib -lsample '-Wl,-rpath,$ORIGIN/lib' -o src/sample/_core.abi3.so"
    site = merged(
        tmp_path,
        config='gpu = ["opencl"]\nbackends.opencl.flags = ["-DSAMPLE_GPU"]',
        commands=[f"COMPILE -shared -I$PYINC -DNAME=_core module.c {link}"],
        files={"module.c": module},
    )
    script = (
        "import sample, sample._wheelset as w; print(sample.level(), w.cpu(), V2 in "
        "open('/proc/self/maps').read())"
    )
    script = script.replace("V2", repr(V2))
    drivers = Drivers(tmp_path / "drivers").add("opencl")
    assert python(site, script, **drivers.env) == ["gpu", BASELINE, "False"]
    assert python(site, script, **drivers.env, WHEELSET_GPU="none") == [V2, V2, "True"]


@pytest.mark.parametrize(("config", "is_fused"), [("", False), ("fp-contract = true", True)])
def test_a_level_does_not_change_floating_point_results(tmp_path, config, is_fused):
    if " avx2 " not in Path("/proc/cpuinfo").read_text():
        pytest.skip("needs AVX2 and FMA")
    plant = "volatile double b = 0.1, c = 0.1 * 0.1; if (width < 0) return b * b - c;"
    project = projects.make(tmp_path, plant=plant, config=f'cpu = ["x86-64-v3"]\n{config}')
    wheels.unpack(user.core_wheel(user.merge(project)), tmp_path / "site")
    script = "import sample; print(sample.level(), sample.total(-1) != 0)"
    assert python(tmp_path / "site", script) == ["x86-64-v3", str(is_fused)]


def test_debug_information_alone_makes_no_variant(tmp_path):
    command = "COMPILE -g -shared same.c -o src/sample/libsame.so"
    project = projects.make(tmp_path, commands=[command], files={"same.c": COUNTER}, config=CONFIG)
    names = zipfile.ZipFile(user.core_wheel(user.merge(project))).namelist()
    assert [name for name in names if "libsame" in name] == ["sample/libsame.so"]
