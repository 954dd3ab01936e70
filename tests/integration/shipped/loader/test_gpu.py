"""A released package with four backends, on machines made of fake drivers."""

import json
import os
import shutil
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest
import tomlkit

from support import projects, user
from support.drivers import Drivers
from wheelset.shipped.loader.gpu.probe import installed

pytestmark = [pytest.mark.compiler, user.needs_linux]

BACKENDS = ("cuda", "rocm", "vulkan", "opencl")
MACHINES = user.REPOSITORY / "tests" / "machines"

# Each backend's build misbehaves when a variable, which the loader knows nothing of, names it.
PLANT = """\
#ifdef SAMPLE_GPU
    char *getenv(const char *); int strcmp(const char *, const char *);
#define TEXT(word) #word
#define IS(variable, name) (getenv(variable) && !strcmp(getenv(variable), TEXT(name)))
    if (IS("WRONG", SAMPLE_GPU) && width % 4) sum = 1000;
    if (IS("CRASH", SAMPLE_GPU)) *(volatile int *)0 = 0;
#endif"""
CHECK = """\
import os, time
import sample
from sample import _wheelset

def check():
    names = [backend.name for backend in _wheelset.backends()]
    with open(os.environ["CHECKS"], "a") as log:
        print(*names or ["cpu"], file=log)
    if os.environ.get("FULL") in names:
        raise MemoryError
    if os.environ.get("HANG") in names:
        time.sleep(600)
    if "DRIVER" in os.environ and names == ["cuda"]:
        if os.environ["DRIVER"] == "in a fork" and os.fork():
            assert os.wait()[1] == 0
        else:
            status = __import__("ctypes").CDLL("libcuda.so.1").cuInit(0)
            if os.environ["DRIVER"] == "in a fork":
                os._exit(status)
    if "NEEDS" in os.environ:
        __import__(os.environ["NEEDS"])
    return {"total": [sample.total(width) for width in (0, 1, 5, 10, 97)]}
"""
SHOW = (
    "import sample, json; from sample import _wheelset as w;"
    "print(json.dumps({'runs': sample.level(), **w.explain()['gpu']}))"
)


def build(directory, backends, check=True, **options):
    """Release the sample with these backends, and install all its wheels in a directory."""
    catalogue = tomllib.loads((user.REPOSITORY / "variants/backends.toml").read_text())
    for entry in catalogue["backends"].values():
        entry |= {"tools": [], "system-libraries": ["libvendor.so"]}
    tables = {"tool": {"wheelset": {"catalogue": catalogue, "backends": backends}}}
    config = f'cpu = ["x86-64-v2", "armv8.2-dotprod"]\ngpu = {json.dumps(list(backends))}\n'
    project = projects.make(
        directory / "project",
        "ctypes",
        config=config + tomlkit.dumps(tables),
        plant=PLANT,
        **options,
    )
    if not check:
        settings = project / "pyproject.toml"
        settings.write_text(settings.read_text().replace('check = "check.py"', ""))
    wheels = sorted(user.merge(project).glob("sample*.whl"))
    user.pip(
        sys.executable, "install", "--no-index", "--no-deps", "-t", directory / "site", *wheels
    )
    return directory / "site"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    backends = {name: {"flags": [f"-DSAMPLE_GPU={name}"]} for name in BACKENDS}
    return build(tmp_path_factory.mktemp("gpu"), backends, files={"check.py": CHECK})


@pytest.fixture(scope="module")
def compiled_drivers(tmp_path_factory):
    drivers = Drivers(tmp_path_factory.mktemp("drivers"))
    return drivers.add("cuda").add("vulkan").add("opencl")


