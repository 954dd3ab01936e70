"""What `verify` showed of the code on which the audit is undecided."""

from collections.abc import Sequence

from msgspec.structs import replace

from wheelset.formats.results.audit import WheelAudit
from wheelset.formats.results.verify import Cell
from wheelset.planning.catalogue import Catalogue


def with_evidence(audit: WheelAudit, cells: Sequence[Cell], catalogue: Catalogue) -> WheelAudit:
    """Add a hint for each undecided file whose variant ran on a level that lacks the feature."""
    levels = {name: target.level for name, target in catalogue.targets.items()}
    outcomes: dict[tuple[str, str], set[str]] = {}
    for finding in (each for each in audit.findings if each.undecided and each.feature):
        for cell in (each for each in cells if finding.variant in (None, each.variant)):
            level = levels.get(cell.target)
            is_weaker = level and finding.feature not in catalogue.level_features(level)
            if is_weaker and cell.status != "untested":
                file = finding.original or finding.file
                outcomes.setdefault((file, cell.status), set()).add(cell.target)
    hints = [
        f"verify {status} on {', '.join(sorted(targets))}, whose level lacks what {file} uses. "
        "It ran only the code that the imports and the check reach."
        for (file, status), targets in outcomes.items()
    ]
    return replace(audit, hints=[*hints, *audit.hints])
