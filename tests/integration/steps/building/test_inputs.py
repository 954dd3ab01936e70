"""A release is built from what a plain build sees, and no change to that is missed."""

import json
import os
import shutil
import sys
import tarfile
import zipfile

import pytest

from support import projects, releases, user
from support.user import needs_linux, needs_x86, run
from wheelset.formats import release_json, wheels
from wheelset.pipeline.release import prepare
from wheelset.system.errors import GateError

pytestmark = [pytest.mark.compiler, needs_linux, needs_x86]

CONFIG = 'cpu = ["x86-64"]\ntargets = ["native"]\n'
SETUPTOOLS = """\
[build-system]
requires = [{requires}]
build-backend = "{backend}"
backend-path = ["."]

[project]
name = "sample"
{version}

[tool.wheelset]
cpu = ["x86-64-v2"]
targets = ["native"]
"""
SETUP = """\
from setuptools import Extension, setup
core = Extension("sample._core", ["module.c", "kernel.c"], define_macros=[("NAME", "_core")])
setup(packages=["sample"], package_dir={"": "src"}, ext_modules=[core], include_package_data=True)
"""


def commit(directory):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    for words in (["init", "-q"], ["add", "-A"], [*identity, "commit", "-qm", "c"]):
        run("git", *words, cwd=directory)


def members(sdist):
    with tarfile.open(sdist) as archive:
        return archive.getnames()


def total(project, **env):
    """What the merged wheel computes for -1."""
    site = project.with_name("site")
    shutil.rmtree(site, ignore_errors=True)
    wheels.unpack(user.core_wheel(user.merge(project, env=env)), site)
    script = "import sample; print(sample.total(-1))"
    return float(run(sys.executable, "-c", script, env={"PYTHONPATH": str(site)}).stdout)


def returning(directory, value, prelude="", **options):
    project = projects.make(
        directory, plant=f"if (width < 0) return {value};", **{"config": CONFIG, **options}
    )
    (project / "kernel.c").write_text(prelude + (project / "kernel.c").read_text())
    return project


def with_setuptools(directory, value="0", requires='"setuptools"', version='version = "1.0"'):
    project = returning(directory, value, files={"setup.py": SETUP})
    (project / "backend.py").write_text("from setuptools.build_meta import *\n")
    text = SETUPTOOLS.format(requires=requires, backend="backend", version=version)
    (project / "pyproject.toml").write_text(text)
    return project


def test_a_new_header_that_shadows_another(tmp_path):
    compile_apart = "COMPILE -Ifirst -Isecond -c kernel.c -o kernel.o"
    link = "COMPILE -shared -I$PYINC -DNAME=_core module.c kernel.o -o src/sample/_core.abi3.so"
    files = {"second/limit.h": "#define LIMIT 1\n", "first/other.h": ""}
    project = returning(
        tmp_path / "p", "LIMIT", "#include <limit.h>\n", files=files, commands=[compile_apart, link]
    )
    pyproject = project / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().replace("module.c kernel.c", "module.c"))
    assert total(project) == 1
    (project / "first/limit.h").write_text("#define LIMIT 2\n")
    assert total(project) == 2


def test_a_variable_that_only_a_helper_reads(tmp_path):
    files = {"helper": 'echo "#define LIMIT ${PK_WINDOW_BITS:-1}" > limit.h'}
    project = returning(tmp_path / "p", "LIMIT", '#include "limit.h"\n', files=files)
    pyproject = project / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().replace("mkdir -p", "sh helper && mkdir -p"))
    assert total(project, PK_WINDOW_BITS="999") == 999
    assert total(project) == 1


