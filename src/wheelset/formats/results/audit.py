"""What an audit found. These are also serialised into `release.json`."""

from collections.abc import Iterable
from typing import Literal

import msgspec

Kind = Literal["instruction", "library", "search-path", "architecture", "tag", "contents", "gpu"]

Verdict = Literal["pass", "fail", "undecided"]

_SYMBOLS_SHOWN = 8


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """One problem. For instructions, all the uses of one feature in one file."""

    kind: Kind
    file: str
    """The path in the wheel, as installed."""
    message: str
    """The whole finding in words, without the file and the variant."""
    variant: str | None = None
    original: str | None = None
    """Where an ordinary build has the file, if a variant's copy is stored under another name."""
    symbol: str | None = None
    """The first function that has it, or its address where there is no name."""
    instruction: str | None = None
    feature: str | None = None
    count: int = 1
    symbols: list[str] = []
    """The functions that have it; of an exempt finding, the first few."""
    route: list[str] = []
    """How an instruction is reached: an entry point, then each function or pointer on the way."""
    exempt: str | None = None
    """Why it does not fail the audit."""
    undecided: bool = False
    """Whether the audit could show neither that this is a fault nor that it is none."""


class WheelAudit(msgspec.Struct, frozen=True, kw_only=True):
    wheel: str
    sha256: str
    verdict: Verdict = "pass"
    """Follows from the findings. `undecided` stops a release, as `fail` does."""
    binaries: int = 0
    """How many binaries were disassembled."""
    not_decoded: int = 0
    """How many are for an architecture whose instructions are not checked."""
    allowed: dict[str, str] = {}
    """Per architecture, the level that files outside any variant were checked against."""
    needs: dict[str, str | None] = {}
    """Per architecture, the lowest level that runs those files; None if no level does."""
    variant_needs: dict[str, str | None] = {}
    """The same for each variant's own files."""
    findings: list[Finding] = []
    gpu_code: dict[str, list[str]] = {}
    """Per variant, the GPU code that it holds: architectures and SPIR-V capabilities."""
    missing_tiers: dict[str, list[str]] = {}
    """Per variant, the declared kernel tiers that were not built."""
    hints: list[str] = []
    """Advice on the failures: the flags that caused them, and exemptions to paste."""
    warnings: list[str] = []
    """Risks that do not fail the audit."""

    def __post_init__(self) -> None:
        undecided = [finding.undecided for finding in self.findings if not finding.exempt]
        verdict = "pass" if not undecided else "undecided" if all(undecided) else "fail"
        msgspec.structs.force_setattr(self, "verdict", verdict)

    @property
    def failures(self) -> list[str]:
        return [*lines(f for f in self.findings if not f.exempt), *self.hints]


class Audited(msgspec.Struct, frozen=True):
    """The result of an audit step."""

    wheels: list[WheelAudit]

    @property
    def failures(self) -> list[str]:
        """An undecided wheel goes on to `verify`, and the gate refuses it with that evidence."""
        failed = (wheel for wheel in self.wheels if wheel.verdict == "fail")
        return list(dict.fromkeys(line for wheel in failed for line in wheel.failures))


def lines(findings: Iterable[Finding]) -> list[str]:
    """One line for all of a file's instructions. Files with the same problem share a line."""
    groups: dict[object, list[Finding]] = {}
    for finding in findings:
        problem = "" if finding.kind == "instruction" else finding.message
        key = finding.file, problem, finding.variant, finding.exempt, finding.undecided
        groups.setdefault(key, []).append(finding)
    having: dict[tuple[str, str | None], list[str]] = {}
    for first, *others in groups.values():
        variant = f" [{first.variant}]" if first.variant else ""
        text = f"{variant}: {_problem(first, others)}"
        having.setdefault((text, first.exempt), []).append(first.original or first.file)
    return [f"{first}{text}{_likewise(others)}" for (text, _), (first, *others) in having.items()]


def _problem(first: Finding, others: list[Finding]) -> str:
    if first.kind != "instruction":
        return first.message
    line = first.message
    if others:
        line += f"; also {', '.join(f'{other.feature} ({other.count:,})' for other in others)}"
    symbols = [*dict.fromkeys(s for finding in (first, *others) for s in finding.symbols)]
    if first.exempt or len(symbols) < 2:
        return line
    shown = symbols[:_SYMBOLS_SHOWN]
    more = f" and {len(symbols) - len(shown):,} more" if shown != symbols else ""
    return f"{line}; in {', '.join(shown)}{more}"


def _likewise(files: list[str]) -> str:
    more = f" and {len(files) - 1:,} more" if files[1:] else ""
    return f"; likewise {files[0]}{more}" if files else ""
