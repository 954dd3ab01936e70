"""Backends that link to a vendor's libraries, and backends that are split over several wheels."""

import json
import os
import shutil
import sys
import zipfile

import pytest

from support import offered, projects, releases, user
from support.drivers import Drivers
from support.user import needs_linux, needs_x86, run
from wheelset.formats import manifest, metadata, release_json, wheels
from wheelset.pipeline import release
from wheelset.planning import catalogue
from wheelset.system import files
from wheelset.workspace import toolkits
from wheelset.workspace.recipe import Recipe

pytestmark = [pytest.mark.compiler, needs_linux, needs_x86]

# A backend with no nvcc, which links to a cuBLAS of the tests' own.
CONFIG = """\
cpu = ["x86-64"]
gpu = ["cuda"]
targets = ["native"]
allow-untested = ["cuda"]
backends.cuda.flags = ["-DSAMPLE_GPU"]
catalogue.backends.cuda = { systems = ["linux"], install = "auto", requires.driver = "13.0" }
"""
LINK = (
    'case "$(cc -dM -E -xc /dev/null)" in *SAMPLE_GPU*) $CC -shared -fPIC cublas.c '
    "-Wl,-soname,libcublas.so.13 -o libcublas.so"
    " && COMPILE -shared kernel.c -L. -Wl,--no-as-needed,-rpath,$PWD -lcublas"
    " -o src/sample/lib/libsample.so;; esac"
)
CUBLAS = "int cublas_origin(void) { return ORIGIN; }"
ASK = """
import json, sample, sample._wheelset as loader
found = sample._library.cublas_origin() if loader.gpu() else None
print(json.dumps([found, loader.explain()["gpu"]]))
"""
# Compute capability, the driver's CUDA version, and the backend that the card gets.
CARDS = [
    (61, 12020, "cuda-12"),
    (75, 13000, "cuda"),
    (86, 12040, "cuda-12"),
    (90, 13000, "cuda"),
    (120, 13010, "cuda"),
]


def cublas(directory, origin, major=13):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "cublas.c").write_text(CUBLAS)
    name = f"libcublas.so.{major}"
    run(
        "cc",
        "-shared",
        "-fPIC",
        f"-DORIGIN={origin}",
        f"-Wl,-soname,{name}",
        "cublas.c",
        "-o",
        name,
        cwd=directory,
    )
    return directory / name


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    files = {"cublas.c": CUBLAS.replace("ORIGIN", "0")}
    project = projects.make(
        tmp_path_factory.mktemp("p"), "ctypes", config=CONFIG, commands=[LINK], files=files
    )
    user.release(project)
    return project / "dist"


@pytest.fixture
def ask(dist, tmp_path):
    for wheel in dist.glob("*manylinux*.whl"):
        wheels.unpack(wheel, tmp_path / "site")
    drivers = Drivers(tmp_path / "drivers").add("cuda")

    def ask(before="", **env):
        env = {
            "PYTHONPATH": f"{tmp_path / 'site'}{os.pathsep}{tmp_path / 'other'}",
            **drivers.env,
            **env,
        }
        return json.loads(run(sys.executable, "-c", before + ASK, env=env).stdout)

    return ask


def test_the_runtime_is_a_dependency_and_is_not_bundled(dist):
    real, placeholder = sorted(
        dist.glob("sample_cuda-*.whl"), key=lambda path: "any" in path.name[-8:]
    )
    assert not [name for name in zipfile.ZipFile(real).namelist() if "cublas" in name]
    wanted = ["sample==1.0", "nvidia-cuda-runtime>=13,<14", "nvidia-cublas>=13,<14"]
    assert (
        metadata.read(real)["requires_dist"]
        == metadata.read(placeholder)["requires_dist"]
        == wanted
    )


def test_only_the_backends_own_build_finds_its_compiler(tmp_path):
    for name in ("nvcc", "helper"):
        files.write(tmp_path / "bin" / name, b"#!/bin/sh\n")
        (tmp_path / "bin" / name).chmod(0o755)
    gpu_code = "COMPILE -shared kernel.c -o src/sample/lib/libgpu.so"
    commands = ["helper", f'if command -v nvcc || [ "$CUDA_HOME" ]; then {gpu_code}; fi']
    project = projects.make(tmp_path / "p", "ctypes", config=CONFIG, commands=commands)
    env = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", "CUDA_HOME": str(tmp_path)}
    (core,) = user.merge(project, env=env).glob("sample-*.whl")
    assert "libgpu" not in str(zipfile.ZipFile(core).namelist())
    assert "libgpu" in str(manifest.read(zipfile.ZipFile(core)).backends)

    (tmp_path / "bin/helper").write_text("#!/bin/sh\nexit 1\n")
    assert "ordinary: the build failed" in user.release(project, env=env, code=1).stderr


