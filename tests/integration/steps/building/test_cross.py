"""Releases for other platforms, made and run on Linux with what `setup` provides."""

import json
import re
import shutil
import textwrap

import pytest
import tomlkit

from support import projects, user
from support.user import REPOSITORY, needs_linux, needs_x86, run
from wheelset.workspace import cross, wine

pytestmark = [pytest.mark.compiler, needs_linux, needs_x86]


def needs(platform):
    ready = cross.python_directory(platform).is_dir()
    skip = pytest.mark.skipif(not ready, reason=cross.setup_hint(platform))
    return lambda test: pytest.mark.slow(pytest.mark.emulator(skip(test)))


def release(project, platform, **options):
    """The record of the one family of wheels in a release that passed."""
    user.release(project, "--platform", platform, **options)
    (family,) = json.loads((project / "dist" / "release.json").read_text())["families"]
    return family


def passing_cells(family):
    """Those of the released wheel."""
    return [c for c in family["cells"] if c["status"] == "passed" and c["variant"] != "ordinary"]


def passed(family):
    return [(cell["target"], cell["variant"]) for cell in passing_cells(family)]


def kernels(directory, **config):
    ignored = shutil.ignore_patterns(".*", "dist", "__pycache__")
    project = shutil.copytree(
        REPOSITORY / "examples/kernels", directory / "kernels", ignore=ignored
    )
    document = tomlkit.parse((project / "pyproject.toml").read_text())
    document["tool"]["wheelset"].update(config)
    (project / "pyproject.toml").write_text(tomlkit.dumps(document))
    return project


def host_levels():
    lines = user.wheelset("doctor").stdout.splitlines()
    return [line.split()[0] for line in lines if line.split()[1:] == ["runs"]]


