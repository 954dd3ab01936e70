"""Packages that link to a dependency's libraries, and packages that need a GPU."""

import json
import shutil
import sys
import zipfile

import pytest

from support import act, framework, projects, releases, user
from support.drivers import Drivers
from wheelset.formats import metadata, release_json

pytestmark = [pytest.mark.compiler, user.needs_linux, user.needs_x86]

ASK = "import sample; print(sample.total(-1), sample.level(), sample._wheelset.cpu())"
IN_CONTAINER = '[tool.cibuildwheel]\nenvironment.PIP_FIND_LINKS = "/wheels /project/index"\n'
FAKE_CUDA = """
gpu = ["cuda"]
sdist = false
backends.cuda.flags = ["-DSAMPLE_GPU"]
catalogue.backends.cuda = { systems = ["linux"], install = "auto", requires.driver = "13.0" }
"""
LAUNCHING_CHECK = """\
import ctypes, os, sample

def check():
    if sample._wheelset.gpu():
        driver = ctypes.CDLL("libcuda.so.1")
        assert driver.cuInit(0) == driver.cuLaunchKernel() == 0
    assert sample.total(3) == float(os.environ.get("RIGHT", 2.5)), "unlike the reference"
    return {"total": [sample.total(3)]}
"""


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    directory = tmp_path_factory.mktemp("frame") / "index"
    for version in ("1.1.0", "1.2.0", "1.3.1"):
        framework.publish(directory, version)
    framework.publish(directory, "1.4.0", python="cp38-cp38")
    return directory


def put(site, *wheels):
    """Unpack wheels into a directory, in place of any `frame` there."""
    for old in site.glob("frame*"):
        shutil.rmtree(old)
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
    return site


def frame(index, version):
    return next(index.glob(f"frame-{version}*"))


def last_error(result):
    assert result.returncode == 1 and "During handling" not in result.stderr
    return result.stderr.partition("\nImportError: ")[2]


@pytest.mark.parametrize("builder", releases.BUILDERS)
@pytest.mark.parametrize("has_rpath", [True, False])
def test_without_the_setting_a_dependencys_library_is_not_bundled(
    tmp_path, index, builder, has_rpath
):
    root = framework.project(tmp_path / "p", releases.CONFIG + IN_CONTAINER)
    shutil.copytree(index, root / "index")
    path, env = root / "pyproject.toml", framework.variables(index) | releases.variables(builder)
    text = path.read_text()
    if not has_rpath:
        text = text.replace(",-rpath,", ",-rpath-link,")
    path.write_text(text.replace(framework.CONFIG, ""))
    message = user.release(root, env=env, code=1).stderr
    assert "x86-64-v3" not in message

    if builder == "host":
        assert "links to libframe.so, which its dependency frame provides" in message
        keys = ("name", "versions", "libraries")
        releases.follow(root, message, *(f"build-against.{key}" for key in keys))
    else:  # the frontend deletes the build's environment before the repair
        assert 'required library "libframe.so" could not be located' in message
        path.write_text(
            text.replace(framework.CONFIG, f'{framework.CONFIG}build-against.versions = ["1.3"]\n')
        )
    user.release(root, env=env)
    assert not [
        n for n in zipfile.ZipFile(user.core_wheel(root / "dist")).namelist() if "libframe" in n
    ]