def test_the_drivers_other_libraries_are_not_bundled(tmp_path):
    link = LINK.replace("libcublas.so.13", "libnvidia-ml.so.1")
    files = {"cublas.c": CUBLAS.replace("ORIGIN", "0")}
    listed = catalogue.builtin().backends["cuda"].system_libraries  # CONFIG replaces that entry
    config = f"{CONFIG}backends.cuda.system-libraries = {list(listed)}"
    user.release(projects.make(tmp_path, "ctypes", config=config, commands=[link], files=files))
    (wheel,) = tmp_path.glob("dist/sample_cuda-*manylinux*.whl")
    with zipfile.ZipFile(wheel) as archive:
        (library,) = (name for name in archive.namelist() if ".so" in name)
        assert b"libnvidia-ml.so.1" in archive.read(library)


def test_the_vendors_wheel_comes_before_a_toolkit_and_what_is_loaded_before_both(ask, tmp_path):
    cublas(tmp_path / "toolkit/lib64", 1)
    toolkit = {"CUDA_HOME": str(tmp_path / "toolkit")}
    assert ask(**toolkit)[0] == 1
    cublas(tmp_path / "other/nvidia/cu13/lib", 2)
    assert ask(**toolkit)[0] == 2
    torch = f"import ctypes; ctypes.CDLL({str(cublas(tmp_path / 'torch', 3))!r})"
    assert ask(torch, **toolkit)[0] == 3


def test_a_runtime_of_another_major_version_means_the_next_backend(ask, tmp_path):
    if os.path.exists("/usr/local/cuda/lib64/libcublas.so.13"):
        pytest.skip("this machine has cuBLAS")
    cublas(tmp_path / "other/nvidia/cu13/lib", 2, major=12)
    reason = ask()[1]["passed_over"]["cuda"]
    assert (
        reason
        == 'it needs libcublas.so.13, which was not found; run: pip install "nvidia-cublas>=13,<14"'
    )


def installed_backends(python):
    listed = json.loads(user.pip(python, "list", "--format=json").stdout)
    return sorted(each["name"].replace("_", "-") for each in listed if "cuda" in each["name"])


@pytest.mark.slow
def test_a_split_backend_installs_by_card_and_keeps_its_name(tmp_path):
    config = offered.CONFIG.replace('"cuda-12", ', "").replace(
        'backends.cuda-12.flags = ["-DSAMPLE_GPU"]', "backends.cuda.architecture-size = 50"
    )
    config = config.replace('"sm_80", "sm_90",', '"sm_80", "compute_80", "sm_90",')
    files = {"check.py": "from helper import check\n", "helper.py": projects.CHECK}
    user.release(offered.make(tmp_path / "p", config=config, files=files))
    dist = tmp_path / "p/dist"
    assert not release_json.read(dist).blockers
    source = ["--no-index", "--no-cache-dir", "--find-links", dist]
    everything = user.install(tmp_path / "all", *source, "sample[cuda]")
    assert installed_backends(everything) == ["sample-cuda-sm80", "sample-cuda-sm90"]
    for capability, wheel in ((86, "cuda-sm80"), (90, "cuda-sm90"), (120, "cuda-sm90")):
        env = Drivers(tmp_path / f"card{capability}").add("cuda", capability=capability).env
        explained = run(
            everything, "-m", "sample._wheelset", "--json", env=env | {"WHEELSET_GPU": "cuda"}
        )
        choice = json.loads(explained.stdout)["gpu"]
        assert (choice["chosen"], choice["variant"]) == ("cuda", wheel)
    python = user.install(tmp_path / "auto", *source, "sample")
    user.pip(python, "install", *source, "sample[auto]", env=env)
    assert installed_backends(python) == ["sample-cuda-sm90"]


def test_a_wheel_above_the_limit_says_how_to_split_it_and_cannot_be_published(tmp_path):
    ballast = projects.if_defined("SAMPLE_GPU", "head -c 1200000 /dev/urandom > src/sample/k.cu")
    config = CONFIG.replace(
        'requires.driver = "13.0"',
        'requires = { driver = "13.0", architectures = ["sm_80", "sm_90"] }',
    )
    result = user.release(
        projects.make(tmp_path, config=f"{config}size-limit = 1", commands=[ballast])
    )
    assert "set `backends.cuda.architecture-size = 1`" in result.stderr
    assert "over the limit of 1 MiB" in result.stdout


