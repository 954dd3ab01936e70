import dataclasses
import json
import os
import shutil
import signal
import sys
import sysconfig
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import projects, user
from wheelset.formats import wheels
from wheelset.planning import catalogue
from wheelset.planning.catalogue import Catalogue
from wheelset.planning.catalogue.targets import Target
from wheelset.shipped.loader import cpu
from wheelset.steps.verify import first, matrix
from wheelset.steps.verify.options import Options
from wheelset.steps.verify.wheel_set import WheelSet
from wheelset.system import files, host

pytestmark = [pytest.mark.compiler, user.needs_linux, user.needs_x86]
emulated = [pytest.mark.emulator, user.needs_qemu]

V1, V2 = "x86-64", "x86-64-v2"
CONFIG = 'cpu = ["x86-64-v2"]\ntargets = ["native"]'
# Faults that a check sets off by the width that it asks for.
TRAPS = """
#ifdef __SSE4_2__
if (width == -1) __asm__ volatile("vfmadd213ss %xmm2, %xmm1, %xmm0");
#endif
if (width == -2) *(volatile int *)8 = 0;
"""
LONG_CHECK = projects.CHECK.replace("512", "5_000_000")


def on_qemu(test):
    return emulated[0](emulated[1](test))


def check_of(body):
    return f"import os, subprocess, sys\nimport sample\ndef check():\n    {body}\n"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("verify") / "it's a project"
    project = projects.make(directory, "ctypes-linked", config=CONFIG, plant=TRAPS)
    return user.core_wheel(user.merge(project))


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return tmp_path_factory.mktemp("kept") / "an environment"


@pytest.fixture
def verify(wheel, environment, tmp_path_factory):
    """Verify with a check's source, and return the cells by variant and target."""

    def run(check=projects.CHECK, targets=("native",), path=wheel, **changes):
        scratch = tmp_path_factory.mktemp("run")
        (scratch / "check.py").write_text((check or "").replace("NAME_", "sample"))
        options = Options(
            catalogue=catalogue.builtin(),
            targets=targets,
            timeout=60,
            check=check and scratch / "check.py",
        )
        options = dataclasses.replace(options, **changes)
        verdict = matrix.verify(WheelSet.read(path), options, environment, scratch / "runs")
        return {(cell.variant, cell.target): cell for cell in verdict.cells}

    return run


def statuses(cells):
    return {place: cell.status for place, cell in cells.items()}


def altered(wheel, directory, member, change):
    contents = wheels.unpack(wheel, directory / "unpacked")
    contents[member] = change(contents[member].read_bytes())
    wheels.pack(directory / wheel.name, contents)
    return directory / wheel.name


@on_qemu
def test_each_target_runs_its_variant_and_this_machine_runs_all(verify):
    cells = verify(LONG_CHECK, ["native", "qemu:core2duo", "qemu:Haswell,-xsave"])
    places = [(V1, "native"), (V2, "native"), (V1, "qemu:core2duo"), (V2, "qemu:Haswell,-xsave")]
    assert statuses(cells) == dict.fromkeys(places, "passed")
    for (_, target), cell in cells.items():
        assert cell.hardware == (target == "native") == (list(cell.timings) == ["check"])


def test_a_benchmark_is_timed_by_name_and_a_very_short_check_is_not(verify):
    assert not verify()[V2, "native"].timings
    benchmark = "def benchmark(): return {'nap': lambda: __import__('time').sleep(0.01)}"
    assert verify(projects.CHECK + benchmark)[V2, "native"].timings["nap"] >= 0.01


def test_a_check_that_loads_no_code_of_the_variant_is_no_pass(verify):
    cells = verify("def check(): return {'a': [1]}")
    assert {cell.status for cell in cells.values()} == {"untested"}
    assert "none of this variant's code" in cells[V2, "native"].reason


def test_without_a_check_the_package_is_imported(verify):
    assert {(c.status, c.reason.split(",")[0]) for c in verify(None).values()} == {
        ("passed", "import")
    }