@pytest.mark.parametrize("changed", ["header", "library"])
def test_an_outside_file_that_is_upgraded(tmp_path, changed):
    outside = tmp_path / "opt"
    outside.mkdir()

    def install(header, library):
        if header:
            (outside / "dep.h").write_text(f"#define DEP {header}\nint dep(void);\n")
        if library:
            (tmp_path / "dep.c").write_text(f"int dep(void) {{ return {library}; }}")
            run("cc", "-shared", "-fPIC", tmp_path / "dep.c", "-o", outside / "libdep.so")

    project = returning(tmp_path / "p", "DEP + dep()", "#include <dep.h>\n")
    pyproject = project / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().replace("kernel.c -o", "kernel.c -ldep -o"))
    env = dict.fromkeys(("CPATH", "LIBRARY_PATH", "LD_LIBRARY_PATH"), str(outside))
    install(10, 1)
    assert total(project, **env) == 11
    install(*((20, None) if changed == "header" else (None, 2)))
    assert total(project, **env) == (21 if changed == "header" else 12)


def test_builds_from_two_states_of_the_source_are_not_merged(tmp_path):
    project = projects.make(tmp_path, config='cpu = ["x86-64-v2"]')
    user.release(project, "--step=build-linux-x86_64-x86-64")
    (project / "kernel.c").write_text((project / "kernel.c").read_text() + "int more;\n")
    steps = ["--step=build-linux-x86_64-x86-64-v2", "--step=merge-linux-x86_64"]
    assert "the source has changed since" in user.release(project, *steps, code=1).stderr


def test_a_file_that_is_edited_after_it_was_hashed_is_not_copied(tmp_path):
    workspace = prepare(projects.make(tmp_path, files={"progress.txt": "one"}))
    assert workspace.source.digest
    (tmp_path / "progress.txt").write_text("one, two")
    copy = workspace.source.copy_to(workspace.work.source_copy)
    assert (copy / "progress.txt").read_text() == "one"
    (copy / "kernel.c").touch()
    (tmp_path / "kernel.c").write_text("edited")
    with pytest.raises(GateError, match=r"kernel\.c changed during the release"):
        workspace.source.copy_to(workspace.work.source_copy)


def test_the_config_and_the_check_are_no_input_of_a_build(tmp_path):
    project = projects.make(tmp_path, config=CONFIG)
    commit(project)
    user.release(project)
    assert not release_json.read(project / "dist").dirty
    with (project / "pyproject.toml").open("a") as file:
        file.write('test = "python -c pass"\n')
    with (project / "check.py").open("a") as file:
        file.write("# edited\n")
    output = user.release(project).stderr
    assert "build-linux-x86_64-x86-64: up to date" in output
    assert "verify-linux-x86_64: done" in output
    assert release_json.read(project / "dist").dirty


def test_the_copy_has_tracked_files_and_ignored_package_data(tmp_path):
    files = {".gitignore": "CMakeCache.txt\n*.dat\n*.so\n.env\n", "codecs/one.txt": ""}
    project = projects.make(tmp_path, files=files)
    commit(project)
    for name in ("codecs/CMakeCache.txt", "src/sample/table.dat", "src/sample/old.so", ".env"):
        (project / name).touch()
    paths = prepare(project).source.paths
    assert {"codecs/one.txt", "src/sample/table.dat"} <= {*paths}
    assert not {"codecs/CMakeCache.txt", "src/sample/old.so", ".env"} & {*paths}


def test_setuptools_scm_finds_data_and_submodules_from_a_subdirectory(tmp_path):
    (tmp_path / "vendor").mkdir()
    (tmp_path / "vendor/lib.h").write_text("int f(void);\n")
    commit(tmp_path / "vendor")
    top = tmp_path / "top"
    project = with_setuptools(
        top / "python", requires='"setuptools", "setuptools-scm"', version='dynamic = ["version"]'
    )
    with (project / "pyproject.toml").open("a") as file:
        file.write('\n[tool.setuptools_scm]\nroot = ".."\n')
    (project / "src/sample/data.txt").write_text("data")
    (top / "README").write_text("outside the project")
    commit(top)
    run(
        "git",
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "add",
        tmp_path / "vendor",
        "python/vendor",
        cwd=top,
    )
    commit(top)
    run("git", "tag", "v1.2", cwd=top)
    user.release(project, "--step=sdist", "--step=build-linux-x86_64-x86-64")
    steps = project / ".nox/wheelset/steps"
    assert "sample-1.2/vendor/lib.h" in members(steps / "sdist/sample-1.2.tar.gz")
    (wheel,) = steps.glob("build-*-x86-64/sample-1.2-*.whl")
    assert "sample/data.txt" in zipfile.ZipFile(wheel).namelist()