@pytest.mark.parametrize("builder", releases.BUILDERS)
def test_each_version_gets_its_own_build_in_one_wheel(tmp_path, index, builder):
    config = releases.CONFIG.replace("sdist = false", "")
    config += 'build-against.versions = ["1.1", "1.3", "1.4"]\n'
    root = framework.project(tmp_path / "p", config + IN_CONTAINER, "linked")
    shutil.copytree(index, root / "index")
    env = framework.variables(index) | releases.variables(builder)
    said = user.release(root, env=env).stderr
    assert said.index("frame 1.4 has no wheel for") < said.index("build-linux")

    record = release_json.read(root / "dist")
    assert not record.blockers
    passed = {cell.variant for cell in record.families[0].cells if cell.status == "passed"}
    assert passed == {f"x86-64{level}-frame1.{n}" for level in ("", "-v3") for n in (1, 3)}
    wheel = user.core_wheel(root / "dist")
    assert not [name for name in zipfile.ZipFile(wheel).namelist() if "libframe" in name]
    assert metadata.read(wheel)["requires_dist"] == ["frame>=1.1,<1.5,!=1.2.*"]
    assert user.wheelset("audit", wheel).returncode == 0

    site = put(tmp_path / "site", wheel)
    assert "but frame is not installed" in last_error(releases.python(site, ASK, code=1))
    for number in (1, 3):
        put(site, frame(index, f"1.{number}"))
        assert releases.python(site, ASK).stdout == f"{number}.0 x86-64-v3 x86-64-v3\n"
        off = releases.python(site, ASK, env={"WHEELSET_CPU": "off"})
        assert off.stdout == f"{number}.0 x86-64 x86-64\n"
    put(site, frame(index, "1.2"))
    error = last_error(releases.python(site, ASK, code=1))
    assert "sample 1.0 supports frame 1.1, 1.3, but frame 1.2.0 is installed" in error
    put(site, framework.publish(tmp_path / "other", "1.3.2+old", traits="old"))
    error = last_error(releases.python(site, ASK, code=1))
    assert "the installed frame 1.3.2+old is built without the new ABI" in error


@pytest.mark.slow
def test_a_stable_abi_is_built_once_against_the_oldest_version(tmp_path, index):
    config = 'cpu = ["x86-64"]\nbuild-against.versions = ["1.3", "1.2"]\n'
    root = framework.project(tmp_path / "p", config + "build-against.stable-abi = true")
    wheel = user.core_wheel(user.merge(root, env=framework.variables(index)))
    assert metadata.read(wheel)["requires_dist"] == ["frame>=1.2"]
    site = put(tmp_path / "site", wheel, frame(index, "1.2"))
    (site / "frame-1.2.0.dist-info").rename(site / "frame-1.10.0.dist-info")
    assert releases.python(site, ASK).stdout == "2.0 x86-64 x86-64\n"
    error = last_error(releases.python(put(site, frame(index, "1.1")), ASK, code=1))
    assert "supports frame 1.2 and later, but frame 1.1.0 is installed" in error


@pytest.mark.parametrize(
    ("config", "own", "words"),
    [
        (
            'build-against.versions = ["1.3"]' + FAKE_CUDA.replace("13.0", "12.0"),
            '["frame"]',
            "cuda backend is built with cuda-12, but pip's frame 1.3.1 with cuda-13",
        ),
        ('build-against.versions = ["1.9"]', '["frame"]', "none of `versions` can be built"),
        ('build-against.versions = ["1.3"]', '["frame<1.3"]', "frame<1.3, which excludes 1.3"),
        ('build-against.versions = ["1.3"]', "[]", "build-system.requires must list frame"),
    ],
    ids=["toolkit", "no version", "excluded", "not required"],
)
def test_what_cannot_be_built_is_refused_before_any_build(tmp_path, index, config, own, words):
    path = framework.project(tmp_path / "p", config) / "pyproject.toml"
    path.write_text(path.read_text().replace('["frame"]', own, 1))
    assert words in user.release(path.parent, env=framework.variables(index), code=2).stderr
    assert not (path.parent / ".nox/wheelset/steps").exists()


def test_the_index_is_asked_about_the_python_that_was_named(tmp_path):
    minor = 13 if sys.version_info.minor == 12 else 12
    other = act.program(f"python3.{minor}", f"python 3.{minor}.*")
    framework.publish(tmp_path / "index", "1.3.1", python=f"cp3{sys.version_info.minor}-none")
    root = framework.project(tmp_path / "p", 'build-against.versions = ["1.3"]')
    said = user.release(
        root, f"--python={other}", env=framework.variables(tmp_path / "index"), code=2
    )
    assert "none of `versions` can be built" in said.stderr