def test_an_empty_check_counts_as_none_unless_the_baseline_gives_results(verify):
    cells = verify("def check(): return {}").values()
    assert {(cell.status, cell.reason, len(cell.timings)) for cell in cells} == {
        ("passed", "import", 0)
    }
    cells = verify(check_of("return {'a': 1} if sample.level() == 'x86-64' else {}"))
    assert "'a' is missing" in cells[V2, "native"].reason


def test_a_tolerance_decides_what_is_wrong(verify):
    check = check_of("return {'a b': [1 + len(sample.level()) / 1000]}")
    assert "wrong numbers: 'a b'" in verify(check)[V2, "native"].reason
    assert verify(check, tolerance={"a *": 1e-4})[V2, "native"].status == "passed"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("raise KeyError('lost')", "check raised KeyError: 'lost'"),
        ("sys.exit(0)", "raised SystemExit"),
        ("os._exit(0)", "exited with 0 before it returned"),
        ("return [1.0]", "must return {name: [numbers]}, not list"),
        ("return {'a': [float('nan')]}", "NaN"),
        ("sample.total(-2)", "SIGSEGV (Segmentation fault) in sample/lib/libsample-cpu.so, total"),
    ],
)
def test_a_bad_check_fails_with_its_cause(verify, body, words):
    cell = verify(check_of(body))[V1, "native"]
    assert cell.status == "failed"
    assert words in cell.reason


def test_a_check_that_hangs_is_waited_for_once(verify):
    cells = verify(check_of("import time; time.sleep(600)"), timeout=2)
    assert statuses(cells) == {(V1, "native"): "failed", (V2, "native"): "untested"}
    assert "timeout of 2 s" in cells[V1, "native"].reason


@on_qemu
def test_a_crash_in_another_thread_is_explained(verify):
    body = (
        "import threading; t = threading.Thread(target=sample.total, args=[-1]); "
        "t.start(); t.join(); return {'a': [1]}"
    )
    cell = verify(check_of(body), ["qemu:Opteron_G4"])[V2, "qemu:Opteron_G4"]
    assert cell.status == "failed"
    for words in (
        "SIGILL",
        f"sample/lib/libsample-cpu.so of {V2}, total",
        "vfmadd213ss",
        "needs fma",
    ):
        assert words in cell.reason


@on_qemu
def test_a_dependency_that_refuses_the_cpu_is_not_blamed_on_the_package(verify, environment):
    verify(None)
    (site,) = environment.glob("lib/*/site-packages")
    (site / "picky.py").write_text(
        "import os\nif 'core2duo' in os.environ['WHEELSET_VERIFY']: raise RuntimeError('too old')"
    )
    cells = verify(f"import picky\n{projects.CHECK}", ["native", "qemu:core2duo"])
    assert cells[V1, "native"].status == "passed"
    assert cells[V1, "qemu:core2duo"].status == "untested"
    assert cells[V1, "qemu:core2duo"].reason.startswith("picky, a dependency")


@on_qemu
def test_child_processes_stay_on_the_emulator_or_are_noticed(verify):
    child = "[sys.executable, '-c', 'import sample; sample.total(-1)']"
    body = f"assert subprocess.run({child}, env=%s).returncode in %s; return {{'a': [1]}}"
    place = (V2, "qemu:Nehalem")
    # The first run is native, for the baseline's numbers.
    expected = f"[{-signal.SIGILL}] if 'Nehalem' in os.environ['WHEELSET_VERIFY'] else range(-9, 1)"
    assert verify(check_of(body % (None, f"({expected})")), place[1:])[place].status == "passed"
    escaped = verify(check_of(body % ({}, "range(-9, 1)")), place[1:])[place]
    assert escaped.status == "untested"
    assert "outside the emulator" in escaped.reason


@on_qemu
def test_a_target_that_is_not_what_it_claims_proves_nothing(verify):
    liar = Target(qemu="Nehalem", level="x86-64-v3")
    entries = catalogue.builtin().extended(Catalogue(targets={"liar": liar}))
    cell = verify(targets=["liar"], catalogue=entries)[V2, "liar"]
    assert cell.status == "untested"
    assert "claims x86-64-v3, but lacks" in cell.reason


