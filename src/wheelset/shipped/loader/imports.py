"""The loader's part in the import system: serving the chosen modules, and `PACKAGE._wheelset`."""

import os
import sys

from .overlay import DEFAULT_MODE, join, same

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader
    from types import CodeType, ModuleType
    from typing import Any

    from .overlay import Overlay
else:
    try:  # importlib.machinery, without its import time
        from _frozen_importlib import ModuleSpec
        from _frozen_importlib_external import ExtensionFileLoader, SourceFileLoader
    except ImportError:
        from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader

PUBLIC = "_wheelset"


class Finder:
    """Lets the other finders go first, and steps in only if they find a file of the package."""

    def __init__(self, overlay: "Overlay", prefix: str) -> None:
        self._overlay, self._prefix = overlay, prefix
        self.after_import: dict[str, Callable[[Any], None]] = {}
        """What to do to other modules, once they have been imported."""
        self.refusal: str | None = None

    def install(self) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        original = self._original(name)
        if original is None and name not in self.after_import:
            return None
        if original and self.refusal:
            raise ImportError(self.refusal, name=name)
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        finders = [each.find_spec for each in later if hasattr(each, "find_spec")]
        found = next(filter(None, (find(name, path, target) for find in finders)), None)
        if original is None:
            if found and found.loader:
                found.loader = _Then(found.loader, self.after_import[name])  # type: ignore[assignment]
            return found
        home = join(self._overlay.site, original)
        directory = os.path.dirname(os.path.dirname(home) if _is_package(original) else home)
        if found and found.origin:
            stand_in = os.path.join(directory, name.rpartition(".")[2], "__init__.py")
            origin = (
                found.origin.removesuffix("c") if found.origin.endswith(".pyc") else found.origin
            )
            is_ours = same(origin, home) or same(origin, stand_in)
        else:  # a module that only the chosen variant has
            is_ours = any(same(os.fspath(entry), directory) for entry in path or sys.path)
        return (is_ours and self.spec(name, original)) or found

    def spec(self, name: str, original: str) -> "ModuleSpec | None":
        """The chosen copy of a module, as if it were in its usual place."""
        home, location = join(self._overlay.site, original), self._overlay.locate(original)
        if not os.path.isfile(location):
            return None
        if original.endswith(".py"):
            spec = ModuleSpec(name, SourceFileLoader(name, location), origin=home)
        else:
            # Code looks for its data beside `origin`, and a backend's copy is elsewhere.
            is_beside = os.path.dirname(location) == os.path.dirname(home)
            loader = _ExtensionLoader(name, self._overlay, original)
            spec = ModuleSpec(name, loader, origin=location if is_beside else home)
        spec.has_location = True
        if _is_package(original):
            spec.submodule_search_locations = [os.path.dirname(home)]
        return spec

    def _original(self, name: str) -> "str | None":
        if not name.startswith(self._prefix):
            return None
        return self._overlay.modules.get(name[len(self._prefix) :])


class _ExtensionLoader(ExtensionFileLoader):
    def __init__(self, name: str, overlay: "Overlay", original: str) -> None:
        super().__init__(name, join(overlay.site, original))
        self._overlay, self._original = overlay, original

    def create_module(self, spec: "ModuleSpec") -> "ModuleType":
        mode = sys.getdlopenflags() if hasattr(sys, "getdlopenflags") else DEFAULT_MODE
        try:
            path = self._overlay.prepare(self._original, mode)
        except OSError as error:
            raise ImportError(str(error), name=spec.name, path=self.path) from None
        shown, spec.origin = spec.origin, path
        try:
            return super().create_module(spec)
        finally:
            if os.path.dirname(path) != os.path.dirname(self.path):
                spec.origin = shown

    def exec_module(self, module: "ModuleType") -> None:
        module.__file__ = self.path
        super().exec_module(module)


class _Then:
    """A loader that does one thing more, and then gives its place back."""

    def __init__(self, loader: "Any", action: "Callable[[Any], None]") -> None:
        self._loader, self._action = loader, action

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._action(module)


def replace(stand_in: "dict[str, Any]", spec: "ModuleSpec") -> "ModuleType":
    """Put an extension module in the place of the Python file that stood in for it."""
    name, loader = spec.name, spec.loader
    assert loader is not None
    own = sys.modules.get(name)
    # Whoever runs a module by hand, as LazyLoader does, keeps the object that they made.
    is_lazy = getattr(stand_in.get("__spec__"), "loader_state", None) is not None
    is_imported = not is_lazy and getattr(own, "__dict__", None) is stand_in
    if is_imported and spec.submodule_search_locations is None:
        del sys.modules[name]
    module: Any = loader.create_module(spec)
    module.__spec__, module.__loader__, module.__package__ = spec, loader, spec.parent
    if spec.submodule_search_locations is not None:
        module.__path__ = spec.submodule_search_locations
    if is_imported:
        sys.modules[name] = module
    loader.exec_module(module)
    if not is_imported and own is not None:
        sys.modules[name] = own
    stand_in.pop("__path__", None)
    # Another thread may already be waiting with the stand-in in hand.
    stand_in.update({key: value for key, value in vars(module).items() if key != "__spec__"})
    return module  # type: ignore[no-any-return]


class _WithPublic:
    """The finder of one directory, plus `_wheelset`.

    A file of that name would be taken for a plug-in by packages that list their own modules.
    """

    def __init__(self, inner: "Any") -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._inner, name)

    def find_spec(self, name: str, target: "ModuleType | None" = None) -> "ModuleSpec | None":
        if name.rpartition(".")[2] == PUBLIC:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return self._inner.find_spec(name, target) if self._inner else None

    def iter_modules(self, prefix: str = "") -> "Any":
        """pkgutil knows the usual finders by their type, and asks any other."""
        return __import__("pkgutil").iter_importer_modules(self._inner, prefix)

    def create_module(self, spec: "ModuleSpec") -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        from . import api

        vars(module).update(
            {name: getattr(api, name) for name in (*api.__all__, "__all__", "__doc__")}
        )

    def get_code(self, name: str) -> "CodeType":
        """For `python -m`."""
        return compile(f"from {__package__}.command import main; main()", name, "exec")


def public_spec(name: str) -> "ModuleSpec | None":
    return _WithPublic(None).find_spec(name)


def offer_public(directory: str) -> None:
    inner = sys.path_importer_cache.get(directory)
    if not isinstance(inner, _WithPublic):
        if not inner:
            for hook in sys.path_hooks:
                try:
                    inner = hook(directory)
                    break
                except ImportError:
                    continue
        sys.path_importer_cache[directory] = _WithPublic(inner)


def _is_package(original: str) -> bool:
    return original.rpartition("/")[2].startswith("__init__.")
