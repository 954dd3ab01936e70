"""Results from other machines. They are only ever added, so no pass can erase a failure."""

from pathlib import Path

from msgspec.structs import replace

from wheelset.formats import release_json
from wheelset.formats.release_json import FamilyRecord, Release
from wheelset.formats.results.verify import Verified, WheelVerdict
from wheelset.system import files
from wheelset.system.errors import GateError, UsageError


def add(release: Release, path: Path) -> tuple[Release, list[str]]:
    """The release with the results in a file, and why any of their passes do not count."""
    verified = release_json.load(path, Verified, "is not a result of `wheelset verify --output`")
    return add_verified(release, verified, path.stem, str(path))


def add_verified(
    release: Release, verified: Verified, label: str, path: str
) -> tuple[Release, list[str]]:
    hashes = {artifact.path: artifact.sha256 for artifact in release.artifacts}
    families = {family.wheels.core: family for family in release.families}
    shortfalls = []
    for verdict in verified.wheels:
        for name in {verdict.wheel, *verdict.sha256}:
            if name not in hashes or hashes[name] != verdict.sha256.get(name):
                raise GateError(f"{path} tested a {name} that is not this release's")
        if verdict.wheel not in families:
            raise UsageError(
                f"{path} is about {verdict.wheel}, which is not a core wheel; "
                "run `wheelset verify` on the whole dist directory"
            )
        family, key = _with_verdict(families[verdict.wheel], label, verdict)
        families[verdict.wheel] = family
        if shortfall := family.shortfall(key):
            shortfalls.append(
                f"the passes in {path} do not count: {verdict.wheel} ran with {shortfall}. "
                "Verify it with the release's own `--check` and no `--tolerance`."
            )
    return replace(release, families=list(families.values())), shortfalls


def _with_verdict(
    family: FamilyRecord, label: str, verdict: WheelVerdict
) -> tuple[FamilyRecord, str]:
    """The key is the content's hash. The label before it only tells people where it came from."""
    suffix = f"-{files.digest(verdict)[:12]}"
    key = next((key for key in family.joined if key.endswith(suffix)), label + suffix)
    cells = [c for c in verdict.cells if c.status != "untested" or c.is_excused]
    settings = family.joined_settings | {key: verdict.settings}
    return replace(family, joined=family.joined | {key: cells}, joined_settings=settings), key


def carry_over(last: Release, release: Release) -> Release:
    """Joined results hold for as long as the wheels stay the same."""

    def identity(whole: Release, family: FamilyRecord) -> frozenset[str]:
        return frozenset(each.sha256 for each in whole.artifacts if each.path in family.filenames)

    earlier = {identity(last, family): family for family in last.families}
    families = [
        replace(
            family,
            joined=same.joined | family.joined,
            joined_settings=same.joined_settings | family.joined_settings,
        )
        if (same := earlier.get(identity(release, family)))
        else family
        for family in release.families
    ]
    return replace(release, families=families)