@on_qemu
def test_a_variant_that_no_target_picks_is_forced_onto_one(verify):
    cells = verify(targets=["qemu:Nehalem"], test="python -c 'import sample'")
    assert statuses(cells) == {(V1, "qemu:Nehalem"): "passed", (V2, "qemu:Nehalem"): "passed"}
    assert cells[V2, "qemu:Nehalem"].reason.endswith("test")


def test_an_emulator_that_follows_children_wraps_each_run_once(verify, tmp_path):
    """Intel SDE cannot be fetched by a test, so a script that runs on this CPU stands for it."""
    program = tmp_path / "emulator"
    program.write_text(f'#!/bin/sh\nbasename "$1" >> {tmp_path}/log\nexec "$@"\n')
    program.chmod(0o755)
    target = Target(emulator=(str(program),), follows_children=True, level=V2)
    entries = catalogue.builtin().extended(Catalogue(targets={"sde": target}))
    options = {"catalogue": entries, "every_variant": False, "test": "python -c 'import sample'"}
    cell = verify(targets=["sde"], **options)[V2, "sde"]
    assert (cell.status, cell.hardware) == ("passed", False)
    assert (tmp_path / "log").read_text().split() == ["python", "sh"]


def test_a_missing_emulator_is_never_a_pass(verify, monkeypatch):
    monkeypatch.setattr(host, "which", lambda program: None)
    cells = verify(targets=["qemu:Nehalem"])
    assert statuses(cells) == {(V2, "qemu:Nehalem"): "untested", (V1, "none"): "untested"}
    assert "qemu-x86_64 is not installed" in cells[V2, "qemu:Nehalem"].reason


def test_a_wheel_for_a_missing_python_is_untested(verify, wheel, tmp_path):
    other = shutil.copy(wheel, tmp_path / wheel.name.replace("py3-none", "cp399-cp399"))
    cells = verify(path=other)
    assert {cell.status for cell in cells.values()} == {"untested"}
    assert "python3.99 is not on PATH" in cells[V1, "native"].reason


def test_a_wheel_for_the_oldest_python_runs_in_that_one(wheel, tmp_path):
    pythons = [*Path.home().glob(".pyenv/versions/3.9.*/bin"), Path("/usr/bin")]
    directory = next((each for each in pythons if (each / "python3.9").exists()), None)
    if directory is None:
        pytest.skip("needs Python 3.9")
    other = shutil.copy(wheel, tmp_path / wheel.name.replace("py3-none", "cp39-cp39"))
    check = tmp_path / "check.py"
    check.write_text(check_of("assert sys.version_info[1] == 9; return {'a': [sample.total(3)]}"))
    env = {"PATH": os.pathsep.join([str(directory), *os.get_exec_path()])}
    result = user.wheelset("verify", other, "--check", check, "--target=native", env=env)
    assert result.stdout.count("passed") == 2


def test_the_tests_import_the_wheel_and_not_the_source_beside_them(verify, tmp_path):
    def copy(directory):
        project = directory / "it's $HOME"
        files.write(project / "sample" / "__init__.py", b"raise SystemExit('the source')")
        files.write(project / "suite.py", b"import sample; assert sample.level() == 'x86-64'")
        return project

    cells = verify(test='cd {project} && python "{project}/suite.py"', copy_project=copy)
    assert statuses(cells) == {(V1, "native"): "passed", (V2, "native"): "failed"}
    assert "AssertionError" in cells[V2, "native"].reason


def test_tests_that_run_in_another_python_do_not_count(verify):
    cell = verify(test=f"'{sys.executable}' -c pass")[V1, "native"]
    assert cell.status == "failed"
    assert "test-requires" in cell.reason