@pytest.mark.parametrize(
    ("name", "text", "wanted"),
    [
        ("k.cu", "#if CUDA\r\n  #  include <nvml.h>\r\n#endif", ["nvml"]),
        ("k.cuh", '#include "curand_kernel.h"\n#include<nvtx3/nvtx3.hpp>', ["curand", "nvtx"]),
        ("k.pxd", "cdef extern from 'cusolverSp.h':", ["cusolver"]),
        ("CMakeLists.txt", "target_link_libraries(k CUDA::nvml CUDA::nvtx3)", ["nvml", "nvtx"]),
        ("k.cu", '#include "third/cufft_helpers.h"', []),
        ("k.cu", "#include <nccl.h>", []),  # the preset switches it off
        ("README.md", "#include <cudnn.h>", []),
    ],
)
def test_the_toolkit_needs_what_the_source_includes(tmp_path, name, text, wanted):
    (tmp_path / "pyproject.toml").write_text(
        '[tool.wheelset]\npreset = "ggml"\ngpu = ["cuda", "cuda-12"]'
    )
    (tmp_path / "cufft_helpers.h").write_bytes(b"// \xe9")
    (tmp_path / name).write_text(text)
    workspace = release.prepare(tmp_path)
    platform = workspace.plan.platforms["linux-x86_64"]
    for backend in platform.backends:
        need = toolkits.needed(Recipe.of(workspace, platform, platform.variants[backend]))
        assert list(need.libraries) == wanted


def test_a_missing_part_of_the_toolkit_is_named_before_any_build(tmp_path):
    project = shutil.copytree(user.REPOSITORY / "tests/support/blas", tmp_path / "p")
    toolkit = tmp_path / "cuda"
    for name, text in (
        ("include/cuda.h", "#define CUDA_VERSION 13000"),
        ("include/cuda_runtime.h", ""),
        ("bin/nvcc", ""),
    ):
        (toolkit / name).parent.mkdir(parents=True, exist_ok=True)
        (toolkit / name).write_text(text)
    (toolkit / "bin/nvcc").chmod(0o755)
    env = {"CUDA_HOME": str(toolkit), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    message = user.release(project, env=env, code=2).stderr
    assert (
        "the cuda-12 backend needs the cuda-12 toolkit with cudart, cublas, curand, nvml, nvtx"
        in message
    )
    assert f"the one in {toolkit} has CUDA_VERSION 13000" in message
    assert not (project / ".nox/wheelset/steps").exists()


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_cuda_code_is_compiled_again_only_when_it_changes(tmp_path):
    command = '"$CMAKE_CUDA_COMPILER_LAUNCHER" nvcc -ccbin=/usr/bin/c++ -c k.cu -o k.o'
    files = {"k.cu": "__global__ void k() {}"}
    project, log = projects.make(tmp_path / "p", commands=[command], files=files), tmp_path / "log"

    def is_hit_after_editing(name):
        with (project / name).open("a") as file:
            file.write(f"\nint edited{file.tell()};\n")
        log.write_text("")
        step = "--step=build-linux-x86_64-ordinary"
        user.release(project, step, env={"CCACHE_STATSLOG": str(log)})
        return "cache_hit" in log.read_text().partition("k.cu")[2]

    assert list(map(is_hit_after_editing, ["kernel.c", "kernel.c", "k.cu"])) == [False, True, False]


@pytest.mark.slow
@pytest.mark.parametrize("builder", releases.BUILDERS)
def test_cublas_with_both_cuda_versions_and_only_the_fetched_toolkits(tmp_path, builder):
    project = shutil.copytree(user.REPOSITORY / "tests/support/blas", tmp_path / "p")
    env = {"PATH": user.path_without("nvcc")} | releases.variables(builder)
    user.wheelset("setup", project, env=env)
    user.release(project, env=env)
    (family,) = release_json.read(project / "dist").families
    code = {name: each for audit in family.audits for name, each in audit.gpu_code.items()}
    assert code["cuda"] == ["compute_90", "sm_100", "sm_120", "sm_75", "sm_80", "sm_90"]
    assert code["cuda-12"] == sorted([*code["cuda"], "sm_50", "sm_60", "sm_70"])

    source = ["--no-cache-dir", "--no-deps", "--find-links", project / "dist"]
    python = user.install(
        tmp_path / "env",
        "--find-links",
        project / "dist",
        *(
            project / "dist" / name
            for name in (family.wheels.core, *family.wheels.backends.values())
        ),
    )
    for capability, driver, wanted in CARDS:
        card = (
            Drivers(tmp_path / f"card{capability}")
            .add("cuda", capability=capability, driver=driver)
            .env
        )
        script = "import blas, blas._wheelset as w; print(w.gpu(), blas.library.cublas_version())"
        assert run(python, "-c", script, env=card).stdout.split() == [wanted, wanted[5:] or "13"]
        picked = tmp_path / f"picked{capability}"
        user.pip(
            python, "wheel", "--no-index", *source, "-w", picked, "blas-auto==1.0.post1", env=card
        )
        (needed,) = metadata.read(next(picked.iterdir()))["requires_dist"]
        assert needed.startswith(f"blas-{wanted}==1.0")
