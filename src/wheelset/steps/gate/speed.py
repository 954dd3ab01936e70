"""How fast each variant ran. A higher level is not always a faster one."""

from collections.abc import Iterator

from wheelset.formats import timings
from wheelset.formats.release_json import FamilyRecord
from wheelset.planning.catalogue import Catalogue


def slow_levels(family: FamilyRecord, catalogue: Catalogue, wanted: float | None) -> Iterator[str]:
    """Name each CPU level that does not pay for itself, or that loses on one benchmark."""
    samples = family.samples
    for level, found in timings.compare(samples, catalogue, wanted).items():
        subject, gain = f"{family.platform}: {level}", found.gain.as_ratio()
        if found.is_too_noisy:
            remedy = "; `min-speedup` needs a quieter machine" if wanted else ""
            yield f"{subject} runs at {gain} of {found.below}, which is {timings.TOO_NOISY}{remedy}"
        elif wanted and not found.pays:
            yield (
                f"{subject} runs at {gain} of {found.below}, but `min-speedup` is {wanted:g}; "
                "take it out of `cpu`"
            )
        elif not found.pays:
            yield f"{subject} is not clearly faster than {found.below}: {gain}"
        elif not wanted:
            for name, each in timings.speedups(samples[level], samples[found.below]).items():
                if each.high < 0.9:
                    yield f"{subject} is slower than {found.below} on {name}: {each.as_ratio()}"