@pytest.mark.parametrize(
    ("member", "fault", "words"),
    [
        ("for_ctypes.py", b"\ninstall = lambda *_: None\n", "is not the copy of"),
        (
            "cpu.py",
            b"\nprobe = lambda *_: {'cpu': {'features': []}}\n",
            "the loader chose x86-64, not x86-64-v2",
        ),
    ],
)
def test_a_loader_that_runs_the_baseline_fails(verify, wheel, tmp_path, member, fault, words):
    broken = altered(wheel, tmp_path, f"_wheelset_sample/{member}", lambda code: code + fault)
    cell = verify(path=broken)[V2, "native"]
    assert cell.status == "failed"
    assert words in cell.reason


def test_a_copied_directory_is_verified_with_installed_packages(wheel, tmp_path):
    dist, output = tmp_path / "dist", tmp_path / "results.json"
    files.write(dist / wheel.name, wheel.read_bytes())
    files.write(tmp_path / "test_it.py", b"import sample\ndef test(): assert sample.total(3)")
    before = set(tmp_path.rglob("*"))
    arguments = ["--target=native", "--use-installed", "--test=pytest {project}", "--json"]
    result = user.wheelset("verify", dist, *arguments, "--output", output, cwd=tmp_path)
    (verdict,) = json.loads(output.read_text())["wheels"]
    assert json.loads(result.stdout)["wheels"] == [verdict]
    assert verdict["sha256"] == {wheel.name: files.sha256(wheel)}
    assert [cell["reason"] for cell in verdict["cells"]] == ["import, test"] * 2
    assert set(tmp_path.rglob("*")) == {*before, output}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--check", "missing.py"], "missing.py is not a file"),
        (["--target", "nativ"], "Did you mean 'native'"),
        pytest.param(["--target", "qemu:Haswel"], "CPU model 'Haswel'", marks=emulated),
        (["--timeout", "nan"], "not a number of seconds"),
        (["--tolerance", "1e-3"], "NAME=1e-5"),
    ],
)
def test_wrong_arguments_are_refused(wheel, arguments, words):
    assert words in user.wheelset("verify", wheel, *arguments, code=2).stderr


def test_damaged_wheels_are_refused(wheel, tmp_path):
    path, content = tmp_path / wheel.name, bytearray(wheel.read_bytes())
    path.write_bytes(content[:2000])
    assert "truncated" in user.wheelset("verify", path, code=2).stderr
    with zipfile.ZipFile(wheel) as archive:
        content[archive.getinfo("sample/lib/libsample.so").header_offset + 300] ^= 0xFF
    path.write_bytes(content)
    assert "damaged" in user.wheelset("verify", path, code=2).stderr


def test_a_corrupt_binary_fails(verify, wheel, tmp_path):
    broken = altered(wheel, tmp_path, "sample/lib/libsample.so", lambda code: b"junk" + code)
    assert "invalid ELF header" in verify(path=broken)[V1, "native"].reason


@pytest.mark.parametrize(
    ("plant", "words"),
    [
        ("if (width == 97) return 0;", "wrong numbers: 'total'"),
        ("if (width % 4) __builtin_abort();", "SIGABRT (Aborted) in sample/"),
    ],
)
def test_a_faulty_variant_stops_a_release(tmp_path, plant, words):
    project = projects.make(tmp_path, config=CONFIG, plant=f"#ifdef __SSE4_2__\n{plant}\n#endif")
    message = user.release(project, code=1).stderr
    assert f"{V2} on native" in message
    assert words in message
    assert f"{V1} on native" not in message
    assert not list(project.glob("dist/*.whl"))


def test_a_skipped_target_stops_a_release(tmp_path):
    project = projects.make(tmp_path, config=CONFIG.replace('"native"', '"native", "qemu:Nehalem"'))
    user.release(project)
    path = project / f".nox/wheelset/steps/verify-linux-{cpu.architecture()}/step.json"
    record = json.loads(path.read_text())
    (verdict,) = record["result"]["wheels"]
    verdict["cells"] = [cell for cell in verdict["cells"] if cell["target"] == "native"]
    path.write_text(json.dumps(record))
    assert "qemu:Nehalem" in user.release(project, code=1).stderr


