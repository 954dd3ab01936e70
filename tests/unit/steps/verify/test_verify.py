import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from wheelset.formats import wheels
from wheelset.formats.manifest import Backend, Layer, Manifest, Variant
from wheelset.formats.results.verify import Cell, describe_failures
from wheelset.planning import catalogue
from wheelset.planning.catalogue.gpu import Requirements
from wheelset.steps.verify import (
    cases,
    copies,
    hiding,
    judge,
    launches,
    runtimes,
    syscalls,
    targets,
)
from wheelset.steps.verify.cases import Outcome, Probe, Verdict
from wheelset.steps.verify.options import Options
from wheelset.steps.verify.runs import Run
from wheelset.steps.verify.wheel_set import WheelSet
from wheelset.system import process
from wheelset.system.errors import BadWheelError


@given(st.text(st.characters(exclude_characters="\0", codec="utf-8"), min_size=1))
def test_the_project_path_stays_text_in_any_quotes(path):
    command = """run {project}/a "{project}/b c" '{project}/d' """
    words = shlex.split(runtimes.posix_script(command, path))
    assert words == ["run", f"{path}/a", f"{path}/b c", f"{path}/d"]


def test_the_project_path_stays_text_in_a_batch_file():
    script = runtimes.batch_script('run {project}/a "{project}/b"', "C:/a & 5%")
    assert 'run "C:/a & 5%%"/a "C:/a & 5%%/b"' in script


def test_a_fault_is_found_in_the_latest_mapping():
    log = [
        '7 openat(-100,"/old.so",O_RDONLY|O_CLOEXEC) = 3',
        "7 mmap(0x4000,4096,PROT_EXEC|PROT_READ,MAP_PRIVATE|MAP_FIXED,3,0) = 0x0000004000",
        '7 openat(AT_FDCWD,"/a b/new.so",O_RDONLY|O_CLOEXEC) = 3',
        "7 mmap(0x4000,4096,PROT_EXEC|PROT_READ,MAP_PRIVATE|MAP_FIXED,3,0x2000) = 0x0000004000",
        "--- SIGILL {si_signo=SIGILL, si_code=2, si_addr=0x0000004010} ---",
        "--- SIGILL {si_signo=SIGILL, si_code=SI_TKILL, si_pid=7, si_uid=0} ---",
    ]
    assert syscalls.fault(log) == ("/a b/new.so", 0x2010)
    assert syscalls.fault(log[4:]) == ("", 0x4010)
    assert syscalls.fault(log[:4]) is None


def test_every_level_that_qemu_can_run_has_a_target():
    entries = catalogue.builtin()
    claimed = {target.level for target in entries.targets.values()}
    assert {n for n in entries.levels if "v4" not in n and "vnni" not in n} <= claimed
    assert {target.backend for target in entries.targets.values()} >= {
        n.partition("-")[0] for n in entries.backends
    }
    for target in entries.targets.values():
        if target.level:
            known = entries.features[entries.levels[target.level].arch]
            assert set(target.lacks) <= known.keys() - set(entries.level_features(target.level))


FAST, GPU = "p/libk.so.fast-copy", "_wheelset_p_cuda/cuda/p/libk.so"
MANIFEST = Manifest(
    name="p", version="1", build="0", package="p", directory="_wheelset_p", arch="x86_64",
    features={}, levels={"base": [], "fast": ["avx"]}, aliases={}, common=Layer(),
    variants=[Variant("fast", "fast", Layer({"p/libk.so": FAST})),
              Variant("base", "base", Layer())],
    offered=["p-cuda"],
    backends=[
        Backend("cuda", "p-cuda", "_wheelset_p_cuda", "_wheelset_p_cuda/stamp", "always",
                Requirements(), [Variant("cuda", "base", Layer({"p/libk.so": GPU}))]),
    ],
)  # fmt: skip


def trace(cpu, *mapped, gpu=None, escaped=()):
    return {"cpu": cpu, "gpu": gpu, "mapped": mapped, "used": mapped, "escaped": escaped}


def write_wheel(directory, name, members, requires=(), tag="py3-none-manylinux2014_x86_64"):
    metadata = "".join(f"Requires-Dist: {each}\n" for each in requires).encode()
    info = {f"{name}-1.dist-info/WHEEL": b"", f"{name}-1.dist-info/METADATA": metadata}
    path = directory / f"{name}-1-{tag}.whl"
    wheels.pack(path, dict.fromkeys(members, b"PyInit_bare\0") | info)
    return path


@pytest.fixture
def core(tmp_path):
    path = write_wheel(tmp_path, "p", [], ["numpy", "P_cuda==1"])
    contents = wheels.unpack(path, tmp_path / "unpacked")
    contents |= dict.fromkeys(["p/__init__.py", "p/libk.so", "p/libother.so", FAST], b"")
    wheels.pack(path, contents | {"_wheelset_p/manifest.py": MANIFEST.source()})
    return path


