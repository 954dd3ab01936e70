"""What `tune` found: as text, and as the config's `cpu`."""

import codecs
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import tomlkit

from wheelset.formats import timings
from wheelset.formats.results.build import WheelFamily
from wheelset.formats.timings import Comparison, Estimate, Samples
from wheelset.planning import project as projects
from wheelset.planning.project import Project
from wheelset.steps.gate import report
from wheelset.steps.gate.report.view import size
from wheelset.system import files

PUBLISHED = "published"


@dataclass(frozen=True)
class Published:
    filename: str
    size: int
    failure: str | None


@dataclass(frozen=True, kw_only=True)
class Tuning:
    project: Project
    levels: list[str]
    """All that were considered, from the baseline upwards."""
    family: WheelFamily
    by_tests: bool
    samples: Mapping[str, Samples]
    comparisons: Mapping[str, Comparison]
    untimed: Mapping[str, str]
    """The levels that this machine cannot build or run, with the reason."""
    size_before: int
    size_after: int = 0
    published: Published | str
    """Or why there is none."""

    def decision(self, level: str) -> tuple[bool, str]:
        """Whether a level is kept, and why."""
        if level == self.levels[0]:
            return True, "the baseline"
        if level in self.untimed:
            return True, f"not timed: {self.untimed[level]}"
        for name, options in self.project.config.backends.items():
            if level in options.cpu:
                return True, f"backends.{name}.cpu names it"
        if found := self.comparisons.get(level):
            return found.pays, f"{found.gain.as_ratio()} of {found.below}"
        if level in self.family.left_out:
            return False, self.family.left_out[level]
        return True, "not timed: it has no benchmark in common with a lower level"

    @property
    def kept(self) -> list[str]:
        return [level for level in self.levels if self.decision(level)[0]]


def text(tuning: Tuning) -> str:
    baseline = tuning.samples[tuning.levels[0]]
    rows = [["level", "result", "reason"]]
    for level in tuning.levels:
        is_kept, reason = tuning.decision(level)
        rows.append([level, "keep" if is_kept else "drop", reason])
    times = [["time", *baseline]]
    for name, samples in tuning.samples.items():
        each = map(samples.get, baseline)
        times.append([name, *(Estimate.of(own).as_time() if own else "-" for own in each)])
    rounds = max(map(len, baseline.values()))
    method = f"Medians of {rounds} interleaved rounds, with their spread."
    if tuning.by_tests:
        method += " The tests' time includes Python's own; a benchmark() can show finer gains."
    return "\n".join(
        [*_verdict(tuning), "", *report.table(rows), "", *report.table(times), "", method]
    )


def _verdict(tuning: Tuning) -> Iterator[str]:
    baseline, samples = tuning.levels[0], tuning.samples
    paying = [name for name, found in tuning.comparisons.items() if found.pays]
    untimed = [name for name in tuning.kept[1:] if name not in samples]
    # The loader prefers the highest level.
    best = next(name for name in reversed(tuning.kept) if name in samples)
    if paying and (gain := timings.speedup(samples[best], samples[baseline])):
        yield f"Variants are worth shipping: {best} runs at {gain.as_ratio()} of {baseline}."
    elif tuning.comparisons or not untimed:
        yield f"Variants are not worth adopting: no level here is clearly faster than {baseline}."
    if untimed:
        yield f"Kept because this machine cannot time them: {', '.join(untimed)}."

    seconds = tuning.family.build_seconds
    choices = [("All levels", tuning.levels, tuning.size_before)]
    if tuning.kept != tuning.levels:
        choices.append(("Kept levels", tuning.kept, tuning.size_after))
    for title, levels, core in choices:
        building = timings.duration(sum(seconds.get(level, 0) for level in levels))
        ratio = core / tuning.family.ordinary_size
        yield f"{title}: {size(core)}, {ratio:.1f} times an ordinary wheel; built in {building}."

    theirs = tuning.published
    if isinstance(theirs, Published):
        gain = timings.speedup(samples[best], samples.get(PUBLISHED, {}))
        speed = f"{gain.as_ratio()} of its speed" if gain else f"not timed ({theirs.failure})"
        ratio = tuning.size_after / theirs.size
        yield f"Against {theirs.filename}: {speed}, at {ratio:.1f} times its size."
        if gain and gain.high * timings.NOISE < 1:
            yield "The published wheel is faster. Compare its compiler and flags with this build's."
        elif gain and paying and not Comparison(PUBLISHED, gain, timings.NOISE).pays:
            yield "The published wheel is as fast already, so this CPU's users gain no speed."
    elif theirs:
        yield f"No comparison: {theirs}."


def cpu(tuning: Tuning) -> list[str]:
    """The value for `cpu`. Other architectures keep the levels that the config gives them."""
    project = projects.load(tuning.project.root)
    catalogue = project.catalogue
    defaults = set(catalogue.default_levels(project.preset))
    levels = list(tuning.kept)
    for arch in dict.fromkeys(level.arch for level in catalogue.levels.values()):
        known = catalogue.levels_of(arch)
        chosen = [name for name in known if name in project.config.cpu]
        if levels[0] not in known and set(chosen) != defaults.intersection(known):
            levels += chosen
    return levels


def write(project: Project, levels: list[str]) -> None:
    """Set `cpu`, and leave the rest of pyproject.toml as it is."""
    path = (project.root / "pyproject.toml").resolve()
    before, mode = path.read_bytes(), path.stat().st_mode
    document = tomlkit.parse(before.decode("utf-8-sig").replace("\r\n", "\n"))
    tools = document.setdefault("tool", tomlkit.table(is_super_table=True))
    tools.setdefault("wheelset", {})["cpu"] = levels
    after = tomlkit.dumps(document).replace("\n", "\r\n" if b"\r\n" in before else "\n")
    files.write(path, after.encode("utf-8-sig" if before.startswith(codecs.BOM_UTF8) else "utf-8"))
    path.chmod(mode)
