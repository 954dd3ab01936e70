"""What the compiler wrappers make of a project's own instruction set flags."""

import pytest

from wheelset.shipped.builder import flags, rustc

V1, V3 = ["-march=x86-64"], ["-march=x86-64-v3"]
MACROS = {
    "-march=x86-64": "__SSE2__",
    "-march=core2": "__SSE2__ __SSSE3__",
    "-march=x86-64-v3": "__SSE2__ __SSSE3__ __AVX__ __AVX2__ __FMA__",
    "-march=haswell": "__SSE2__ __SSSE3__ __AVX__ __AVX2__ __FMA__ __PCLMUL__",
    "-mavx": "__SSSE3__ __AVX__",
    "-mavx2": "__SSSE3__ __AVX__ __AVX2__",
    "-mfma": "__SSSE3__ __AVX__ __FMA__",
}


def macros(asked):
    if all(flag in MACROS for flag in asked):
        return frozenset(name for flag in asked for name in MACROS[flag].split())
    return None


@pytest.fixture
def compile_(tmp_path):
    def compile_(own, level=V1, *, name="a.c", text="", tests_cpu=False, everywhere=(), ours=None):
        ours = ours or [*level, *([flags.NO_CONTRACTION] if level == V3 else [])]
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        settings = {"variant": ours, "level": level, "baseline": V1, "tests_cpu": tests_cpu}
        settings["homes"] = (f"{tmp_path}/",)
        words = [*ours, *own.split(), str(tmp_path / name)]
        return [" ".join(c.words[:-1]) for c in flags.attempts(settings, words, macros, everywhere)]

    return compile_


@pytest.mark.parametrize("flag", ["-march=native", "-mcpu=native", "-mtune=native"])
def test_the_build_machine_never_decides(compile_, flag):
    assert compile_(f"-O2 {flag}", name="dot_avx2.c", tests_cpu=True) == ["-march=x86-64 -O2"]


def test_more_than_the_level_is_kept_only_if_the_file_needs_it(compile_):
    assert compile_("-mavx -m64") == ["-march=x86-64 -m64", "-march=x86-64 -mavx -m64"]
    assert compile_("-march=haswell", V3)[0] == "-march=x86-64-v3 -ffp-contract=off"


def test_flags_within_the_level_stay_and_a_lower_march_goes(compile_):
    assert compile_("-mavx -march=core2", V3) == ["-march=x86-64-v3 -ffp-contract=off -mavx"]
    assert compile_("-march=x86-64", V3) == ["-march=x86-64-v3 -ffp-contract=off"]


def test_a_preset_steers_through_the_projects_own_flags(compile_):
    assert compile_("-mavx2 -mfma", V3, ours=V1, tests_cpu=True) == ["-march=x86-64 -mavx2 -mfma"]


def test_a_flag_that_the_compiler_refuses_reaches_it(compile_):
    assert compile_("-mavx99") == ["-march=x86-64 -mavx99"]


def test_a_dispatched_file_keeps_its_flags_and_rounds_alike_at_every_level(compile_):
    assert compile_("-mavx2 -mfma", tests_cpu=True) == ["-march=x86-64 -mavx2 -mfma"]
    assert compile_("-mavx2 -mfma", V3, tests_cpu=True) == ["-march=x86-64-v3 -mavx2 -mfma"]
    assert flags.NO_CONTRACTION in compile_("-mavx2", V3, tests_cpu=True)[0]


@pytest.mark.parametrize(
    "text", ["PyInit_a(void)", "NB_MODULE(a, m)", "int main(void)", '__builtin_cpu_supports("avx")']
)
def test_code_that_always_runs_is_not_dispatched_to(compile_, text):
    assert compile_("-mavx", text=text, tests_cpu=True)[0] == "-march=x86-64"


def test_a_flag_that_is_on_every_file_marks_only_those_named_for_it(compile_):
    known = {"tests_cpu": True, "everywhere": ["-mavx"]}
    assert compile_("-mavx", **known)[0] == "-march=x86-64"
    assert compile_("-mavx", name="avx/dot.c", **known) == ["-march=x86-64 -mavx"]


def test_a_probe_learns_the_level_unless_the_project_dispatches(compile_):
    assert compile_("-mavx", name="CMakeTmp/src.c") == ["-march=x86-64"]
    assert compile_("-mavx", name="CMakeTmp/src.c", tests_cpu=True) == ["-march=x86-64 -mavx"]


RUST = {
    "homes": (),
    "rust": {"arch": "x86_64", "flags": ["-Ctarget-cpu=x86-64-v2"], "beyond": ["avx2"]},
}
TARGET = "--target x86_64-unknown-linux-gnu"


def test_rustc_gets_the_level_and_keeps_the_projects_other_flags():
    own = f"{TARGET} -C target-cpu=native -Ctarget-feature=+avx2,-crt-static --cfg a -C lto"
    words, notes = rustc.arguments(RUST, own.split(), {})
    assert " ".join(words) == (
        f"{TARGET} -Ctarget-feature=-crt-static --cfg a -C lto -Ctarget-cpu=x86-64-v2"
    )
    assert notes["dropped"] == ["-C target-cpu=native", "-C target-feature=+avx2"]


@pytest.mark.parametrize(
    ("given", "environment"),
    [
        ("--crate-name build_script_build --crate-type bin -C opt-level=3", {}),
        ("--crate-name derive --crate-type proc-macro -C opt-level=3", {}),
        ("--crate-name syn --crate-type lib", {}),
        ("--crate-name syn --crate-type lib -C opt-level=3", {"CARGO_BUILD_TARGET": "x86_64"}),
        ("--crate-name web --target wasm32-unknown-unknown -C opt-level=3", {}),
        ("-vV", {}),
    ],
)
def test_rust_that_does_not_ship_is_left_alone(given, environment):
    assert rustc.arguments(RUST, given.split(), environment) == (given.split(), {})