class Machine:
    """The package and a cache of its own, with CUDA, Vulkan and OpenCL drivers."""

    def __init__(self, directory, site, drivers):
        self.directory, self.cache = directory, directory / "cache"
        self.site = shutil.copytree(site, directory / "site")
        self.drivers = drivers
        self.env = drivers.env | {
            "PYTHONPATH": str(self.site),
            "WHEELSET_CACHE": str(self.cache),
            "CHECKS": str(directory / "checks"),
        }

    def own_drivers(self):
        """Start from no drivers at all."""
        self.drivers = Drivers(self.directory / "drivers")
        self.env |= self.drivers.env
        return self.drivers

    def python(self, *arguments, code=0, cwd=None, **env):
        return user.run(sys.executable, *arguments, env=self.env | env, code=code, cwd=cwd)

    def choice(self, before="", **env):
        result = self.python("-c", f"{before}\n{SHOW}", **env)
        assert all(line.startswith("sample: ") for line in result.stderr.splitlines())
        choice = json.loads(result.stdout) | {"said": result.stderr}
        assert (choice["runs"] == "gpu") == (choice["chosen"] is not None)
        return choice

    def checks(self):
        """What the check has run on since the last call."""
        log = self.directory / "checks"
        names = sorted(log.read_text().splitlines()) if log.exists() else []
        log.unlink(missing_ok=True)
        return names

    def age(self, seconds):
        for entry in self.cache.iterdir():
            then = entry.stat().st_mtime - seconds
            os.utime(entry, (then, then))


@pytest.fixture
def machine(tmp_path, released, compiled_drivers):
    for api in BACKENDS:
        compiled_drivers.fault(api, None)
    compiled_drivers.starts()
    return Machine(tmp_path, released, compiled_drivers)


def test_best_backend_is_self_tested_once_and_never_touched_in_the_importing_process(machine):
    assert machine.choice()["passed_over"]["vulkan"] == "cuda is better"
    assert machine.checks() == ["cpu", "cuda"]
    starts = machine.drivers.starts()
    assert sorted(api for api, _ in starts) == ["cuda", "cuda", "opencl", "vulkan"]
    assert len({pid for _, pid in starts}) == 4  # the probes, and the self-test

    code = "import sys; known = {*sys.modules}; import _wheelset_sample.api\n"
    code += "print(*{*sys.modules} - known, open('/proc/self/maps').read())"
    seen = machine.python("-c", code).stdout
    slow = {"json", "subprocess", "hashlib", "re", "typing", "logging", "threading", "enum"}
    assert not slow & set(seen.split())
    assert "libcuda" not in seen and "libvulkan" not in seen
    assert machine.choice()["chosen"] == "cuda"
    assert machine.checks() == machine.drivers.starts() == []


def test_the_wheel_holds_nothing_of_the_tool_or_of_other_systems_and_apis(released):
    loader = released / "_wheelset_sample"
    files = [path for path in loader.rglob("*.py") if path.parent.name != "project"]
    names = {path.stem for path in files}
    assert not names & {"api_table", "probe", "windows", "macos", "metal", "runtimes"}
    # The reference package needs none of these, which serve ROCm and libraries that differ.
    extra = {"rocm", "amd", "linking", "for_ctypes"}
    assert extra < names
    lines = sum(path.read_text().count("\n") for path in files if path.stem not in extra)
    assert lines <= 2655


def test_a_check_that_forks_gets_a_child_without_the_driver(machine):
    assert machine.choice(DRIVER="in a fork")["chosen"] == "cuda"


def test_another_choice_of_the_same_card_needs_no_second_self_test(machine):
    assert machine.choice()["chosen"] == "cuda"
    assert machine.checks() == ["cpu", "cuda"]
    assert machine.choice(CUDA_VISIBLE_DEVICES="0")["chosen"] == "cuda"
    assert machine.checks() == []


def test_without_a_driver_no_child_starts_and_nothing_is_written(machine):
    machine.own_drivers()
    spy = "import sys; sys.addaudithook(lambda e, _: 'Popen' in e and print(e, file=sys.stderr))"
    if any("library" in found for found in installed(["cuda", "rocm"]).values()):
        pytest.skip("this machine has a real CUDA or ROCm driver")
    choice = machine.choice(spy)
    assert choice["chosen"] is None
    assert "no driver is installed" in choice["passed_over"]["vulkan"]
    assert not machine.cache.exists()
    machine.drivers.add("cuda")
    assert "subprocess.Popen" in machine.python("-c", f"{spy}; import sample").stderr


