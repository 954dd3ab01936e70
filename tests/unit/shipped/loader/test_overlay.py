"""Which copy of a library the loader opens."""

import runpy
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec

from wheelset.formats.manifest import Layer
from wheelset.shipped.loader import native
from wheelset.shipped.loader import overlay as overlay_module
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


def test_two_packages_that_wrap_one_function_at_once_both_keep_their_wrappers(tmp_path):
    class Slow:
        def call(self):
            return []

        def __setattr__(self, name, value):
            time.sleep(0.05)
            super().__setattr__(name, value)

    def enter(package):
        copy = runpy.run_path(shutil.copy(overlay_module.__file__, tmp_path / f"{package}.py"))
        return lambda: copy["wrap"](owner, "call", lambda call: [*call(), package])

    owner, entries = Slow(), [enter("a"), enter("b")]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda entry: entry(), entries))
    assert sorted(owner.call()) == ["a", "b"]
