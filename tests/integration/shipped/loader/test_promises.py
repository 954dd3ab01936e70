"""What the loader adds to a wheel and to a process, and that code of two levels never meets."""

import ast
import os
import shutil
import sys
import textwrap
from graphlib import TopologicalSorter

import pytest

from support import projects, user
from support.user import REPOSITORY, needs_linux, needs_x86, run
from wheelset.formats import wheels
from wheelset.system import resources

pytestmark = [pytest.mark.compiler, needs_linux, needs_x86]

BASELINE, V2 = "x86-64", "x86-64-v2"
CONFIG = f'cpu = ["{V2}"]\ntargets = ["native"]\n'
LINK = "-Lsrc/sample/lib -lsample '-Wl,-rpath,$ORIGIN/lib'"
# Each has `level()`. The second also reads the file beside it.
PLUGINS = [
    "mkdir src/sample/codecs && printf A > src/sample/codecs/data.txt",
    "COMPILE -shared kernel.c -o src/sample/codecs/libone.so",
    "COMPILE -shared kernel.c beside.c -o src/sample/codecs/libtwo.so",
    "COMPILE -shared kernel.c beside.c -o src/sample/libthree.so",
    f"COMPILE -shared -I$PYINC -DNAME=_second module.c kernel.c {LINK} -o src/sample/_second.so",
]
BESIDE = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
int has(const char *name) {
    char path[4096];
    Dl_info info;
    dladdr(has, &info);
    strcpy(strrchr(strcpy(path, info.dli_fname), '/') + 1, name);
    return fopen(path, "r") != 0;
}
"""
STATE = """
    import _cffi_backend as cffi, ctypes, importlib.machinery as machinery, inspect, sys
    def state():
        return {
            "modules": dict(vars(machinery.ExtensionFileLoader)),
            "ctypes": ctypes.CDLL.__init__,
            "cffi": (cffi.FFI, cffi.load_library),
            "finders": (*sys.meta_path, *sys.path_hooks),
            "caches": {type(each) for each in sys.path_importer_cache.values()},
            "signature": inspect.signature(ctypes.CDLL),
        }
    before = state()
    import sample
    print(*(name for name, now in state().items() if now != before[name]))
