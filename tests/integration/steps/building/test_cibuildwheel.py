"""The portable builder. The `container` tests run real cibuildwheel in podman."""

import json
import os
import re
import sys
import zipfile

import pytest

from support import containers, index, projects, repositories, user
from wheelset.system import host

ARCH = containers.ARCH
BASELINE, HIGHER = ("x86-64", "x86-64-v3") if user.IS_X86 else ("armv8", "armv8.2-dotprod")
ODD = "a b $HOME 'c' \"d\" $(e)"


in_container = containers.needed


@pytest.fixture(scope="module")
def podman():
    return containers.variables() | {"WHEELSET_BUILDER": "cibuildwheel"}


def make(directory, own, config="", **options):
    levels = f'cpu = ["{HIGHER}"]\ntargets = ["native"]'
    table = f'[tool.cibuildwheel]\nbuild = "cp311-* cp312-*"\naudit-command = ""\n{own}'
    return projects.make(directory, config=f"{levels}\n{config}\n{table}", **options)


def step(project, variant):
    return project / ".nox/wheelset/steps" / f"build-{host.platform()}-{variant}"


def build(project, variant, variables, **options):
    return user.release(project, f"--step={step(project, variant).name}", env=variables, **options)


def result(project, variant):
    return json.loads((step(project, variant) / "step.json").read_text())["result"]


def members(project, variant):
    (name,) = result(project, variant)["wheels"]
    with zipfile.ZipFile(step(project, variant) / name) as wheel:
        return {member: wheel.read(member) for member in wheel.namelist()}


@user.needs_linux
def test_no_container_engine_points_to_the_host_builder(tmp_path):
    project = projects.make(tmp_path / "project")
    broken = tmp_path / "bin" / "docker"
    broken.parent.mkdir()
    broken.write_text("#!/bin/sh\necho 'Cannot connect to the Docker daemon' >&2\nexit 1\n")
    broken.chmod(0o755)
    variables = {"PATH": str(broken.parent)}
    error = user.release(project, "--builder=cibuildwheel", env=variables, code=2).stderr
    assert "docker does not answer (Cannot connect to the Docker daemon)" in error
    assert "podman is not installed" in error
    assert "--builder host" in error
    assert not (project / ".nox/wheelset/steps").exists()


def test_another_systems_wheels_point_to_the_host_builder(tmp_path):
    other = "windows-x86_64" if sys.platform == "darwin" else "macos-aarch64"
    arguments = ["--builder=cibuildwheel", f"--platform={other}"]
    error = user.release(projects.make(tmp_path), *arguments, code=2).stderr
    assert f"builds {other} only on" in error
    assert "--builder host" in error


def test_a_selection_of_nothing_is_an_error(tmp_path):
    project = make(tmp_path, 'skip = "*"')
    assert "select nothing" in user.release(project, "--builder=cibuildwheel", code=2).stderr


@in_container
def test_a_release_of_several_variants_passes_the_gate(tmp_path, podman):
    own = """\
before-all = "touch /before-all"
before-build = '''
test -e /before-all
echo before-build >> /count  # no command may be chained to this line
'''
test-command = "false"
environment = { CFLAGS = "-DOWN_FLAG", OWN = "own" }

[[tool.cibuildwheel.overrides]]
select = "cp311-*"
inherit.environment = "append"
environment.LATER = "$OWN too"
"""
    commands = [
        'case "$CFLAGS" in *-DOWN_FLAG*) ;; *) exit 1;; esac',
        'printf "%s\\n" "$LATER" "$ODD" > src/NAME_/seen.txt',
        "cat /count >> src/NAME_/seen.txt",
        "test -e PKG-INFO || git describe --tags >> src/NAME_/seen.txt",
        "echo 'int same;' > same.c && cc -c same.c",
    ]
    config = f"environment.ODD = {json.dumps(ODD)}"
    project = make(tmp_path / "a project", own, config, commands=commands, style="linked")
    repositories.commit(project)
    user.run("git", "tag", "v1.0", cwd=project)
    platforms = [f"--platform={host.platform()}", "--platform=windows-x86_64"]
    variables = podman | {"CIBW_SKIP": "*-win*"}
    output = user.release(project, *platforms, env=variables).stderr
    assert "windows-x86_64: left out: " in output

    wheel = user.core_wheel(project / "dist")
    assert "-cp39-abi3-manylinux" in wheel.name
    seen = members(project, HIGHER)["sample/seen.txt"].decode().splitlines()
    assert seen == ["own too", ODD, "before-build", "v1.0"]
    (family,) = json.loads((project / "dist/release.json").read_text())["families"]
    assert [variant["name"] for variant in family["wheels"]["variants"]] == [BASELINE, HIGHER]
    assert {cell["variant"] for cell in family["cells"]} == {"ordinary", BASELINE, HIGHER}
    python = user.install(tmp_path / "user", "--no-index", wheel)
    chosen = json.loads(user.run(python, "-m", "sample._wheelset", "--json").stdout)["cpu"][
        "chosen"
    ]
    assert user.run(python, "-c", "import sample; print(sample.level())").stdout.strip() == chosen

    logs = project / ".nox/wheelset/logs"
    assert (
        "Found previously built wheel" in (logs / f"{step(project, HIGHER).name}.log").read_text()
    )
    stats = (project / ".nox/wheelset/ccache").rglob("stats")
    direct_hits = 22  # the line of ccache's statistics file
    assert sum(int(path.read_text().split()[direct_hits]) for path in stats) >= 1
    assert user.release(project, *platforms, env=variables).stderr.count(" ...") == 0


