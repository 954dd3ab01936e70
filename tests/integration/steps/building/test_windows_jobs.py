"""What the workflow's Windows jobs are given, as far as another system can tell."""

import os
import sys
from pathlib import PurePath

import pytest

from support import projects, user
from wheelset.pipeline import release
from wheelset.steps.building import options
from wheelset.steps.building.cibuildwheel import running
from wheelset.system import files, host
from wheelset.workspace import toolkits
from wheelset.workspace.recipe import Recipe

WINDOWS = 'ci.platforms = ["windows-x86_64"]\n'


def test_cibuildwheel_gets_no_directory_of_path_twice(tmp_path):
    workspace = release.prepare(projects.make(tmp_path))
    command = [sys.executable, "-c", "import os; print(os.environ['PATH'])"]
    result = running.run(workspace.source, workspace.work, command, os.environ, tmp_path / "out")
    directories = result.output.strip().split(os.pathsep)
    assert sorted(directories) == sorted(host.search_path().split(os.pathsep))


@user.needs_linux
def test_a_program_from_conda_is_found_as_it_is(tmp_path, monkeypatch):
    """CMake's `find_program` would not take a `.cmd` file that starts it."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    program = host.tools_directory() / "glslc/Library/bin/glslc"
    files.write(program, b"")
    program.chmod(0o755)
    assert host.which("glslc") == str(program)


def test_condas_cuda_gets_the_layout_that_nvcc_and_cmake_search(tmp_path):
    cuda, vulkan = (tmp_path / name / "Library" for name in ("cuda", "vulkan"))
    for name in ("include/cuda.h", "include/targets/x64/cccl/cub/cub.cuh", "lib/cudart.lib"):
        files.write(cuda / name, b"")
    files.write(vulkan / "lib/vulkan-1.lib", b"")
    for each in (cuda, vulkan):
        toolkits.add_nvidias_layout(each.parent)
    assert {"include/cccl/cub/cub.cuh", "lib/x64/cudart.lib"} <= files.listing(cuda).keys()
    assert list(files.listing(vulkan)) == ["lib/vulkan-1.lib"]


def test_a_levels_flags_stay_away_from_rusts_build_scripts(tmp_path):
    table = '[build-system]\nrequires = ["maturin"]\nbuild-backend = "maturin"\n[tool.wheelset]\n'
    (tmp_path / "pyproject.toml").write_text(table + WINDOWS)
    (tmp_path / "Cargo.toml").touch()
    workspace = release.prepare_workflow(tmp_path)
    platform = workspace.plan.platforms["windows-x86_64"]
    recipe = Recipe.of(workspace, platform, platform.variants["x86-64-v3"])
    variables = options.additions(recipe, inputs=PurePath(), wrappers=PurePath()).applied_to({})
    assert "-Ctarget-cpu=x86-64-v3" in variables["CARGO_BUILD_RUSTFLAGS"]
    assert variables["CARGO_BUILD_TARGET"] == "x86_64-pc-windows-msvc"


@pytest.mark.parametrize(
    ("own", "planned"), [("", []), ('[tool.cibuildwheel]\narchs = "auto"', ["ordinary-win32"])]
)
def test_ggml_gets_a_win32_wheel_only_on_request(tmp_path, own, planned):
    project = projects.make(tmp_path, config=f'preset = "ggml"\n{WINDOWS}{own}')
    assert list(release.prepare_workflow(project).plan.ordinary) == planned