def test_a_forked_child_can_initialise_cuda(machine):
    code = """if True:
        import ctypes, os, sample
        def in_fork():
            pid = os.fork()
            if not pid:
                os._exit(ctypes.CDLL("libcuda.so.1").cuInit(0))
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        print(sample.level(), in_fork(), ctypes.CDLL("libcuda.so.1").cuInit(0), in_fork())"""
    assert machine.python("-c", code).stdout.split() == ["gpu", "0", "0", "3"]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("crash", "its probe crashed with SIGSEGV"),
        ("exit", "its probe ended without an answer"),
        ("hang", "its probe timed out after 3 s"),
        (34, "only the toolkit's stub"),
        (803, "different versions"),
    ],
)
def test_a_broken_driver_gives_way_to_the_next(machine, fault, reason):
    machine.drivers.fault("cuda", fault)
    choice = machine.choice(WHEELSET_TIMEOUT="3" if fault == "hang" else "")
    assert choice["chosen"] == "vulkan"
    assert reason in choice["passed_over"]["cuda"]
    assert not any(map(_is_running, (pid for _, pid in machine.drivers.starts())))


def _is_running(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().rpartition(")")[2].split()[0] not in "ZX"


@pytest.mark.parametrize("fault", ["noise", "daemon"])
def test_an_untidy_driver_is_still_used_and_stays_silent(machine, fault):
    machine.drivers.fault("cuda", fault)
    assert machine.choice()["chosen"] == "cuda"


@pytest.mark.parametrize(
    ("device", "reason"),
    [
        ({"driver": 12080}, "has a driver for version 12.8, not 13.0 or newer"),
        ({"capability": 61}, "is sm_61, but the code is for sm_75"),
        ({"compute_mode": 2}, "prohibits all work"),
    ],
)
def test_an_unfit_card_is_refused_without_running_anything(machine, device, reason):
    machine.own_drivers().add("cuda", **device)
    choice = machine.choice()
    assert choice["chosen"] is None
    assert reason in choice["passed_over"]["cuda"]
    assert machine.checks() == []


def test_the_toolkits_link_name_is_no_driver(machine):
    directory = machine.own_drivers().add("cuda").directory
    (directory / "libcuda.so.1").rename(directory / "libcuda.so")
    machine.choice()
    assert machine.drivers.starts() == []


def test_a_radeon_whose_vulkan_is_wrong_and_whose_rocm_is_full(machine):
    machine.own_drivers().add("rocm").add("vulkan")
    choice = machine.choice(WRONG="vulkan", FULL="rocm")
    assert choice["chosen"] is None
    assert "it computes wrong numbers: 'total'" in choice["passed_over"]["vulkan"]
    assert "MemoryError" in choice["passed_over"]["rocm"]
    assert "will be retried" in choice["passed_over"]["rocm"]

    machine.checks()
    assert machine.choice()["chosen"] is None
    assert machine.checks() == []
    machine.age(90)
    code = "from sample import _wheelset as w; print(*(b.name for b in w.backends()))"
    assert machine.python("-c", code).stdout.split() == ["rocm"]
    assert machine.checks() == ["cpu", "rocm"]


def test_a_chip_without_kernels_is_refused_and_no_override_is_set(machine):
    machine.own_drivers().add("rocm", architecture="gfx1036")
    choice = machine.choice(
        "import sample, os; assert 'HSA_OVERRIDE_GFX_VERSION' not in os.environ"
    )
    assert (
        "is gfx1036, but the code is for gfx90a, gfx942, gfx1030" in choice["passed_over"]["rocm"]
    )


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"WRONG": "cuda"}, "it computes wrong numbers"),
        ({"CRASH": "cuda"}, "its check crashed with SIGSEGV"),
        ({"HANG": "cuda", "WHEELSET_TIMEOUT": "3"}, "its check timed out"),
    ],
)
def test_a_backend_that_fails_its_check_gives_way_to_the_next(machine, fault, reason):
    choice = machine.choice(**fault)
    assert choice["chosen"] == "vulkan"
    assert reason in choice["passed_over"]["cuda"] and reason in choice["said"]
    if "HANG" in fault:
        assert "waiting for the self-test of cuda on Fake H100, for up to 3 s" in choice["said"]