@pytest.mark.gpu
def test_a_gpu_only_package_runs_on_its_backend_or_says_why_not(tmp_path, index):
    config = 'gpu-only = true\nbuild-against.versions = ["1.1", "1.3"]' + FAKE_CUDA
    root = framework.project(tmp_path / "p", config, files={"check.py": LAUNCHING_CHECK})
    # setuptools names a library for ctypes as it names a module.
    library = "COMPILE -shared -xc /dev/null -o src/sample/_plain.abi3.so"
    path = root / "pyproject.toml"
    last = "\n]\n\n[tool.wheelset]"
    path.write_text(path.read_text().replace(last, f', "{library}"{last}'))
    gpu = Drivers(tmp_path / "gpu").add("cuda").add_cupti()
    user.release(root, env=framework.variables(index) | gpu)
    record = release_json.read(root / "dist")
    assert not record.blockers
    cells = {(c.variant, c.target): (c.status, c.launches) for c in record.families[0].cells}
    assert cells == {
        (f"{variant}{suffix}", target): ("passed", launches)
        for variant, target, launches in (("x86-64", "native", None), ("cuda", "cuda", 1))
        for suffix in ("", "-frame1.1")
    }
    core = user.core_wheel(root / "dist")
    assert "manylinux" in core.name
    assert not any(f.file_size for f in zipfile.ZipFile(core).infolist() if ".so" in f.filename)

    del gpu["PYTHONPATH"]
    site = put(tmp_path / "site", core, frame(index, "1.1"))
    assert 'pip install "sample[cuda]==1.0"' in last_error(
        releases.python(site, ASK, env=gpu, code=1)
    )
    (backend,) = root.glob("dist/sample_cuda-*linux*.whl")
    put(site, backend, frame(index, "1.1"))
    wrong = gpu | {"RIGHT": "3", "WHEELSET_CACHE": str(tmp_path / "cache")}
    assert "unlike the reference" in last_error(releases.python(site, ASK, env=wrong, code=1))
    assert releases.python(site, ASK, env=gpu).stdout == "1.0 gpu x86-64\n"
    assert last_error(releases.python(site, ASK, env=Drivers(tmp_path / "none").env, code=1)) == (
        "sample 1.0 needs a GPU, and can use none. It supports:\n"
        "  cuda (frame 1.1), but here: no driver is installed (libcuda.so.1 was not found)\n"
    )
    put(site, framework.publish(tmp_path / "other", "1.3.1+cpu", traits="new"))
    error = last_error(releases.python(site, ASK, env=gpu, code=1))
    assert "the installed frame 1.3.1+cpu is built without cuda-13" in error


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("style", "module"),
    [pytest.param("top-level", "_sample", marks=pytest.mark.slow), ("bare", "sample")],
)
def test_a_top_level_module_of_a_gpu_only_package_can_be_imported_first(tmp_path, style, module):
    files = {"check.py": LAUNCHING_CHECK}
    root = projects.make(tmp_path / "p", style, config=f"gpu-only = true{FAKE_CUDA}", files=files)
    site, ask = put(tmp_path / "site", *user.merge(root).glob("*.whl")), f"import {module} as m"
    drivers = Drivers(tmp_path / "drivers")
    assert "needs a GPU" in last_error(releases.python(site, ask, env=drivers.env, code=1))
    result = releases.python(site, f"{ask}; print(m.level())", env=drivers.add("cuda").env)
    assert result.stdout == "gpu\n"


@pytest.mark.gpu
def test_a_gpu_only_backend_that_never_ran_cannot_be_published(tmp_path):
    config = "gpu-only = true" + FAKE_CUDA
    root = projects.make(tmp_path / "p", config=config, files={"check.py": LAUNCHING_CHECK})
    said = user.release(root, env=Drivers(tmp_path / "none").env).stdout
    assert "Users get: no native code for the CPU" in said
    assert "cannot be published" in said and "its libraries load, but users have no CPU" in said


@pytest.mark.gpu
@pytest.mark.parametrize("builder", releases.BUILDERS)
def test_a_core_may_be_pure_python_and_a_backend_keeps_its_own_requirements(tmp_path, builder):
    files = {
        "src/sample/__init__.py": "",
        "check.py": "def check(): return {}",
        "backend.py": (projects.SAMPLE / "backend.py")
        .read_text()
        .replace(
            "    info = ", '    tag = tag if "GPU" in os.environ else "py3-none-any"\n    info = '
        )
        .replace('get("dependencies", [])', 'get("dependencies", os.getenv("GPU", "").split())'),
    }
    config = f'cpu = ["x86-64"]{FAKE_CUDA}backends.cuda.environment.GPU = "six"'
    commands = ['test -n "$GPU" || rm src/sample/*.so']
    root = projects.make(tmp_path / "p", config=config, commands=commands, files=files)
    user.release(root, "--step=build-linux-x86_64-x86-64", env=releases.variables(builder))
    for step in ("build-linux-x86_64-cuda", "merge-linux-x86_64", "audit-linux-x86_64"):
        user.release(root, f"--step={step}", env=releases.variables(builder))
    merged = root / ".nox/wheelset/steps/merge-linux-x86_64"
    (family,) = json.loads((merged / "step.json").read_text())["result"]["families"]
    assert family["core"].startswith("sample-1.0-cp39-abi3-")
    assert "six" not in metadata.read(merged / family["core"])["requires_dist"]
    assert "six" in metadata.read(merged / family["backends"]["cuda"])["requires_dist"]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize("architectures", ["sm_90", pytest.param("any", marks=pytest.mark.slow)])
