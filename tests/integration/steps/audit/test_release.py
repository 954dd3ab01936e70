"""Planted faults that the audit must stop a release for."""

import re
import shutil
import zipfile

import pytest

from support import projects, user
from support.user import needs_linux, needs_qemu, needs_x86, release, wheelset
from wheelset.formats import wheels
from wheelset.formats.results.audit import Audited
from wheelset.pipeline.release import prepare
from wheelset.steps.audit import standalone
from wheelset.system.errors import UsageError

pytestmark = [pytest.mark.compiler, needs_linux, needs_x86]

CONFIG = 'cpu = ["x86-64-v2-avx"]\ntargets = ["native"]\n'
INITIALISER = '__attribute__((constructor)) static void early(void) { __asm__("vzeroupper"); }'
SHIFT = "int shift(int x, int n) { return x << n; }"


def stopped(project):
    result = release(project, code=1)
    assert re.search("audit-linux-x86_64 failed|inspect-linux-x86_64-", result.stderr)
    assert not list(project.glob("dist/*.whl"))
    return result.stderr


def audited(project, code=0):
    user.merge(project)
    release(project, "--step=audit-linux-x86_64", code=code)
    return prepare(project).results.result("audit-linux-x86_64", Audited).wheels


def test_fma3_in_the_avx_variant(tmp_path):
    plant = '#ifdef __AVX__\n__asm__("vfmadd213ss %xmm0, %xmm0, %xmm15");\n#endif'
    message = stopped(projects.make(tmp_path, config=CONFIG, plant=plant))
    assert "[x86-64-v2-avx]: `vfmadd213ss xmm15, xmm0, xmm0` in total" in message
    assert "x86-64-v2-avx+fma can take its place" in message and "baseline =" not in message
    assert "needs fma, which x86-64-v2-avx lacks" in message


def test_march_native_that_passes_the_wrapper_by_is_traced_to_its_line(tmp_path):
    if "__AVX__" not in user.run("cc", "-march=native", "-dM", "-E", "-xc", "/dev/null").stdout:
        pytest.skip("needs a CPU with AVX")
    files = {"Makefile": "all:\n\t$(CC) -O2 -march=native -shared kernel.c -o src/NAME_/fast.so"}
    commands = ["tail -n1 Makefile | sed 's,$(CC),/usr/bin/cc,' | sh"]
    message = stopped(projects.make(tmp_path, config=CONFIG, commands=commands, files=files))
    assert "sample/fast.so" in message
    assert "Makefile:2 sets -march=native" in message


def test_avx_in_a_static_initialiser(tmp_path):
    commands = ["COMPILE -shared early.c -o src/NAME_/lib/libearly.so"]
    project = projects.make(
        tmp_path, config=CONFIG, commands=commands, files={"early.c": INITIALISER}
    )
    assert "sample/lib/libearly.so: `vzeroupper` in early needs avx" in stopped(project)


HEAP = """#include <stdlib.h>
static int *volatile has;
__attribute__((constructor)) static void ask(void) {
    __builtin_cpu_init();
    *(has = malloc(sizeof(int))) = __builtin_cpu_supports("avx2");
}
void work(void) { if (*has) __asm__ volatile("vpaddd %ymm1, %ymm1, %ymm1"); }
"""


@needs_qemu
def test_undecided_stops_a_release_and_says_what_weaker_cpus_showed(tmp_path):
    config = 'cpu = ["x86-64-v2-avx"]\ntargets = ["native", "qemu:Opteron_G4"]\n'
    commands = ["COMPILE -shared heap.c -o src/NAME_/libh.so"]
    files = {"heap.c": f"#ifdef __AVX__\n{HEAP}#endif\n"}
    project = projects.make(tmp_path, config=config, commands=commands, files=files)
    printed = release(project, code=1).stderr
    assert "undecided: cannot tell whether a CPU test comes first" in printed
    assert "verify passed on qemu:Opteron_G4, whose level lacks what sample/libh.so uses" in printed
    assert "[[tool.wheelset.exempt]]" in printed
    assert not list(project.glob("dist/*.whl"))


