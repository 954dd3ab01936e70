"""Seeded projects: a random graph of libraries under a random package layout.

`differences` builds one for two levels, merges the wheels, and runs the same probe on the merged
wheel and on the ordinary wheel of each level.
"""

import json
import os
import posixpath
import random
import sys
import sysconfig
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import pytest

from support.user import run
from wheelset.formats import manifest, wheels
from wheelset.formats.results.build import Built
from wheelset.planning import catalogue
from wheelset.planning.config import BuildOptions
from wheelset.planning.plan import Variant
from wheelset.shipped.loader import native
from wheelset.shipped.loader.linking import LinkedOverlay
from wheelset.steps.merge import family
from wheelset.steps.merge.builds import Reader
from wheelset.system import files
from wheelset.workspace import cross, wine

LEVELS = ("x86-64", "x86-64-v2")
LIBRARY_DIRECTORIES = ("pk", "pk/lib", "pk/sub", "pk.libs")
MODULES = {
    "pk._a": "pk/_a",
    "pk.sub._a": "pk/sub/_a",
    "_top": "_top",
    "space.loose": "space/loose",
    "compiled": "compiled/__init__",
}
SHARED = ("handler", "hook", "base")

MODULE_C = """
#define Py_LIMITED_API 0x03090000
#include <Python.h>
const char *own_report(void);
static PyObject *report(PyObject *m, PyObject *none) { return PyUnicode_FromString(own_report()); }
static PyMethodDef methods[] = {{"report", report, METH_NOARGS}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "module", NULL, 0, methods};
PyObject *make_module(void) { return PyModuleDef_Init(&module); }
"""
# No headers, for speed. `counter` is one object for all files that see each other, as C++ has it.
PRELUDE = """
inline int &counter() { static int count; return count; }
extern "C" {
int sprintf(char *, const char *, ...);
char *strrchr(const char *, int);
void *fopen(const char *, const char *);
int fgetc(void *);
#ifdef _WIN32
#define HIDDEN
#define EXPORT __declspec(dllexport)
int GetModuleHandleExA(int, const void *, void **);
int GetModuleFileNameA(void *, char *, int);
#else
#define HIDDEN __attribute__((visibility("hidden")))
#define EXPORT
int dladdr(const void *, const char **);
#endif
"""
NEIGHBOUR = """
static int neighbour() {
    char path[4096];
#ifdef _WIN32
    void *module;
    GetModuleHandleExA(6, (void *)neighbour, &module);
    GetModuleFileNameA(module, path, sizeof path);
    sprintf(strrchr(path, 92), "/data.txt");
#else
    const char *info[4];
    dladdr((void *)neighbour, info);
    sprintf(path, "%s", info[0]);
    sprintf(strrchr(path, '/'), "/data.txt");
#endif
    void *file = fopen(path, "r");
    return file ? fgetc(file) : -1;
}
"""
PROBE = """
import ctypes, importlib, importlib.resources, importlib.util, json, os, pkgutil, sys
site, steps = sys.argv[1], json.loads(sys.argv[2])
sys.path.insert(0, site)
seen = []
for module, path, symbol in steps:
    try:
        if module:
            loaded = importlib.import_module(module)
            origin = importlib.util.find_spec(module).origin
            places = [os.path.relpath(p, site) for p in (loaded.__file__, os.path.dirname(origin))]
            seen.append([loaded.report(), loaded.__name__, *places])
        else:
            import pk
            function = getattr(ctypes.CDLL(os.path.join(site, path)), symbol)
            function.restype = ctypes.c_char_p
            seen.append(function().decode())
    except (ImportError, OSError) as error:
        seen.append([type(error).__name__, str(error).rpartition(": ")[2]])
import pk
seen.append([each.name for each in pkgutil.walk_packages(pk.__path__, "pk.")])
for name in {"pk", "compiled"} & sys.modules.keys():
    seen.append({name: importlib.resources.files(name).joinpath("data.txt").read_text()})
if sys.platform == "linux":
    mapped = {line.split(None, 5)[-1].strip() for line in open("/proc/self/maps") if site in line}
    stored = getattr(sys.modules.get("_wheelset_pk.manifest"), "MANIFEST", {"variants": []})
    layers = [stored.get("common", {"files": {}}), *(each["layer"] for each in stored["variants"])]
    originals = {path: name for layer in layers for name, path in layer["files"].items()}
    own = (originals.get(path, path) for path in (os.path.relpath(p, site) for p in mapped))
    seen.append(sorted(path for path in own if not path.startswith("_wheelset_pk/")))
print(json.dumps(sorted(seen[len(steps):], key=str) + seen[:len(steps)]))
"""
HARNESS = r"""
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
/* Opens each path, and calls each other word in the last one. */
int main(int count, char **words) {
    void *library = 0;
    for (int i = 1; i < count; i++) {
        if (words[i][0] == '/') library = dlopen(words[i], RTLD_NOW | RTLD_LOCAL);
        else puts(library ? ((const char *(*)(void))dlsym(library, words[i]))() : "no library");
    }
}
"""


