"""The catalogue: the hardware facts in `variants/`, and a project's additions to them."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import Annotated, Any

from wheelset.planning import validation
from wheelset.planning.catalogue.cpu import Feature, Level
from wheelset.planning.catalogue.gpu import Backend
from wheelset.planning.catalogue.platforms import Platform
from wheelset.planning.catalogue.presets import Preset
from wheelset.planning.catalogue.targets import Target
from wheelset.planning.catalogue.toolkits import Runtime, Toolkit
from wheelset.planning.catalogue.tools import Tool
from wheelset.planning.validation import Model, doc, unknown
from wheelset.shipped.loader.gpu.api_table import APIS, api_of
from wheelset.system import resources
from wheelset.system.architectures import Arch
from wheelset.system.errors import UsageError


class Catalogue(Model, frozen=True, kw_only=True):
    """Entries of the catalogue. A project's entry replaces a built-in one of the same name.

    The JSON Schema describes the keys of every kind.
    """

    features: Annotated[dict[Arch, dict[str, Feature]], doc("CPU features.")] = {}
    levels: Annotated[
        dict[str, Level], doc("CPU levels. A new one ranks just above the best that it includes.")
    ] = {}
    backends: Annotated[dict[str, Backend], doc("GPU backends, most preferred first.")] = {}
    platforms: Annotated[dict[str, Platform], doc("Platforms.")] = {}
    presets: Annotated[dict[str, Preset], doc("Presets.")] = {}
    targets: Annotated[dict[str, Target], doc("Test targets.")] = {}
    toolkits: Annotated[dict[str, Toolkit], doc("GPU toolkits.")] = {}
    runtimes: Annotated[dict[str, Runtime], doc("GPU vendors' runtime libraries.")] = {}
    tools: Annotated[dict[str, Tool], doc("What `setup` installs.")] = {}

    def level_name(self, given: str) -> str:
        """The level that a user's spelling means. `with_levels` adds one such as `v2+aes`."""
        aliases = {alias: name for name, level in self.levels.items() for alias in level.aliases}
        named, *more = given.split("+")
        plain = [name for name in self.levels if "+" not in name]
        base = validation.resolve("CPU level", named, plain, aliases)
        known = self.features[self.levels[base].arch]
        spelt = {name.replace(".", "_"): name for name in known}
        spelt |= {feature.rust: name for name, feature in known.items() if feature.rust}
        added = {validation.resolve("CPU feature", each, known, spelt) for each in more}
        return "+".join([base, *sorted(added.difference(self.level_features(base)))])

    def with_levels(self, names: Iterable[str]) -> "Catalogue":
        """This catalogue, with an entry for each of `names` that adds features to a level."""
        result = self
        # A level ranks above those that it includes, so the shorter names go in first.
        for name in sorted(set(map(self.level_name, names)), key=lambda n: (n.count("+"), n)):
            if name not in result.levels:
                base, *added = name.split("+")
                entry, present = self.levels[base], self.level_features(base)
                for feature in added:
                    added += self.features[entry.arch][feature].enables
                added = [each for each in dict.fromkeys(added) if each not in present]
                flags = entry.flags_with(added)
                level = Level(arch=entry.arch, base=base, features=tuple(added), flags=flags)
                result = result.extended(Catalogue(levels={name: level}))
        return result

    def above(self, baseline: str, level: str) -> str:
        """`level` with the features that `baseline` adds to its own base, as in `v2+aes`."""
        base, plus, added = baseline.partition("+")
        if plus and self.includes(level.partition("+")[0], base):
            return self.level_name(f"{level}+{added}")
        return level

    def levels_of(self, arch: str) -> list[str]:
        """An architecture's levels, from the baseline to the most preferred."""
        return [name for name, level in self.levels.items() if level.arch == arch]

    def default_levels(self, preset: Preset) -> list[str]:
        """What `default` stands for. A project's own default levels count under any preset."""
        chosen = preset.cpu or [name for name, level in self.levels.items() if level.default]
        own = (
            name
            for name in self.levels.keys() - builtin().levels.keys()
            if self.levels[name].default
        )
        return [*chosen, *sorted(own)]

    def baseline(self, arch: str) -> str:
        return self.levels_of(arch)[0]

    def level_features(self, name: str) -> tuple[str, ...]:
        """Every feature that a level needs."""
        level = self.levels[name]
        return (*(self.level_features(level.base) if level.base else ()), *level.features)

    def rust_features(self, arch: Arch, names: Collection[str]) -> list[str]:
        """Features as rustc's `target-feature` spells them."""
        spelt = ((name, self.features[arch][name].rust) for name in names)
        return [rust or name for name, rust in spelt if rust != ""]

    def includes(self, higher: str, lower: str) -> bool:
        """Whether every CPU that runs `higher` also runs `lower`."""
        return self.levels[higher].arch == self.levels[lower].arch and set(
            self.level_features(lower)
        ) <= set(self.level_features(higher))

    def suits(self, name: str, arch: str, system: str, backends: Collection[str]) -> bool:
        """Whether a target is meant for wheels of this architecture, system and backends."""
        target = self.targets.get(name)
        if target is None:  # a QEMU model that only the user names
            return system == "linux"
        return (
            target.runs_on(system)
            and (target.level is None or self.levels[target.level].arch == arch)
            and (target.backend is None or target.backend in {*backends, *map(api_of, backends)})
        )

    def extended(self, extra: "Catalogue") -> "Catalogue":
        """This catalogue with a project's own entries."""
        merged = Catalogue(
            features={a: own | extra.features.get(a, {}) for a, own in self.features.items()},
            levels=self.levels | extra.levels,
            backends=self.backends | extra.backends,
            platforms=self.platforms | extra.platforms,
            presets=self.presets | extra.presets,
            targets=self.targets | extra.targets,
            toolkits=self.toolkits | extra.toolkits,
            runtimes=self.runtimes | extra.runtimes,
            tools=self.tools | extra.tools,
        )
        if problems := [*merged._cpu_problems(), *merged._other_problems()]:
            raise UsageError("\n".join(f"tool.wheelset.catalogue.{p}" for p in problems))
        order = list(self.levels)
        for name in (name for name in extra.levels if name not in self.levels):
            below = max(i for i, other in enumerate(order) if merged.includes(name, other))
            order.insert(below + 1, name)
        for name in order:
            merged.levels[name] = merged.levels.pop(name)
        return merged

    def _cpu_problems(self) -> Iterator[str]:
        earlier: dict[str, list[str]] = {arch: [] for arch in self.features}
        for name, level in self.levels.items():
            base, plus, _ = name.partition("+")
            if not re.fullmatch(r"[a-z0-9.-]+", base) or (plus and base != level.base):
                yield f"levels: {name!r} may hold only lower-case letters, digits, '.' and '-'"
            if level.base and level.base not in earlier[level.arch]:
                yield f"levels.{name}: {unknown('base', level.base, earlier[level.arch])}"
            known = self.features[level.arch]
            for feature in level.features:
                if feature not in known:
                    yield f"levels.{name}: {unknown('feature', feature, known)}"
            earlier[level.arch].append(name)
        for arch, features in self.features.items():
            for name, entry in features.items():
                on_arm = entry.hwcap or entry.sysctl or entry.windows
                if not (entry.cpuid if arch == "x86_64" else on_arm):
                    yield f"features.{arch}.{name}: nothing says how the loader detects it"

    def _other_problems(self) -> Iterator[str]:
        for name, backend in self.backends.items():
            yield from (f"backends.{name}: {each}" for each in backend.requires.problems(name))
            api = APIS.get(api_of(name))
            for system in (each for each in backend.systems if api and each not in api.libraries):
                yield f"backends.{name}.systems: the loader knows no {api_of(name)} on {system}"
        switches = [*APIS, *self.backends, *(f for each in self.features.values() for f in each)]
        for name, preset in self.presets.items():
            for option, cause in preset.switches.items():
                if cause not in switches:
                    yield f"presets.{name}.switches.{option}: {unknown('feature', cause, switches)}"
            for given in (*preset.cpu, *preset.static_cpu):
                if given not in self.levels:
                    yield f"presets.{name}: {unknown('level', given, self.levels)}"
        for name, target in self.targets.items():
            if target.level and target.level not in self.levels:
                yield f"targets.{name}: {unknown('level', target.level, self.levels)}"


@cache
def builtin() -> Catalogue:
    tables: dict[str, Any] = {}
    for path in sorted(resources.VARIANTS.glob("*.toml")):
        for name, entries in validation.read_toml(path).items():
            tables[name] = tables.get(name, {}) | entries
    return validation.convert(tables, Catalogue, "variants")
