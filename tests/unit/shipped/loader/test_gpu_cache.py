"""The loader's cache, and the file checks that its keys are made of."""

import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wheelset.shipped.loader.gpu import cache, files, posix, probe

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def fetch(store, key, result):
    return store.fetch(key, lambda: result, work="", limit=1, lifetime=1e9)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELSET_CACHE", str(tmp_path))
    return cache.Cache("sample", retry=False)


def test_any_damage_to_an_entry_is_a_miss(store, tmp_path):
    fetch(store, "key", {"value": "old"})
    (entry,) = tmp_path.glob("*.entry")
    sound = entry.read_bytes()

    @given(st.integers(0, len(sound) - 1), st.integers(1, 255), st.booleans())
    def damage(position, bits, cut):
        rest = b"" if cut else bytes([sound[position] ^ bits]) + sound[position + 1 :]
        entry.write_bytes(sound[:position] + rest)
        assert fetch(store, "key", {"value": "new"}) == {"value": "new"}

    assert fetch(store, "key", {"value": "new"}) == {"value": "old"}
    damage()


@pytest.mark.parametrize(
    "replace", [lambda path: os.mkfifo(path), os.mkdir, lambda path: os.symlink("other", path)]
)
def test_an_entry_that_is_no_plain_file_is_neither_followed_nor_waited_for(
    store, tmp_path, replace
):
    fetch(store, "key", {"value": "old"})
    (entry,) = tmp_path.glob("*.entry")
    other = entry.rename(tmp_path / "other")
    before = other.read_bytes()
    replace(entry)
    assert fetch(store, "key", {"value": "new"}) == {"value": "new"}
    assert other.read_bytes() == before


def test_the_cache_stays_small_and_spares_other_files(store, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(cache, "_MAX_ENTRIES", 8)
    (tmp_path / "diary.entry").touch()
    store.warn_once("key", "notice")
    for key in range(30):
        fetch(store, key, {})
    assert len(list(tmp_path.iterdir())) <= 10
    store.warn_once("key", "notice")
    assert (tmp_path / "diary.entry").exists() and caplog.messages == ["sample: notice"]


@pytest.mark.parametrize("unsafe", ["shared", "link"])
def test_a_temporary_directory_that_others_could_have_made_is_not_used(
    tmp_path, monkeypatch, unsafe
):
    monkeypatch.delenv("WHEELSET_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    directory = tmp_path / "cache/wheelset-gpu"
    assert cache.directory() == str(directory)
    if unsafe == "shared":
        directory.chmod(0o777)
    else:
        directory.symlink_to(directory.rename(tmp_path / "elsewhere"))
    assert cache.directory() == str(tmp_path / f"wheelset-gpu-{os.geteuid()}")


def test_without_a_directory_work_is_done_and_a_notice_given_each_time(store, monkeypatch, caplog):
    monkeypatch.setattr(cache, "directory", lambda: "")
    assert [fetch(store, "key", {"value": n}) for n in (1, 2)] == [{"value": 1}, {"value": 2}]
    store.warn_once("key", "notice")
    assert caplog.messages == ["sample: notice"]


def test_a_driver_is_found_through_the_linkers_cache(tmp_path, monkeypatch):
    library = tmp_path / "wsl/libcuda.so.1"
    library.parent.mkdir()
    library.touch()
    header = b"glibc-ld.so.cache1.1" + (1).to_bytes(4, "little") + bytes(48)
    (tmp_path / "ld.so.cache").write_bytes(header + f"{library}\0/gone/libcuda.so.1\0".encode())
    monkeypatch.setattr(posix, "LINKER_CACHE", str(tmp_path / "ld.so.cache"))
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    assert probe.installed(["cuda"])["cuda"]["files"] == [files.fingerprint(str(library))]


@pytest.mark.parametrize(
    ("api", "variable", "name", "text"),
    [
        ("vulkan", "VK_DRIVER_FILES", "a.json", '{"ICD": {"library_path": "./libvendor.so"}}'),
        ("opencl", "OCL_ICD_VENDORS", "a.icd", "DIRECTORY/libvendor.so\n"),
    ],
)
def test_an_update_behind_an_icd_file_is_noticed(tmp_path, monkeypatch, api, variable, name, text):
    for library in ("libvulkan.so.1", "libOpenCL.so.1", "libvendor.so"):
        (tmp_path / library).touch()
    (tmp_path / name).write_text(text.replace("DIRECTORY", str(tmp_path)))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv(variable, str(tmp_path))
    before = probe.installed([api])
    assert probe.installed([api]) == before
    (tmp_path / "libvendor.so").write_text("newer")
    assert probe.installed([api]) != before