@pytest.mark.parametrize("in_git", [True, False])
def test_mesons_sdist_holds_no_untracked_file(tmp_path, in_git):
    pyproject = SETUPTOOLS.format(
        requires='"meson-python"', backend="mesonpy", version='version = "1.0"'
    )
    (tmp_path / "pyproject.toml").write_text(pyproject.replace('backend-path = ["."]', ""))
    (tmp_path / "meson.build").write_text("project('sample', version: '1.0')\n")
    (tmp_path / ".gitignore").write_text("secret.txt\n")
    if in_git:
        commit(tmp_path)
        (tmp_path / "notes.txt").touch()
    for name in (".env", "secret.txt"):
        (tmp_path / name).write_text("TOKEN=made-up")
    user.release(tmp_path, "--step=sdist")
    (sdist,) = tmp_path.glob(".nox/wheelset/steps/sdist/*.tar.gz")
    names = {name.partition("/")[2] for name in members(sdist)}
    assert names - {""} == {".gitignore", "PKG-INFO", "meson.build", "pyproject.toml"}


def test_wrapped_setuptools_keeps_pythons_own_flags(tmp_path):
    wanted = "defined __OPTIMIZE__ && defined NDEBUG && defined __SSE4_2__"
    project = with_setuptools(tmp_path / "p", f"\n#if {wanted}\n1\n#else\n0\n#endif\n")
    assert total(project) == 1


def test_an_sdist_that_does_not_build_is_withheld_and_blocks_publishing(tmp_path):
    project = with_setuptools(tmp_path, "LIMIT")
    (project / "MANIFEST.in").write_text("include backend.py\n")
    (project / "limit.h").write_text("#define LIMIT 1\n")
    (project / "kernel.c").write_text('#include "limit.h"\n' + (project / "kernel.c").read_text())
    report = user.release(project).stdout
    assert "cannot be published: the sdist sample-1.0.tar.gz does not build" in report
    assert "limit.h: No such file" in report
    assert not list(project.glob("dist/*.tar.gz"))
    assert release_json.read(project / "dist").blockers

    (project / "MANIFEST.in").write_text("include backend.py limit.h\n")
    assert "can be published" in user.release(project).stdout
    assert (project / "dist/sample-1.0.tar.gz").exists()


@pytest.mark.slow
def test_an_sdist_without_its_backend_path_is_withheld_too(tmp_path):
    project = with_setuptools(tmp_path, "1")
    (project / "_build").mkdir()
    (project / "backend.py").rename(project / "_build/backend.py")
    (project / "MANIFEST.in").write_text("")
    settings = project / "pyproject.toml"
    settings.write_text(settings.read_text().replace('["."]', '["_build"]'))
    report = user.release(project).stdout
    assert "cannot be published: the sdist sample-1.0.tar.gz does not build" in report
    assert user.core_wheel(project / "dist")


def test_a_compiler_that_is_older_than_the_names_of_levels(tmp_path):
    old = tmp_path / "old-gcc"
    old.write_text(
        '#!/bin/sh\ncase "$*" in *x86-64-v2*) echo error: bad value; exit 1;; esac\nexec gcc "$@"\n'
    )
    old.chmod(0o755)
    project = returning(tmp_path / "p", "level()[7] == 'v'", config='cpu = ["x86-64-v2"]')
    assert total(project, CC=str(old)) == 1


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('include = ["/abs"]', "must be a glob relative to the project"),
        ('include = [""]', "must be a glob relative to the project"),
        ('include = ["a**"]', "must be a glob relative to the project"),
        ('environment.CC = "\'"', "is no command"),
    ],
)
def test_bad_settings_are_named(tmp_path, line, words):
    assert words in user.release(projects.make(tmp_path, config=line), code=2).stderr


