"""Reading a project: its `pyproject.toml`, with every name in the config checked and canonical."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from wheelset.planning import build_backends, canonical, validation
from wheelset.planning.catalogue import Catalogue, builtin
from wheelset.planning.catalogue.dependencies import Dependency
from wheelset.planning.catalogue.presets import Preset, PresetPlatform
from wheelset.planning.config import Config
from wheelset.system.errors import UsageError

_CMAKE_OFF = (False, "0", "OFF", "off", "Off")


class Project(msgspec.Struct, frozen=True):
    root: Path
    name: str
    """The distribution's name, or the directory's where only the build backend knows it."""
    build_backend: str
    """For an in-tree backend that wraps a known one, the known one."""
    build_requires: tuple[str, ...]
    pyproject: dict[str, Any]
    config: Config
    catalogue: Catalogue
    """The built-in catalogue with the project's own entries."""
    named_levels: tuple[str, ...] = ()
    """The levels that `cpu` names itself, and not through `default`."""

    @property
    def source_root(self) -> Path:
        return (self.root / self.config.source_root).resolve()

    def baseline(self, arch: str) -> str:
        """The lowest level of the release on an architecture."""
        own = (n for n in _listed(self.config.baseline) if self.catalogue.levels[n].arch == arch)
        return next(own, self.catalogue.baseline(arch))

    def written_requirements(self, backend: str) -> set[str]:
        """The fields that a backend's `requires` table names, even with an empty value."""
        tables = self.pyproject.get("tool", {}).get("wheelset", {}).get("backends", {})
        table: dict[str, Any] = next(
            (t for name, t in tables.items() if validation.fold(name) == backend), {}
        )
        return {key.replace("-", "_") for key in table.get("requires", {})}

    @property
    def dependency(self) -> Dependency | None:
        """That of `build-against`."""
        return self.config.build_against if self.config.build_against.name else None

    def preset_platform(self, platform: str | None) -> PresetPlatform:
        return self.preset.platforms.get(platform or "", PresetPlatform())

    @property
    def dropped_backends(self) -> tuple[str, ...]:
        """Those that `drop-gpu` names, or whose switch the config's `defines` turn off."""
        defines, backends = self.config.defines, self.catalogue.backends
        off = (name for key, name in self.preset.switches.items() if defines.get(key) in _CMAKE_OFF)
        return (*self.config.drop_gpu, *(name for name in off if name in backends))

    def _setting(self, *path: str) -> object:
        """A value below `[tool]`, or None."""
        value: object = self.pyproject.get("tool")
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    @property
    def python_api(self) -> str | None:
        """The Python tag that all wheels get, such as `py3` or `cp39`, where a setting gives it."""
        return str(self._setting("scikit-build", "wheel", "py-api") or "") or None

    @property
    def has_dynamic_version(self) -> bool:
        """Whether the version may come from git's history: no setting says where else it is."""
        provider = self._setting("scikit-build", "metadata", "version", "provider")
        return not (
            "version" in self.pyproject.get("project", {})
            or provider == "scikit_build_core.metadata.regex"
            or self._setting("setuptools", "dynamic", "version", "file")
        )

    @property
    def own_tables(self) -> dict[str, Any]:
        """pyproject.toml without `[tool.wheelset]`."""
        tools = {k: v for k, v in self.pyproject.get("tool", {}).items() if k != "wheelset"}
        return self.pyproject | {"tool": tools}

    @property
    def preset(self) -> Preset:
        return self.catalogue.presets[self.config.preset]


class _BuildSystem(msgspec.Struct, rename="kebab"):
    requires: tuple[str, ...] = ("setuptools",)
    build_backend: str = "setuptools"
    backend_path: tuple[str, ...] = ()

    @property
    def real_backend(self) -> str:
        if not self.backend_path:
            return self.build_backend
        return build_backends.behind(self.build_backend, self.requires)


def load(root: Path, overrides: Mapping[str, object] = {}) -> Project:
    """`overrides` has fields of `Config` to use in place of the file's."""
    root = root.resolve()
    path = root / "pyproject.toml"
    if not path.is_file():
        has_script = (root / "setup.py").is_file()
        remedy = "`wheelset init` writes one" if has_script else "name the project's directory"
        raise UsageError(f"{root} has no pyproject.toml; {remedy}")
    pyproject = validation.read_toml(path)
    try:
        for header in ("tool", "tools", "project", "build-system"):
            if not isinstance(pyproject.get(header, {}), dict):
                raise UsageError(f"`{header}` must be a table")
        validation.require_standard_types(pyproject)
        build_system = validation.convert(
            pyproject.get("build-system", {}), _BuildSystem, "build-system"
        )
        config = validation.convert(_table(pyproject), Config, "tool.wheelset")
        config = replace(config, **overrides)
        config, catalogue, named = canonical.make(
            config, builtin().extended(config.catalogue), root
        )
    except UsageError as error:
        problems = "".join(f"\n  {line}" for line in str(error).splitlines())
        raise UsageError(f"{path}:{problems}") from None
    return Project(
        root=root,
        name=pyproject.get("project", {}).get("name", root.name),
        build_backend=build_system.real_backend,
        build_requires=build_system.requires,
        pyproject=pyproject,
        config=config,
        catalogue=_with_baselines(catalogue, _listed(config.baseline)),
        named_levels=tuple(named),
    )


def _listed(names: str | tuple[str, ...]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else names


def _with_baselines(catalogue: Catalogue, baselines: tuple[str, ...]) -> Catalogue:
    """A baseline is built on every platform, also where a level would be left out."""
    levels = dict(catalogue.levels)
    for name in baselines:
        lower = [each for n, each in catalogue.levels.items() if catalogue.includes(name, n)]
        nearest = {compiler: flags for each in lower for compiler, flags in each.flags.items()}
        nearest.pop("apple", None)
        levels[name] = replace(levels[name], flags=nearest | levels[name].flags)
    platforms = {
        name: replace(each, implied=tuple(n for n in each.implied if n not in baselines))
        for name, each in catalogue.platforms.items()
    }
    return replace(catalogue, levels=levels, platforms=platforms)


def _table(pyproject: dict[str, Any]) -> object:
    """`[tool.wheelset]`. A misspelt header must not pass for a project with no config."""
    tools = pyproject.get("tool", {})
    if "wheelset" in tools:
        return tools["wheelset"]
    from difflib import get_close_matches

    headers = [*pyproject, *(f"tool.{name}" for name in tools)]
    headers += [f"tools.{name}" for name in pyproject.get("tools", {})]
    for header in headers:
        if get_close_matches(header.rpartition(".")[2].lower(), ["wheelset"], cutoff=0.85):
            raise UsageError(validation.unknown("table", header, ["tool.wheelset"]))
    return {}
