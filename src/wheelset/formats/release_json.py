"""`dist/release.json`: what a release holds, how it was built, and what was found."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec
from packaging.utils import canonicalize_name

from wheelset.formats.results.audit import WheelAudit
from wheelset.formats.results.build import WheelFamily
from wheelset.formats.results.verify import Cell
from wheelset.system.errors import UsageError

FORMAT = 1
FILENAME = "release.json"

Role = Literal["core", "backend", "placeholder", "selector", "labelled", "sdist"]
"""`labelled` covers the PEP 825 wheels and their index file; `sdist` is the project's own."""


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
    joined: dict[str, list[Cell]] = {}
    """Results from other machines, by the name of the file that they came in."""

    @property
    def all_cells(self) -> list[Cell]:
        elsewhere = [
            msgspec.structs.replace(cell, target=f"{cell.target} ({name})")
            for name, cells in self.joined.items()
            for cell in cells
        ]
        return self.cells + elsewhere

    @property
    def timings(self) -> dict[str, dict[str, float]]:
        """Seconds per benchmark of each variant. Only one machine's times can be compared."""
        return {cell.variant: cell.timings for cell in self.cells if cell.timings}

    def speedups(self, variant: str, other: str) -> dict[str, float]:
        """How many times as fast as `other` a variant ran each benchmark."""
        ours, theirs = (self.timings.get(name, {}) for name in (variant, other))
        return {name: theirs[name] / ours[name] for name in ours if ours[name] and theirs.get(name)}

    @property
    def untested(self) -> list[str]:
        """The variants that ran nowhere."""
        ran = {cell.variant for cell in self.all_cells if cell.status != "untested"}
        return [variant.name for variant in self.wheels.variants if variant.name not in ran]


class Release(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    wheelset: str
    name: str
    version: str
    commit: str | None
    artifacts: list[Artifact]
    families: list[FamilyRecord]
    problems: list[str] = []
    """What the gate itself found, besides failed audits and cells."""
    notes: list[str] = []
    allow_untested: list[str] = []

    @property
    def failures(self) -> list[str]:
        """Why the release does not pass. Empty if it does."""
        return list(dict.fromkeys(self._failures()))

    def _failures(self) -> Iterator[str]:
        yield from self.problems
        for family in self.families:
            for audit in family.audits:
                yield from audit.failures
            for cell in family.all_cells:
                if cell.status == "failed":
                    yield f"{family.platform}: {cell.variant} on {cell.target}: {cell.reason}"

    @property
    def unproven(self) -> list[str]:
        """What stands between a release that passed and publishing it."""
        return [
            f"{variant.name} in {family.wheels.core} ran nowhere"
            for family in self.families
            for variant in family.wheels.variants
            if variant.name in family.untested
            and not {variant.name, variant.backend} & set(self.allow_untested)
        ]


def read(dist: Path) -> Release:
    path = dist / FILENAME
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=dict[str, object])
        if stored.get("format") != FORMAT:
            raise UsageError(f"{path} has format {stored.get('format')}; upgrade wheelset")
        return msgspec.convert(stored, Release)
    except FileNotFoundError:
        raise UsageError(f"{path} does not exist; make a release first") from None
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} is damaged: {error}") from None
