"""Seeded projects whose results depend on their flags, in functions that the check does not call.

`differences` releases one, follows the advice of any refusal, and compares each function at each
level with the build that the project makes without wheelset.
"""

import json
import os
import random
import re
import sys
from dataclasses import dataclass

from support import projects, releases, user

# For each flag: its macro, its name for __builtin_cpu_supports, its CPUID bit, and a use of it.
FEATURES = {
    "-msse4.2": ("__SSE4_2__", "sse4.2", "bit_SSE4_2", "_mm_crc32_u32(7, n)"),
    "-maes": ("__AES__", "aes", "bit_AES", "_mm_cvtsi128_si32(_mm_aesenc_si128(v, v))"),
    "-mpclmul": (
        *("__PCLMUL__", "pclmul", "bit_PCLMUL"),
        "_mm_cvtsi128_si32(_mm_clmulepi64_si128(v, v, 0))",
    ),
    "-mbmi2": ("__BMI2__", "bmi2", None, "_pdep_u32(n, 0x5555)"),
}
HASH = """
#ifdef {macro}
#include <immintrin.h>
double NAME(double x) {{ unsigned n = x * 1000; __m128i v = _mm_set1_epi32(n); return {use}; }}
#else
double NAME(double x) {{ return -1; }}
#endif
"""
# FMA, or another order of summation, changes each of these.
ARITHMETIC = {
    "residual": "volatile double p = x * x, y = x; return y * x - p;",
    "horner": "double p = 1; for (int i = 0; i < 99; i++) p = p * x + 0.1 * i; return p;",
    "sum": """static float v[999]; for (int i = 0; i < 999; i++) v[i] = (i * 37 % 101) * x;
        float s = 0; for (int i = 0; i < 999; i++) s += v[i] * v[i]; return s;""",
    "complex": """static double a[64], c[64]; for (int i = 0; i < 64; i++) a[i] = x + i;
        for (int i = 0; i < 62; i += 2) {
            c[i] = a[i] * a[i + 2] - a[i + 1] * a[i + 3];
            c[i + 1] = a[i] * a[i + 3] + a[i + 1] * a[i + 2];
        }
        double h = 0; for (int i = 0; i < 62; i++) h += (long)(c[i] * 1e15) % 1009; return h;""",
}
MATH_FLAGS = ["", "", "-O3", "-ffast-math", "-Ofast", "-ffp-contract=fast", "-mtune=native"]
HAS_FMA = '__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")'
ARGUMENTS = (0.1, 0.7, 1.013, 3.3)


@dataclass
class Function:
    """One source file, and how the rest of the project calls it."""

    kind: str
    source: str
    flags: str
    guard: str = "1"


def generate(seed):
    chance = random.Random(seed)

    def hashing():
        flag = chance.choice(list(FEATURES))
        macro, name, bit, use = FEATURES[flag]
        guards = {"unguarded": "1", "builtin": f'__builtin_cpu_supports("{name}")'}
        guards |= {"cpuid": f"__get_cpuid (1, &a, &b, &c, &d) && (c & {bit})"} if bit else {}
        how = chance.choice(list(guards))
        source = HASH.format(macro=macro, use=use)
        return Function(f"{how} #ifdef", source, flag, guards[how])

    def arithmetic():
        name, flags = chance.choice(list(ARITHMETIC)), chance.choice(MATH_FLAGS)
        source = f"double NAME(double x) {{ {ARITHMETIC[name]} }}"
        match chance.choice(["plain", "plain", "attribute", "hard-coded"]):
            case "attribute":
                source = f'__attribute__((target("avx2,fma"))) {source}'
                return Function(f"{name} with a target attribute", source, flags, HAS_FMA)
            case "hard-coded":
                return Function(
                    name, source, f"{flags} -mavx2 -mfma", chance.choice(["1", HAS_FMA])
                )
        return Function(name, source, flags)

    return [chance.choice([hashing, arithmetic, arithmetic])() for _ in range(chance.randint(2, 4))]


def write(seed, functions, directory):
    chance, files, commands = random.Random(seed), {}, []
    lines = ["#include <cpuid.h>", *(f"double f{n}(double);" for n in range(len(functions)))]
    lines += ["double drawn(int which, double x) { unsigned a, b, c, d;"]
    for number, each in enumerate(functions):
        files[f"f{number}.c"] = each.source.replace("NAME", f"f{number}")
        files[f"f{number}.rsp"] = each.flags
        flags = f"@f{number}.rsp" if chance.random() < 0.25 else each.flags
        commands.append(f"COMPILE {flags} -c f{number}.c -o f{number}.o")
        lines.append(f"if (which == {number}) return {each.guard} ? f{number}(x) : -2;")
    files["drawn.c"] = "\n".join([*lines, "return 0; }"])
    commands.append(f"COMPILE drawn.c kernel.c f?.o {releases.MODULE}")
    plant = f"""double drawn(int, double); static const double x[] = {{{str(ARGUMENTS)[1:-1]}}};
    if (width < 0) return drawn(~width / 4, x[~width % 4]);"""
    cpu = chance.choice(['["x86-64-v3"]', '["x86-64-v3"]', '["default"]'])
    config = f'cpu = {cpu}\ntargets = ["native"]\nsdist = false\n'
    root = projects.make(directory, config=config, commands=commands, files=files, plant=plant)
    # The sample's own first command cannot link `drawn`, and the last one replaces it.
    text = (root / "pyproject.toml").read_text()
    (root / "pyproject.toml").write_text(re.sub(r'.*"COMPILE -shared .*\n', "", text))
    return root


def release(root, functions, env):
    """TEST_WHEELSET names another installation's program, such as an earlier version's."""
    program = os.environ.get("TEST_WHEELSET")
    command = [program] if program else [sys.executable, "-m", "wheelset"]
    first = user.run(*command, "release", root, env=env, code=None)
    if first.returncode:
        is_guarded = all(each.guard != "1" or " -m" not in f" {each.flags}" for each in functions)
        exemption = re.search(r"(?s)\[\[tool.wheelset.exempt]].*?reason = .*?\n", first.stderr)
        if is_guarded and exemption:
            with (root / "pyproject.toml").open("a") as file:
                file.write(exemption[0])
        else:
            assert "baseline = " in first.stderr, first.stderr
            releases.follow(root, first.stderr, "baseline")
        user.run(*command, "release", root, env=env)
    record = json.loads((root / "dist/release.json").read_text())
    return [
        cell["variant"] for cell in record["families"][0]["cells"] if cell["status"] == "passed"
    ]


def differences(seed, compiler, directory):
    """Each function, and level, at which the released wheel's values are not the ordinary ones."""
    functions, env = generate(seed), {"CC": compiler}
    root = write(seed, functions, directory / "project")
    script = f"import sample; print(*(sample.total(~n).hex() for n in range({4 * len(functions)})))"
    expected = releases.python(releases.ordinary(root, env), script).stdout.split()
    levels = set(release(root, functions, env)) - {"ordinary"}
    assert levels
    site, found = releases.installed(root), set()
    for level in levels:
        values = releases.python(site, script, env={"WHEELSET_CPU": level}).stdout.split()
        wrong = (functions[n // 4] for n, value in enumerate(values) if value != expected[n])
        found |= {f"{each.kind} [{each.flags}] at {level}" for each in wrong}
    return sorted(found)
