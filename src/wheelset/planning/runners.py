"""What the machines that verify a release are sure to run, and so what evidence to expect."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from wheelset.planning.project import Project
from wheelset.shipped.loader.gpu.api_table import api_of

COORDINATOR = "linux-x86_64"
"""The platform of the jobs that only read wheels, and of a GPU runner that names no other."""
SDE = "sde:"
"""How the names of the targets on Intel's Software Development Emulator start."""

# No level includes these, but every runner has them, and QEMU emulates them.
_UBIQUITOUS = {"aes", "pclmul", "sha2"}

Evidence = Literal["ran on hardware", "ran in software", "not run"]


def is_listed(entries: Iterable[str], platform: str, *names: str) -> bool:
    """An entry is a name or glob, which holds everywhere unless `PLATFORM/` is before it."""
    globs = (entry.removeprefix(f"{platform}/") for entry in entries)
    return any(fnmatchcase(name, glob) for glob in globs for name in names)


def gpu_runner_target(key: str) -> tuple[str, str]:
    """The platform, and the backend or wheel, that a key of `ci.gpu-runners` names."""
    platform, _, name = key.rpartition("/")
    return platform or COORDINATOR, name


@dataclass(frozen=True)
class Verifier:
    """The machine that verifies one platform's wheels."""

    project: Project
    platform: str
    targets: Sequence[str]
    runs: Sequence[str] | None
    """The best levels that its CPU runs, and the GPU APIs that it has a software driver for.
    None where that is not known, which counts as all."""
    gpu_runners: Iterable[str] = ()
    """The keys of `ci.gpu-runners`."""

    def of_level(self, level: str) -> Evidence:
        catalogue = self.project.catalogue
        on_cpu = [t for t in map(catalogue.targets.get, self.targets) if not (t and t.backend)]
        native = [level] if self.runs is None else self.runs
        # A QEMU model that the catalogue lacks has no known level.
        emulated = [target.level for target in on_cpu if target and target.qemu and target.level]

        needed = set(catalogue.level_features(level)) - _UBIQUITOUS

        def is_included(best: Iterable[str]) -> bool:
            own = set(best).intersection(catalogue.levels_of(catalogue.levels[level].arch))
            return any(needed <= set(catalogue.level_features(each)) for each in own)

        if any(target and not target.qemu for target in on_cpu) and is_included(native):
            return "ran on hardware"
        return "ran in software" if is_included(emulated) else "not run"

    def of_backend(self, group: str, wheel: str) -> Evidence:
        having = set(map(gpu_runner_target, self.gpu_runners))
        if having & {(self.platform, group), (self.platform, wheel)}:
            return "ran on hardware"
        targets = filter(None, map(self.project.catalogue.targets.get, self.targets))
        has_target = any(target.backend in (group, api_of(group)) for target in targets)
        has_driver = self.runs is None or api_of(group) in self.runs
        return "ran in software" if has_target and has_driver else "not run"

    def cannot_publish_level(self, level: str, is_workflow: bool) -> str | None:
        """Why a level would keep the release from being published, if it would."""
        is_allowed = is_listed(self.project.config.allow_untested, self.platform, level)
        if is_allowed or self.of_level(level) != "not run":
            return None
        catalogue = self.project.catalogue
        platform = catalogue.platforms[self.platform]
        has_sde = platform.arch == "x86_64" and platform.os != "macos" and not platform.musl
        sde = "set `ci.accept-sde-licence = true`" if is_workflow else "put Intel SDE on PATH"
        remedy = sde if has_sde and not self.project.config.targets else "add a target"
        machine = "runner" if is_workflow else "CPU here"
        return f"no {machine} or target is sure to run it; {remedy}, or name it in `allow-untested`"

    def cannot_publish_backend(self, group: str, wheels: Iterable[str]) -> str | None:
        """Why `require-hardware` would keep the release from being published, if it would."""
        evidence = {self.of_backend(group, wheel) for wheel in wheels}
        is_strict = is_listed(self.project.config.require_hardware, self.platform, group)
        if is_strict and evidence != {"ran on hardware"}:
            return "`require-hardware` names it, and `ci.gpu-runners` has no runner for it there"
        return None