@in_container
def test_cmake_builds_are_reproducible_and_keep_the_projects_settings(tmp_path, podman):
    pyproject = f"""\
[build-system]
requires = ["scikit-build-core"]
build-backend = "scikit_build_core.build"

[project]
name = "sample"
version = "1.0"

[tool.scikit-build]
wheel.py-api = "py3"

[tool.wheelset]
cpu = ["{HIGHER}"]
defines = {{ FROM_DEFINES = true }}
config-settings."cmake.args" = ["-DFROM_LIST=ON"]

[tool.cibuildwheel]
build = "cp311-*"
environment.CMAKE_ARGS = "-DOWN_VARIABLE=ON"
config-settings."cmake.args" = "-DOWN_SETTING=ON"
"""
    cmake = """\
cmake_minimum_required(VERSION 3.20)
project(sample C)
if(NOT (FROM_DEFINES AND FROM_LIST AND OWN_VARIABLE AND OWN_SETTING))
  message(FATAL_ERROR "a setting was lost")
endif()
find_package(Python COMPONENTS Interpreter)
file(WRITE ${Python_SITELIB}/where.h "const char *where = __FILE__;")
add_library(sample SHARED kernel.c)
target_compile_options(sample PRIVATE -g -include ${Python_SITELIB}/where.h)
install(TARGETS sample DESTINATION sample)
"""
    built = []
    for name in ("one", "other"):
        own = {"pyproject.toml": pyproject, "CMakeLists.txt": cmake}
        project = projects.make(tmp_path / name, "ctypes", files=own)
        build(project, HIGHER, podman)
        built.append(members(project, HIGHER)["sample/libsample.so"])
    assert built[0] == built[1]
    assert b"where.h" in built[0]
    assert b"/tmp/" not in built[0]


@in_container
def test_a_backend_keeps_the_drivers_library_out_and_gets_its_compiler(tmp_path, podman):
    own = """\
before-all = '''
echo 'void vkCreateInstance(void) {}' > /v.c
cc -shared -fPIC /v.c -Wl,-soname,libvulkan.so.1 -o /usr/lib/libvulkan.so.1'''
repair-wheel-command = "touch /repaired && auditwheel repair -w {dest_dir} {wheel}"
"""
    commands = [
        "COMPILE -shared kernel.c -Wl,--no-as-needed -l:libvulkan.so.1 -o src/NAME_/lib/libgpu.so",
        "printf '#version 450\\nvoid main() {}' > a.comp",
        "! command -v glslc || glslc a.comp -o src/NAME_/a.spv",
    ]
    project = make(tmp_path, own, 'gpu = ["vulkan"]', commands=commands)
    build(project, "vulkan", podman)
    names = members(project, "vulkan")
    assert "sample/a.spv" in names
    assert not any("libvulkan" in name for name in names)
    assert re.search(r"\d\.\d", result(project, "vulkan")["toolchain"]["glslc"])


@in_container
def test_the_projects_own_commands_can_compile(tmp_path, podman):
    """They run before wheelset's hook, in an environment that names its wrappers."""
    command = "$CMAKE_C_COMPILER_LAUNCHER $CC -c kernel.c -o /tmp/a.o && $RUSTC_WRAPPER true"
    own = f'environment.CC = "/usr/bin/gcc"\nbefore-all = "{command}"\nbefore-build = "{command}"'
    project = make(tmp_path, own, files={"vendored/Cargo.toml": ""})
    build(project, "ordinary", podman)
    assert result(project, "ordinary")["wheels"]


@in_container
def test_what_the_image_cannot_build_is_left_out_or_named(tmp_path, podman):
    config = f"""\
gpu = ["rocm", "opencl"]
backends.opencl.optional = true
catalogue.backends.rocm = {{ systems = ["linux"], install = "auto", tools = ["no-such-hipcc"] }}
catalogue.backends.opencl = {{ systems = ["linux"], install = "auto", tools = ["no-such-clc"] }}
catalogue.platforms.{host.platform()} = {{ os = "linux", arch = "{ARCH}" }}"""
    own = "environment.CC = 'old-cc'\nbefore-all = 'cp old-cc /usr/bin && chmod +x /usr/bin/old-cc'"
    old_cc = """#!/bin/sh
case "$*" in *x86-64-v3*|*dotprod*|*avx2*) echo "error: bad value"; exit 1;; esac
exec cc "$@"
"""
    project = make(tmp_path, own, config, files={"old-cc": old_cc})
    assert "needs no-such-hipcc" in build(project, "rocm", podman, code=2).stderr
    build(project, "opencl", podman)
    assert "needs no-such-clc" in result(project, "opencl")["left_out"]
    refusal = build(project, HIGHER, podman, code=2).stderr  # since `cpu` names the level
    assert f"cannot build for {HIGHER}: error: bad value" in refusal
    (project / "kernel.c").write_text("#error planted\n")
    assert "#error planted" in build(project, "ordinary", podman, code=1).stderr
    assert not os.listdir(step(project, "ordinary"))