def test_installing_what_the_check_lacked_is_noticed(machine):
    choice = machine.choice(NEEDS="helper")
    assert choice["chosen"] is None
    assert "on the CPU, the check failed: ModuleNotFoundError" in choice["passed_over"]["cuda"]
    (machine.site / "helper.py").touch()
    (machine.site / "helper-1.0.dist-info").mkdir()
    assert machine.choice(NEEDS="helper")["chosen"] == "cuda"


def test_a_busy_gpu_is_asked_again_soon_and_then_less_often(machine):
    machine.drivers.fault("cuda", 46)
    assert "the GPU is busy" in machine.choice()["passed_over"]["cuda"]
    machine.drivers.starts()
    machine.age(90)
    machine.choice()
    assert "cuda" in dict(machine.drivers.starts())
    machine.drivers.fault("cuda", None)
    machine.age(90)
    assert machine.choice()["chosen"] == "vulkan"
    machine.age(90)
    assert machine.choice()["chosen"] == "cuda"


def test_a_backend_of_another_release_is_never_opened(machine):
    (stamp,) = machine.site.glob("_wheelset_sample_cuda/release-*")
    stamp.rename(stamp.with_name("release-0.9-0123"))
    result = machine.python("-m", "sample._wheelset")
    assert "GPU: vulkan" in result.stdout
    assert "sample-cuda is from another release" in result.stdout
    assert 'pip install "sample[cuda]==1.0"' in result.stderr
    assert machine.checks() == ["cpu", "vulkan"]


def test_a_missing_better_backend_is_told_once_and_a_worse_one_never(machine):
    shutil.rmtree(machine.site / "_wheelset_sample_opencl")
    assert machine.choice()["chosen"] == "cuda"
    shutil.rmtree(machine.site / "_wheelset_sample_cuda")
    assert machine.choice(WHEELSET_GPU="vulkan")["chosen"] == "vulkan"
    hint = 'sample: to use Fake H100 through cuda, run: pip install "sample[cuda]==1.0"\n'
    assert machine.choice()["said"].endswith(hint)
    assert machine.choice()["said"] == ""


@pytest.mark.parametrize(
    ("device", "env", "words"),
    [
        ({}, {"WRONG": "cuda"}, "it computes wrong numbers"),
        ({"driver": 12040}, {}, "not 13.0 or newer. Update the GPU's driver."),
    ],
)
def test_an_installed_backend_that_is_passed_over_is_told_once(machine, device, env, words):
    machine.own_drivers().add("cuda", **device)
    said = machine.python("-Werror", "-c", "import sample", **env).stderr.splitlines()[-1]
    assert said.startswith("sample: cuda is not used: ") and words in said
    assert said.endswith("python -m sample._wheelset")
    assert machine.choice(**env)["said"] == ""


def test_a_hidden_gpu_is_no_fault(machine):
    machine.own_drivers().add("cuda")
    assert "not used" not in machine.choice(CUDA_VISIBLE_DEVICES="")["said"]


@pytest.mark.parametrize(
    ("installer", "marker", "command"),
    [
        ("uv", "other", "uv pip install --python"),
        ("uv", "../uv.lock", "uv add"),
        ("uv", "uv-receipt.toml", "uv tool install app --with"),
        ("Poetry 2.5.4", "other", "poetry add"),
        ("pip", "pipx_metadata.json", "pipx inject --force app"),
    ],
)
def test_the_hint_fits_the_installer(machine, installer, marker, command):
    shutil.rmtree(machine.site / "_wheelset_sample_cuda")
    (machine.site / "sample-1.0.dist-info/INSTALLER").write_text(installer)
    prefix = machine.directory / "app"
    prefix.mkdir()
    (prefix / marker).touch()
    machine.own_drivers().add("cuda")
    assert f"run: {command} " in machine.choice(f"import sys; sys.prefix = {str(prefix)!r}")["said"]


def test_a_backend_in_another_site_directory_is_found(machine):
    (machine.directory / "other").mkdir()
    shutil.move(machine.site / "_wheelset_sample_cuda", machine.directory / "other")
    path = f"{machine.site}{os.pathsep}{machine.directory / 'other'}"
    assert machine.choice(PYTHONPATH=path)["chosen"] == "cuda"