@pytest.mark.parametrize(
    ("platform", "message"),
    [
        ("linux-aarch64", "wheelset setup --platform linux-aarch64"),
        ("macos-aarch64", "wheelset setup --platform macos-aarch64"),
        ("musllinux-x86_64", "--builder cibuildwheel"),
    ],
)
def test_missing_tools_stop_a_release_before_it_builds_or_installs(tmp_path, platform, message):
    project, env = projects.make(tmp_path / "project"), {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    assert message in user.release(project, "--platform", platform, env=env, code=2).stderr
    assert not list(tmp_path.rglob("*.whl"))
    assert not (tmp_path / "cache" / "wheelset-tools").exists()


@needs("linux-aarch64")
def test_the_reference_package_on_arm(tmp_path):
    expected = {
        "qemu:cortex-a53": "armv8",
        "qemu:neoverse-n1": "armv8.2-dotprod",
        "qemu:a64fx": "armv8",
        "qemu:max": "armv8.6-i8mm",
    }
    family = release(kernels(tmp_path, targets=list(expected)), "linux-aarch64")
    assert dict(passed(family)) == expected
    assert {c["variant"] for c in family["cells"] if "test" in c["reason"]} == {*expected.values()}
    assert re.search(r"manylinux_2_\d+_aarch64", family["wheels"]["core"])


@needs("linux-aarch64")
def test_sve_code_that_assumes_one_vector_length_is_caught(tmp_path):
    lengths = ["qemu:a64fx,sve128=on", "qemu:a64fx,sve256=on", "qemu:a64fx"]
    config = f'cpu = ["armv8.2-sve"]\ntargets = {["qemu:cortex-a53", *lengths]}'
    plant = '#ifdef __ARM_FEATURE_SVE\nlong n; __asm__("cntb %0" : "=r"(n)); sum = n - 32;\n#endif'
    check = "import sample\ndef check(): return {'total': [sample.total(5)]}"
    project = projects.make(
        tmp_path, "linked", config=config, plant=plant, files={"check.py": check}
    )
    said = user.release(project, "--platform", "linux-aarch64", code=1).stderr
    assert [f"on {name}: wrong numbers" in said for name in lengths] == [True, False, True]


BACKENDS = {
    "setuptools": {
        "pyproject.toml": 'requires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"',
        "setup.py": """
            from setuptools import Extension, setup
            sources, macros = ["module.c", "kernel.c"], [("NAME", "sample")]
            setup(py_modules=[], ext_modules=[Extension("sample", sources, define_macros=macros)])
        """,
    },
    "meson": {
        "pyproject.toml": 'requires = ["meson-python"]\nbuild-backend = "mesonpy"',
        "meson.build": """
            project('sample', 'c')
            import('python').find_installation(pure: false).extension_module(
              'sample', 'module.c', 'kernel.c', c_args: '-DNAME=sample', install: true)
        """,
    },
}


def with_backend(directory, files, config):
    project = projects.make(directory, "bare", config=config)
    _, _, rest = (project / "pyproject.toml").read_text().partition("[project]")
    for name, text in files.items():
        (project / name).write_text(textwrap.dedent(text))
    head = files["pyproject.toml"]
    (project / "pyproject.toml").write_text(f"[build-system]\n{head}\n[project]{rest}")
    return project


@needs("linux-aarch64")
@pytest.mark.parametrize("backend", BACKENDS)
def test_other_build_backends_on_arm(tmp_path, backend):
    config = 'cpu = ["armv8.2-dotprod"]\ntargets = ["qemu:cortex-a53", "qemu:neoverse-n1"]'
    project = with_backend(tmp_path, BACKENDS[backend], config)
    # Meson makes its sdist from a commit.
    git = ["git", "-C", project, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init"], ["add", "."], ["commit", "-m", "sample"]):
        run(*git, *words)
    assert len(passed(release(project, "linux-aarch64"))) == 2


@needs("windows-x86_64")
def test_a_backend_that_cannot_build_for_windows_is_refused(tmp_path):
    project = with_backend(tmp_path, BACKENDS["setuptools"], "")
    said = user.release(project, "--platform", "windows-x86_64", code=2).stderr
    assert "setuptools.build_meta cannot build for windows-x86_64" in said


@needs("linux-aarch64")
def test_a_build_that_ignores_the_cross_compiler_fails(tmp_path):
    command = "gcc -shared -fPIC -I$PYINC -DNAME=_core module.c kernel.c -o src/NAME_/_core.abi3.so"
    project = projects.make(tmp_path, commands=[command])
    said = user.release(project, "--platform", "linux-aarch64", code=1).stderr
    assert "is not a module for linux-aarch64 (elf, x86_64)" in said


@needs("linux-aarch64")
def test_a_gpu_backend_is_left_out_with_a_reason(tmp_path):
    config = 'cpu = ["armv8"]\ngpu = ["vulkan"]\ntargets = ["qemu:cortex-a53"]'
    family = release(projects.make(tmp_path, config=config), "linux-aarch64")
    assert "no vulkan toolchain" in family["wheels"]["left_out"]["vulkan"]
    assert passed(family) == [("qemu:cortex-a53", "armv8")]  # so pip asked for no backend wheel


@needs("windows-x86_64")
def test_the_reference_package_under_wine(tmp_path):
    family = release(kernels(tmp_path), "windows-x86_64")
    shipped = [variant["name"] for variant in family["wheels"]["variants"]]
    assert "x86-64-v3" in shipped
    # The last of these is not forced: a loader that picked another would have failed its cell.
    assert passed(family) == [("native", level) for level in host_levels() if level in shipped]
    assert all("test" in c["reason"] for c in passing_cells(family))
    assert family["wheels"]["core"].endswith("-win_amd64.whl")


DLLS = {
    "pyproject.toml": 'requires = ["scikit-build-core"]\nbuild-backend = "scikit_build_core.build"',
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 4.1)
        project(sample C CXX)
        find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
        add_library(linked SHARED kernel.c runtime.cpp)
        add_library(opened SHARED kernel.c)
        python_add_library(_own MODULE WITH_SOABI module.c kernel.c)
        python_add_library(_linking MODULE WITH_SOABI module.c)
        target_compile_definitions(_own PRIVATE NAME=_own)
        target_compile_definitions(_linking PRIVATE NAME=_linking)
        target_compile_options(_linking PRIVATE -march=x86-64)
        target_link_libraries(_linking PRIVATE linked)
        install(TARGETS linked opened _own _linking RUNTIME DESTINATION sample
                LIBRARY DESTINATION sample)
        install(FILES init.py DESTINATION sample RENAME __init__.py)
    """,
    # It needs the compiler's own DLLs, which repair must bring along.
    "runtime.cpp": "#include <string>\nstd::string text(int n) { return std::string(n, 'x'); }",
    "init.py": """
        import ctypes, pathlib
        from . import _linking, _own
        opened = ctypes.CDLL(str(pathlib.Path(__file__).with_name("libopened.dll")))
        opened.level.restype = ctypes.c_char_p
        def levels(): return {_own.level(), _linking.level(), opened.level().decode()}
    """,
    "check.py": """
        import sample, sample._wheelset
        def check():
            assert sample.levels() == {sample._wheelset.cpu()}
            return {"total": [sample._own.total(9), sample._linking.total(9)]}
    """,
}


@needs("windows-x86_64")
def test_modules_dependent_dlls_and_ctypes_under_wine(tmp_path):
    project = with_backend(tmp_path / "mon projet é", DLLS, 'cpu = ["x86-64-v2"]')
    (project / "module.c").write_text(
        (project / "module.c").read_text().replace("#define Py_LIMITED_API 0x03090000", "")
    )
    family = release(project, "windows-x86_64")
    assert passed(family) == [("native", "x86-64"), ("native", "x86-64-v2")]
    own = sorted(path.rpartition("/")[2] for path in family["wheels"]["variants"][1]["files"])
    assert [name.partition(".")[0] for name in own] == ["_wheelset", "_wheelset", "liblinked"]


# The spill is written out, because some distributions patch their GCC not to make it.
SPILL = """
int main(void) {
    static _Alignas(32) char stack[64];
    __asm__ volatile("vmovaps %%ymm0, (%0)" : : "r"(stack + 16) : "memory");
}
"""


@needs("windows-x86_64")
def test_avx_registers_on_the_windows_stack_are_moved_unaligned(tmp_path):
    if "x86-64-v2-avx" not in host_levels():
        pytest.skip("needs AVX")
    (tmp_path / "spill.c").write_text(SPILL)
    program, compiler = tmp_path / "spill.exe", cross.targets()["windows-x86_64"].commands["CC"]
    run(*compiler, "-mavx", tmp_path / "spill.c", "-o", program)
    run(*wine.command(program), env=wine.variables())


@needs("macos-aarch64")
def test_the_reference_package_for_macos_passes_the_audit_and_is_untested(tmp_path):
    project = kernels(tmp_path)
    family = release(project, "macos-aarch64")
    assert family["wheels"]["core"].endswith("-macosx_11_0_arm64.whl")
    assert {"armv8", "armv8.6-i8mm"} <= {each["name"] for each in family["wheels"]["variants"]}
    assert {cell["status"] for cell in family["cells"]} == {"untested"}
    user.wheelset("audit", project / "dist" / family["wheels"]["core"])