"""


def merged(directory, style, name="sample", **options):
    project = projects.make(directory / "project", style, name=name, config=CONFIG, **options)
    wheels.unpack(user.core_wheel(user.merge(project), name), directory / "site")
    return directory / "site"


def python(site, script, *flags, **env):
    env = {"PYTHONPATH": str(site), **env}
    return run(sys.executable, *flags, "-Bc", textwrap.dedent(script), env=env)


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    files = {"beside.c": BESIDE}
    return merged(tmp_path_factory.mktemp("plugins"), "linked", commands=PLUGINS, files=files)


@pytest.fixture(scope="module")
def extension(tmp_path_factory):
    return merged(tmp_path_factory.mktemp("extension"), "extension")


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return merged(tmp_path_factory.mktemp("bare"), "bare")


def test_no_pattern_finds_a_variant(plugins):
    def found(directory, pattern):
        return sorted(path.name for path in (plugins / directory).rglob(pattern))

    assert found("sample/codecs", "*") == ["data.txt", "libone.so", "libtwo.so"]
    assert found("sample/lib", "*") == ["libsample.so", "libsample.so.1"]
    for name in ("one", "two", "three", "second"):
        assert len(found(".", f"*{name}*")) == 1
    assert found(".", "*.so*") == found("sample", "*.so*") and len(found(".", "*.so*")) == 7


def test_a_variant_finds_its_neighbours(plugins):
    script = """
        import ctypes, sample
        for name, neighbour in [("codecs/libtwo.so", b"data.txt"), ("libthree.so", b"__init__.py")]:
            library = ctypes.CDLL(f"{sample.__path__[0]}/{name}")
            library.level.restype = ctypes.c_char_p
            print(library.level().decode(), library.has(neighbour), library.has(b"nothing"))
    """
    assert python(plugins, script).stdout.split() == [V2, "1", "0"] * 2


BY_PATH = (
    "spec = util.spec_from_file_location('other._second', path); "
    "m = util.module_from_spec(spec); spec.loader.exec_module(m)"
)


@pytest.mark.parametrize(
    "load",
    [
        BY_PATH,
        f"os.symlink(path, 'link.so'); path = 'link.so'; {BY_PATH}",
        "sys.meta_path[:] = finders; from sample import _second as m",
        "sys.meta_path.insert(0, machinery.PathFinder); from sample import _second as m",
    ],
)
def test_a_module_is_of_the_chosen_level_however_it_is_loaded(plugins, tmp_path, load):
    script = f"""
        import os, sys
        from importlib import machinery, util
        os.chdir({str(tmp_path)!r})
        finders = sys.meta_path[:]
        import sample
        path = sample.__path__[0] + "/_second.so"
        {load}
        print(m.level(), sample._wheelset.cpu(), os.path.samefile(m.__file__, path))
    """
    assert python(plugins, script).stdout.split() == [V2, V2, "True"]


def test_a_module_that_was_loaded_before_the_loader_keeps_all_at_the_baseline(plugins):
    script = f"""
        from importlib import util
        path = {str(plugins / "sample/_second.so")!r}
        {BY_PATH}
        import sample
        print(m.level(), sample.level(), sample._wheelset.cpu())
    """
    result = python(plugins, script, "-Werror")
    assert result.stdout.split() == [BASELINE] * 3
    (notice,) = result.stderr.splitlines()
    assert "was loaded first" in notice and "python -m sample._wheelset" in notice
    quiet = "import logging; logging.getLogger('wheelset').setLevel(logging.ERROR)\n"
    assert python(plugins, quiet + textwrap.dedent(script)).stderr == ""


def test_an_extension_that_links_to_another_gets_its_chosen_copy(tmp_path):
    link = "-Lsrc/sample -Wl,--no-as-needed -l:_core.abi3.so '-Wl,-rpath,$ORIGIN'"
    second = f"COMPILE -shared -I$PYINC -DNAME=_second module.c kernel.c {link}"
    files = {"src/sample/__init__.py": ""}
    site = merged(
        tmp_path, "extension", commands=[f"{second} -o src/sample/_second.so"], files=files
    )
    script = (
        "from sample import _second, _core; print(_core.level(), open('/proc/self/maps').read())"
    )
    level, *maps = python(site, script).stdout.split()
    assert level == V2 and str(site / "sample/_core.abi3.so") not in maps


def test_an_interpreter_without_ctypes_takes_the_level_that_is_loaded(plugins):
    """So it is in an isolated subinterpreter of Python 3.12."""
    script = """
        import sys, sample
        for name in [name for name in sys.modules if "sample" in name or "ctypes" in name]:
            del sys.modules[name]
        sys.modules["_ctypes"] = None
        from sample import _second, _wheelset
        print(_second.level(), _wheelset.cpu())
    """
    result = python(plugins, script)
    assert (result.stdout.split(), result.stderr) == ([V2, V2], "")


def test_a_program_that_opens_a_plug_in_stops_the_merge(tmp_path):
    main = "void *dlopen(char *, int); int main(int n, char **v) { return !dlopen(v[1], 2); }"
    commands = ["COMPILE main.c kernel.c -o src/sample/tool"]
    options = {"config": CONFIG, "commands": commands, "files": {"main.c": main}}
    message = user.release(projects.make(tmp_path, "ctypes", **options), code=1).stderr
    assert "sample/tool can open libraries by itself" in message
    assert 'use-baseline = ["sample/lib/libsample.so"]' in message


def test_only_the_openers_that_the_package_needs_are_wrapped(extension, plugins):
    assert python(extension, STATE).stdout.split() == ["modules"]
    assert python(plugins, STATE).stdout.split() == ["modules", "ctypes"]


def test_cffi_is_wrapped_without_a_change_to_isinstance(tmp_path):
    source = "import cffi\ndef load(path): return cffi.FFI().dlopen(path)\n"
    script = """
        import _cffi_backend as backend
        earlier = backend.FFI()
        import sample
        class Mine(backend.FFI): pass
        print(isinstance(earlier, backend.FFI), isinstance(Mine(), backend.FFI))
        print(isinstance(earlier, Mine), isinstance(backend.FFI(), Mine), repr(backend.FFI))
    """
    site = merged(tmp_path, "ctypes", files={"src/sample/more.py": source})
    assert python(site, script).stdout == "True True\nFalse False <class '_cffi_backend.FFI'>\n"


@pytest.mark.parametrize("name", ["plugins", "bare"])
def test_off_is_the_baseline_with_no_probe_hook_or_patch(request, name):
    script = f"""{STATE}
    from sample import _wheelset
    print(sample.level(), _wheelset.cpu(), "cpuid" in open("/proc/self/maps").read())
    """
    result = python(request.getfixturevalue(name), script, WHEELSET_CPU="off")
    assert (result.stdout.split(), result.stderr) == ([BASELINE, BASELINE, "False"], "")


def test_fresh_imports_leave_nothing_behind(plugins):
    script = """
        import ctypes, sys
        from importlib.machinery import ExtensionFileLoader
        from unittest import mock
        seen = set()
        for _ in range(20):
            with mock.patch.dict(sys.modules):
                import sample
                seen.add((sample.level(), ctypes.CDLL.__init__, ExtensionFileLoader.create_module))
        import sample
        sys.path_importer_cache.clear()
        import sample._wheelset
        print(len(seen), sample._wheelset.cpu())
    """
    assert python(plugins, script).stdout.split() == ["1", V2]


def test_a_top_level_extension_is_stored_once_per_level(bare):
    files = (path for path in bare.rglob("*") if path.is_file())
    assert sum(b"PyInit_sample" in path.read_bytes() for path in files) == 2


def test_the_loader_is_small_and_has_its_licence(extension):
    lines = sum(path.read_text().count("\n") for path in extension.glob("_wheelset_*/**/*.py"))
    assert lines <= 700
    (notice,) = extension.glob("*.dist-info/licenses/*/LICENSE")
    assert notice.read_text() == (REPOSITORY / "LICENSE").read_text()


def test_the_loader_imports_no_private_module_and_has_no_cycle():
    imports = {}
    for path in resources.LOADER.rglob("*.py"):
        own = imports[path.with_suffix("")] = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
                own |= {base, *(base / alias.name for alias in node.names)}
            elif isinstance(node, ast.Import | ast.ImportFrom):
                names = [getattr(node, "module", ""), *(alias.name for alias in node.names)]
                assert not [name for name in names if name[:1] == "_" and name != "__future__"]
    # The self-test's child is another process, in which the choice is made afresh.
    del imports[resources.LOADER / "gpu/self_test_child"]
    TopologicalSorter(imports).prepare()


@pytest.mark.slow
def test_a_wheel_with_the_earlier_loader_works_in_the_same_process(plugins, tmp_path):
    command = ["git", "archive", "--output", tmp_path / "old.tar", "e5a6042"]
    run(*command, cwd=REPOSITORY)
    shutil.unpack_archive(tmp_path / "old.tar", tmp_path / "tool")
    project = projects.make(tmp_path / "project", "ctypes-linked", name="old", config=CONFIG)
    run(user.install(tmp_path / "env", tmp_path / "tool"), "-m", "wheelset", "release", project)
    wheels.unpack(user.core_wheel(project / "dist", "old"), tmp_path / "site")
    assert (tmp_path / "site/_wheelset_old/openers.py").exists()
    both = f"{plugins}{os.pathsep}{tmp_path / 'site'}"
    for order in ("old, sample", "sample, old"):
        script = f"import {order}, old._wheelset as w; print(old.level(), w.cpu(), sample.level())"
        assert python(both, script).stdout.split() == [V2] * 3
