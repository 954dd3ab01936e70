"""Giving each name in a config its one spelling, and finding the settings that cannot work."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path, PurePath, PureWindowsPath
from typing import TypeVar

from msgspec.structs import asdict, replace

from wheelset.planning import validation
from wheelset.planning.catalogue import Catalogue
from wheelset.planning.catalogue.dependencies import Dependency
from wheelset.planning.catalogue.presets import Preset
from wheelset.planning.config import Config
from wheelset.system.errors import UsageError

T = TypeVar("T")
Resolver = Callable[[str], str]


def make(config: Config, catalogue: Catalogue, root: Path) -> tuple[Config, Catalogue, list[str]]:
    """The config, the catalogue with any levels that it extends, and the levels that `cpu` names.

    All mistakes are reported together.
    """
    names = _Names(catalogue, config.baseline)
    preset_name = "".join(names.listed("preset", [config.preset], names.preset))
    preset = catalogue.presets.get(preset_name, Preset())
    for name in (*names.baselines, *catalogue.default_levels(preset)):
        names.level(name)
    given = [name for name in config.cpu if validation.fold(name) != "default"]
    named = names.listed("cpu", given, names.level)
    defaults = names.catalogue.default_levels(preset) if len(given) < len(config.cpu) else []
    config = replace(
        _with_preset(_renamed(config, names), preset),
        preset=preset_name,
        cpu=names.listed("cpu", [*named, *defaults], names.level),
    )
    problems = [
        *names.problems,
        *_baseline_problems(names.catalogue, names.baselines, named),
        *_build_problems(config),
        *_path_problems(config, root),
    ]
    if problems:
        raise UsageError("\n".join(f"tool.wheelset.{each}" for each in problems))
    return config, names.catalogue, list(named)


class _Names:
    """Resolves each kind of name, and collects the mistakes."""

    def __init__(self, catalogue: Catalogue, baseline: str | Iterable[str]) -> None:
        self.catalogue, self.problems = catalogue, list[str]()
        given = [baseline] if isinstance(baseline, str) else baseline
        self.baselines = self.listed("baseline", given, catalogue.level_name)
        self.preset = partial(validation.resolve, "preset", valid=catalogue.presets)
        self.backend = partial(validation.resolve, "GPU backend", valid=catalogue.backends)
        self.platform = partial(validation.resolve, "platform", valid=catalogue.platforms)

    def listed(self, key: str, names: Iterable[str], resolver: Resolver) -> tuple[str, ...]:
        found = []
        for name in names:
            try:
                found.append(resolver(name))
            except UsageError as error:
                self.problems.append(f"{key}: {error}")
        return tuple(dict.fromkeys(found))

    def keyed(self, key: str, table: Mapping[str, T], resolver: Resolver) -> dict[str, T]:
        found: dict[str, T] = {}
        for given, value in table.items():
            for name in self.listed(key, [given], resolver):
                if name in found:
                    self.problems.append(f"{key}: two entries mean {name!r}")
                found[name] = value
        return found

    def level(self, given: str) -> str:
        """It gains the features that the baseline adds, and an entry in the catalogue."""
        name = self.catalogue.level_name(given)
        for baseline in self.baselines:
            name = self.catalogue.above(baseline, name)
        self.catalogue = self.catalogue.with_levels([name])
        return name

    def target(self, given: str) -> str:
        is_model = given.startswith("qemu:")
        return given if is_model else validation.resolve("target", given, self.catalogue.targets)

    def variant_or_target(self, name: str) -> str:
        catalogue = self.catalogue
        if "+" in name and ":" not in name:
            return self.level(name)
        if (name := name.strip()).startswith(("qemu:", "sde:*")):
            return name
        aliases = {alias: n for n, entry in catalogue.levels.items() for alias in entry.aliases}
        known = [*catalogue.levels, *catalogue.backends, *catalogue.targets]
        name = validation.resolve("variant or target", name, known, aliases)
        return self.level(name) if name in catalogue.levels else name

    def on_platform(self, resolver: Resolver, given: str) -> str:
        scope, slash, name = given.rpartition("/")
        return f"{self.platform(scope)}/{resolver(name)}" if slash else resolver(name)

    def gpu_runner(self, given: str) -> str:
        """Only the plan knows the names of a split backend's wheels."""
        return self.on_platform(validation.fold, given).removeprefix("linux-x86_64/")


