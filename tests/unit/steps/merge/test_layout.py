"""Where the merge stores each level's files, over generated packages. No binary is needed."""

import io
import posixpath
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given
from hypothesis import strategies as st
from packaging.tags import parse_tag

from wheelset.formats.binaries import Binary
from wheelset.formats.names import Distribution
from wheelset.planning import catalogue
from wheelset.planning.config import BuildOptions
from wheelset.planning.plan import Variant
from wheelset.steps.merge import layout
from wheelset.steps.merge.builds import Build
from wheelset.steps.merge.contents import Habits
from wheelset.steps.merge.differences import Rules
from wheelset.steps.merge.hooks import Entry
from wheelset.system.errors import BuildError

LEVELS = ["x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4"]
MODULE = "pkg/_core.abi3.so"
LIBRARIES = [f"pkg/lib{letter}.so.1" for letter in "abcd"]
BINARIES = [MODULE, *LIBRARIES]
ENTRY = Entry("pkg", "pkg/__init__.py")
PLAIN = Habits(locates_itself=False, opens_libraries=False, named=frozenset())


def build(level, needs, contents, habits=None, backend=None):
    """`needs` has what each binary links to, and `contents` stands for the bytes of each file."""
    binaries = {
        name: Binary(
            format="elf",
            arch="x86_64",
            executable=False,
            soname=None if name == MODULE else posixpath.basename(name),
            needed=tuple(map(posixpath.basename, libraries)),
            search_paths=("$ORIGIN",),
            module_inits=("_core",) * (name == MODULE),
        )
        for name, libraries in needs.items()
    }
    hashes = {name: f"{name} {each}" for name, each in {ENTRY.file: 0, **contents}.items()}
    return Build(
        Variant(name=backend or level, level=level, backend=backend, options=BuildOptions()),
        Path("pkg.whl"),
        parse_tag("cp39-abi3-manylinux_2_28_x86_64"),
        "pkg-1.dist-info",
        {name: Path(name) for name in hashes},
        hashes,
        binaries,
        {name: {posixpath.basename(n): n for n in libraries} for name, libraries in needs.items()},
        dict.fromkeys(needs, PLAIN) | (habits or {}),
    )


def decide(builds, **rules):
    core = Distribution("pkg", "1")
    return layout.decide(builds, [ENTRY], ENTRY, core, catalogue.builtin(), Rules(**rules))


@st.composite
def packages(draw):
    """One build for each level. A binary links only to those after it."""
    needs = {
        name: draw(st.lists(st.sampled_from(later), unique=True)) if later else []
        for name, later in ((name, LIBRARIES[index:]) for index, name in enumerate(BINARIES))
    }
    habits = {name: Habits(draw(st.booleans()), False, frozenset()) for name in BINARIES}
    contents = st.fixed_dictionaries(dict.fromkeys(BINARIES, st.integers(0, 2)))
    return [build(level, needs, draw(contents), habits) for level in LEVELS]


def served(made, baseline, level):
    """The content that a process at a shipped level gets for each binary."""
    copies = {name: made.members[None][path] for name, path in made.layers[level].files.items()}
    return baseline.hashes | {name: c.build.hashes[c.original] for name, c in copies.items()}


@given(packages())
def test_a_level_gets_the_files_of_its_own_build_or_is_left_out_as_a_copy(builds):
    made = decide(builds)
    for index, each in enumerate(builds):
        is_copy = any(lower.hashes == each.hashes for lower in builds[:index])
        assert (each.variant.name in made.left_out) == is_copy
        assert is_copy or served(made, builds[0], each.variant.name) == each.hashes


@given(packages())
def test_equal_files_are_stored_once(builds):
    copies = [each for each in decide(builds).members[None].values() if not isinstance(each, bytes)]
    stored = [*builds[0].hashes.values(), *(each.build.hashes[each.original] for each in copies)]
    assert len(stored) == len(set(stored))


@given(packages())
def test_a_search_for_the_original_finds_no_variant(builds):
    patterns = ["*.so", "*.so.*", "lib*", "_core*", "*core*", "*.abi3*"]
    names = map(posixpath.basename, decide(builds).members[None])
    assert not [name for name in names if any(fnmatchcase(name, each) for each in patterns)]


@given(packages())
def test_a_stub_loads_the_levels_libraries_in_the_dynamic_linkers_order(builds):
    made = decide(builds)
    breadth_first = [MODULE]
    for name in breadth_first:
        breadth_first += [each for each in builds[0].needs(name) if each not in breadth_first]
    for level, layer in made.layers.items():
        stub = layer.stubs.get(level, {}).get(MODULE)
        replaced = [name for name in breadth_first[1:] if name in layer.files]
        assert bool(stub) == bool(replaced)
        if stub:
            dynamic = ELFFile(io.BytesIO(made.members[None][stub])).get_section_by_name(".dynamic")
            needed = [tag.needed for tag in dynamic.iter_tags("DT_NEEDED")]
            found = [
                posixpath.normpath(each.replace("$ORIGIN", posixpath.dirname(stub)))
                if "/" in each
                else f"pkg/{each}"
                for each in needed
            ]
            wanted = breadth_first[: breadth_first.index(replaced[-1]) + 1]
            assert found == [layer.files.get(name, name) for name in wanted]


def test_data_that_differs_is_refused_until_the_baselines_copy_is_chosen():
    builds = [build(name, {MODULE: []}, {MODULE: name, "pkg/t.dat": name}) for name in LEVELS[:2]]
    with pytest.raises(BuildError, match=r'use-baseline = \["pkg/t.dat"\]'):
        decide(builds)
    assert list(decide(builds, use_baseline=["pkg/t.dat"]).layers["x86-64-v2"].files) == [MODULE]


def test_a_library_that_c_code_may_open_is_refused_until_it_is_said_to_be_linked_only():
    needs, opener = {MODULE: [], LIBRARIES[0]: []}, {MODULE: Habits(False, True, frozenset())}
    builds = [build(name, needs, {MODULE: 0, LIBRARIES[0]: name}, opener) for name in LEVELS[:2]]
    with pytest.raises(BuildError, match=r'linked-only = \["pkg/liba.so.1"\]'):
        decide(builds)
    assert list(decide(builds, linked_only=["liba*"]).layers["x86-64-v2"].files) == LIBRARIES[:1]


@pytest.mark.parametrize("is_linked", [False, True])
def test_a_backend_mixes_with_higher_levels_only_if_they_share_no_link(is_linked):
    needs = {MODULE: LIBRARIES[:1] * is_linked, LIBRARIES[0]: []}
    builds = [build(name, needs, {MODULE: name, LIBRARIES[0]: 0}) for name in LEVELS[:2]]
    on_gpu = build("x86-64", needs, {MODULE: "x86-64", LIBRARIES[0]: 1}, backend="vulkan")
    made = decide([*builds, on_gpu])
    assert [each.original for each in made.members["vulkan"].values()] == LIBRARIES[:1]
    assert made.mixes == {"vulkan": not is_linked}


def test_a_backend_that_changes_nothing_is_refused():
    builds = [build("x86-64", {MODULE: []}, {MODULE: 0}, backend=each) for each in (None, "cuda")]
    with pytest.raises(BuildError, match="the cuda build equals the x86-64 build"):
        decide(builds)
