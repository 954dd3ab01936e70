"""What a core wheel asks installers for: its backends, and the selector behind `auto`."""

from collections.abc import Iterator, Mapping

from packaging.version import Version

from wheelset.formats.names import Distribution
from wheelset.planning.plan import Offer


def of_core(core: Distribution, offers: Mapping[str, Offer]) -> Iterator[str]:
    for name, offer in offers.items():
        if offer.install == "always":
            yield of_backend(core, name, offer)
        for extra in (offer.extra, "all"):
            yield of_backend(core, name, offer, extra)
    if has_selector(offers):
        wheel, sdist = selector(core)
        low, high = (Version(each.version).public for each in (wheel, sdist))
        yield f'{wheel.name}>={low},<={high}; extra == "auto"'


def of_backend(core: Distribution, name: str, offer: Offer, extra: str | None = None) -> str:
    marker = f'({offer.marker}) and extra == "{extra}"' if extra else offer.marker
    return f"{core.companion(name).name}=={core.version}; {marker}"


def has_selector(offers: Mapping[str, Offer]) -> bool:
    return any(offer.install == "auto" for offer in offers.values())


def selector(core: Distribution) -> tuple[Distribution, Distribution]:
    """The selector's wheel and its sdist, which installers prefer because its version is higher.

    Each version of the core has a pair of its own: core 1.0 uses 1.0 and 1.0.post1,
    so core 1.0.post1 must use .post4 and .post5.
    """
    version = Version(core.version)
    stem = version.public.partition(".post")[0].partition(".dev")[0]
    post = 0 if version.post is None else 2 * version.post + 2
    lower = f"{stem}.post{post}" if post else stem
    if version.dev is None:
        pair = [lower, f"{stem}.post{post + 1}"]
    else:
        pair = [f"{lower}.dev{2 * version.dev + step}" for step in (0, 1)]
    name, local = core.companion("auto").name, f"+{version.local}" if version.local else ""
    return Distribution(name, pair[0] + local), Distribution(name, pair[1] + local)
