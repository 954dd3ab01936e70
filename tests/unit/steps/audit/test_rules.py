"""Links, search paths, build flags and the lines of a report."""

import pytest

from wheelset.formats import binaries
from wheelset.formats.binaries import Binary
from wheelset.formats.results.audit import Finding, lines
from wheelset.planning.config import Exemption
from wheelset.steps.audit import contents, libraries
from wheelset.steps.audit.policy import Policy
from wheelset.steps.audit.tags import Promise

LINUX = Promise.of("p-1-py3-none-manylinux_2_28_x86_64.whl")


def library(kind="elf", arch="x86_64", **fields):
    return Binary(format=kind, arch=arch, executable=False, **fields)


def test_a_search_path_wins_over_a_name_elsewhere():
    found = {
        "a/libx.so": library(),
        "b/libx.so": library(),
        "b/renamed.so": library(soname="liby.so.1"),
        "top.so": library(needed=("libx.so", "liby.so.1", "libz.so"), search_paths=("$ORIGIN/b",)),
    }
    expected = {"libx.so": "b/libx.so", "liby.so.1": "b/renamed.so", "libz.so": None}
    assert binaries.links(found)["top.so"] == expected


def test_links_on_windows_and_macos():
    needed = ("@rpath/libx.dylib", "@loader_path/../d/libx.dylib", "/usr/lib/libx.dylib")
    found = {
        "d/libx.dylib": library("macho"),
        "e/libx.dylib": library("macho"),
        "p/m.so": library("macho", needed=needed, search_paths=("@loader_path/../e",)),
        "p.libs/X.dll": library("pe"),
        "p/m.pyd": library("pe", needed=("x.DLL",)),
    }
    resolved = binaries.links(found)
    assert list(resolved["p/m.so"].values()) == ["e/libx.dylib", "d/libx.dylib", None]
    assert resolved["p/m.pyd"] == {"x.DLL": "p.libs/X.dll"}


@pytest.mark.parametrize(
    ("fields", "dependencies", "failing"),
    [
        ({"needed": ("libc.so.6", "libGL.so.1", "libcuda.so.1")}, False, []),
        ({"needed": ("libgomp.so.1",)}, True, ["libgomp.so.1"]),
        ({"needed": ("libc10.so",), "search_paths": ("$ORIGIN/../torch/lib",)}, True, []),
        ({"needed": ("libc10.so",), "search_paths": ("$ORIGIN/../torch",)}, False, ["libc10.so"]),
        ({"needed": ("libpreloaded.so",)}, False, []),
        (
            {"search_paths": ("/usr/lib64", "/tmp/build/lib", "lib")},
            False,
            ["/tmp/build/lib", "lib"],
        ),
    ],
)
def test_libraries_and_search_paths(fields, dependencies, failing):
    policy = Policy(exemptions=[Exemption(file="*", symbols=("libpre*",), reason="preloaded")])
    findings = libraries.check({"p/m.so": library(**fields)}, LINUX, policy, dependencies)
    assert [finding.symbol for finding in findings if not finding.exempt] == failing


def test_a_module_must_fit_the_tag_and_a_helper_need_not():
    found = {
        "fits.so": library(),
        "helper.dll": library("pe"),
        "module.so": library(arch="aarch64", module_inits=("module",)),
    }
    findings = contents.architecture(LINUX, found)
    assert {f.file: bool(f.exempt) for f in findings} == {"helper.dll": True, "module.so": False}


def test_a_thousand_files_with_one_problem_are_one_line():
    findings = [Finding(kind="library", file=f"m{n}.so", message="needs x") for n in range(1000)]
    assert lines(findings) == ["m0.so: needs x; likewise m1.so and 998 more"]


def test_musl_has_no_cxx_runtime_of_its_own():
    found = {"p/m.so": library(needed=("libc.musl-x86_64.so.1", "libstdc++.so.6"))}
    musl = Promise.of("p-1-py3-none-musllinux_1_2_x86_64.whl")
    for promise, missing in ((musl, "libstdc++.so.6"), (LINUX, "libc.musl-x86_64.so.1")):
        assert [f.symbol for f in libraries.check(found, promise, Policy(), False)] == [missing]