def test_a_result_that_is_only_wrong_in_its_last_bit_fails(verify):
    body = "return {'hash': 2**63 + (sample.level() != 'x86-64'), 'same': [b'a', '\\xe9', True]}"
    cells = verify(check_of(body), tolerance={"*": 1.0})
    assert statuses(cells) == {(V1, "native"): "passed", (V2, "native"): "failed"}
    assert "'hash'[0] is 9223372036854775809" in cells[V2, "native"].reason


def with_extension(wheel, directory, name, code, suffix=".abi3.so"):
    """The wheel with one more extension module, in which `code` runs at load."""
    source, module = directory / "extra.c", directory / "extra.so"
    source.write_text(f"__attribute__((constructor)) static void start(void) {{ {code} }}")
    include = sysconfig.get_path("include")
    sources = [source, projects.SAMPLE / "module.c", projects.SAMPLE / "kernel.c"]
    user.run("cc", "-shared", "-fPIC", f"-I{include}", f"-DNAME={name}", *sources, "-o", module)
    contents = wheels.unpack(wheel, directory / "unpacked") | {f"sample/{name}{suffix}": module}
    wheels.pack(directory / wheel.name, contents)
    return directory / wheel.name


def test_an_extension_that_the_check_leaves_out_is_imported_too(verify, wheel, tmp_path):
    broken = with_extension(wheel, tmp_path, "_b", "extern int absent; absent = 1;", ".so")
    for cell in verify(path=broken).values():
        assert cell.status == "failed"
        assert cell.reason.startswith("importing sample._b raised ImportError")
    assert verify(path=broken, skip_imports=["*._b"])[V2, "native"].status == "passed"


def test_an_extension_under_the_wrong_name_fails_and_a_plain_library_does_not(
    verify, wheel, tmp_path
):
    contents = wheels.unpack(with_extension(wheel, tmp_path, "_b", ""), tmp_path / "again")
    for source, status in (("_b.abi3.so", "failed"), ("lib/libsample-cpu.so", "passed")):
        path = tmp_path / wheel.name
        wheels.pack(path, contents | {"sample/_c.abi3.so": contents[f"sample/{source}"]})
        assert verify(path=path)[V1, "native"].status == status


@on_qemu
def test_extensions_are_imported_even_where_the_checks_dependency_cannot_run(
    verify, wheel, environment, tmp_path
):
    broken = with_extension(wheel, tmp_path, "_b", '__asm__ volatile("vzeroupper");')
    verify(None, path=broken)
    (site,) = environment.glob("lib/*/site-packages")
    (site / "picky.py").write_text(
        "import os\nif 'core2duo' in os.environ['WHEELSET_VERIFY']: raise RuntimeError('too old')"
    )
    cell = verify(f"import picky\n{projects.CHECK}", ["qemu:core2duo"], broken)[V1, "qemu:core2duo"]
    assert cell.status == "failed"
    assert "importing sample._b crashed with SIGILL" in cell.reason


SET_MXCSR = "__builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | %s);"


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (SET_MXCSR % 0x8000, "flushed to zero"),
        (SET_MXCSR % 0x40, "flushed to zero"),
        (SET_MXCSR % 0x6000, "rounded to nearest"),
        ('short word = 0x27F; __asm__ volatile("fldcw %0" : : "m"(word));', "x87"),
    ],
    ids=["FTZ", "DAZ", "rounding", "x87"],
)
def test_an_import_that_changes_the_floating_point_mode_fails(verify, wheel, tmp_path, code, words):
    broken = with_extension(wheel, tmp_path, "_b", code)
    for check in (None, f"import sample._b\n{projects.CHECK}"):
        cell = verify(check, path=broken)[V1, "native"]
        assert cell.status == "failed"
        assert cell.reason.startswith("importing sample._b changed the floating-point mode")
        assert words in cell.reason


