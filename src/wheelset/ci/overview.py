"""What a tag would publish, in a few lines."""

from collections.abc import Iterator, Sequence

from wheelset.formats import pypi, requirements
from wheelset.formats.names import Distribution
from wheelset.planning.plan import Plan, PlatformPlan
from wheelset.planning.project import Project


def lines(project: Project, made: Plan) -> Iterator[str]:
    """A table of what each platform ships and its evidence, and the projects that this takes."""
    rows = [("platform", "ships", "evidence")]
    for platform in made.platforms.values():
        by_evidence: dict[str, list[str]] = {}
        for name, evidence in made.evidence[platform.name].items():
            by_evidence.setdefault(evidence, []).append(name)
        for index, (text, names) in enumerate(by_evidence.items()):
            rows.append(("" if index else platform.name, _shipped(platform, names), text))
    rows += [(each.tag, "ordinary wheels", "your own tests") for each in made.ordinary.values()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    suffixes = [*made.offers, *(["auto"] if requirements.has_selector(made.offers) else [])]
    names = [Distribution(made.project, "0").companion(suffix).name for suffix in suffixes]
    if names:
        yield ""
        yield f"New projects on the index, at the first tag: {len(names)} ({', '.join(names)})."
    limit = pypi.NEW_PROJECTS_A_DAY
    if names and pypi.is_pypi(project.config.ci.index):
        days = -(-len(names) // limit)
        outcome = f"the first upload takes {days} days" if days > 1 else "they fit into one day"
        yield (
            f"PyPI lets a token create {limit} a day, so {outcome}. A pending trusted publisher "
            "has no such limit, but creates one project in each run."
        )


def _shipped(platform: PlatformPlan, names: Sequence[str]) -> str:
    variants = [platform.variants[name] for name in names]
    levels = [each.level for each in variants if not (each.backend or each.suffix)]
    if len(levels) > 2:
        levels = [f"{len(levels)} levels up to {levels[-1]}"]
    wheels: dict[str, list[str]] = {}
    for wheel in dict.fromkeys(each.backend for each in variants if each.backend):
        wheels.setdefault(platform.backends[wheel].group, []).append(wheel)
    backends = [
        f"{group} ({len(own)} wheels)" if own[1:] else own[0] for group, own in wheels.items()
    ]
    return ", ".join([*levels, *backends])