@dataclass(frozen=True)
class Toolchain:
    compiler: str
    tag: str = "manylinux_2_17_x86_64"

    @property
    def is_windows(self):
        return self.tag.startswith("win")

    @property
    def is_musl(self):
        return self.tag.startswith("musl")


GCC, CLANG = Toolchain("gcc"), Toolchain("clang")
MUSL = Toolchain("musl-gcc", "musllinux_1_2_x86_64")
MINGW = Toolchain("x86_64-w64-mingw32-gcc-posix", "win_amd64")


@dataclass
class Unit:
    """A library or an extension module."""

    name: str
    path: str
    module: str | None
    needs: list
    per_level: bool
    locates: bool
    flags: list
    defines: list
    uses: list = field(default_factory=list)

    def source(self, level):
        calls = [*(f"{each.name}_report()" for each in self.needs), *(f"{s}()" for s in self.uses)]
        numbers = [LEVELS.index(level) if self.per_level else -1, "++counter()"]
        numbers += ["neighbour()"] if self.locates else []
        pattern = " ".join(["%d"] * len(numbers) + ["%.400s"] * len(calls))
        lines = [
            PRELUDE,
            NEIGHBOUR if self.locates else "",
            *(f"const char *{call};" for call in calls),
            *(f'const char *{s}() {{ return "{s}@{self.name}"; }}' for s in self.defines),
            f"EXPORT const char *{self.name}_report() {{ static char text[4096];",
            f'sprintf(text, "{self.name}({pattern})", {", ".join(map(str, numbers + calls))});',
            "return text; }",
        ]
        if self.module:
            last = self.module.rpartition(".")[2]
            lines += [
                f"HIDDEN const char *own_report() {{ return {self.name}_report(); }}",
                "HIDDEN void *make_module();",
                f"EXPORT void *PyInit_{last}() {{ return make_module(); }}",
            ]
        return "\n".join([*lines, "}"])


def generate(seed, toolchain):
    """The units, each after those that it needs, and the order in which the probe loads some."""
    chance, units = random.Random(seed), []
    is_elf = not toolchain.is_windows

    def add(name, path, module, most):
        libraries = [each for each in units if not each.module]
        flags = [f"-Wl,-soname,{posixpath.basename(path)}"] * (not module and chance.random() < 0.6)
        flags += ["-Wl,--disable-new-dtags"] * (chance.random() < 0.3)
        unit = Unit(
            name=name,
            path=path,
            module=module,
            needs=chance.sample(libraries, chance.randint(0, min(most, len(libraries)))),
            per_level=chance.random() < 0.5,
            locates=chance.random() < 0.3,
            flags=flags * is_elf,
            defines=[each for each in SHARED if is_elf and chance.random() < 0.35],
        )
        # Mostly its own, which another file may interpose. Others must come from a sibling.
        unit.uses = [
            s for s in SHARED if is_elf and chance.random() < (0.8 if s in unit.defines else 0.1)
        ]
        units.append(unit)

    for number in range(chance.randint(1, 5)):
        # Windows finds a DLL beside the one that needs it.
        directory = chance.choice(LIBRARY_DIRECTORIES) if is_elf else "pk"
        add(f"l{number}", f"{directory}/libl{number}.{'so' if is_elf else 'dll'}", None, 2)
    names = list(MODULES) if is_elf else ["pk._a"]
    for number, module in enumerate(chance.sample(names, chance.randint(1, min(3, len(names))))):
        add(f"m{number}", MODULES[module] + (".abi3.so" if is_elf else ".pyd"), module, 3)
    for unit in (each for each in units if each.module and chance.random() < 0.9):
        loaded = [unit]
        for each in loaded:
            loaded += each.needs
        defined = {symbol for each in loaded for symbol in each.defines}
        unit.defines += sorted({symbol for each in loaded for symbol in each.uses} - defined)
    chance.choice(units).per_level = True
    roots = [each for each in units if each.module or chance.random() < 0.3]
    chance.shuffle(roots)
    return units, roots


