"""`dist/release.json`: what a release holds, how it was built, and what was found."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelset.formats.results.audit import WheelAudit
from wheelset.formats.results.build import ShippedVariant, WheelFamily
from wheelset.formats.results.verify import NO_DEVICE, NO_TARGET, Cell, Settings, describe_failures
from wheelset.formats.timings import Samples
from wheelset.planning.runners import Evidence, is_listed
from wheelset.system.errors import GateError, UsageError

T = TypeVar("T")

FORMAT = 1
FILENAME = "release.json"

Role = Literal["core", "backend", "placeholder", "selector", "labelled", "ordinary", "sdist"]
"""`ordinary` wheels have no variants, and were tested only by cibuildwheel. `labelled` covers
the PEP 825 wheels and their index file; `sdist` is the project's own."""


class Artifact(msgspec.Struct, frozen=True):
    path: str
    """Relative to `dist/`."""
    role: Role
    sha256: str
    size: int

    @property
    def filename(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def project(self) -> str:
        """The name under which an index lists it."""
        split = self.filename.rpartition if self.role == "sdist" else self.filename.partition
        return canonicalize_name(split("-")[0])


class FamilyRecord(msgspec.Struct, frozen=True, kw_only=True):
    """A core wheel, its backend wheels and all the evidence about them."""

    platform: str
    wheels: WheelFamily
    audits: list[WheelAudit]
    cells: list[Cell]
    targets: list[str] = []
    """The planned targets. Each must have a cell."""
    settings: Settings | None = None
    """Those of `cells`. Releases of wheelset 0.1.0 did not record them."""
    joined: dict[str, list[Cell]] = {}
    """Results from other machines, by the name of their file and a hash of their content."""
    joined_settings: dict[str, Settings] = {}
    """Those of each joined result, by the same key."""

    def shortfall(self, key: str) -> str | None:
        """Why a joined result's passes do not count, if they do not. Its failures always do."""
        theirs = self.joined_settings.get(key, Settings())
        return theirs.shortfall(self.settings) if self.settings else None

    def _counted(self) -> Iterator[tuple[str | None, Cell]]:
        """Each cell that counts, with the key of the result that it was joined in."""
        yield from ((None, cell) for cell in self.cells)
        for key, cells in self.joined.items():
            is_enough = not self.shortfall(key)
            yield from ((key, cell) for cell in cells if is_enough or cell.status == "failed")

    @property
    def all_cells(self) -> list[Cell]:
        return [
            msgspec.structs.replace(cell, target=f"{cell.target} ({key})") if key else cell
            for key, cell in self._counted()
        ]

    @property
    def samples(self) -> dict[str, Samples]:
        """Those of each variant that was timed. Only one machine's times can be compared."""
        return {
            cell.variant: cell.samples or {name: [each] for name, each in cell.timings.items()}
            for cell in self.cells
            if cell.timings
        }

    @property
    def untested(self) -> list[str]:
        """The variants that ran nowhere."""
        ran = {cell.variant for cell in self.all_cells if cell.status != "untested"}
        return [variant.name for variant in self.wheels.variants if variant.name not in ran]

    def evidence(self, variant: str) -> Evidence:
        ran = [c for c in self.all_cells if c.variant == variant and c.status != "untested"]
        if any(cell.hardware for cell in ran):
            return "ran on hardware"
        return "ran in software" if ran else "not run"

    def falls_back(self, variant: str) -> bool:
        """Whether a backend loads, and gives way to the CPU on a driver that cannot launch."""
        return any(cell.falls_back for cell in self.all_cells if cell.variant == variant)

    @property
    def untested_targets(self) -> dict[str, str]:
        """The CPU targets that could not run, each with the reason.

        A target is excused if a dependency cannot run there. `native` is
        no particular CPU: it stands for the variants that it runs, which `untested` covers.
        """
        settled = {"native", NO_TARGET} | {
            cell.target
            for _, cell in self._counted()
            if cell.status != "untested" or cell.is_excused
        }
        on_cpu = {variant.name for variant in self.wheels.variants if not variant.backend}
        return {
            cell.target: cell.reason.partition("\n")[0]
            for cell in self.cells
            if cell.variant in on_cpu and cell.target not in settled
        }

    def missing(self) -> Iterator[str]:
        """The results that are absent. An untested cell is present, since it has a reason."""
        audited = {audit.wheel for audit in self.audits}
        yield from (f"{name} was not audited" for name in self.filenames if name not in audited)
        if not self.cells or not self.wheels.variants:
            yield f"{self.wheels.core} was not verified"
            return
        targets, variants = {c.target for c in self.cells}, {c.variant for c in self.cells}
        absent = [f"the target {name}" for name in self.targets if name not in targets]
        absent += [f"the variant {v.name}" for v in self.wheels.variants if v.name not in variants]
        yield from (f"{self.wheels.core}: {each} was planned, but has no result" for each in absent)

    @property
    def filenames(self) -> list[str]:
        return [self.wheels.core, *self.wheels.backends.values()]


class Release(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    wheelset: str
    name: str
    version: str
    commit: str | None
    dirty: bool = False
    """Whether the source had changes that are not in `commit`."""
    source: str | None = None
    """A hash of the source."""
    size_limit: int = 100
    """The config's, in MiB."""
    artifacts: list[Artifact]
    families: list[FamilyRecord]
    problems: list[str] = []
    """What the gate itself found, besides failed audits and cells."""
    notes: list[str] = []
    allow_untested: list[str] = []
    require_hardware: list[str] = []
    incomplete: list[str] = []
    """Why a file that belongs to the release is not in it. It cannot be published so."""
    refusals: list[str] = []
    """Why the configured index would turn files away. `publish` decides afresh, for its own."""

    @property
    def failures(self) -> list[str]:
        """Why the release fails the gate."""
        audits = (audit for family in self.families for audit in family.audits)
        found = [
            *self.problems,
            *self._missing(),
            *(failure for audit in audits for failure in audit.failures),
            *describe_failures((family.platform, family.all_cells) for family in self.families),
        ]
        return list(dict.fromkeys(found))

    def _missing(self) -> Iterator[str]:
        if not self.families and not any(each.role == "ordinary" for each in self.artifacts):
            yield "the release has no audited and verified wheel"
        listed = {each.path for each in self.artifacts if each.role in ("core", "backend")}
        tested = {name for family in self.families for name in family.filenames}
        yield from (f"{name} has no audit and no test result" for name in sorted(listed - tested))
        yield from (f"{name} is not among the artifacts" for name in sorted(tested - listed))
        for family in self.families:
            yield from family.missing()

    @property
    def untested(self) -> list[str]:
        """The variants and targets that have too little evidence. Each blocks publishing."""
        found = []
        for family in self.families:
            core = family.wheels.core
            for variant in family.wheels.variants:
                if lack := self._lack_of_evidence(family, variant):
                    found.append(f"{variant.name} in {core} {lack}")
            by_reason: dict[str, list[str]] = {}
            for target, reason in family.untested_targets.items():
                if not is_listed(self.allow_untested, family.platform, target):
                    by_reason.setdefault(reason, []).append(target)
            found += [f"{core} did not run on {' '.join(t)}: {why}" for why, t in by_reason.items()]
        return found

    def _lack_of_evidence(self, family: FamilyRecord, variant: ShippedVariant) -> str | None:
        evidence, names = family.evidence(variant.name), (variant.name, variant.backend or "")
        names = names if variant.backend else (variant.name, variant.level)
        if is_listed(self.require_hardware, family.platform, *names):
            is_enough = evidence == "ran on hardware"
            return None if is_enough else "ran on no real device, as `require-hardware` asks"
        if evidence != "not run" or family.falls_back(variant.name):
            return None
        if is_listed(self.allow_untested, family.platform, *names):
            return None
        cells = (c for c in family.cells if (c.variant, c.target) == (variant.name, NO_DEVICE))
        return ": ".join(["ran nowhere", *(cell.reason.partition("\n")[0] for cell in cells)])

    @property
    def blockers(self) -> list[str]:
        """What keeps a release without failures from being published."""
        return [*self.untested, *self.incomplete, *self.refusals]

    def require_origin(self, commit: str | None, tag: str | None) -> None:
        """Raise unless it is from this commit and, if the tag ends in a version, has that one."""
        if commit and self.commit != commit:
            raise GateError(f"the release is from commit {self.commit}, not {commit}")
        for start in re.finditer(r"(?<![\d.])\d", tag or ""):
            try:
                tagged = Version(start.string[start.start() :])
            except InvalidVersion:
                continue
            if tagged != Version(self.version):
                raise GateError(f"the tag is {tag}, but the wheels have version {self.version}")
            return


UNTESTED_ADVICE = (
    "Run `wheelset verify --output` on a machine that can, and add the file with `wheelset release "
    "--join`; or name the variant or target in `allow-untested`, as NAME or PLATFORM/NAME."
)


def read(dist: Path) -> Release:
    path = dist / FILENAME
    if not path.is_file():
        raise UsageError(f"{path} does not exist; make a release first")
    stored = load(path, dict[str, object], "is damaged")
    number = stored.get("format")
    if type(number) is not int or number < FORMAT:
        raise UsageError(f"{path} is damaged: `format` is {number!r}, not the number {FORMAT}")
    if number > FORMAT:
        raise UsageError(f"{path} has format {number}; upgrade wheelset")
    try:
        return msgspec.convert(stored, Release)
    except msgspec.ValidationError as error:
        raise UsageError(f"{path} is damaged: {error}") from None


def load(path: Path, kind: type[T], complaint: str) -> T:
    """Read a JSON file, also one that an editor or PowerShell saved with a BOM or as UTF-16."""
    try:
        return msgspec.convert(json.loads(path.read_bytes()), kind)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path} {complaint}: {error}") from None
    except RecursionError:
        raise UsageError(f"{path} {complaint}: it is nested too deeply") from None
