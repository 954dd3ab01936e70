"""Releases of projects that hard-code instruction set flags, or run what they build."""

import platform
import re
import zipfile

import pytest

from support import containers, projects, releases, user
from support.releases import BUILDERS, MODULE
from support.user import needs_linux, needs_qemu, needs_x86, release, run
from wheelset.planning import catalogue

pytestmark = [pytest.mark.compiler, pytest.mark.emulator, needs_linux, needs_x86, needs_qemu]

CONFIG = 'cpu = ["x86-64-v3"]\ntargets = ["qemu:core2duo", "qemu:Haswell"]\nsdist = false\n'
LEVEL = "import sample; print(sample.level())"
DISPATCH = """\
#include <cpuid.h>
double fast(int), slow(int);
double total(int width) { return __builtin_cpu_supports ("avx2") ? fast(width) : slow(width); }
"""
FAST = """\
#ifdef __AVX2__
double fast(int width) { __asm__("vpbroadcastb %xmm15, %ymm15"); return width; }
#else
double fast(int width) { return 0; }
#endif
"""
# The check does not call this.
AES_HASH = """
#ifdef __AES__
if (width < 0) { __asm__("aesenc %xmm15, %xmm15"); return 1; }
#endif
"""


def released(directory, commands, config=CONFIG, files=None, **options):
    root = projects.make(directory, config=config, commands=commands, files=files, **options)
    return releases.released(root)


def on(cpu, directory, script=LEVEL, **options):
    return releases.python(releases.installed(directory), script, cpu, **options)


@pytest.mark.parametrize("builder", BUILDERS)
def test_native_gives_way_and_the_report_says_so(tmp_path, builder):
    commands = ["echo -march=native > flags", f"COMPILE @flags kernel.c {MODULE}"]
    record, _ = releases.released(
        projects.make(tmp_path, config=CONFIG, commands=commands), builder
    )
    assert on("core2duo", tmp_path).stdout == "x86-64\n"
    assert on("Haswell", tmp_path).stdout == "x86-64-v3\n"
    assert "the project sets -march=native, which was overridden" in record.notes


@pytest.mark.parametrize("builder", BUILDERS)
@pytest.mark.parametrize("key", ["baseline", "override-flags"])
def test_an_unguarded_flag_stops_the_first_build_with_two_lines_that_work(tmp_path, builder, key):
    commands = [f"COMPILE -maes kernel.c {MODULE}"]
    root = projects.make(tmp_path, config=CONFIG, commands=commands, plant=AES_HASH)
    message = releases.refusal(root, builder)
    assert re.findall(r"build-linux-x86_64-(\S+): done", message) == ["ordinary"]
    releases.follow(root, message, key)
    _, variants = releases.released(root, builder)
    script = "import sample; print(sample.total(-1))"
    if key == "baseline":
        assert list(variants) == ["x86-64+aes", "x86-64-v3+aes"]
        assert on("Haswell", root, script).stdout == "1.0\n"
        assert "lacks aes" in on("core2duo", root, script, code=1).stderr
    else:
        assert variants["x86-64"].overridden == ["-maes"]
        assert on("core2duo", root, script).stdout == "0.0\n"


@pytest.mark.parametrize(
    ("path", "globs", "is_shared"),
    [
        ("glue/bind.c", ["./glue/"], True),
        ("glue/bind.c", ["glue/*.c"], True),
        ("glue/bind.c", ["b*.c"], True),
        ("ext/nanobind/src/bind.c", [], True),
        ("glue/bind.c", ["*.cpp"], False),
    ],
)
def test_baseline_sources_compile_once(tmp_path, monkeypatch, path, globs, is_shared):
    monkeypatch.setenv("CCACHE_STATSLOG", str(log := tmp_path / "log"))
    bind = "int wide(void) {\n#ifdef __AVX2__\nreturn OWN;\n#endif\nreturn -OWN; }"
    commands = [f"COMPILE -c {path} -o bind.o", f"COMPILE bind.o kernel.c {MODULE}"]
    config = f"{CONFIG}flags = ['-DOWN=7']\nbaseline-sources = {globs}"
    plant = "int wide(void); if (width < 0) return wide();"
    script = "import sample; print(sample.level(), int(sample.total(-1)))"
    released(root := tmp_path / "p", commands, config, {path: bind}, plant=plant)
    assert on("Haswell", root, script).stdout == f"x86-64-v3 {-7 if is_shared else 7}\n"
    assert ("cache_hit" in log.read_text().rpartition(path)[2].partition("#")[0]) == is_shared


