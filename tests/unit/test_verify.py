import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wheelset.formats import wheels
from wheelset.formats.manifest import Backend, Layer, Manifest, Variant
from wheelset.planning import catalogue
from wheelset.planning.catalogue.gpu import Requirements
from wheelset.steps.verify import copies, opinion, runtimes, syscalls
from wheelset.steps.verify.runs import Trace
from wheelset.steps.verify.subject import Subject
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


def test_cpufeature_is_read_with_what_the_system_enabled():
    flags = {"AVX": True, "AVX2": True, "OS_AVX": False, "SSE3": True}
    assert opinion.disputed({"sse3"}, flags) == []
    assert opinion.disputed({"avx"}, flags) == ["sse3", "avx"]


def test_every_level_that_qemu_can_run_has_a_target():
    entries = catalogue.builtin()
    claimed = {target.level for target in entries.targets.values()}
    assert {n for n in entries.levels if "v4" not in n and "vnni" not in n} <= claimed
    assert {target.backend for target in entries.targets.values()} >= set(entries.backends)
    for target in entries.targets.values():
        if target.level:
            known = entries.features[entries.levels[target.level].arch]
            assert set(target.lacks) <= known.keys() - set(entries.level_features(target.level))


FAST, GPU = "_wheelset_p/variants/fast/p/libk.so", "_wheelset_p_cuda/cuda/p/libk.so"
MANIFEST = Manifest(
    name="p", version="1", build="0", package="p", folder="_wheelset_p", arch="x86_64",
    features={}, levels={"base": [], "fast": ["avx"]}, aliases={}, common=Layer(),
    variants=[Variant("fast", "fast", Layer({"p/libk.so": FAST})),
              Variant("base", "base", Layer())],
    offered=["p-cuda"],
    backends=[
        Backend("cuda", "p-cuda", "_wheelset_p_cuda", "_wheelset_p_cuda/stamp", "always",
                Requirements(), [Variant("cuda", "base", Layer({"p/libk.so": GPU}))]),
    ],
)  # fmt: skip


def write_wheel(folder, name, members, requires=()):
    metadata = "".join(f"Requires-Dist: {each}\n" for each in requires).encode()
    info = {f"{name}-1.dist-info/WHEEL": b"", f"{name}-1.dist-info/METADATA": metadata}
    path = folder / f"{name}-1-py3-none-linux_x86_64.whl"
    wheels.pack(path, dict.fromkeys(members, b"") | info)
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
    wrong = copies.wrong_copy(MANIFEST, Trace(cpu, {"variant": gpu}, mapped=frozenset(mapped)))
    assert wrong is None if words is None else words in wrong


def test_shared_code_is_no_evidence_for_a_variant(core):
    subject = Subject.read(core)
    for variant, own in [("fast", FAST), ("base", "p/libk.so")]:
        assert copies.used(subject, variant, [Trace(variant, mapped=frozenset([own]))])
        shared = Trace(variant, mapped=frozenset(["p/libother.so"]))
        assert not copies.used(subject, variant, [shared])


def test_a_backend_wheel_counts_only_if_it_is_of_this_release(core, tmp_path):
    write_wheel(tmp_path, "p_cuda", ["_wheelset_p_cuda/other-stamp"])
    assert Subject.read(core).backends == {}
    write_wheel(tmp_path, "p_cuda", ["_wheelset_p_cuda/stamp"], ["p==1", "cupy"])
    subject = Subject.read(core)
    assert [subject.dependencies(wheel) for wheel in subject.wheels] == [["numpy"], ["cupy"]]


def test_packages_and_extensions_are_found_in_any_wheel(tmp_path):
    members = ["a/__init__.py", "a/b/_c.abi3.so", "a.libs/libz.so.1", "a/libx.so", "tests/x.py"]
    members += ["space/d/__init__.py", "_top.cpython-311-x86_64-linux-gnu.so"]
    subject = Subject.read(write_wheel(tmp_path, "a", members))
    assert subject.packages == ["_top", "a", "space.d"]
    assert set(subject.imports) == {"_top", "a", "space.d", "a.b._c"}


def test_a_wheel_with_a_bad_name_is_refused(tmp_path):
    with pytest.raises(BadWheelError, match="not a valid wheel"):
        Subject.read(write_wheel(tmp_path, "a", []).rename(tmp_path / "a.zip"))
