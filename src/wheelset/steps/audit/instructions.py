"""Checking the instructions that a scan found against a file's level."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from wheelset.formats.binaries import Code
from wheelset.formats.decoders import explain, isa
from wheelset.formats.results.audit import Finding
from wheelset.steps.audit import scan
from wheelset.steps.audit.callers import Callers
from wheelset.steps.audit.policy import Policy
from wheelset.steps.audit.rules import exempting, runtime_reason
from wheelset.steps.audit.scan import Hit
from wheelset.steps.audit.tags import Promise
from wheelset.system import files
from wheelset.system.errors import BadWheelError

if TYPE_CHECKING:
    from wheelset.steps.audit.dispatch.leaks import Answer, Leak

GUARDED = "it runs only after a CPU test"
UNUSED = "nothing in the wheel leads to it"
_SYMBOLS_SHOWN = 8
_ROUTE_SHOWN = 8


@dataclass(frozen=True)
class Verdict:
    findings: list[Finding] = field(default_factory=list)
    needs: set[str] = field(default_factory=set)
    """The features that the file was shown to need, whether or not its level has them."""


class _Use(NamedTuple):
    hit: Hit
    leak: "Leak | None"

    @property
    def rank(self) -> tuple[bool, bool, int, int]:
        """The best example comes first: a certain failure, a short route, a small function."""
        leak, size = self.leak, self.hit.region.size
        return not (leak and leak.certain), not leak, len(leak.route) if leak else 0, size


class File:
    """The code of one architecture in one binary. `path` is the unpacked copy of `name`."""

    def __init__(
        self, path: Path, name: str, code: Code, hits: list[Hit], policy: Policy, promise: Promise
    ) -> None:
        self._path, self._name, self._code, self._hits = path, name, code, hits
        self._original, self._known = policy.original(name), policy.features(code.arch)
        variant, self._level = policy.variant(name), policy.level(code.arch, name)
        self._variant = variant.name if variant else None
        levels = policy.levels[code.arch]
        self._allowed = levels[self._level]
        met = {extension for hit in hits for extension in hit.counts} - promise.assumed(code)
        self._features = explain.feature_names(sorted(met), self._known)
        # Outside a variant, the audit also says how far below the given level the file runs.
        self._floor = self._allowed if variant else next(iter(levels.values()))
        self._lacking = {s: name for s, name in self._features.items() if name not in self._floor}
        self._exemptions = [e for e in policy.exemptions if files.matches(self._original, [e.file])]
        whole = [exemption.reason for exemption in self._exemptions if not exemption.symbols]
        self._excuse = next(iter(whole), None) or runtime_reason(self._original)

    @property
    def terms(self) -> object:
        """All that the verdict depends on, besides the file's content and its callers."""
        return self._code.arch, self._variant, self._excuse, tuple(self._exemptions)

    @property
    def needs_analysis(self) -> bool:
        return bool(self._lacking) and not self._excuse

    @property
    def size(self) -> int:
        return sum(section.size for section in self._code.sections)

    def judge(self, callers: Callers | None = None, asks_cpu: bool = True) -> Verdict:
        """`asks_cpu` is false for a file whose only CPU tests are those of MSVC's runtime."""
        groups: dict[tuple[str, str | None], list[_Use]] = defaultdict(list)
        answer = self._analyse(callers or Callers()) if self.needs_analysis else None
        for hit in answer.hits if answer else self._hits:
            for extension in hit.counts.keys() & self._features.keys():
                use, reason = (hit.region, extension), self._excuse
                if self._exemptions and not reason:
                    symbol = self._symbol(hit.region.address)
                    reason = exempting(self._exemptions, self._original, symbol)
                if answer and extension in self._lacking and use not in answer.leaks:
                    reason = reason or (GUARDED if use in answer.guarded else UNUSED)
                groups[extension, reason].append(
                    _Use(hit, answer.leaks.get(use) if answer else None)
                )
        verdict = Verdict()
        # A file that fails, and guards nothing, was built for all the features that it uses.
        leaks = answer.leaks.values() if answer and not (answer.guarded and asks_cpu) else ()
        built_for_all = any(leak and leak.certain for leak in leaks)
        for (extension, reason), uses in sorted(groups.items(), key=lambda item: item[0][0]):
            feature = self._features[extension]
            if feature in self._allowed and reason:
                continue
            if finding := self._finding(extension, reason, uses):
                if not reason and (
                    not finding.undecided or built_for_all or feature in self._floor
                ):
                    verdict.needs.add(feature)
                if feature not in self._allowed:
                    verdict.findings.append(finding)
        verdict.findings.sort(key=lambda finding: (not finding.route, -finding.count))
        return verdict

    def _analyse(self, callers: Callers) -> "Answer":
        from wheelset.steps.audit.dispatch import leaks

        question = leaks.Question(
            features=self._known,
            level=self._floor,
            lacking=self._lacking,
            exempt=[glob for exemption in self._exemptions for glob in exemption.symbols],
            callers=callers,
        )
        try:
            return leaks.find(self._path, self._code, self._hits, question)
        except BadWheelError as error:
            raise BadWheelError(self._name + str(error).removeprefix(self._path.name)) from None

    def _finding(self, extension: str, reason: str | None, uses: list[_Use]) -> Finding | None:
        uses = sorted(uses, key=lambda use: use.rank, reverse=True)
        while uses and not (text := self._example(uses[-1].hit, extension)):
            uses.pop()  # the sweep took data for code
        if not uses:
            return None
        feature, leak = self._features[extension], uses[-1].leak
        count = sum(use.hit.counts[extension] for use in uses)
        shown = uses[::-1][: _SYMBOLS_SHOWN if reason else None]
        symbols = list(dict.fromkeys(self._symbol(use.hit.region.address) for use in shown))
        message = f"`{text}` in {symbols[0]} needs {feature}, which {self._level} lacks"
        message += f" ({count:,} uses)" if count > 1 else ""
        return Finding(
            kind="instruction",
            file=self._name,
            variant=self._variant,
            symbol=symbols[0],
            instruction=text,
            feature=feature,
            count=count,
            symbols=symbols,
            route=list(leak.route) if leak and not reason else [],
            message=message if reason else f"{message}; {_how(leak)}",
            exempt=reason,
            undecided=not reason and not (leak and leak.certain),
        )

    def _example(self, hit: Hit, extension: str) -> str | None:
        """The text of a function's first real use of an extension."""
        region, code = hit.region, self._code
        with self._path.open("rb") as file:
            content = scan.read(file, region)
            found = scan.uses(code.arch, file, region, scan.extent(code))
        for address in (address for address, sets in found.items() if extension in sets):
            start = address - region.address
            return isa.load(code.arch).describe(content[start : start + 16], address)[0]
        return None

    def _symbol(self, address: int) -> str:
        return explain.symbol_at(self._code, address) or f"{address:#x}"


def _how(leak: "Leak | None") -> str:
    if leak is None:
        return "undecided: cannot tell whether a CPU test comes first"
    route, tested = _shortened(leak.route), ", ".join(leak.tested)
    if not leak.certain:
        question = f"a test of {leak.missing}" if tested else "a CPU test"
        seen = f" (one of {tested} does)" if tested else ""
        return f"undecided: cannot tell whether {question} comes first{seen}, from {route}"
    if tested:
        return f"its CPU test proves {tested} but not {leak.missing}, from {route}"
    return f"reached with no CPU test from {route}"


def _shortened(route: Sequence[str]) -> str:
    half = _ROUTE_SHOWN // 2
    return " > ".join(
        route if len(route) <= _ROUTE_SHOWN else (*route[:half], "...", *route[-half:])
    )