def test_the_mode_may_be_changed_by_a_dependency_but_not_by_a_library_of_the_package(
    verify, wheel, tmp_path
):
    broken = with_extension(wheel, tmp_path, "other", SET_MXCSR % 0x8000, ".bin")
    shutil.copy(tmp_path / "extra.so", tmp_path / "other.so")
    check = f"import sys; sys.path.append({str(tmp_path)!r}); import other\n{projects.CHECK}"
    assert verify(check)[V1, "native"].status == "passed"
    body = "__import__('ctypes').CDLL(sample.__path__[0] + '/other.bin'); return {'a': [1]}"
    assert "floating-point mode" in verify(check_of(body), path=broken)[V1, "native"].reason


READS_ITS_SOURCE = {
    "config": CONFIG,
    "commands": ["""echo "KERNEL = '$PWD/kernel.c'" >> src/NAME_/__init__.py"""],
    "files": {"check.py": check_of("return {'a': len(open(sample.KERNEL).read())}")},
}


def test_a_release_that_reads_its_source_copy_fails_and_says_so_once(tmp_path):
    project = projects.make(tmp_path, **READS_ITS_SOURCE)
    message = user.release(project, code=1).stderr
    assert f"{V1} on native, {V2} on native: check raised FileNotFoundError" in message
    assert message.count("is hidden, since the wheel was built there") == 1


def test_a_module_beside_the_check_does_not_stand_in_for_one_that_the_wheel_lacks(
    verify, wheel, tmp_path
):
    broken = altered(wheel, tmp_path, "sample/__init__.py", lambda code: code + b"\nimport helper")
    check = f"open(__file__.replace('check.py', 'helper.py'), 'w').close()\n{projects.CHECK}"
    assert (
        "No module named 'helper' in the wheel" in verify(check, path=broken)[V1, "native"].reason
    )


def test_a_pass_is_not_reused_once_a_variable_has_changed(tmp_path):
    suite = {"suite.py": "import os; os.environ['EASY']"}
    config = CONFIG + '\ntest = "python {project}/suite.py"'
    project = projects.make(tmp_path, config=config, files=suite)
    user.release(project, env={"EASY": "1"})
    assert user.release(project, code=1).stderr.count("KeyError: 'EASY'") == 1


@pytest.fixture(scope="module")
def ordinary(tmp_path_factory):
    project = projects.make(tmp_path_factory.mktemp("ordinary"), "ctypes-linked", plant=TRAPS)
    build = "import backend; print(backend.build_wheel('.'))"
    return project / user.run(sys.executable, "-c", build, cwd=project).stdout.strip()


def with_files(wheel, directory, **texts):
    """A copy of a wheel, with each text added to the end of the module of that dotted name."""
    contents = wheels.unpack(wheel, directory / "unpacked")
    for name, text in texts.items():
        member = f"{name.replace('.', '/')}.py"
        before = contents[member].read_bytes() if member in contents else b""
        contents[member] = before + f"\n{text}\n".encode()
    wheels.pack(directory / wheel.name, contents)
    return directory / wheel.name


def test_the_ordinary_wheel_is_compared_and_timed_even_if_the_check_asks_the_loader(
    verify, ordinary
):
    check = f"from sample import _wheelset\nassert not _wheelset.gpu()\n{LONG_CHECK}"
    cells = verify(check, ordinary=ordinary)
    assert statuses(cells) == {(name, "native"): "passed" for name in (V1, V2, "ordinary")}
    assert len(cells["ordinary", "native"].samples["check"]) == 3


def test_a_result_or_module_that_the_ordinary_wheel_has_must_be_kept(wheel, ordinary, tmp_path):
    changes = {"sample.__init__": "total = lambda width: -7.0", "sample.extra": ""}
    (tmp_path / "check.py").write_text(check_of("return {'sum': sample.total(5)}"))
    other = with_files(ordinary, tmp_path, **changes)
    arguments = ["--target=native", "--check", tmp_path / "check.py", "--ordinary", other]
    said = user.wheelset("verify", wheel, *arguments, code=1).stdout
    assert "the ordinary wheel's -7.0" in said
    assert "the ordinary wheel has sample.extra, which this wheel lacks" in said


