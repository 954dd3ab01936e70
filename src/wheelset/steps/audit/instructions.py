"""Checking the instructions that a scan found against a file's level."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from wheelset.formats.binaries import Code
from wheelset.formats.decoders import explain, isa
from wheelset.formats.results.audit import Finding
from wheelset.formats.wheels import VENDORED
from wheelset.steps.audit import scan
from wheelset.steps.audit.policy import Policy
from wheelset.steps.audit.rules import RULES, exempting, matches_file
from wheelset.steps.audit.scan import Hit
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
    """The features that the file cannot run without, whether or not its level has them."""
    ignored: set[str] = field(default_factory=set)
    """The exports that it holds for only so long as no other binary imports them."""


class _Use(NamedTuple):
    hit: Hit
    leak: "Leak | None"


class File:
    """The code of one architecture in one binary. `path` is the unpacked copy of `name`."""

    def __init__(self, path: Path, name: str, code: Code, hits: list[Hit], policy: Policy) -> None:
        self._path, self._name, self._code, self._hits = path, name, code, hits
        self._policy, self._original = policy, policy.original(name)
        self._variant, self._level = policy.variant(name), policy.level(code.arch, name)
        levels = policy.levels[code.arch]
        self._allowed = levels[self._level]
        assumed = RULES.assumed.get(code.format, {}).get(code.arch, ())
        met = {extension for hit in hits for extension in hit.counts}.difference(assumed)
        self._features = explain.feature_names(met, policy.features(code.arch))
        # Outside a variant, the audit also says how far below the given level the file runs.
        floor = self._allowed if self._variant else next(iter(levels.values()))
        self._models = [floor, *(has for has in levels.values() if has > floor)]
        self._lacking = {
            extension: self._models_lacking(feature)
            for extension, feature in self._features.items()
            if feature not in floor
        }
        self._exemptions = [e for e in policy.exemptions if matches_file(self._original, [e.file])]
        whole = [exemption.reason for exemption in self._exemptions if not exemption.symbols]
        whole += [r.reason for r in RULES.runtimes if matches_file(self._original.lower(), r.files)]
        self._excuse = next(iter(whole), None)

    @property
    def terms(self) -> object:
        """All that the verdict depends on, besides the file's content and the wheel's imports."""
        variant, vendored = (
            self._variant and self._variant.name,
            matches_file(self._original, VENDORED),
        )
        return self._code.arch, variant, vendored, self._excuse, tuple(self._exemptions)

    @property
    def needs_analysis(self) -> bool:
        return bool(self._lacking) and not self._excuse

    def _models_lacking(self, feature: str) -> int:
        """A feature that no level has says nothing about the levels in between."""
        lacking = [number for number, has in enumerate(self._models) if feature not in has]
        if len(lacking) == len(self._models):
            lacking = [0, len(self._models)]
        return sum(1 << number for number in lacking)

    def judge(self, imported: Set[str] = frozenset(), is_module: bool = False) -> Verdict:
        """`imported` has the names that the binaries of the wheel import."""
        groups: dict[tuple[str, str | None, bool], list[_Use]] = defaultdict(list)
        answer = self._analyse(imported, is_module) if self.needs_analysis else None
        for hit in answer.hits if answer else self._hits:
            for extension in hit.counts.keys() & self._features.keys():
                leak = answer.leaks.get((hit.region, extension)) if answer else None
                reason = self._excuse
                if answer and extension in self._lacking and not self._matters(leak, extension):
                    reason = GUARDED if leak or hit.region in answer.guarded else UNUSED
                elif self._exemptions and not reason:
                    symbol = self._symbol(hit.region.address)
                    reason = exempting(self._exemptions, self._original, symbol)
                undecided = bool(leak and not leak.route and not reason)
                groups[extension, reason, undecided].append(_Use(hit, leak))
        verdict = Verdict(ignored=set(answer.ignored if answer else ()))
        for (extension, reason, _), uses in sorted(groups.items(), key=lambda item: item[0][0]):
            feature = self._features[extension]
            if feature in self._allowed and reason:
                continue
            if finding := self._finding(extension, reason, uses):
                if not reason:
                    verdict.needs.add(feature)
                if feature not in self._allowed:
                    verdict.findings.append(finding)
        verdict.findings.sort(key=lambda finding: (not finding.route, -finding.count))
        return verdict

    def _analyse(self, imported: Set[str], is_module: bool) -> "Answer":
        from wheelset.steps.audit.dispatch import leaks

        question = leaks.Question(
            features=self._policy.features(self._code.arch),
            models=self._models,
            lacking=self._lacking,
            imported=imported,
            private=is_module or matches_file(self._original, VENDORED),
        )
        try:
            return leaks.find(self._path, self._code, self._hits, question)
        except BadWheelError as error:
            raise BadWheelError(self._name + str(error).removeprefix(self._path.name)) from None

    def _matters(self, leak: "Leak | None", extension: str) -> bool:
        if leak is None or self._features[extension] in self._allowed:
            return leak is not None
        admitted = [n for n, has in enumerate(self._models) if has >= self._allowed]
        return any(leak.models >> number & 1 for number in (*admitted, len(self._models)))

    def _finding(self, extension: str, reason: str | None, uses: list[_Use]) -> Finding | None:
        uses = sorted(uses, key=lambda use: len(use.leak.route) if use.leak else 0, reverse=True)
        while uses and not (example := self._example(uses[-1], extension)):
            uses.pop()  # the sweep took data for code
        if not uses or not example:
            return None
        text, feature, leak = example, self._features[extension], uses[-1].leak
        count = sum(use.hit.counts[extension] for use in uses)
        shown = uses[::-1][: _SYMBOLS_SHOWN if reason else None]
        symbols = list(dict.fromkeys(self._symbol(use.hit.region.address) for use in shown))
        message = f"`{text}` in {symbols[0]} needs {feature}, which {self._level} lacks"
        message += f" ({count:,} uses)" if count > 1 else ""
        return Finding(
            kind="instruction",
            file=self._name,
            variant=self._variant.name if self._variant else None,
            symbol=symbols[0],
            instruction=text,
            feature=feature,
            count=count,
            symbols=symbols,
            route=list(leak.route) if leak and not reason else [],
            message=message + (self._how(leak) if leak and not reason else ""),
            exempt=reason,
            undecided=bool(leak and not leak.route and not reason),
        )

    def _how(self, leak: "Leak") -> str:
        if not leak.route:
            return "; cannot tell whether a CPU test comes first"
        route = " > ".join(_shortened(leak.route))
        if leak.models & 1:
            return f"; reached with no CPU test from {route}"
        levels = self._policy.levels[self._code.arch]
        weakest = self._models[(leak.models & -leak.models).bit_length() - 1]
        level = next(name for name, has in levels.items() if has == weakest)
        return f"; its CPU test also lets {level} through, from {route}"

    def _example(self, use: _Use, extension: str) -> str | None:
        """The text of a function's first real use of an extension."""
        region, code = use.hit.region, self._code
        address = use.leak.address if use.leak else None
        with self._path.open("rb") as file:
            content = scan.read(file, region)
            if address is None:
                found = scan.uses(code.arch, file, region, scan.extent(code))
                address = next((at for at, sets in found.items() if extension in sets), None)
        if address is None:
            return None
        start = address - region.address
        return isa.load(code.arch).describe(content[start : start + 16], address)[0]

    def _symbol(self, address: int) -> str:
        return explain.symbol_at(self._code, address) or f"{address:#x}"


def _shortened(route: Sequence[str]) -> Iterator[str]:
    half = _ROUTE_SHOWN // 2
    yield from route if len(route) <= _ROUTE_SHOWN else (*route[:half], "...", *route[-half:])
