"""Reading a project: its `pyproject.toml`, with every name in the config checked and canonical."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any, TypeVar

import msgspec
from msgspec.structs import asdict, replace

from wheelset.planning import build_backends, validation
from wheelset.planning.catalogue import Catalogue, builtin
from wheelset.planning.catalogue.dependencies import Dependency
from wheelset.planning.catalogue.presets import Preset, PresetPlatform
from wheelset.planning.config import Config
from wheelset.system.errors import UsageError

T = TypeVar("T")
Resolver = Callable[[str], str]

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
        catalogue = builtin().extended(config.catalogue)
        given = _Names().listed("cpu", config.cpu, catalogue.level_name)
        config, catalogue = _canonical(config, catalogue, root)
        # The baseline's extra features are added to each level's name.
        named = {catalogue.above(b, n) for n in given for b in config.baseline}.union(given)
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
        named_levels=tuple(name for name in config.cpu if name in named),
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


class _Names:
    """Resolves the names in a config, and collects the mistakes to report them together."""

    def __init__(self) -> None:
        self.problems: list[str] = []

    def listed(self, key: str, names: Iterable[str], resolver: Resolver) -> tuple[str, ...]:
        found = []
        for name in names:
            try:
                found.append(resolver(name))
            except UsageError as error:
                self.problems.append(f"tool.wheelset.{key}: {error}")
        return tuple(dict.fromkeys(found))

    def keyed(self, key: str, table: Mapping[str, T], resolver: Resolver) -> dict[str, T]:
        found: dict[str, T] = {}
        for given, value in table.items():
            for name in self.listed(key, [given], resolver):
                if name in found:
                    self.problems.append(f"tool.wheelset.{key}: two entries mean {name!r}")
                found[name] = value
        return found


def _canonical(config: Config, catalogue: Catalogue, root: Path) -> tuple[Config, Catalogue]:
    """The catalogue gains each level that the config gives more features."""
    names = _Names()
    baselines = names.listed("baseline", _listed(config.baseline), catalogue.level_name)

    def level(given: str) -> str:
        nonlocal catalogue
        name = catalogue.level_name(given)
        for lowest in baselines:
            name = catalogue.above(lowest, name)
        catalogue = catalogue.with_levels([name])
        return name

    backend = partial(validation.resolve, "GPU backend", valid=catalogue.backends)
    platform = partial(validation.resolve, "platform", valid=catalogue.platforms)

    def target(given: str) -> str:
        is_model = given.startswith("qemu:")
        return given if is_model else validation.resolve("target", given, catalogue.targets)

    def untested(name: str) -> str:
        if "+" in name and ":" not in name:
            return level(name)
        if (name := name.strip()).startswith(("qemu:", "sde:*")):
            return name
        aliases = {alias: n for n, entry in catalogue.levels.items() for alias in entry.aliases}
        known = [*catalogue.levels, *catalogue.backends, *catalogue.targets]
        name = validation.resolve("variant or target", name, known, aliases)
        return level(name) if name in catalogue.levels else name

    def on_platform(resolver: Resolver, given: str) -> str:
        scope, slash, name = given.rpartition("/")
        return f"{platform(scope)}/{resolver(name)}" if slash else resolver(name)

    def gpu_runner(given: str) -> str:
        """Only the plan knows the names of a split backend's wheels."""
        return on_platform(validation.fold, given).removeprefix("linux-x86_64/")

    cpu = [name for name in config.cpu if validation.fold(name) != "default"]
    preset_name = "".join(
        names.listed(
            "preset",
            [config.preset],
            partial(validation.resolve, "preset", valid=catalogue.presets),
        )
    )
    preset = catalogue.presets.get(preset_name, Preset())
    for name in (*baselines, *catalogue.default_levels(preset)):
        level(name)
    chosen = _Names().listed("cpu", cpu, level)
    for lowest in baselines:
        rivals = catalogue.levels_of(catalogue.levels[lowest].arch)
        if (first := next(name for name in baselines if name in rivals)) != lowest:
            names.problems.append(f"tool.wheelset.baseline: name either {first} or {lowest}")
        names.problems += [
            f"tool.wheelset.cpu: {name} does not include the baseline, {lowest}"
            for name in chosen
            # The architecture's own baseline stands for the project's.
            if name in rivals[1:] and not catalogue.includes(name, lowest)
        ]
    if len(cpu) < len(config.cpu):
        cpu += catalogue.default_levels(preset)
    given = {key: value for key, value in asdict(config.build_against).items() if value}
    dependency = replace(preset.build_against, **given)
    if dependency != Dependency():
        names.problems += [f"tool.wheelset.build-against: {each}" for each in dependency.problems()]
    config = replace(
        config,
        preset=preset_name,
        build_against=dependency,
        # A project's own "*" is meant for every name.
        tolerance=({} if "*" in config.tolerance else preset.tolerance) | config.tolerance,
        linked_only=(*preset.linked_only, *config.linked_only),
        fp_contract=preset.fp_contract if config.fp_contract is None else config.fp_contract,
        cpu=names.listed("cpu", cpu, level),
        baseline=baselines,
        stand_ins=names.listed("stand-ins", config.stand_ins, level),
        gpu=names.listed("gpu", config.gpu, backend),
        platforms=names.listed("platforms", config.platforms, platform),
        targets=names.listed("targets", config.targets, target),
        skip_targets=names.listed("skip-targets", config.skip_targets, target),
        allow_untested=names.listed(
            "allow-untested", config.allow_untested, partial(on_platform, untested)
        ),
        require_hardware=names.listed(
            "require-hardware", config.require_hardware, partial(on_platform, backend)
        ),
        drop_gpu=names.listed("drop-gpu", config.drop_gpu, backend),
        variants=names.keyed("variants", config.variants, level),
        backends={
            name: replace(options, cpu=names.listed(f"backends.{name}.cpu", options.cpu, level))
            for name, options in names.keyed("backends", config.backends, backend).items()
        },
        ci=replace(
            config.ci,
            platforms=names.listed("ci.platforms", config.ci.platforms, platform),
            gpu_runners=names.keyed("ci.gpu-runners", config.ci.gpu_runners, gpu_runner),
        ),
    )
    for name, options in config.backends.items():
        problems = options.requires.problems(name)
        names.problems += [f"tool.wheelset.backends.{name}.requires: {each}" for each in problems]
    if config.gpu_only and not config.gpu:
        names.problems.append(
            "tool.wheelset.gpu-only: name the backends in `gpu`; `develop` and `tune` build none"
        )
    if config.gpu_only and any(options.cpu for options in config.backends.values()):
        names.problems.append("tool.wheelset.gpu-only: each backend is built at the baseline alone")
    if config.check and not (root / config.check).is_file():
        files = sorted(path.name for path in root.glob("*.py")) or ["(no Python file here)"]
        names.problems.append(
            f"tool.wheelset.check: {validation.unknown('file', config.check, files)}"
        )
    for pattern in config.include:
        parts = PurePath(pattern).parts
        if not parts or PureWindowsPath(pattern).anchor or any("**" in p != "**" for p in parts):
            names.problems.append(
                f"tool.wheelset.include: {pattern!r} must be a glob relative to the project, "
                "with `**` only as a whole directory name"
            )
    if not root.is_relative_to((root / config.source_root).resolve()):
        names.problems.append(
            "tool.wheelset.source-root: must be the project or a directory above it"
        )
    if names.problems:
        raise UsageError("\n".join(names.problems))
    return config, catalogue
