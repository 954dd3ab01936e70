"""A Rust crate behind cffi, built by each way of calling cargo."""

import shutil

import pytest

from support import projects, user
from support.user import needs_linux, needs_qemu, needs_x86, release, run
from wheelset.formats import release_json

pytestmark = [
    *(pytest.mark.compiler, pytest.mark.emulator, needs_linux, needs_x86, needs_qemu),
    pytest.mark.skipif(not shutil.which("cargo"), reason="needs cargo"),
]

CONFIG = 'cpu = ["x86-64-v2", "x86-64-v3"]\ntargets = ["qemu:core2duo", "qemu:Haswell"]\n'
CONFIG += 'override-flags = ["-C target-feature=+avx2"]\n'
CARGO_CONFIG = '[build]\nrustflags = ["--cfg", "configured", "-C", "target-feature=+avx2"]\n'
PROJECT = '[project]\nname = "bits"\nversion = "1.0"\ndependencies = ["cffi"]\n'
HEADER = "uint32_t features(void);\nuint64_t total(uint64_t count);\n"
OPENS = f"""\
import glob, cffi
ffi = cffi.FFI()
ffi.cdef({HEADER!r})
lib = ffi.dlopen(glob.glob(__path__[0] + "/native*.so")[0])
"""
CHECK = "from bits import lib\ndef check(): return {'total': [lib.total(n) for n in (0, 97)]}\n"
FRONT_ENDS = {
    "maturin": {
        "pyproject.toml": '[build-system]\nrequires = ["maturin", "cffi"]\n'
        f'build-backend = "maturin"\n{PROJECT}[tool.maturin]\nbindings = "cffi"\n',
    },
    "setuptools-rust": {
        "pyproject.toml": '[build-system]\nrequires = ["setuptools", "setuptools-rust"]\n'
        f'build-backend = "setuptools.build_meta"\n{PROJECT}'
        '[tool.setuptools]\npackages = ["bits"]\n'
        '[[tool.setuptools-rust.ext-modules]]\ntarget = "bits.native"\nbinding = "NoBinding"\n',
        "bits/__init__.py": OPENS,
        "MANIFEST.in": "include Cargo.toml build.rs src/*.rs .cargo/*\n",
    },
}


def crate(directory, files):
    shutil.copytree(projects.SAMPLE.with_name("crate"), directory, dirs_exist_ok=True)
    for name, text in {".cargo/config.toml": CARGO_CONFIG, **files}.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)
    return directory


def features(python, code):
    cpus = ("core2duo", "Nehalem", "Haswell")
    return [int(run("qemu-x86_64", "-cpu", cpu, python, "-c", code).stdout) for cpu in cpus]


def test_a_script_that_calls_cargo_gets_each_level(tmp_path):
    commands = [
        "cargo build --release -q",
        "cp target/release/libbits.so src/NAME_/lib/libNAME_.so",
    ]
    check = "import sample\ndef check(): return {'total': [sample._library.features() >= 0]}"
    project = projects.make(
        tmp_path / "p", "ctypes", config=CONFIG + "sdist = false", commands=commands
    )
    crate(project, {"check.py": check})
    config = project / "pyproject.toml"
    config.write_text(config.read_text().replace("cargo build", "mv src/lib.rs .; cargo build"))
    with (project / "Cargo.toml").open("a") as file:
        file.write('path = "lib.rs"\n')
    init = project / "src/sample/__init__.py"
    init.write_text(init.read_text().partition("_library.total")[0])
    release(project)
    python = user.install(tmp_path / "env", user.core_wheel(project / "dist"))
    assert features(python, "import sample; print(sample._library.features())") == [0, 101, 111]


@pytest.mark.slow
@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_each_level_reaches_rustc_at_the_first_run(tmp_path, front_end):
    project = crate(tmp_path / "bits", FRONT_ENDS[front_end] | {"check.py": CHECK})
    user.wheelset("init", project)
    with (project / "pyproject.toml").open("a") as file:
        file.write(CONFIG)
    release(project)

    record = release_json.read(project / "dist")
    assert not record.blockers
    assert "the project sets -C target-feature=+avx2, which was overridden" in record.notes
    python = user.install(tmp_path / "env", user.core_wheel(project / "dist", "bits"))
    assert features(python, "import bits; print(bits.lib.features())") == [0, 101, 111]
    scripts = (project / ".nox/wheelset/cargo/release/build").glob("bits-*/build-script-build")
    first_build = (project / ".nox/wheelset/steps/build-linux-x86_64-x86-64").stat().st_mtime
    assert min(path.stat().st_mtime for path in scripts) < first_build, "no level compiled it again"


@pytest.mark.slow
@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_a_development_install_changes_level(tmp_path, front_end):
    project = crate(tmp_path / "bits", FRONT_ENDS[front_end])
    with (project / "pyproject.toml").open("a") as file:
        file.write(f"[tool.wheelset]\n{CONFIG}")
    python = user.install(tmp_path / "env", "cffi")
    code = "import bits._wheelset; print(bits._wheelset.cpu(), bits.lib.features())"
    for level, expected in (("x86-64-v2", 101), ("x86-64", 0), ("x86-64-v2", 101)):
        user.wheelset("develop", project, "--cpu", level, "--python", python)
        assert run(python, "-c", code).stdout == f"{level} {expected}\n"