def _renamed(config: Config, names: _Names) -> Config:
    listed, level = names.listed, names.level
    untested = partial(names.on_platform, names.variant_or_target)
    backend_on_platform = partial(names.on_platform, names.backend)
    return replace(
        config,
        baseline=names.baselines,
        stand_ins=listed("stand-ins", config.stand_ins, level),
        gpu=listed("gpu", config.gpu, names.backend),
        platforms=listed("platforms", config.platforms, names.platform),
        targets=listed("targets", config.targets, names.target),
        skip_targets=listed("skip-targets", config.skip_targets, names.target),
        allow_untested=listed("allow-untested", config.allow_untested, untested),
        require_hardware=listed("require-hardware", config.require_hardware, backend_on_platform),
        drop_gpu=listed("drop-gpu", config.drop_gpu, names.backend),
        variants=names.keyed("variants", config.variants, level),
        backends={
            name: replace(options, cpu=listed(f"backends.{name}.cpu", options.cpu, level))
            for name, options in names.keyed("backends", config.backends, names.backend).items()
        },
        ci=replace(
            config.ci,
            platforms=listed("ci.platforms", config.ci.platforms, names.platform),
            gpu_runners=names.keyed("ci.gpu-runners", config.ci.gpu_runners, names.gpu_runner),
        ),
    )


def _with_preset(config: Config, preset: Preset) -> Config:
    given = {key: value for key, value in asdict(config.build_against).items() if value}
    return replace(
        config,
        build_against=replace(preset.build_against, **given),
        # A project's own "*" is meant for every name.
        tolerance=({} if "*" in config.tolerance else preset.tolerance) | config.tolerance,
        linked_only=(*preset.linked_only, *config.linked_only),
        fp_contract=preset.fp_contract if config.fp_contract is None else config.fp_contract,
    )


def _baseline_problems(
    catalogue: Catalogue, baselines: tuple[str, ...], named: tuple[str, ...]
) -> Iterator[str]:
    for baseline in baselines:
        levels = catalogue.levels_of(catalogue.levels[baseline].arch)
        if (first := next(name for name in baselines if name in levels)) != baseline:
            yield f"baseline: name either {first} or {baseline}"
        for name in named:
            # The architecture's own baseline stands for the project's.
            if name in levels[1:] and not catalogue.includes(name, baseline):
                yield f"cpu: {name} does not include the baseline, {baseline}"


def _build_problems(config: Config) -> Iterator[str]:
    if config.build_against != Dependency():
        yield from (f"build-against: {each}" for each in config.build_against.problems())
    for name, options in config.backends.items():
        yield from (f"backends.{name}.requires: {each}" for each in options.requires.problems(name))
    if config.gpu_only and not config.gpu:
        yield "gpu-only: name the backends in `gpu`; `develop` and `tune` build none"
    if config.gpu_only and any(options.cpu for options in config.backends.values()):
        yield "gpu-only: each backend is built at the baseline alone"


def _path_problems(config: Config, root: Path) -> Iterator[str]:
    if config.check and not (root / config.check).is_file():
        files = sorted(path.name for path in root.glob("*.py")) or ["(no Python file here)"]
        yield f"check: {validation.unknown('file', config.check, files)}"
    for pattern in config.include:
        parts = PurePath(pattern).parts
        if not parts or PureWindowsPath(pattern).anchor or any("**" in p != "**" for p in parts):
            yield (
                f"include: {pattern!r} must be a glob relative to the project, "
                "with `**` only as a whole directory name"
            )
    if not root.is_relative_to((root / config.source_root).resolve()):
        yield "source-root: must be the project or a directory above it"