def test_the_configs_architectures_replace_hard_coded_ones(tmp_path, architectures):
    """With `any` they stay, and the audit sees that the code is for some chips only."""
    old = "-c -Xcompiler -fPIC -gencode arch=compute_75,code=sm_75 k.cu"
    commands = [
        f'"$CUDA_HOME/bin/nvcc" {old} -o src/sample/a.bin',
        f"nvcc {old} -o src/sample/b.bin",
    ]
    config = f"""gpu = ["cuda"]
        gpu-only = true
        backends.cuda.requires.architectures = ["{architectures}"]"""
    link = "cc -shared src/sample/{0}.bin -o src/sample/lib{0}.so && rm src/sample/{0}.bin"
    commands += map(link.format, "ab")
    files = {"k.cu": "__global__ void k(float *x) { *x = 1; }"}
    root = projects.make(tmp_path, config=config, commands=commands, files=files)
    (wheel,) = user.merge(root).glob("sample_cuda-*.whl")
    result = user.wheelset("audit", wheel, "--json", code=None).stdout
    assert ('"sm_90"' in result, '"sm_75"' in result) == (
        architectures != "any",
        architectures == "any",
    )
    assert ("has code only for sm_75" in result) == (architectures == "any")


@pytest.mark.slow
def test_tune_times_the_levels_for_the_newest_version(tmp_path, index):
    config = releases.CONFIG + 'build-against.versions = ["1.1", "1.3"]'
    check = "import frame, sample\ndef check(): return {'total': [sample.total(5)]}\n"
    check += "def benchmark(): return {'total': lambda: sample.total(100_000)}"
    root = framework.project(tmp_path, config, files={"check.py": check})
    said = user.wheelset("tune", root, env=framework.variables(index)).stdout
    assert "x86-64-v3 " in said and "frame1.1" not in said


FINDS_ITS_LIBRARY = """\
import ctypes, pathlib
from importlib.machinery import PathFinder

here = pathlib.Path(__file__).parent
specs = [PathFinder().find_spec(name, [str(here)]) for name in ("_gpu", "_core")]
{}
_library = ctypes.CDLL(str(path))
_library.level.restype = ctypes.c_char_p
"""


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("search", "config"),
    [
        ("path = next(filter(None, specs)).origin", 'cpu = ["x86-64"]'),
        ("(path,) = here.glob('_gpu*.so')", "gpu-only = true"),
    ],
    ids=["finder", "glob"],
)
def test_a_package_finds_a_library_that_only_its_backend_has(tmp_path, search, config):
    """PyTorch extensions do this, and give the path to `torch.ops.load_library`."""
    on_gpu = projects.if_defined("SAMPLE_GPU", "COMPILE -shared kernel.c -o src/sample/_gpu.so")
    files = {"src/sample/__init__.py": FINDS_ITS_LIBRARY.format(search)}
    files["check.py"] = "def check(): return {}"
    root = projects.make(tmp_path / "p", config=config + FAKE_CUDA, commands=[on_gpu], files=files)
    site = put(tmp_path / "site", *user.merge(root).glob("*.whl"))
    ask = "import sample; print(sample._library.level(), [bool(each) for each in sample.specs])"
    drivers = Drivers(tmp_path / "drivers")
    if "gpu-only" not in config:
        assert releases.python(site, ask, env=drivers.env).stdout == "b'x86-64' [False, True]\n"
    assert releases.python(site, ask, env=drivers.add("cuda").env).stdout == "b'gpu' [True, True]\n"