@pytest.mark.parametrize(
    ("cpu", "gpu", "mapped", "words"),
    [
        ("fast", None, [FAST, "p/libother.so", "/lib/libc.so.6"], None),
        ("base", None, ["p/libk.so"], None),
        ("fast", "cuda", [GPU], None),
        ("fast", None, [FAST, "p/libk.so"], "p/libk.so was mapped, which is not the copy of fast"),
        ("base", None, [FAST], "not the copy of base"),
        ("fast", "cuda", [FAST], "not the copy of fast with cuda"),
        ("fast", None, ["/src/p/libk.so"], "outside the installed wheels"),
        (None, None, [FAST], "before the loader"),
    ],
)
def test_only_the_chosen_copy_may_be_mapped(cpu, gpu, mapped, words):
    wrong = copies.wrong_copy(MANIFEST, trace(cpu, *mapped, gpu=gpu))
    assert wrong is None if words is None else words in wrong


def test_shared_code_is_no_evidence_for_a_variant(core):
    found = WheelSet.read(core)
    for variant, own in [("fast", FAST), ("base", "p/libk.so")]:
        assert copies.used(found, variant, [trace(variant, own)])
        shared = trace(variant, "p/libother.so")
        assert not copies.used(found, variant, [shared])


def test_a_backend_wheel_counts_only_if_it_is_of_this_release(core, tmp_path):
    write_wheel(tmp_path, "p_cuda", ["_wheelset_p_cuda/other-stamp"])
    assert WheelSet.read(core).backends == {}
    write_wheel(tmp_path, "p_cuda", ["_wheelset_p_cuda/stamp"], ["p==1", "cupy"])
    found = WheelSet.read(core)
    assert [found.dependencies(wheel) for wheel in found.all] == [["numpy"], ["cupy"]]


def test_packages_and_extensions_are_found_in_any_wheel(tmp_path):
    members = [
        "a/__init__.py",
        "a/b/_c.abi3.so",
        "a.libs/libz.so.1",
        "a/libx.so",
        "a/bare.so",
        "tests/x.py",
    ]
    members += ["a/sub/__init__.py", "a/_private/__init__.py", "a/tests/__init__.py"]
    members += ["space/d/__init__.py", "_top.cpython-311-x86_64-linux-gnu.so"]
    found = WheelSet.read(write_wheel(tmp_path, "a", members))
    assert found.packages == ["_top", "a", "space.d"]
    assert found.imports(None) == (["_top", "a", "space.d", "a.b._c", "a.bare"], ["a.sub"])
    assert found.imports(None, ["a.[bs]*"]) == (["_top", "a", "space.d"], [])


def test_a_wheel_with_a_bad_name_is_refused(tmp_path):
    with pytest.raises(BadWheelError, match="not a valid wheel"):
        WheelSet.read(write_wheel(tmp_path, "a", []).rename(tmp_path / "a.zip"))


@pytest.mark.parametrize(
    ("tag", "pairs"),
    [
        ("py3-none-manylinux_2_34_x86_64", True),
        ("py3-none-linux_x86_64", True),
        ("py3-none-manylinux_2_17_aarch64", False),
        ("py3-none-musllinux_1_2_x86_64", False),
        ("cp312-cp312-manylinux2014_x86_64", False),
    ],
)
def test_a_backend_pairs_with_its_core_whatever_glibc_it_needs(core, tmp_path, tag, pairs):
    write_wheel(tmp_path, "p_cuda", ["_wheelset_p_cuda/stamp"], tag=tag)
    assert bool(WheelSet.read(core).backends) == pairs


def change_manifest(core, **changes):
    source = replace(MANIFEST, **changes).source()
    contents = wheels.unpack(core, core.parent / "again")
    wheels.pack(core, contents | {"_wheelset_p/manifest.py": source})


@pytest.mark.parametrize(
    ("change", "words"), [({"levels": {}}, "unknown level 'fast'"), ({"variants": []}, "is empty")]
)
def test_a_manifest_that_contradicts_itself_is_refused(core, change, words):
    change_manifest(core, **change)
    with pytest.raises(BadWheelError, match=words):
        WheelSet.read(core)


TARGETS = catalogue.builtin().targets
AVX = frozenset(["avx"])
GPU_REPORT = {"devices": [{"index": 0, "name": "H100", "kind": "discrete", "memory": 1}]}


@pytest.fixture
def family(core, tmp_path):
    write_wheel(tmp_path, "p_cuda", ["_wheelset_p_cuda/stamp"])
    return WheelSet.read(core)


def planned(family, name, **probe):
    return cases.plan(family, {name: Probe(TARGETS[name], **probe)}, runs_natively=True)