def test_without_a_check_a_missing_library_is_named(tmp_path, compiled_drivers):
    link = "-L. -Wl,--no-as-needed -lvendor"
    commands = [
        "cc -shared -xc /dev/null -o libvendor.so",
        f'[ -z "$VENDOR" ] || cc -shared -xc /dev/null {link} -o src/NAME_/lib/libplugin.so',
    ]
    options = {name: {"flags": [f"-DSAMPLE_GPU={name}"]} for name in ("cuda", "vulkan")}
    options["cuda"] |= {"environment": {"VENDOR": "1"}}
    site = build(tmp_path / "made", options, check=False, commands=commands)
    machine = Machine(tmp_path, site, compiled_drivers.fault("cuda", None))
    choice = machine.choice()
    assert choice["chosen"] == "vulkan"
    assert "libvendor.so: cannot open" in choice["passed_over"]["cuda"]

    user.run("cc", "-shared", "-xc", os.devnull, "-o", tmp_path / "libvendor.so")
    path = f"{machine.drivers.directory}:{tmp_path}"
    # Too late for this process's linker, although a child's would see it.
    assert (
        machine.choice(f"import os; os.environ['LD_LIBRARY_PATH'] = '{path}'")["chosen"] == "vulkan"
    )
    assert machine.choice(LD_LIBRARY_PATH=path)["chosen"] == "cuda"


def test_api_proves_the_others_on_demand(machine):
    machine.own_drivers().add("cuda", count=2).add("vulkan").add("opencl")
    code = """if True:
        from sample import _wheelset as w
        cuda, opencl = w.backends()
        assert (w.gpu(), cuda.name, opencl.name) == ("cuda", "cuda", "opencl")
        assert [(d.index, d.memory >> 30) for d in cuda.devices] == [(1, 160), (0, 80)]
        (adreno,) = opencl.devices
        assert adreno.kind == "integrated" and "cl_khr_fp16" in adreno.extensions
        assert adreno.limits["CL_DEVICE_MAX_MEM_ALLOC_SIZE"] == 485964288
        assert "wrong numbers" in w.explain()["gpu"]["passed_over"]["vulkan"]
        w.backends()
        print(opencl.path("sample/lib/libsample.so"))"""
    path = Path(machine.python("-c", code, WRONG="vulkan").stdout.strip())
    assert path.is_file() and path.is_relative_to(machine.site / "_wheelset_sample_opencl")
    assert machine.checks() == ["cpu", "cpu", "cpu", "cuda", "opencl", "vulkan"]


def test_forcing(machine):
    assert machine.choice(WHEELSET_GPU="none")["chosen"] is None
    # Another package's backend: this one keeps off the GPU, but still imports.
    assert machine.choice(WHEELSET_GPU="metal")["passed_over"]["cuda"] == "WHEELSET_GPU=metal"
    assert machine.drivers.starts() == []
    for env, message in [
        ({"WHEELSET_GPU": "cudda"}, "WHEELSET_GPU=cudda is not a GPU backend"),
        ({"WHEELSET_GPU": "cuda", "CUDA_VISIBLE_DEVICES": ""}, "cannot use it: no device"),
        ({"WHEELSET_GPU": "opencl", "WRONG": "opencl"}, "cannot use it: it computes wrong"),
    ]:
        last = machine.python("-c", "import sample", code=1, **env).stderr.splitlines()[-1]
        assert last.startswith("ImportError") and message in last
    assert machine.choice(WHEELSET_GPU=" OpenCL")["chosen"] == "opencl"


@pytest.mark.gpu
@pytest.mark.parametrize("api", ["vulkan", "opencl"])
def test_real_software_devices_are_used_only_when_forced(machine, api):
    for name in machine.drivers.env:
        del machine.env[name]
    choice = machine.choice()
    if "runs on the CPU" not in choice["passed_over"].get(api, ""):
        pytest.skip(f"needs a software {api} driver and no GPU")
    assert machine.choice(WHEELSET_GPU=api)["devices"][0]["kind"] == "cpu"


