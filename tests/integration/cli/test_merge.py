"""`wheelset merge`, on wheels that pip built."""

import json
import shutil
import sys

import pytest

from support import projects, user
from wheelset.formats import binaries, instructions

pytestmark = [pytest.mark.compiler, user.needs_linux, user.needs_x86]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    def wheel(level, flags="-ffp-contract=off", name="sample"):
        directory = tmp_path_factory.mktemp(level)
        project = projects.make(directory / "project", name=name)
        command = ["wheel", "--no-index", "--no-build-isolation", "-w", directory, project]
        user.run(sys.executable, "-m", "pip", *command, env={"CFLAGS": f"-march={level} {flags}"})
        return user.core_wheel(directory, name)

    return {
        "v1": wheel("x86-64"),
        "v3": wheel("x86-64-v3"),
        "other": wheel("x86-64-v3", name="other"),
        "fused": wheel("x86-64-v3", "-ffp-contract=fast"),
        "unoptimised": wheel("x86-64-v3", "-O0"),
    }


@user.needs_qemu
def test_two_wheels_merge_install_and_choose_rightly(built, tmp_path):
    said = user.wheelset(
        "merge", f"avx2={built['v3']}", f"x86-64={built['v1']}", "--output-dir", tmp_path / "a b"
    )
    assert said.stdout.strip() == str(tmp_path / "a b" / built["v1"].name)
    python = user.install(tmp_path / "user", "--no-index", said.stdout.strip())
    for model, level in (("Haswell", "x86-64-v3"), ("Opteron_G4", "x86-64")):
        emulated = ["qemu-x86_64", "-cpu", model, python]
        ran = user.run(*emulated, "-c", "import sample; sample.total(97); print(sample.level())")
        assert ran.stdout.strip() == level
        report = json.loads(user.run(*emulated, "-m", "sample._wheelset", "--json").stdout)
        assert report["cpu"]["chosen"] == level
    again = [f"x86-64={said.stdout.strip()}", f"--output-dir={tmp_path / 'again'}"]
    assert "is merged already" in user.wheelset("merge", *again, code=2).stderr


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("x86-64={v1} v3={other}", 2, "differ in their project: sample and other"),
        ("x86-64={v1} v3={tags}", 2, "differ in their tags: cp39-abi3-linux_x86_64 and cp312-"),
        ("x86-64={v1} v3={renamed}", 2, "has the METADATA of sample 1.0"),
        ("x86-64={v1} v3={v3} avx2={v3}", 2, "are both given for x86-64-v3"),
        ("avx-vnni={v3} v4={v3}", 2, "a level that both x86-64-v3-vnni and x86-64-v4 include"),
        ("x86-64={v1} v3={fused}", 1, "Build x86-64-v3 with -ffp-contract=off"),
        ("v3={fused} v4={v3}", 1, "Build x86-64-v4 without -ffp-contract=off"),
        ("x86-64={v1} v3={unoptimised}", 1, "_core.abi3.so of x86-64-v3 is not optimised"),
        ("armv8={v1} dotprod={v3}", 2, "armv8 is a level of aarch64"),
        ("x86-64={v1} x86-64-v33={v3}", 2, "Did you mean 'x86-64-v3'?"),
        ("x86-64={v1} v3=absent.whl", 2, "cannot read absent.whl"),
        ("{v1}", 2, "is not LEVEL=WHEEL"),
        ("x86-64={v3} v3={v1}", 1, "failed the audit"),
    ],
)
def test_what_does_not_belong_together_is_refused_by_name(built, tmp_path, words, code, message):
    def copy(old, new):
        return shutil.copy(built["v3"], tmp_path / built["v3"].name.replace(old, new))

    paths = built | {"tags": copy("cp39", "cp312"), "renamed": copy("1.0", "1.1")}
    given = [word.format(**paths) for word in words.split()]
    out = tmp_path / "out"
    assert message in user.wheelset("merge", *given, "--output-dir", out, code=code).stderr
    assert not out.exists()


@user.needs_qemu
def test_the_lowest_level_is_the_baseline_and_fusing_can_be_allowed(built, tmp_path):
    given = [f"v3={built['fused']}", f"v2={built['v1']}", "--fp-contract"]
    said = user.wheelset("merge", *given, "--output-dir", tmp_path)
    assert "The baseline is x86-64-v2" in said.stderr
    python = user.install(tmp_path / "user", "--no-index", said.stdout.strip())
    user.run("qemu-x86_64", "-cpu", "Nehalem", python, "-c", "import sample")
    old = user.run("qemu-x86_64", "-cpu", "core2duo", python, "-c", "import sample", code=1)
    assert "ImportError: sample needs a CPU of level x86-64-v2" in old.stderr


@pytest.mark.parametrize("compiler", ["gcc", "clang", "aarch64-linux-gnu-gcc"])
@pytest.mark.parametrize("flags", ["-O0", "-O1", "-Os", "-O2 -fno-omit-frame-pointer", "-O3"])
def test_unoptimised_code_is_told_from_optimised(tmp_path, compiler, flags):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    path = tmp_path / "library.so"
    source = user.REPOSITORY / "build" / "launcher" / "launcher.c"
    user.run(
        compiler, *flags.split(), "-shared", "-fPIC", "-s", "-Wl,-Bsymbolic", source, "-o", path
    )
    (code,) = binaries.code(path, binaries.read(path))
    assert instructions.is_unoptimised(path, code) == (flags == "-O0")


def test_no_given_wheel_is_overwritten(built):
    given = [f"x86-64={built['v1']}", f"v3={built['v3']}", f"--output-dir={built['v1'].parent}"]
    assert "is one of the given wheels" in user.wheelset("merge", *given, code=2).stderr
