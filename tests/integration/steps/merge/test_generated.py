"""A merged wheel behaves as the ordinary wheel of the chosen level, on generated projects."""

import shutil

import pytest

from support import generated, generated_sources
from support.generated import CLANG, GCC, MINGW, MUSL
from support.user import needs_linux, needs_x86
from wheelset.planning import catalogue
from wheelset.steps.merge import link_order
from wheelset.system import host
from wheelset.system.errors import BuildError
from wheelset.workspace import wine

pytestmark = [pytest.mark.compiler, needs_linux, needs_x86]


def seeds(toolchain, quick, everything):
    missing = not shutil.which(toolchain.compiler) or (toolchain is MINGW and not wine.is_ready())
    skip = pytest.mark.skipif(missing, reason=f"needs {toolchain.compiler}, and Wine for MinGW")
    return [
        pytest.param(
            toolchain,
            seed,
            id=f"{toolchain.compiler}-{seed}",
            marks=[skip, *([] if seed in quick else [pytest.mark.slow])],
        )
        for seed in everything
    ]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.mark.parametrize(
    ("toolchain", "seed"),
    [
        *seeds(GCC, range(8), range(200)),
        *seeds(CLANG, range(200, 203), range(200, 230)),
        *seeds(MUSL, [300, 301, 328, 349], range(300, 350)),
        *seeds(MINGW, [400], range(400, 410)),
    ],
)
def test_no_difference(toolchain, seed, tmp_path, shared):
    found = generated.differences(seed, toolchain, tmp_path, shared)
    assert not found, str(found)


needs_fma = pytest.mark.skipif(
    not {"avx2", "fma", "aes"} <= host.cpu_features(catalogue.builtin().features),
    reason="needs a CPU with AVX2",
)


@needs_fma
@pytest.mark.parametrize(
    ("toolchain", "seed"), [*seeds(GCC, [0], range(200)), *seeds(CLANG, [], range(200, 240))]
)
def test_no_function_differs_from_the_ordinary_wheels(toolchain, seed, tmp_path):
    assert generated_sources.differences(seed, toolchain.compiler, tmp_path) == []


def test_opening_libraries_one_by_one_is_found(tmp_path, shared, monkeypatch):
    """Without stubs the loader preloads each library by itself."""
    monkeypatch.setattr(link_order, "stub", lambda *_: None)
    assert any(generated.differences(seed, GCC, tmp_path / str(seed), shared) for seed in range(8))


def test_the_merge_itself_refuses_a_stub_that_binds_otherwise(tmp_path, shared, monkeypatch):
    order = link_order.order

    def entry_last(view, entry):
        first, *rest = order(view, entry)
        return [*rest[::-1], first, *rest]

    monkeypatch.setattr(link_order, "order", entry_last)
    with pytest.raises(BuildError, match=r"is loaded, \S+ gets \w+ from \S+, not from"):
        for seed in range(8):
            generated.differences(seed, GCC, tmp_path / str(seed), shared)