def test_baseline_sources_that_match_nothing_are_refused_before_any_build(tmp_path):
    root = projects.make(tmp_path, config=f'{CONFIG}baseline-sources = ["pyton/*"]')
    assert "'pyton/*' matches no source file" in release(root, code=2).stderr
    assert not (root / ".nox/wheelset/steps").exists()


def test_fast_maths_flushes_subnormal_numbers_as_the_ordinary_wheel_does(tmp_path):
    released(root := tmp_path / "p", [f"COMPILE -Ofast kernel.c {MODULE}"])
    script = "x = float('1e-310'); import sample; print(x * 2)"
    expected = releases.python(releases.ordinary(root), script).stdout
    assert on("Haswell", root, script).stdout == expected


def test_a_missing_build_tool_is_named(tmp_path):
    projects.make(tmp_path, commands=["echo ../here; autoreconf-0"])
    assert "The build needs autoreconf-0, which" in release(tmp_path, code=1).stderr


@pytest.mark.parametrize("builder", BUILDERS)
def test_a_file_that_is_dispatched_to_keeps_its_flags(tmp_path, builder):
    files = {"pick.c": DISPATCH, "fast.c": FAST, "slow.c": "double slow(int w) { return w; }"}
    commands = [
        "COMPILE -Dtotal=unused -c kernel.c",
        "COMPILE -mavx2 -c fast.c",
        f"COMPILE pick.c slow.c fast.o kernel.o {MODULE}",
    ]
    root = projects.make(tmp_path, config=CONFIG, commands=commands, files=files)
    _, variants = releases.released(root, builder)
    assert variants["x86-64"].kept_flags == {"-mavx2": ["fast.c"]}
    assert not variants["x86-64"].overridden


@containers.needed
def test_a_compiler_that_cibuildwheel_names_by_its_path_gets_the_level(tmp_path):
    config = f'{CONFIG}[tool.cibuildwheel]\nenvironment = {{ CC = "/usr/bin/gcc -DOWN" }}'
    plant = "#ifndef OWN\n#error\n#endif"
    releases.released(projects.make(tmp_path, config=config, plant=plant), "cibuildwheel")
    assert on("Haswell", tmp_path).stdout == "x86-64-v3\n"


def test_ggmls_own_flags_are_within_each_level():
    entries = catalogue.builtin()
    switched = set(entries.presets["ggml"].switches.values())

    def macros(*asked):
        return sorted(run("cc", *asked, "-dM", "-E", "-xc", "/dev/null").stdout.splitlines())

    for name in entries.levels_of(platform.machine()):
        level = entries.levels[name].flags["gnu"]
        own = [f"-m{each}" for each in entries.level_features(name) if each in switched]
        assert macros(*level, *own) == macros(*level)


NEEDS_SSE41 = """\
#include <smmintrin.h>
__m128i least(__m128i a, __m128i b) { return _mm_min_epi32(a, b); }
"""


def test_code_that_needs_more_than_the_baseline_is_told_the_remedy(tmp_path):
    commands = [f"COMPILE -march=native least.c kernel.c {MODULE}"]
    projects.make(tmp_path, config=CONFIG, commands=commands, files={"least.c": NEEDS_SSE41})
    error = release(tmp_path, code=1).stderr
    assert "took the place of the project's -march=native" in error
    assert "set `baseline`" in error


@pytest.mark.parametrize("style", ["extension", "top-level"])
def test_a_higher_baseline_refuses_older_cpus_clearly(tmp_path, style):
    commands = ["COMPILE -msse4.1 -shared least.c -o src/NAME_/lib/libleast.so"]
    config = f'{CONFIG}baseline = "v2"'
    record, variants = released(tmp_path, commands, config, {"least.c": NEEDS_SSE41}, style=style)
    assert list(variants) == ["x86-64-v2", "x86-64-v3"]
    cells = {cell.target: (cell.variant, cell.status) for cell in record.families[0].cells}
    assert cells["qemu:core2duo"] == ("refused", "passed")

    name = "sample" if style == "extension" else "_sample"
    error = on("core2duo", tmp_path, f"try: import {name}\nexcept ImportError as e: print(e)")
    assert error.stdout == (
        "sample needs a CPU of level x86-64-v2, but this one lacks sse4.1, sse4.2, popcnt\n"
    )
    assert on("Haswell", tmp_path, env={"WHEELSET_CPU": "x86-64"}).stdout == "x86-64-v2\n"
    user.wheelset("audit", user.core_wheel(tmp_path / "dist"))


def test_the_baseline_never_rises_by_itself(tmp_path):
    root = projects.make(tmp_path, config=CONFIG, plant='__asm__("pminsd %xmm15, %xmm15");')
    message = releases.refusal(root)
    assert "needs sse4.1, which x86-64 lacks" in message
    assert 'baseline = "x86-64-v2"' in message and "override-flags" not in message


