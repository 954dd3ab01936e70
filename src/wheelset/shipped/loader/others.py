"""What other packages, and other interpreters of this process, say about the choice."""

from __future__ import annotations

import os
import sys

from .cpu import level_named

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .types import Manifest


def nearest_level(manifest: Manifest, requested: str) -> str | None:
    """Our best level below one that only another installed package defines."""
    import ast
    import glob

    for entry in (entry for entry in sys.path if isinstance(entry, str)):
        for path in glob.glob(os.path.join(glob.escape(entry), "_wheelset_*", "manifest.py")):
            try:
                with open(path, encoding="utf-8") as file:
                    other = ast.literal_eval(file.read().partition("MANIFEST = ")[2])
                features = set(other["levels"][level_named(other, requested)])
            except (OSError, ValueError, SyntaxError, KeyError):
                continue
            fitting = [name for name, own in manifest["levels"].items() if features >= set(own)]
            return fitting[-1] if fitting else manifest["variants"][-1]["level"]
    return None


def features_in_use(manifest: Manifest, site: str) -> list[str]:
    """Those of a variant that is mapped already. A subinterpreter may be unable to probe."""
    try:
        with open("/proc/self/maps", "rb") as file:
            mapped = os.fsdecode(file.read())
    except OSError:
        return []
    # From the baseline up, since higher variants share the files of lower ones.
    seen: set[str] = set()
    features: list[str] = []
    for variant in reversed(manifest["variants"]):
        own = set(variant["layer"]["files"].values()) - seen
        if any(f"{os.path.realpath(os.path.join(site, path))}\n" in mapped for path in own):
            features = manifest["levels"][variant["level"]]
        seen |= own
    return list(features)
