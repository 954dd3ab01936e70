"""Which CPU levels a release has on one architecture, and which targets can test them."""

from collections.abc import Collection

from wheelset.planning.catalogue.platforms import Platform
from wheelset.planning.catalogue.targets import Target
from wheelset.planning.project import Project
from wheelset.system.architectures import Arch


def wanted(project: Project, arch: Arch) -> list[str]:
    """From the baseline upwards."""
    known = project.catalogue.levels_of(arch)
    catalogue, baseline = project.catalogue, project.baseline(arch)
    defaults = [catalogue.above(baseline, n) for n in catalogue.default_levels(project.preset)]
    chosen = [n for n in known if n in project.config.cpu] or [n for n in known if n in defaults]
    above = (name for name in chosen if project.catalogue.includes(name, baseline))
    return list(dict.fromkeys([baseline, *above]))


def targets(project: Project, platform: Platform, backends: Collection[str]) -> tuple[str, ...]:
    catalogue = project.catalogue
    return tuple(
        name
        for name in project.config.targets or catalogue.targets
        if catalogue.suits(name, platform.arch, platform.os, backends)
        # An emulated CPU has no GPU.
        and not (project.config.gpu_only and catalogue.targets.get(name, Target(qemu=name)).qemu)
    )