def test_an_ordinary_wheel_that_cannot_run_is_reported_and_fails_nothing(
    verify, ordinary, tmp_path
):
    crash = {"sample.__init__": "import os; os.kill(os.getpid(), 4)"}
    cells = verify(ordinary=with_files(ordinary, tmp_path, **crash))
    cell = cells.pop(("ordinary", "native"))
    assert cell.status == "untested" and "SIGILL" in cell.reason
    assert set(statuses(cells).values()) == {"passed"}


def test_a_package_that_the_check_leaves_out_may_fail_only_as_in_the_ordinary_wheel(
    verify, wheel, ordinary, tmp_path
):
    def cell(released, plain):
        new = with_files(wheel, tmp_path / "new", **released)
        return verify(path=new, ordinary=with_files(ordinary, tmp_path / "old", **plain))[
            V1, "native"
        ]

    broken = {"sample.plots.__init__": "import absent"}
    assert cell(broken, broken).status == "passed"
    said = cell(broken, {"sample.plots.__init__": ""}).reason
    assert said.startswith("importing sample.plots raised ModuleNotFoundError")
    outermost = {"second.__init__": "import absent"}
    assert cell(outermost, outermost).reason.startswith("importing second raised")


def test_a_package_that_only_the_tests_bring_is_no_dependency(verify, wheel, ordinary, tmp_path):
    for name, requires in (("helper", ""), ("runner", "Requires-Dist: helper\n")):
        info = {
            "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{requires}",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        contents = {f"{name}-1.dist-info/{key}": text.encode() for key, text in info.items()}
        wheels.pack(tmp_path / f"{name}-1-py3-none-any.whl", contents | {f"{name}.py": b""})
    sources = {"requires": [str(tmp_path / "runner-1-py3-none-any.whl")]}
    sources["find_links"] = [str(tmp_path)]
    assert verify(f"import runner\n{projects.CHECK}", **sources)[V1, "native"].status == "passed"
    needy = {"sample.__init__": "import helper"}
    cell = verify(path=with_files(wheel, tmp_path / "new", **needy), **sources)[V1, "native"]
    assert cell.status == "failed"
    assert "No module named 'helper'" in cell.reason and "`dependencies`" in cell.reason

    options = Options(catalogue=catalogue.builtin(), targets=[], timeout=60, **sources)
    work = SimpleNamespace(own=tmp_path)
    assert first.problems(ordinary, options, "here", work, tmp_path / "a") == []
    broken = with_files(ordinary, tmp_path / "old", **needy)
    (problem,) = first.problems(broken, options, "here", work, tmp_path / "b")
    assert "No module named 'helper'" in problem


def test_the_tests_have_pip_and_their_counts_are_kept(verify, tmp_path):
    suite = "import unittest, sample\nclass T(unittest.TestCase):\n    def test(self): pass\n"
    (tmp_path / "suite.py").write_text(f"{suite}unittest.main()")
    cells = verify(
        None, test=f"pip show -q sample && python -m pip -V && python {tmp_path}/suite.py"
    )
    assert {(cell.status, cell.tests) for cell in cells.values()} == {("passed", "1 test, OK")}


def test_a_crash_at_exit_is_named_as_such(verify, wheel, tmp_path):
    code = "extern int __cxa_atexit(); extern void abort(); __cxa_atexit(abort, 0, 0);"
    cell = verify(path=with_extension(wheel, tmp_path, "_b", code))[V1, "native"]
    assert cell.reason.startswith("Python crashed with SIGABRT (Aborted) at exit")
    assert "sample/_b.abi3.so" in cell.reason


def test_the_floating_point_mode_may_change_as_in_the_ordinary_wheel(
    verify, wheel, ordinary, tmp_path
):
    (tmp_path / "old").mkdir()
    new = with_extension(wheel, tmp_path, "_b", SET_MXCSR % 0x8000)
    old = with_extension(ordinary, tmp_path / "old", "_b", SET_MXCSR % 0x8000)
    cells = verify(None, path=new, ordinary=old)
    assert set(statuses(cells).values()) == {"passed"}
    assert "flushed to zero" in cells["ordinary", "native"].reason
    assert verify(None, path=new, ordinary=ordinary)[V1, "native"].status == "failed"