@in_container
@user.needs_x86
def test_gcc_10_builds_every_level(tmp_path):
    """It has none of the names `x86-64-v2` to `x86-64-v4`."""
    config = """targets = ["native"]
allow-untested = ["x86-64-v4"]
[tool.cibuildwheel]
build = "cp39-*"
audit-command = ""
before-all = "cc --version | grep ' 10[.]' && pip install tomli"
build-frontend = "build; args: --no-isolation"
"""
    project = projects.make(tmp_path, config=config)
    backend = project / "backend.py"
    backend.write_text(backend.read_text().replace("import tomllib", "import tomli as tomllib"))
    variables = containers.variables("bullseye") | {"WHEELSET_BUILDER": "cibuildwheel"}
    levels = ["x86-64", "x86-64-v2", "x86-64-v2-avx", "x86-64-v3", "x86-64-v4"]
    steps = [step(project, level).name for level in levels]
    steps += ["merge-linux-x86_64", "audit-linux-x86_64", "verify-linux-x86_64"]
    user.release(project, *(f"--step={name}" for name in steps), env=variables)
    merged = json.loads((project / ".nox/wheelset/steps" / steps[-3] / "step.json").read_text())
    variants = merged["result"]["families"][0]["variants"]
    assert [variant["name"] for variant in variants] == levels
    assert " 10." in variants[-1]["toolchain"]["CC"]


@in_container
@user.needs_x86
def test_build_makes_cibuildwheels_wheels_and_runs_its_tests(tmp_path):
    """The image stands in for that of another architecture, whose wheel stays ordinary."""
    variables = containers.variables()
    image = variables["CIBW_MANYLINUX_X86_64_IMAGE"]
    own = f"""[tool.cibuildwheel]
build = "cp311-*"
audit-command = ""
musllinux-x86_64-image = "{image}"
test-command = "test ! -e {{project}}/broken"
test-skip = "*-musllinux*"
dependency-versions = "latest"

[[tool.cibuildwheel.overrides]]
select = "*-musllinux*"
environment._PYTHON_HOST_PLATFORM = "musllinux_1_2_x86_64"
repair-wheel-command = ""
"""
    project = projects.make(tmp_path / "python", config=f'cpu = ["{HIGHER}"]\ntargets = ["native"]')
    (tmp_path / "own.toml").write_text(own)
    command = ["build", "python", "--config-file={package}/../own.toml", "--output-dir=out"]
    (tmp_path / "broken").touch()
    assert "test ! -e" in user.wheelset(*command, cwd=tmp_path, env=variables, code=1).stderr
    assert not (tmp_path / "out").exists()

    (tmp_path / "broken").unlink()
    said = user.wheelset(*command, cwd=tmp_path, env=variables).stderr
    assert "cp311-musllinux_x86_64: ordinary wheels: this machine" in said
    merged, ordinary = sorted((tmp_path / "out").iterdir())
    assert ordinary.name == "sample-1.0-cp39-abi3-musllinux_1_2_x86_64.whl"
    assert not any("wheelset" in name for name in zipfile.ZipFile(ordinary).namelist())
    python = user.install(tmp_path / "user", "--no-index", merged)
    assert user.run(python, "-c", "import sample; print(sample.level())").stdout.strip() == HIGHER
    assert not (project / "dist").exists()


@in_container
@user.needs_x86
def test_an_ordinary_wheel_passes_the_gate_and_is_published(tmp_path, podman):
    """The image's CPython stands in for PyPy."""
    own = """\
enable = ["pypy"]

[[tool.cibuildwheel.overrides]]
select = "pp*"
before-build = "sed -i s/cp39-abi3/pp311-pypy311_pp73/ pyproject.toml"
"""
    project = make(tmp_path / "project", own, "sdist = false")
    pypy = tmp_path / "pypy"
    pypy.mkdir()
    for name in ("bin", "lib", "pyvenv.cfg"):
        (pypy / name).symlink_to(f"../cp311-cp311/{name}")
    mount = f"; create_args: --volume={pypy}:/opt/python/pp311-pypy311_pp80:ro"
    variables = podman | {"CIBW_BUILD": "cp311-* pp311-*"}
    variables["CIBW_CONTAINER_ENGINE"] += mount
    assert "no variants, as variants are built only" in user.release(project, env=variables).stdout
    with index.serve(tmp_path / "index") as server:
        user.wheelset("publish", project / "dist", env=server.variables)
    assert [name.split("-")[2] for name in server.uploads] == ["cp39", "pp311"]