def test_this_machine_runs_every_variant_and_leaves_the_best_to_the_loader(family):
    found = planned(family, "native", features=AVX)
    assert [(c.variant, c.level, c.skip) for c in found] == [
        ("base", "base", None),
        ("fast", None, None),
    ]
    base, fast = planned(family, "native", features=frozenset())
    assert (base.level, fast.skip) == (None, "this CPU lacks avx")


def test_the_baseline_runs_as_a_reference_and_is_reported_only_if_it_fails(family):
    reference, emulated = outcomes = list(map(Outcome.of, planned(family, "qemu:Haswell")))
    assert cases.first(family, outcomes) is reference
    emulated.variant, emulated.traces = "fast", [trace("fast", FAST)]
    options = Options(catalogue=catalogue.builtin(), targets=[], timeout=1)

    def cells():
        found = judge.cells(family, options, outcomes, "", "")
        return [(cell.variant, cell.target, cell.status) for cell in found]

    assert cells()[:2] == [("fast", "qemu:Haswell", "passed"), ("base", "none", "untested")]
    reference.settle(Verdict("failed", "it crashed"))
    assert cells()[0] == ("base", "native", "failed")


def test_a_variant_that_ran_nowhere_is_forced_onto_an_emulator_that_can_run_it(family):
    outcomes = [Outcome.of(planned(family, f"qemu:{n}")[1]) for n in ("Nehalem", "Haswell")]
    for outcome in outcomes:
        outcome.variant, outcome.done = "base", ["check"]
    assert cases.fallbacks(family, outcomes) == []
    outcomes[1].features = AVX
    (forced,) = cases.fallbacks(family, outcomes)
    assert (forced.target_name, forced.variant, forced.level) == ("qemu:Haswell", "fast", "fast")


def test_the_tests_run_once_for_each_variant_and_natively_if_they_can(family):
    native = list(map(Outcome.of, planned(family, "native", features=frozenset())))
    emulated = [Outcome(planned(family, "qemu:Haswell")[1], v) for v in ("base", "fast", "fast")]
    assert cases.one_per_variant([*emulated, *native]) == [emulated[1], native[0]]


def test_a_gpu_target_runs_each_backend_of_its_api_that_can_be_installed(core, tmp_path):
    (cuda,) = MANIFEST.backends
    older = replace(cuda, name="cuda-12", variants=[Variant("cuda-12", "base", Layer())])
    change_manifest(core, backends=[cuda, older])
    write_wheel(tmp_path, "p_cuda", ["_wheelset_p_cuda/stamp"])
    both = WheelSet.read(core)
    found = planned(both, "cuda", gpu=GPU_REPORT)[1:]
    assert [(c.backend, c.device, c.skip) for c in found] == [
        ("cuda", "H100", None),
        ("cuda-12", "H100", None),
    ]
    too_new = planned(both.installable(lambda wheel: False), "cuda", gpu=GPU_REPORT)[1]
    assert "needs a newer system" in too_new.skip


def run_of(machine=None, code=0, traces=(), output="the output"):
    machine = machine and {"error": "", "page_size": 4096, **machine}
    result = process.Result(code, output)
    return Run(
        result=result, seconds=0, timeout=1, machine=machine, answer={}, module=None, crash=None,
        traces=traces,
    )  # fmt: skip


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        (None, "Python does not start here"),
        ({"features": ["sse4.1"]}, "should lack sse4.1"),
        ({"features": [], "error": "no CPUID"}, "no CPUID"),
    ],
)
def test_a_target_that_is_not_what_it_claims_is_untested(family, machine, words):
    case = planned(family, "qemu:core2duo")[1]
    verdict = judge.target(case, run_of(machine), catalogue.builtin())
    assert verdict.status == "untested" and words in verdict.reason


def test_wrong_results_fail_a_case_that_would_else_be_untested(family):
    base, fast = outcomes = list(map(Outcome.of, planned(family, "native", features=AVX)))
    fast.results = {"a": [2]}
    fast.settle(judge.processes(family, [trace("fast", FAST, escaped=["tool"])]))
    assert fast.verdict.status == "untested"
    assert "the baseline gave no numbers" in judge.results(fast, None, {}).reason
    base.results = {"a": [1]}
    for outcome in outcomes:
        outcome.settle(judge.results(outcome, base, {}))
    assert (base.verdict, fast.verdict.status) == (None, "failed")
    assert "is 2, the baseline's 1" in fast.verdict.reason
    fast.variant = "base"
    assert "is 2, the native target's 1" in judge.results(fast, base, {}).reason