def vendoring(directory, config):
    """A project that links to a prebuilt library, which the repair copies into the wheel."""
    outside = directory / "outside"
    outside.mkdir()
    (outside / "shift.c").write_text(SHIFT)
    user.run("cc", "-O2", "-mbmi2", "-shared", "shift.c", "-o", "libshift.so", cwd=outside)
    link = f"-L{outside} -Wl,--no-as-needed -lshift -Wl,-rpath,{outside}"
    commands = [f"COMPILE -shared kernel.c {link} -o src/NAME_/lib/libuser.so"]
    return projects.make(directory / "project", config=config, commands=commands)


def test_bmi2_in_a_vendored_library(tmp_path):
    message = stopped(vendoring(tmp_path, CONFIG))
    assert "sample.libs/libshift-" in message
    assert "in shift needs bmi2" in message
    assert "no flag of this project reached it" in message


def test_an_exemption_passes_with_its_reason(tmp_path):
    exempt = 'exempt = [{ file = "libshift*", symbols = ["shift"], reason = "asks CPUID" }]'
    (audit,) = audited(vendoring(tmp_path, CONFIG + exempt))
    assert [(f.feature, f.exempt) for f in audit.findings] == [("bmi2", "asks CPUID")]
    assert (audit.needs, audit.variant_needs) == (
        {"x86_64": "x86-64"},
        {"x86-64-v2-avx": "x86-64-v2-avx"},
    )


@pytest.fixture(scope="module")
def merged(tmp_path_factory):
    project = projects.make(tmp_path_factory.mktemp("project"), "linked", config=CONFIG)
    return user.core_wheel(user.merge(project))


def test_a_released_wheel_is_judged_variant_by_variant(merged):
    assert "variant x86-64-v2-avx needs x86-64-v2-avx" in wheelset("audit", merged).stdout


def test_contents_that_differ_from_the_manifest(merged, tmp_path):
    files = wheels.unpack(merged, tmp_path / "files")
    stored = next(name for name in files if name.endswith(".x86-64-v2-avx"))
    moved = "_wheelset_sample/variants/stray/_core.abi3.so"
    files[moved] = files.pop(stored)
    wheels.pack(changed := tmp_path / merged.name, files)
    with zipfile.ZipFile(changed, "a") as archive:
        archive.writestr("sample/added.py", "")
    found = {(f.file, f.message) for f in standalone.audit(changed).findings}
    assert found >= {
        (stored, "is in the manifest, but not in the wheel"),
        (moved, "belongs to no variant in the manifest"),
        ("sample/added.py", "is not in RECORD"),
    }


def test_contents_that_differ_from_the_plan(merged):
    from wheelset.formats import manifest
    from wheelset.formats.results.build import Merged
    from wheelset.planning import plan, project
    from wheelset.steps.audit import contents

    root = next(parent for parent in merged.parents if (parent / "pyproject.toml").exists())
    (family,) = prepare(root).results.result("merge-linux-x86_64", Merged).families
    config = root / "pyproject.toml"
    config.write_text(config.read_text().replace('["x86-64-v2-avx"]', '["x86-64-v3"]'))
    (platform,) = plan.make(project.load(root), "linux-x86_64").platforms.values()
    with zipfile.ZipFile(merged) as archive:
        found = {f.message for f in contents.planned(platform, family, manifest.read(archive), {})}
    assert found >= {
        "lacks the planned variant x86-64-v3",
        "has the variant x86-64-v2-avx, which is not in the plan",
        "is missing, or is not the file built for x86-64-v2-avx",
    }


def gpu_project(directory, backend, options, commands, files):
    config = f"""cpu = ["x86-64"]\ngpu = ["{backend}"]\n[tool.wheelset.backends.{backend}]
environment = {{ GPU = "1" }}\n{options}"""
    commands = [f'test -z "$GPU" || {command}' for command in commands]
    return projects.make(directory, config=config, commands=commands, files=files)


def shader(kind):
    return f"""#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
layout(binding = 0) buffer Data {{ float x[]; }};
void main() {{ x[0] = float({kind}(x[1]) * {kind}(x[2])); }}
"""