def build(units, level, toolchain, directory, shared):
    """Compile one level into `directory`, as an installed ordinary wheel."""
    python = cross.python_directory("windows-x86_64")
    glue = shared / f"module-{toolchain.compiler}.o"
    if not glue.exists():
        include = python / "include" if toolchain.is_windows else sysconfig.get_path("include")
        # musl's programs here are no Pythons, so its modules are plain libraries.
        text = "void *make_module(void) { return 0; }" if toolchain.is_musl else MODULE_C
        files.write(shared / "module.c", text.encode())
        run(toolchain.compiler, "-c", "-fPIC", f"-I{include}", shared / "module.c", "-o", glue)
    for name in ("pk/__init__.py", "pk/sub/__init__.py", "pk/plugin.py"):
        files.write(directory / name, b"")
    for home in {"pk", *(posixpath.dirname(unit.path) for unit in units)}:
        files.write(directory / home / "data.txt", bytes([65 + len(home)]))
    for unit in units:
        home, source = posixpath.dirname(unit.path), directory.with_name("unit.cpp")
        source.write_text(unit.source(level))
        command = [toolchain.compiler, "-shared", "-fPIC", "-fno-exceptions", source, *unit.flags]
        command += [] if toolchain.is_windows else ["-Wl,--no-as-needed,--allow-shlib-undefined"]
        for each in unit.needs:
            there = posixpath.dirname(each.path)
            command += [f"-L{directory / there}", f"-l{each.name}"]
            way = posixpath.relpath(f"/{there}", f"/{home}")
            command += [] if toolchain.is_windows else [f"-Wl,-rpath,$ORIGIN/{way}"]
        if unit.module:
            command += [glue, *([python / "python3.dll"] if toolchain.is_windows else [])]
        run(*command, "-o", directory / unit.path, env={"SOURCE_DATE_EPOCH": "1"})


def merge(directories, toolchain, out):
    reader, builds = Reader(out / "builds"), []
    for level, directory in directories.items():
        wheel = out / level / f"pk-1.0-cp39-abi3-{toolchain.tag}.whl"
        wheel.parent.mkdir(parents=True)
        metadata = {"METADATA": b"Metadata-Version: 2.1\nName: pk\nVersion: 1.0\n", "WHEEL": b""}
        wheels.pack(
            wheel,
            files.listing(directory) | {f"pk-1.0.dist-info/{k}": v for k, v in metadata.items()},
        )
        builds.append(reader.read(Variant(level, level, None, BuildOptions()), wheel))
    # MinGW's start-up code mentions LoadLibrary.
    settings = family.Settings(catalogue=catalogue.builtin(), linked_only=["*.dll"])
    merged = family.merge(settings, builds, dict.fromkeys(LEVELS, Built()), out / "scratch", out)
    wheels.unpack(out / merged.core, out / "site")
    with wheels.open_wheel(out / merged.core) as archive:
        return out / "site", manifest.read(archive)


def probe(site, roots, level, toolchain):
    steps = json.dumps([(each.module, each.path, f"{each.name}_report") for each in roots])
    env = {"WHEELSET_CPU": level}
    if toolchain.is_windows:
        python = cross.python_directory("windows-x86_64") / "python.exe"
        command, env = (
            wine.command(python, "-IB", "-c", PROBE, wine.path(site)),
            wine.variables() | env,
        )
    else:
        command = [os.environ.get("TEST_PYTHON", sys.executable), "-ISB", "-c", PROBE, site]
    return json.loads(run(*command, steps, env=env).stdout)


def probe_musl(site, described, roots, level, shared):
    """There is no Python for musl here, so a C program opens what the loader says it would."""
    harness, words = shared / "harness", []
    if not harness.exists():
        (shared / "harness.c").write_text(HARNESS)
        run("musl-gcc", shared / "harness.c", "-o", harness)
    overlay = None
    if described:
        overlay = LinkedOverlay(str(site), msgspec.to_builtins(described.common))
        variant = next(each for each in described.variants if each.name == level)
        overlay.add(msgspec.to_builtins(variant.layer), str(site), level)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "open_library", lambda path, _: words.append(path))
        for each in roots:
            path = overlay.prepare(each.path) if overlay else str(site / each.path)
            words += [path, f"{each.name}_report"]
    return run(harness, *words).stdout.splitlines()


def differences(seed, toolchain, directory, shared):
    """For each level, the ordinary and the merged wheel's answers that are not the same."""
    units, roots = generate(seed, toolchain)
    ordinary = {level: Path(directory, "ordinary", level) for level in LEVELS}
    for level, site in ordinary.items():
        build(units, level, toolchain, site, shared)
    merged, described = merge(ordinary, toolchain, Path(directory, "merged"))
    found = {}
    for level, site in ordinary.items():
        if toolchain.is_musl:
            expected = probe_musl(site, None, roots, level, shared)
            actual = probe_musl(merged, described, roots, level, shared)
        else:
            expected, actual = (probe(each, roots, level, toolchain) for each in (site, merged))
        if wrong := [(a, b) for a, b in zip(expected, actual, strict=True) if a != b]:
            found[level] = wrong
    return found