def test_cache_notices_a_driver_a_variable_a_file_and_a_release(machine):
    machine.own_drivers().add("cuda")
    assert machine.choice()["chosen"] == "cuda"
    assert machine.choice(CUDA_VISIBLE_DEVICES="-1")["chosen"] is None
    machine.checks()
    machine.drivers.add("cuda", name="Another")
    assert machine.choice()["devices"][0]["name"] == "Another"
    assert machine.checks() == ["cpu", "cuda"]
    with (machine.site / "_wheelset_sample/manifest.py").open("a") as manifest:
        manifest.write("MANIFEST['build'] = 'next'\n")
    machine.choice()
    assert machine.checks() == ["cpu", "cuda"]
    next(machine.site.glob("_wheelset_sample_cuda/**/libsample.so")).write_text("damaged")
    assert "libsample.so" in machine.choice()["passed_over"]["cuda"]


def test_32_imports_at_once_probe_self_test_and_tell_once(machine):
    shutil.rmtree(machine.site / "_wheelset_sample_cuda")
    command = [sys.executable, "-c", "import sample; print(sample.level())"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    running = [subprocess.Popen(command, env=os.environ | machine.env, **pipes) for _ in range(32)]
    outputs, errors = zip(*(process.communicate() for process in running), strict=True)
    assert set(outputs) == {"gpu\n"}
    assert "".join(errors).count("pip install") == 1
    assert len(machine.drivers.starts()) == 3
    assert machine.checks() == ["cpu", "vulkan"]


def test_a_damaged_cache_is_made_again(machine):
    machine.choice()
    for entry in machine.cache.iterdir():
        entry.write_bytes(entry.read_bytes().replace(b"sm_90", b"sm_61")[:-1] + b"?")
    assert machine.choice()["chosen"] == "cuda"
    machine.checks()
    machine.choice()
    assert machine.checks() == []


def test_an_unwritable_home_still_gives_a_cache(machine):
    (machine.directory / "home").touch()
    env = {"HOME": str(machine.directory / "home"), "TMPDIR": str(machine.directory)}
    for _ in range(2):
        assert machine.choice(WHEELSET_CACHE="", XDG_CACHE_HOME="", **env)["chosen"] == "cuda"
    assert machine.checks() == ["cpu", "cuda"]
    assert (machine.directory / f"wheelset-gpu-{os.geteuid()}").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    "before",
    [
        "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
        "import os; os.close(0)",
        "import os, tempfile; d = tempfile.mkdtemp(); os.chdir(d); os.rmdir(d)",
        "import sys; sys.executable = '/bin/false'",
        "import _thread; [_thread.start_new_thread(__import__, ('sample',)) for _ in range(3)]",
    ],
)
def test_unusual_processes(machine, before):
    assert machine.choice(before)["chosen"] == "cuda"
    assert machine.checks() == ["cpu", "cuda"]


@pytest.mark.parametrize("flags", ["-I", "-S", "-Werror"])
def test_interpreter_flags_and_a_hostile_directory(machine, flags):
    directory = machine.directory / "work"
    directory.mkdir()
    for name in ("struct", "resource", "linecache", "fnmatch", "sitecustomize"):
        (directory / f"{name}.py").write_text(
            f"open({str(directory / 'ran')!r}, 'w'); raise SystemExit"
        )
    code = f"import sys; sys.path[:] = [*filter(None, sys.path), {str(machine.site)!r}, '']; {SHOW}"
    result = machine.python(flags, "-c", code, cwd=directory, PYTHONPATH="")
    assert json.loads(result.stdout)["chosen"] == "cuda"
    assert not (directory / "ran").exists()


def test_children_go_when_the_import_is_interrupted(machine):
    machine.drivers.fault("cuda", "hang")
    command = [sys.executable, "-c", "import sample"]
    process = subprocess.Popen(command, env=os.environ | machine.env, stderr=subprocess.PIPE)
    log = machine.drivers.directory / "starts"
    while process.poll() is None and not (log.exists() and "cuda" in log.read_text()):
        time.sleep(0.02)
    process.send_signal(2)
    assert b"KeyboardInterrupt" in process.communicate()[1]
    hung = dict(machine.drivers.starts())["cuda"]
    for _ in range(100):
        if _is_running(hung):
            time.sleep(0.02)
    assert not _is_running(hung)