@pytest.mark.parametrize(
    ("output", "counts"),
    [
        ("==== 2 passed, 5888 skipped in 1.20s ====\n", "2 passed, 5888 skipped"),
        ("\x1b[32m3 passed\x1b[0m, 1 warning in 61.00s (0:01:01)\r\n", "3 passed, 1 warning"),
        ("..s\n-----\nRan 3 tests in 0.001s\n\nOK (skipped=1)\n", "3 tests, OK (skipped=1)"),
        ("all is well\n", ""),
    ],
)
def test_the_test_runners_counts_are_read(output, counts):
    assert judge.counts(run_of(output=output)) == counts


def test_a_qemu_that_ignores_the_page_size_blocks_nothing(family):
    outcome = Outcome.of(planned(family, "qemu:16k-pages")[1])
    features = catalogue.builtin().level_features(outcome.case.target.level)
    outcome.settle(judge.target(outcome.case, run_of({"features": features}), catalogue.builtin()))
    options = Options(catalogue=catalogue.builtin(), targets=[], timeout=1)
    cell = judge.cells(family, options, [outcome], "", "")[0]
    assert cell.is_excused and "cannot change the page size" in cell.reason


def test_a_level_with_extra_features_gets_a_cpu_with_them_and_one_without_each(core):
    entries, level = catalogue.builtin(), "x86-64-v2+aes+pclmul"
    features = [*entries.level_features("x86-64-v2"), "aes", "pclmul"]
    change_manifest(core, levels={level: features}, variants=[Variant(level, level, Layer())],
                    backends=[])  # fmt: skip
    found = targets.for_extra_features(entries, WheelSet.read(core))
    assert {name: target.lacks for name, target in found.items()} == {
        "qemu:Nehalem,+aes,+pclmulqdq": (),
        "qemu:Nehalem,-aes,+pclmulqdq": ("aes",),
        "qemu:Nehalem,+aes,-pclmulqdq": ("pclmul",),
    }


def test_tests_pass_only_if_they_succeed_in_the_python_under_test():
    assert judge.tests(run_of(traces=[trace("base")])) is None
    assert "never started" in judge.tests(run_of()).reason
    assert judge.tests(run_of(code=3)).reason == "the test command exited with 3\nthe output"


def test_one_error_is_shown_once_whatever_ran_into_it():
    def cell(variant, run, error):
        return Cell(variant, "native", "failed", f"run-{run}/t.py: {error}\n1 failed in 0.{run}s")

    cells = [cell("v1", 1, "assert 6 == 5"), cell("v2", 22, "assert 6 == 5")]
    others = [cells[0], cell("v3", 3, "assert 7 == 5")]
    same, other = describe_failures([("a", cells), ("b", others)])
    assert same.startswith("a: v1 on native, v2 on native; b: v1 on native: run-1/t.py: assert 6")
    assert other.startswith("b: v3 on native: ")


def test_build_directories_come_back_even_after_a_killed_run(tmp_path):
    source, stash = tmp_path / "source", tmp_path / "stash"
    (stash / "source" / "kept").mkdir(parents=True)
    with hiding.moved_away([source, tmp_path / "absent"], stash):
        assert not source.exists()
    assert (source / "kept").exists() and not stash.exists()


def test_rocm_launches_are_read_from_hips_log_if_it_wrote_one(tmp_path):
    """The lines are those of HIP_ERROR_PRINT in HIP's hip_internal.hpp."""
    log = launches.env("rocm", tmp_path, None, "")["AMD_LOG_LEVEL_FILE"]
    assert launches.read(tmp_path) is None
    with open(f"{log}_77", "w", buffering=1) as file:
        for call, status, count in [
            ("hipMalloc", "hipSuccess", 0),
            ("hipLaunchHostFunc", "hipSuccess", 0),
            ("hipLaunchKernel", "hipErrorInvalidDeviceFunction", 0),
            ("hipLaunchKernel", "hipSuccess", 1),
            ("hipExtModuleLaunchKernel", "hipSuccess", 2),
        ]:
            file.write(f":3:hip_module.cpp :680 : 12 us: [pid:77] {call}: Returned {status} : \n")
            assert launches.read(tmp_path) == count


def test_a_virtual_macs_gpu_is_no_hardware():
    names = ("Apple M2", "Apple Paravirtual device")
    on_metal = [cases.Case("metal", TARGETS["metal"], device=name) for name in names]
    assert [case.hardware for case in on_metal] == [True, False]


@pytest.mark.parametrize(
    ("system", "suited"),
    [
        ("linux", {"qemu:Haswell", "sde:spr", "lavapipe:8", "pocl", "metal"}),
        ("windows", {"sde:spr", "lavapipe:8", "pocl", "metal"}),
        ("macos", {"metal"}),
    ],
)
def test_each_system_gets_the_targets_that_can_run_there(system, suited):
    names, backends = ("qemu:Haswell", "sde:spr", "lavapipe:8", "pocl", "metal"), TARGETS
    assert {n for n in names if catalogue.builtin().suits(n, "x86_64", system, backends)} == suited
