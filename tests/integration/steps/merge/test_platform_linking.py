"""Dependent libraries where preloading alone would leave the baseline running: musl and macOS.

No Python of either system runs here. On musl the loader says what it would open, and a C program
opens that with the real dynamic linker. Mach-O files are read.
"""

import hashlib
import os
import shutil
import struct
import sys

import lief
import msgspec
import pytest

from support import projects, user
from support.user import needs_linux, needs_x86, run
from wheelset.formats import binaries, manifest, wheels
from wheelset.formats.binaries import macho_edit
from wheelset.formats.results.build import Built
from wheelset.pipeline.release import prepare
from wheelset.shipped.loader import native
from wheelset.shipped.loader.linking import LinkedOverlay
from wheelset.steps.merge import family
from wheelset.steps.merge.builds import Reader
from wheelset.system import host
from wheelset.system.errors import BuildError
from wheelset.workspace import cross

pytestmark = [pytest.mark.compiler, needs_linux]
needs_musl = pytest.mark.skipif(not shutil.which("musl-gcc"), reason="needs musl-gcc")
needs_zig = pytest.mark.skipif(not host.which("zig"), reason=cross.setup_hint("macos-aarch64"))

HARNESS = r"""
#include <dlfcn.h>
#include <stdio.h>
int main(int count, char **paths) {
    void *library = 0;
    for (int i = 1; i < count; i++)
        if (!(library = dlopen(paths[i], RTLD_NOW | RTLD_LOCAL))) return puts(dlerror()), 1;
    printf("%s\n", ((const char *(*)(void))dlsym(library, "outer"))());
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int c; (c = getc(maps)) != EOF;) putchar(c);
}
"""
OUTER = "const char *level(void); const char *outer(void) { return level(); }"


def merged(directory, platform, tag, compiler, commands, files=None):
    """Build each variant with `commands`, merge and unpack. Returns the directory and manifest."""
    config = 'cpu = ["x86-64-v2", "x86-64-v2-avx", "armv8.6-i8mm"]'
    project = projects.make(directory / "project", "ctypes", config=config, files=files)
    (project / "outer.c").write_text(OUTER)
    text = (project / "pyproject.toml").read_text()
    own = projects.STYLES["ctypes"][0][0].replace("NAME_", "sample")
    (project / "pyproject.toml").write_text(text.replace(own, " && ".join(commands)))
    workspace = prepare(project, platforms=[platform])
    plan, reader, builds = workspace.plan.platforms[platform], Reader(directory / "builds"), []
    for name, variant in plan.variants.items():
        source = shutil.copytree(project, directory / name)
        env = {"CC": compiler, "CFLAGS": " ".join(variant.options.flags)}
        env |= {"_PYTHON_HOST_PLATFORM": tag, "PATH": host.search_path()}
        run(sys.executable, "-c", "import backend; backend.build_wheel('.')", cwd=source, env=env)
        builds.append(reader.read(variant, user.core_wheel(source)))
    settings, built = (
        family.Settings(catalogue=workspace.project.catalogue),
        dict.fromkeys(plan.variants, Built()),
    )
    core = directory / family.merge(settings, builds, built, directory / "stored", directory).core
    wheels.unpack(core, directory / "site")
    with wheels.open_wheel(core) as archive:
        return directory / "site", manifest.read(archive)


def opened(site, described, level, original):
    """What the loader opens, in order, when the package asks for one of its libraries."""
    overlay, paths = LinkedOverlay(str(site), msgspec.to_builtins(described.common)), []
    variant = next(each for each in described.variants if each.name == level)
    overlay.add(msgspec.to_builtins(variant.layer), str(site), level)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "open_library", lambda path, _: paths.append(path))
        last = overlay.prepare(original)
    return list(dict.fromkeys([*paths, last]))


