"""Which copy of a library the loader opens."""

from wheelset.shipped.loader import native
from wheelset.shipped.loader.overlay import Overlay, join


def test_a_library_that_only_a_backend_has_never_gives_way_to_the_baseline(tmp_path, monkeypatch):
    """A wheel may hold a library twice, so that one of that name is loaded already."""
    opened, site = [], str(tmp_path)
    monkeypatch.setattr(native, "is_loaded", lambda name: name == "libgpu.so")
    monkeypatch.setattr(native, "open_library", lambda path, _: opened.append(path))
    common = {"files": {}, "modules": {}, "needs": {}, "names": {"lib/libgpu.so": "libgpu.so"}}
    overlay = Overlay(site, common)
    overlay.on_fallback = opened.append
    files = {"lib/libgpu.so": "backend/lib/libgpu.so"}
    overlay.add({"files": files, "modules": {}, "needs": {"lib/libgpu.so": []}}, site, "x86-64")
    assert [overlay.prepare("lib/libgpu.so")] == opened == [join(site, "backend/lib/libgpu.so")]