@pytest.mark.parametrize("table", ["tool", "project", "build-system"])
def test_a_table_that_is_none_is_named(tmp_path, table):
    (tmp_path / "pyproject.toml").write_text(f"{table} = 1\n")
    assert f"`{table}` must be a table" in user.release(tmp_path, code=2).stderr


def test_odd_directory_names(tmp_path):
    assert "PATH cannot hold" in user.release(projects.make(tmp_path / "a:b"), code=2).stderr
    project = projects.make(tmp_path / "a;b#c%20", config=CONFIG)
    user.release(project)
    assert json.loads((project / "dist/release.json").read_text())["name"] == "sample"


@pytest.mark.parametrize("home", [".", "checks"])
def test_no_file_that_git_ignores_ships_with_the_check(tmp_path, home):
    config = f'{CONFIG}gpu = ["opencl"]\nbackends.opencl.flags = ["-DGPU"]'
    check = "import shared\ntry:\n    import secret, alias\nexcept ImportError:\n    pass\n"
    files = {f"{home}/{name}.py": "" for name in ("shared", "secret")}
    files |= {f"{home}/check.py": check, "checks/__init__.py": "", ".gitignore": "secret.py\n"}
    plant = '#ifdef GPU\n__asm__("nop");\n#endif'
    root = projects.make(tmp_path, config=config, files=files, plant=plant)
    pyproject = root / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().replace('"check.py"', f'"{home}/check.py"'))
    (root / home / "alias.py").symlink_to("secret.py")
    commit(root)
    with zipfile.ZipFile(user.core_wheel(user.merge(root))) as archive:
        shipped = {name.partition("/project/")[2] for name in archive.namelist()}
    assert shipped == {"", "check.py", "shared.py"}


READS = {
    "archive": "COMPILE {module} -Wl,--whole-archive,{outside}/libvalue.a,--no-whole-archive",
    "system header": "COMPILE {module} -MMD -isystem {outside} -include value.h",
    "incbin": "COMPILE {module} blob.c",
    "shell": "COMPILE {module} value.c -DVALUE=$(cat {outside}/value)",
    "python": "COMPILE {module} value.c -DVALUE=$(PYTHONPATH={outside} python -m helper)",
    "existence": "COMPILE {module} value.c -DVALUE=$(test -e {outside}/new && echo 2 || echo 1)",
}


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize(
    "how", [pytest.param(n, marks=[pytest.mark.slow] * (i > 1)) for i, n in enumerate(READS)]
)
def test_whatever_reads_an_outside_file_a_change_is_seen(tmp_path, how):
    outside = tmp_path / "outside"
    outside.mkdir()

    def install(value):
        (outside / "value").write_text(str(value))
        (outside / "helper.py").write_text(f"print({value})" + "\n" * value)
        (outside / "value.h").write_text(f"__attribute__((weak)) int value() {{ return {value}; }}")
        run("cc", "-fPIC", "-xc", "-c", "value.h", cwd=outside)
        run("ar", "rcs", "libvalue.a", "value.o", cwd=outside)

    files = {
        "value.c": "int value() { return VALUE; }",
        "blob.c": f'__asm__(".section .rodata; blob: .incbin \\"{outside}/value\\"; .text");'
        'extern char blob[] __attribute__((visibility("hidden")));'
        "int value() { return *blob - 48; }",
    }
    commands = [READS[how].format(module=f"kernel.c {releases.MODULE}", outside=outside)]
    project = returning(tmp_path / "p", "value()", "int value();", files=files, commands=commands)
    install(1)
    assert total(project) == 1
    assert (
        "ordinary: up to date" in user.release(project, "--step=build-linux-x86_64-ordinary").stderr
    )
    (outside / "new").touch() if how == "existence" else install(2)
    assert total(project) == 2


def test_without_strace_no_build_is_reused(tmp_path):
    (tmp_path / "strace").symlink_to(shutil.which("false"))
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    project = projects.make(tmp_path / "p", config=CONFIG)
    for _ in range(2):
        assert "done" in user.release(project, "--step=build-linux-x86_64-ordinary", env=env).stderr