@needs_x86
@needs_musl
@pytest.mark.parametrize("soname", ["", "-Wl,-soname,libinner.so"])
def test_musl_links_to_the_chosen_copy_and_maps_no_other(tmp_path, soname):
    link = "-Lsrc/sample/lib '-Wl,-rpath,$ORIGIN'"
    commands = [
        # x86-64-v2-avx shares libinner with x86-64-v2, but takes libdeep from the baseline.
        "COMPILE -shared deep.c -o src/sample/lib/libdeep.so",
        f"COMPILE -mno-avx -shared kernel.c {link} -Wl,--no-as-needed -ldeep {soname}"
        " -o src/sample/lib/libinner.so",
        f"{projects.PLAIN} -shared outer.c {link} -linner -o src/sample/lib/libsample.so",
    ]
    deep = "#if defined(__SSE4_2__) && !defined(__AVX__)\nint only_v2;\n#endif\nint deep;\n"
    site, described = merged(
        tmp_path, "musllinux-x86_64", "musllinux_1_2_x86_64", "musl-gcc", commands, {"deep.c": deep}
    )
    (tmp_path / "harness.c").write_text(HARNESS)
    run("musl-gcc", tmp_path / "harness.c", "-o", tmp_path / "harness")
    for level, code in [("x86-64",) * 2, ("x86-64-v2",) * 2, ("x86-64-v2-avx", "x86-64-v2")]:
        paths = opened(site, described, level, "sample/lib/libsample.so")
        ran, *maps = run(tmp_path / "harness", *paths).stdout.splitlines()
        assert ran == code
        mapped = {line.split(None, 5)[-1] for line in maps if str(site) in line}
        names = [os.path.basename(p).partition(".")[0] for p in mapped if "/stubs/" not in p]
        outer = "libsample" if code == "x86-64" else "_wheelset"
        assert sorted(names) == sorted(["libdeep", "libinner", outer])
        assert any("x86-64-v2/sample/lib/libdeep" in path for path in mapped) == (
            level == "x86-64-v2"
        )


def wrong_pages(path):
    """The pages of a thin Mach-O file whose hashes are not those in its signature."""
    data, image = path.read_bytes(), lief.MachO.parse(path).take(lief.MachO.Header.CPU_TYPE.ARM64)
    signature = data[image.code_signature.data_offset :]
    directory = signature[signature.index(bytes.fromhex("fade0c02")) :]
    hashes, _, _, count, limit = struct.unpack_from(">5I", directory, 16)
    page = 1 << directory[39]
    return [
        number
        for number in range(count)
        if hashlib.sha256(data[:limit][number * page :][:page]).digest()
        != directory[hashes + 32 * number :][:32]
    ]


ZIG = f"{cross.INPUTS / 'zig-clang'} cc -target aarch64-macos.11.0"


@pytest.mark.slow
@needs_zig
@pytest.mark.parametrize("name", ["@loader_path/libinner.dylib", "@rpath/libinner.dylib"])
def test_macos_files_ask_for_the_chosen_copy_by_install_name_and_stay_signed(tmp_path, name):
    commands = [
        f"COMPILE -shared kernel.c -Wl,-install_name,{name} -Wl,-rpath,@loader_path"
        " -o src/sample/lib/libinner.dylib",
        f"{projects.PLAIN} -shared outer.c src/sample/lib/libinner.dylib -Wl,-rpath,@loader_path"
        " -o src/sample/lib/libsample.dylib",
    ]
    site, described = merged(tmp_path, "macos-aarch64", "macosx_11_0_arm64", ZIG, commands)
    inner, outer = opened(site, described, "armv8.6-i8mm", "sample/lib/libsample.dylib")
    chosen, asking = (binaries.read(site / path) for path in (inner, outer))
    assert b"armv8.6-i8mm" in (site / inner).read_bytes()
    assert chosen.soname.startswith("@rpath/")
    assert chosen.soname in asking.needed

    def directories(path, binary):
        home = os.path.dirname(path)
        return [os.path.normpath(p.replace("@loader_path", home)) for p in binary.search_paths]

    # With nothing preloaded the name leads to the baseline, and a moved file searches as before.
    relative = chosen.soname.removeprefix("@rpath/")
    found = [f"{each}/{relative}" for each in directories(outer, asking)]
    assert list(filter(os.path.exists, found)) == [str(site / "sample/lib/libinner.dylib")]
    assert directories(inner, chosen) == [str(site / "sample/lib")]
    assert [wrong_pages(path) for path in (site / inner, *site.rglob("*.dylib"))] == [[], [], []]

    before = (site / inner).read_bytes()
    with pytest.raises(BuildError, match="headerpad_max_install_names"):
        macho_edit.edit(site / inner, own_name="x" * 70_000, needed={}, search_paths=[])
    assert (site / inner).read_bytes() == before