# With this, the level runs on no machine, whether or not it has AMX.
RUNS_NOWHERE = '#ifdef __AMX_TILE__\n__asm__("ud2");\n#endif'


@pytest.mark.parametrize("builder", BUILDERS)
def test_stand_ins_run_in_a_build_only_when_the_config_says_so(tmp_path, builder):
    directory, variables = tmp_path, releases.variables(builder)
    generator = "double total(int); int main(void) { return total(0); }"
    commands = [
        "COMPILE -march=native -c generate.c kernel.c",
        "COMPILE generate.o kernel.o -o generate",
        "exec ./generate",
        "PYTHONPATH=src python -Bc 'import NAME_; print(NAME_.total(3))' > src/NAME_/stub.txt",
        "strip src/NAME_/_core.abi3.so",
    ]
    config = 'cpu = ["x86-64-v4-amx"]'
    options = {"commands": commands, "files": {"generate.c": generator}, "plant": RUNS_NOWHERE}
    project = projects.make(directory, config=config, **options)
    steps = [f"--step={name}" for name in steps_for("x86-64-v4-amx")]
    releases.follow(project, release(project, *steps, env=variables, code=1).stderr, "stand-ins")
    assert "overrode the project's -march=native" in release(project, *steps, env=variables).stderr
    merged = project / ".nox/wheelset/steps/merge-linux-x86_64"
    with zipfile.ZipFile(user.core_wheel(merged)) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("amx"))
        variant = archive.read(name)
        assert archive.read("sample/stub.txt") == b"2.5\n"
    assert b"x86-64-v4\0" in variant
    assert b".symtab" not in variant


def test_a_table_from_a_stand_in_is_never_compiled_into_a_level(tmp_path):
    generator = """#include <stdio.h>
    int main(void) {
    #ifdef __AVX2__
        puts("#define LANES 8");
    #else
        puts("#define LANES 4");
    #endif
    }"""
    commands = ["COMPILE gen.c -o gen", "./gen > t.h", f"COMPILE -include t.h kernel.c {MODULE}"]
    config = f'{CONFIG}stand-ins = ["x86-64-v3"]'
    root = projects.make(tmp_path, config=config, commands=commands, files={"gen.c": generator})
    assert "t.h was written after that and then compiled" in releases.refusal(root)


def test_a_baseline_that_an_overridden_flag_breaks_stops_the_next_build(tmp_path):
    files = {"crc.c": "#ifdef __SSE4_2__\nint crc(void) { return 1; }\n#endif"}
    commands = [f"COMPILE -march=native crc.c kernel.c {MODULE}"]
    options = {"config": CONFIG, "commands": commands, "files": files}
    message = releases.refusal(projects.make(tmp_path, plant="int crc(void); crc();", **options))
    assert "took the place of the project's -march=native" in message
    assert "x86-64-v3" not in message


@pytest.mark.parametrize(
    ("compiler", "cause"),
    [
        ("cc -fPIC", "the build compiles without optimisation"),
        ("/usr/bin/cc -O2 -fPIC", "the build ran no C, C++, Fortran or Rust compiler from PATH"),
        ("COMPILE", "the compiler found no use for the newer instructions"),
    ],
)
def test_a_dropped_level_has_its_true_cause(tmp_path, compiler, cause):
    project = projects.make(
        tmp_path, "ctypes", files={"kernel.c": "void level() {} void total() {}"}
    )
    config = project / "pyproject.toml"
    config.write_text(config.read_text().replace("COMPILE", compiler))
    steps = [f"--step={name}" for name in steps_for("x86-64-v3")]
    assert f"its code is the same as x86-64's: {cause}" in release(project, *steps).stderr


def steps_for(level):
    return [*(f"build-linux-x86_64-{name}" for name in ("x86-64", level)), "merge-linux-x86_64"]


def test_a_level_may_need_no_more_than_the_one_below(tmp_path):
    level = """
    [tool.wheelset.catalogue.levels.tuned]
    arch = "x86_64"
    base = "x86-64-v3"
    flags.gnu = ["-march=x86-64-v3", "-DTUNED"]
    """
    config = CONFIG.replace('"x86-64-v3"', '"x86-64-v3", "tuned"') + level
    plant = '#ifdef TUNED\n__asm__("nop");\n#endif'
    _, variants = released(tmp_path, [f"COMPILE kernel.c {MODULE}"], config, plant=plant)
    assert list(variants) == ["x86-64", "x86-64-v3", "tuned"]