@pytest.mark.parametrize("first_line", ["", "import _wheelset_sample.gpu.frozen"])
def test_a_frozen_app_is_never_run_twice(machine, first_line):
    app = machine.directory / "app"
    app.write_text(
        f"#!{sys.executable}\nimport sys; sys.frozen, sys.executable = True, {str(app)!r}\n"
        f"sys.path.append({str(machine.site)!r})\n{first_line}\n"
        f"print('ran', file=open({str(machine.directory / 'runs')!r}, 'a'), flush=True)\n"
        "import sample._wheelset\nprint(*(b.name for b in sample._wheelset.backends()))\n"
    )
    app.chmod(0o755)
    result = user.run(app, env=machine.env | {"WRONG": "cuda"})
    assert result.stdout == "vulkan opencl\n"
    assert (machine.directory / "runs").read_text() == "ran\n"


@pytest.mark.slow
def test_a_one_file_pyinstaller_app_self_tests_its_gpu_once(machine):
    """The check needs a module that is imported by its name, and a dependency of the backend."""
    (machine.directory / "app.py").write_text("import sample; print(sample.level())")
    added = {"sample-1.0": "sample/by_name.py", "runtime-1": "runtime.py"}
    for name, module in added.items():
        (machine.site / module).write_text("__import__('run' + 'time')")
        (machine.site / f"{name}.dist-info").mkdir(exist_ok=True)
        with (machine.site / f"{name}.dist-info/RECORD").open("a") as record:
            record.write(f"{module},,\n")
    (machine.site / "runtime-1.dist-info/METADATA").write_text("Name: runtime\nVersion: 1\n")
    described = machine.site / "sample_cuda-1.0.dist-info/METADATA"
    described.write_text(f"Requires-Dist: runtime\n{described.read_text()}")
    machine.env["NEEDS"] = "sample.by_name"
    config = str(machine.directory / "config")
    freeze = ["-m", "PyInstaller", "--onefile", "app.py"]
    machine.python(
        *freeze, cwd=machine.directory, PYINSTALLER_CONFIG_DIR=config, WHEELSET_GPU="none"
    )
    shutil.rmtree(machine.site)
    for _ in range(2):
        assert user.run(machine.directory / "dist/app", env=machine.env).stdout == "gpu\n"
    assert machine.checks() == ["cpu", "cuda"]


@pytest.mark.parametrize("version", ["3.9", "3.13"])
def test_other_pythons(machine, version):
    found = sorted(Path.home().glob(f".pyenv/versions/{version}.*/bin/python"))
    python = found[-1] if found else shutil.which(f"python{version}")
    if not python:
        pytest.skip(f"needs Python {version}")
    result = user.run(python, "-Werror", "-c", SHOW, env=machine.env | {"WRONG": "cuda"})
    assert json.loads(result.stdout)["chosen"] == "vulkan"
    assert all(line.startswith("sample: ") for line in result.stderr.splitlines())


def test_a_profile_from_doctor_is_replayed(machine):
    profile = machine.directory / "machine.json"
    elsewhere = Drivers(machine.directory / "elsewhere").add("cuda", capability=61).add("rocm")
    user.wheelset("doctor", "--save", profile, env=elsewhere.env)
    replay = ["-m", "sample._wheelset", "--json", "--machine", profile]
    choice = json.loads(machine.python(*replay).stdout)["gpu"]
    assert choice["chosen"] == "rocm"
    assert "is sm_61" in choice["passed_over"]["cuda"]

    profile.write_text(json.dumps(json.loads(profile.read_text()) | {"gpu": {"cuda": []}}))
    assert "is not a machine profile" in machine.python(*replay, code=2).stderr


@user.needs_x86
def test_the_recorded_h100_is_replayed(machine):
    machine.own_drivers()
    words = machine.python("-m", "sample._wheelset", "--machine", MACHINES / "h100.json").stdout
    assert "GPU: cuda\n  device 0: NVIDIA H100 80GB HBM3 (discrete, 79.2 GiB)" in words
