"""Finding levels that may be as fast as an ordinary wheel that was built with `-march=native`."""

from pathlib import Path

from wheelset.formats import binaries, instructions, wheels
from wheelset.planning.project import Project
from wheelset.system import host

_MOST_TRIED_ALONE = 4


def features_used(project: Project, level: str, wheel: Path, scratch: Path) -> list[str]:
    """This CPU's features beyond `level` that a wheel uses, those of the most functions first."""
    catalogue = project.catalogue
    arch = catalogue.levels[level].arch
    beyond = host.cpu_features(catalogue.features).difference(catalogue.level_features(level))
    counts = dict.fromkeys(sorted(beyond), 0)
    for path in wheels.unpack(wheel, scratch).values():
        if binary := binaries.read(path):
            found = instructions.features_used(path, binary, arch, catalogue.features[arch])
            for name in beyond.intersection(found):
                counts[name] += len(found[name])
    return sorted(filter(counts.__getitem__, counts), key=lambda name: -counts[name])


def candidates(project: Project, best: str, used: list[str]) -> list[str]:
    """Levels above `best` that have the `used` features: all of them, and each one alone.

    The first to try is the default level that has the most of them, such as x86-64-v4.
    """
    catalogue = project.catalogue
    present = host.cpu_features(catalogue.features)
    runnable = [
        name
        for name, level in catalogue.levels.items()
        if (level.default or name == best)
        and catalogue.includes(name, best)
        and present.issuperset(catalogue.level_features(name))
    ]
    base = max(runnable, key=lambda name: len({*used} & {*catalogue.level_features(name)}))
    extra = [name for name in used if name not in catalogue.level_features(base)]
    alone = [[name] for name in extra[:_MOST_TRIED_ALONE]]
    names = (catalogue.level_name("+".join([base, *each])) for each in [[], *alone, extra])
    return list(dict.fromkeys(names))
