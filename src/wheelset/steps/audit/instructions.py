"""Holding the instructions that a scan found against a file's level."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelset.formats.binaries import Code
from wheelset.formats.decoders import explain, isa
from wheelset.formats.results.audit import Finding
from wheelset.steps.audit import scan, search
from wheelset.steps.audit.policy import Policy
from wheelset.steps.audit.rules import RULES, exempting, matches_file
from wheelset.steps.audit.scan import Hit

_SYMBOLS_SHOWN = 8
_MSVC = "Microsoft's compiler put this code behind its own CPU test"


@dataclass(frozen=True)
class Verdict:
    findings: list[Finding]
    needs: set[str]
    """The features that the file uses with no exemption, whether or not its level has them."""


def judge(path: Path, file: str, code: Code, hits: list[Hit], policy: Policy) -> Verdict:
    """`path` is the unpacked copy of the wheel's `file`."""
    level, variant = policy.level(code.arch, file), policy.variant(file)
    allowed = policy.levels[code.arch][level]
    assumed = RULES.assumed.get(code.format, {}).get(code.arch, ())
    met = {name for hit in hits for name in hit.counts}.difference(assumed)
    features = explain.feature_names(met, policy.features(code.arch))

    groups: dict[tuple[str, str | None], list[Hit]] = defaultdict(list)
    for hit, name, reason in _uses(path, policy.original(file), code, hits, met, policy):
        groups[name, reason].append(hit)

    findings, needs = [], set()
    for (name, reason), group in sorted(groups.items(), key=lambda item: item[0][0]):
        feature = features[name]
        if feature in allowed and reason:
            continue
        while group and not (example := _example(path, code, group[-1], name)):
            group.pop()  # the sweep took data for code
        if not group:
            continue
        if not reason:
            needs.add(feature)
        if example and feature not in allowed:
            address, text = example
            count = sum(hit.counts[name] for hit in group)
            symbol = _name(code, address)
            others = [
                _name(code, hit.region.address) for hit in group[-2 : -_SYMBOLS_SHOWN - 1 : -1]
            ]
            findings.append(
                Finding(
                    kind="instruction",
                    file=file,
                    variant=variant.name if variant else None,
                    symbol=symbol,
                    instruction=text,
                    feature=feature,
                    count=count,
                    symbols=list(dict.fromkeys([symbol, *others])),
                    message=f"`{text}` in {symbol} needs {feature}, which {level} lacks"
                    + (f" ({count:,} uses)" if count > 1 else ""),
                    exempt=reason,
                )
            )
    return Verdict(sorted(findings, key=lambda finding: -finding.count), needs)


def _uses(
    path: Path, original: str, code: Code, hits: list[Hit], met: set[str], policy: Policy
) -> Iterator[tuple[Hit, str, str | None]]:
    """Each set that each region uses, with the reason if it is exempt; the last region first."""
    own = [e for e in policy.exemptions if matches_file(original, [e.file])]
    whole = next((exemption.reason for exemption in own if not exemption.symbols), None)
    runtimes = _runtime_reasons(path, original, met)
    guarded: Sequence[Hit] = ()
    if (code.format, code.arch) == ("pe", "x86_64") and met - runtimes.keys():
        from wheelset.steps.audit import msvc

        hits, guarded = msvc.split(path, code, hits)
    for group, known in ((hits, None), (guarded, _MSVC)):
        for hit in reversed(group):
            reason = known or whole
            if own and not reason:
                reason = exempting(own, original, _name(code, hit.region.address))
            for name in met.intersection(hit.counts):
                yield hit, name, runtimes.get(name) or reason


def _runtime_reasons(path: Path, original: str, met: set[str]) -> dict[str, str]:
    reasons: dict[str, str] = {}
    for runtime in RULES.runtimes:
        covered = met.intersection(runtime.sets or met)
        applies = covered and matches_file(original.lower(), runtime.files)
        if applies and (not runtime.text or search.holds(path, runtime.text.encode())):
            reasons |= dict.fromkeys(covered, runtime.reason)
    return reasons


def _example(path: Path, code: Code, hit: Hit, name: str) -> tuple[int, str] | None:
    """The address and text of a region's first real use of a set."""
    with path.open("rb") as file:
        content = scan.read(file, hit.region)
        uses = scan.uses(code.arch, file, hit.region, scan.extent(code))
    for address, sets in uses.items():
        if name in sets:
            start = address - hit.region.address
            return address, isa.load(code.arch).describe(content[start : start + 16], address)[0]
    return None


def _name(code: Code, address: int) -> str:
    return explain.symbol_at(code, address) or f"{address:#x}"