@pytest.mark.skipif(not shutil.which("glslc"), reason="needs glslc")
def test_spirv_is_held_against_the_requirements_and_tiers(tmp_path):
    kinds = {"declared": "int16_t", "undeclared": "double", "tier": "int8_t", "inner": "float16_t"}
    files = {f"{name}.comp": shader(kind) for name, kind in kinds.items()}
    files["embed.c"] = 'const unsigned shader[] =\n#include "inner.h"\n;'
    commands = [f"glslc {name}.comp -o src/NAME_/{name}.spv" for name in list(kinds)[:3]]
    commands += ["glslc -mfmt=c inner.comp -o inner.h", "cc -shared embed.c -o src/NAME_/libe.so"]
    options = 'requires.features = ["shaderInt16"]\ntiers = { dot = "tier.spv", coop = "coop*" }'
    core, backend = audited(gpu_project(tmp_path, "vulkan", options, commands, files), code=1)
    assert not core.findings
    found = {f.file.split("/")[-1]: (f.message.split()[1], not f.exempt) for f in backend.findings}
    assert found == {
        "undeclared.spv": ("shaderFloat64,", True),
        "tier.spv": ("shaderInt8,", False),
        "libe.so": ("shaderFloat16,", False),
    }
    assert backend.missing_tiers == {"vulkan": ["coop"]}

    (wheel,) = tmp_path.glob(f".nox/**/steps/merge-*/{backend.wheel}")
    assert standalone.audit(wheel).gpu_code == backend.gpu_code
    with pytest.raises(UsageError, match="put the core wheel"):
        standalone.audit(tmp_path / shutil.copy(wheel, tmp_path))


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_cuda_code_is_held_against_the_requirements(tmp_path):
    codes = "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90a,code=compute_90a"
    commands = [
        f"nvcc -shared -Xcompiler -fPIC -Xfatbin -compress-all {codes} k.cu -o src/NAME_/libk.so",
        "nvcc -cubin -arch sm_90a k.cu -o src/NAME_/k.cubin",
        "nvcc -ptx -arch sm_89 k.cu -o src/NAME_/k.ptx",
    ]
    options = 'requires.driver = "11.0"\nrequires.toolkit = "11.0"\n'
    options += 'requires.architectures = ["sm_86", "sm_90", "compute_90"]'
    files = {"k.cu": "__global__ void k(float *x) { *x = 1; }"}
    _, backend = audited(gpu_project(tmp_path, "cuda", options, commands, files), code=1)
    assert backend.gpu_code == {"cuda": ["compute_89", "compute_90a", "sm_80", "sm_90a"]}
    library, ptx, driver = backend.failures
    assert "libk.so [cuda]: has no code for sm_90, compute_90, which" in library
    assert "set `requires.toolkit" in ptx
    assert "`requires.driver` is 11.0" in driver


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_each_fat_binary_must_have_every_architecture(tmp_path):
    old, new = (f"-gencode arch=compute_{n},code=sm_{n}" for n in (75, 90))
    files = {
        f"{k}.cu": f'extern "C" __global__ void {k}(float *x) {{ *x = 1; }}'
        for k in ("twice", "halve")
    }
    commands = [  # CUDACXX is the real nvcc, which keeps the architectures that it is given
        f"nvcc -c -Xcompiler -fPIC {old} {new} twice.cu",
        f'"$CUDACXX" -c -Xcompiler -fPIC {new} halve.cu',
        "nvcc -shared --no-device-link twice.o halve.o -o src/NAME_/libk.so",
    ]
    options = 'requires = { driver = "13.0", architectures = ["sm_75", "sm_90"] }'
    _, backend = audited(gpu_project(tmp_path, "cuda", options, commands, files), code=1)
    (failure,) = backend.failures
    assert "1 of its 2 fat binaries: one, with the kernel halve, has no code for sm_75" in failure


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("hipcc"), reason="needs hipcc")
def test_gfx_code_is_held_against_the_requirements(tmp_path):
    hipcc = "HIP_PLATFORM=amd env -u CFLAGS -u CXXFLAGS hipcc --genco --offload-arch=gfx1030"
    options = 'requires.architectures = ["gfx1030", "gfx906"]'
    files = {"k.hip": "#include <hip/hip_runtime.h>\n__global__ void k(float *x) { *x = 1; }"}
    project = gpu_project(tmp_path, "rocm", options, [f"{hipcc} k.hip -o src/NAME_/k.co"], files)
    _, backend = audited(project, code=1)
    assert backend.gpu_code == {"rocm": ["gfx1030"]}
    assert "has no code for gfx906" in backend.failures[0]
