"""Keeping to the variants that were built against the installed version of a dependency.

The dependency is not imported for this: its `.dist-info` directory has the version in its name.
"""

import mmap
import os
import sys

from .cpu import unmet

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .types import Dependency, Manifest, Variant

UNFIT = "cannot be used, as"


def narrow(manifest: "Manifest", dependency: "Dependency") -> None:
    """Take every other variant out of the manifest. Raises ImportError if none is left."""
    name, later = dependency["name"], " and later" * dependency["stable_abi"]
    site, version = _installed(name)
    marks: dict[str, bool] = {}

    def objection(variant: "Variant") -> str:
        wanted = _numbers(variant["version"])
        own = _numbers(version)[: len(wanted)]
        if not (own >= wanted if later else own == wanted):
            return f"{name} {version or 'is not installed'}" + " is installed" * bool(version)
        for mark, is_wanted in variant["marks"].items():
            if mark not in marks:
                marks[mark] = any(_holds(site, *pair) for pair in dependency["marks"][mark].items())
            if marks[mark] != is_wanted:
                how = "without" if is_wanted else "with"
                return f"the installed {name} {version} is built {how} {mark}"
        return ""

    def fitting(variants: "list[Variant]") -> "tuple[list[Variant], str]":
        """Those that fit, and the longest objection, which is to one of the right version."""
        reasons = list(map(objection, variants))
        return [v for v, why in zip(variants, reasons) if not why], max(reasons, key=len)

    built = sorted({variant["version"] for variant in manifest["variants"]}, key=_numbers)
    manifest["variants"], reason = fitting(manifest["variants"])
    if not manifest["variants"]:
        release = f"{manifest['name']} {manifest['version']}"
        remedy = f"Install such a {name}, or another release of {manifest['name']}"
        raise unmet(f"{release} supports {name} {', '.join(built)}{later}, but {reason}. {remedy}.")
    for backend in manifest["backends"]:
        variants, reason = fitting(backend["variants"])
        if variants:
            backend["variants"] = variants
        else:
            backend["requires"]["objections"] = [f"{UNFIT} {reason}"]


def _installed(name: str) -> "tuple[str, str]":
    """The first directory of `sys.path` that has a distribution, and its version."""
    wanted = name.lower().replace("-", "_").replace(".", "_")
    for site in sys.path:
        try:
            entries = os.listdir(site or ".")
        except (OSError, TypeError):
            continue
        for entry in entries:
            stem, _, kind = entry.rpartition(".")
            if kind in ("dist-info", "egg-info") and "-" in stem:
                distribution, version = stem.split("-")[:2]
                if distribution.lower().replace(".", "_") == wanted:
                    return site, version
    return "", ""


def _numbers(version: str) -> "list[int]":
    """The release of a version such as `2.14.0a0+git`."""
    rest = version.lstrip("0123456789.")
    return [int(part) for part in version.removesuffix(rest).split(".") if part]


def _holds(site: str, path: str, text: str) -> bool:
    try:
        with open(os.path.join(site, path), "rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ).find(text.encode()) >= 0
    except (OSError, ValueError):  # an empty file cannot be mapped
        return False
