"""Which copy of a library the loader opens."""

import msgspec

from wheelset.formats.manifest import Layer
from wheelset.shipped.loader import native
from wheelset.shipped.loader.linking import LinkedOverlay
from wheelset.shipped.loader.overlay import join


def test_a_library_that_only_a_backend_has_never_gives_way_to_the_baseline(tmp_path, monkeypatch):
    """A wheel may hold a library twice, so that one of that name is loaded already."""
    opened, site = [], str(tmp_path)
    monkeypatch.setattr(native, "is_loaded", lambda name: name == "libgpu.so")
    monkeypatch.setattr(native, "open_library", lambda path, _: opened.append(path))
    (tmp_path / "stored").touch()
    overlay = LinkedOverlay(site, msgspec.to_builtins(Layer(names={"libgpu.so": "libgpu.so"})))
    overlay.on_fallback = lambda *why: opened.append(why)
    layer = Layer(files={"libgpu.so": "stored"}, needs={"libgpu.so": []})
    overlay.add(msgspec.to_builtins(layer), site, "cuda")
    assert [overlay.prepare("libgpu.so")] == opened == [join(site, "stored")]
