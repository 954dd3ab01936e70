"""The loader, in merged wheels that pip installed. TEST_PYTHON names another interpreter."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

from support import projects, user
from support.user import needs_linux, needs_qemu, needs_x86, run
from wheelset.system import resources

pytestmark = [pytest.mark.compiler, needs_linux]

PYTHON = os.environ.get("TEST_PYTHON", sys.executable)
BASELINE, HIGHER = ("x86-64", "x86-64-v2") if user.IS_X86 else ("armv8", "armv8.2-dotprod")
CONFIG = f'cpu = ["{HIGHER}"]'
STYLES = list(projects.STYLES)


def module(style):
    return f"sample_{style.replace('-', '_')}"


def ask(expression):
    return run(PYTHON, "-c", f"import sysconfig; print({expression})").stdout.strip()


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    headers = {"PYINC": ask("sysconfig.get_path('include')")}
    threaded = ask("bool(sysconfig.get_config_var('Py_GIL_DISABLED'))") == "True"
    found = {}
    for style in STYLES:
        directory = projects.make(
            tmp_path_factory.mktemp(style), style, name=module(style), config=CONFIG
        )
        if threaded:  # there is no stable ABI without the GIL
            version = ask("sysconfig.get_config_var('py_version_nodot')")
            suffix = ask("sysconfig.get_config_var('EXT_SUFFIX')")
            edit(directory / "pyproject.toml", "cp39-abi3", f"cp{version}-cp{version}t")
            edit(directory / "pyproject.toml", ".abi3.so", suffix)
            edit(directory / "module.c", "#define Py_LIMITED_API 0x03090000", "")
        found[style] = user.core_wheel(user.merge(directory, env=headers), module(style))
    return found


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture(scope="module")
def site(wheels, tmp_path_factory):
    """All the samples, installed with `--target` into an awkward path."""
    directory = tmp_path_factory.mktemp("site") / "mes paquets é"
    tags = sorted(wheel.stem.split("-")[2:4] for wheel in wheels.values())[0]
    version = ask("sysconfig.get_config_var('py_version_short')")
    options = ["--no-deps", "--no-compile", f"--python-version={version}", f"--abi={tags[1]}"]
    user.pip(sys.executable, "install", "--target", directory, *options, *wheels.values())
    return directory


def python(site, script, *, prefix=(), code=0, **variables):
    env = {"PYTHONPATH": str(site), **variables}
    return run(*prefix, PYTHON, "-c", textwrap.dedent(script), env=env, code=code)


def levels_and_maps(site, name, **options):
    script = f"""
        import json, {name}
        maps = {{line.split(None, 5)[-1].strip() for line in open("/proc/self/maps")}}
        binaries = sorted(path for path in maps if ".so" in path or "{HIGHER}" in path)
        print(json.dumps([{name}.level(), binaries]))
    """
    level, paths = json.loads(python(site, script, **options).stdout)
    return level, [os.path.relpath(path, site) for path in paths if path.startswith(str(site))]


@pytest.mark.parametrize("level", [BASELINE, HIGHER])
@pytest.mark.parametrize("style", STYLES)
def test_exactly_the_chosen_copy_of_each_library_is_mapped(site, style, level):
    ran, mapped = levels_and_maps(site, module(style), WHEELSET_CPU=level)
    assert ran == level
    assert len(mapped) == (2 if "linked" in style else 1)
    assert sum(path.endswith(f".{HIGHER}") for path in mapped) == (level == HIGHER)


@pytest.mark.parametrize("style", STYLES)
def test_the_command_explains_the_choice(site, style):
    command = [PYTHON, "-m", f"{module(style)}._wheelset"]
    env = {"PYTHONPATH": str(site), "WHEELSET_CPU": BASELINE}
    answer = json.loads(run(*command, "--json", env=env).stdout)
    assert (answer["cpu"]["chosen"], answer["gpu"]["chosen"]) == (BASELINE, None)
    assert f"not {HIGHER}: above WHEELSET_CPU" in run(*command, env=env).stdout


def test_packages_share_a_process_silently(site):
    names = ", ".join(map(module, STYLES))
    result = python(site, f"import {names}; print({{each.level() for each in [{names}]}})")
    assert (result.stdout.strip(), result.stderr) == (repr({HIGHER}), "")


def test_a_top_level_extension_can_be_imported_first(site):
    script = (
        "import _sample_top_level as a, sample_top_level as b; print(a.level(), b.level is a.level)"
    )
    assert python(site, script).stdout.split() == [HIGHER, "True"]


def test_ctypes_imported_earlier_is_redirected_but_only_for_the_package(site, tmp_path):
    twin = tmp_path / "libsample_ctypes.so"
    twin.write_bytes((site / "sample_ctypes/lib/libsample_ctypes.so").read_bytes())
    script = f"""
        import ctypes, sample_ctypes
        other = ctypes.CDLL({str(twin)!r}).level
        other.restype = ctypes.c_char_p
        print(sample_ctypes.level(), other().decode(), ctypes.CDLL(None).abs(-3))
    """
    assert python(site, script).stdout.split() == [HIGHER, BASELINE, "3"]


def test_file_stays_beside_the_data_and_nothing_costly_is_imported(site):
    script = """
        import sys
        before = set(sys.modules)
        import sample_extension as s
        print(s._core.__file__)
        print([name for name in vars(s) if "wheelset" in name], s.__doc__)
        print(*(set(sys.modules) - before))
    """
    file, namespace, imported = python(site, script).stdout.splitlines()
    assert os.path.dirname(file) == str(site / "sample_extension")
    assert namespace == "['_wheelset'] A sample."
    assert not {"logging", "json", "typing", "re", "subprocess", "pathlib"} & set(imported.split())


def test_threads_fork_and_spawn(site, tmp_path):
    (tmp_path / "main.py").write_text(
        textwrap.dedent("""
            import concurrent.futures, multiprocessing, sys, threading
            NAMES = ["_sample_top_level", "sample_top_level", "sample_bare", "sample_linked"] * 4
            def level(name, barrier=None):
                if barrier:
                    barrier.wait()
                return __import__(name).level()
            if __name__ == "__main__":
                sys.setswitchinterval(1e-6)
                barriers = [threading.Barrier(len(NAMES))] * len(NAMES)
                with concurrent.futures.ThreadPoolExecutor(len(NAMES)) as pool:
                    seen = set(pool.map(level, NAMES, barriers))
                for method in ("fork", "spawn"):
                    with multiprocessing.get_context(method).Pool(1) as pool:
                        seen.update(pool.map(level, [*NAMES, "sample_ctypes_linked"]))
                print(*seen)
        """)
    )
    result = run(PYTHON, tmp_path / "main.py", env={"PYTHONPATH": str(site)})
    assert result.stdout.split() == [HIGHER]


def race(site, name, module, file):
    """One thread imports a package's module just as the package's import opens `file`."""
    (site / "plain").mkdir(exist_ok=True)
    (site / "plain/__init__.py").write_text("import plain.module")
    (site / "plain/module.py").touch()
    control = run_race(site, "plain", "module", "plain/__init__.py", code=None)
    if "_DeadlockError" in control.stderr and module == "_core":
        pytest.xfail("this Python deadlocks on any package that imports the same module")
    return run_race(site, name, module, file)


def run_race(site, name, module, file, code=0):
    script = f"""
        import importlib, sys, threading
        late = threading.Thread(target=importlib.import_module, args=["{name}.{module}"])
        def on_opening(event, arguments):
            if event == "open" and str(arguments[0]).endswith({file!r}) and not late.ident:
                late.start()
                late.join(0.3)
        sys.addaudithook(on_opening)
        import {name} as package
        late.join()
        print(package.{module}.level(), package.level(), package._wheelset.cpu())
    """
    uncached = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONPYCACHEPREFIX": os.devnull}
    return python(site, script, code=code, **uncached)


@pytest.mark.parametrize("file", ["__init__.py", "cpu.py"])
@pytest.mark.parametrize(("name", "module"), [("extension", "_core"), ("ctypes", "opener")])
def test_a_thread_that_imports_a_module_during_the_choice_waits_for_it(site, name, module, file):
    (site / "sample_ctypes/opener.py").write_text(projects.BY_PATH.format("libsample_ctypes.so"))
    result = race(site, f"sample_{name}", module, f"_wheelset_sample_{name}/{file}")
    assert (result.stdout.split(), result.stderr) == ([HIGHER] * 3, "")


def test_a_thread_that_gets_ahead_of_the_packages_first_statement(site):
    """Before 3.15, Python does not make it wait. It then gets what the ordinary wheel has."""
    result = race(site, "sample_extension", "_core", "sample_extension/__init__.py")
    if ask("__import__('sys').version_info >= (3, 15)") == "True":
        assert (result.stdout.split(), result.stderr) == ([HIGHER] * 3, "")
    else:
        assert result.stdout.split() == [BASELINE] * 3
        (notice,) = result.stderr.splitlines()
        assert "was loaded first" in notice


def test_writable_executable_memory_may_be_forbidden(site):
    script = """
        import ctypes, mmap, sys
        if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE
            sys.exit(77)
        try:
            mmap.mmap(-1, 4096, prot=mmap.PROT_WRITE | mmap.PROT_EXEC)
        except PermissionError:
            import sample_ctypes_linked, sample_extension
            print(sample_ctypes_linked.level(), sample_extension.level())
    """
    result = python(site, script, code=None)
    if result.returncode == 77:
        pytest.skip("needs Linux 6.3")
    assert result.stdout.split() == [HIGHER, HIGHER], result.stderr


def test_a_python_without_ctypes_gets_the_baseline(site):
    script = """
        import sys
        sys.modules["_ctypes"] = None
        import sample_bare, sample_extension, sample_linked
        print(sample_bare.level(), sample_extension.level(), sample_linked.level())
    """
    result = python(site, script)
    assert result.stdout.split() == [BASELINE] * 3
    assert "the CPU could not be probed" in result.stderr


def test_a_misspelt_level_is_an_import_error(site):
    result = python(site, "import sample_extension", code=1, WHEELSET_CPU="x86-65")
    assert "ImportError: WHEELSET_CPU=x86-65 is not a CPU level" in result.stderr


@needs_qemu
@pytest.mark.emulator
def test_a_level_that_the_cpu_lacks_is_an_error_and_not_a_crash(site):
    old = ["qemu-x86_64", "-cpu", "core2duo"]
    assert levels_and_maps(site, "sample_linked", prefix=old)[0] == BASELINE
    result = python(site, "import sample_linked", prefix=old, code=1, WHEELSET_CPU=HIGHER)
    assert f"WHEELSET_CPU={HIGHER}, but this CPU lacks sse4.1" in result.stderr


def test_a_zipapp_gets_a_clear_error(wheels):
    result = python(wheels["extension"], "import sample_extension", code=1)
    assert "cannot be loaded from an archive" in result.stderr


@needs_x86
def test_a_profile_from_doctor_is_replayed(site, tmp_path):
    machine = json.loads(user.wheelset("doctor", "--json").stdout)
    machine["cpu"]["features"].remove("popcnt")
    (tmp_path / "m.json").write_text(json.dumps(machine))
    command = [
        PYTHON,
        "-m",
        "sample_extension._wheelset",
        "--json",
        "--machine",
        tmp_path / "m.json",
    ]
    choice = json.loads(run(*command, env={"PYTHONPATH": str(site)}).stdout)["cpu"]
    assert (choice["chosen"], choice["passed_over"]) == (
        BASELINE,
        {HIGHER: "this CPU lacks popcnt"},
    )


@needs_x86
def test_the_probe_is_what_its_source_assembles_to(tmp_path):
    subprocess.run(
        ["cc", "-c", resources.BUILD_INPUTS / "cpuid.S", "-o", tmp_path / "o"], check=True
    )
    run("objcopy", "-O", "binary", "-j", ".text", tmp_path / "o", tmp_path / "bin")
    assert (tmp_path / "bin").read_bytes() == (resources.LOADER / "cpuid.bin").read_bytes()
