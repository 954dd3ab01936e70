"""An Arm CPU's features, as Linux or Windows reports them."""

import sys

from . import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .types import Any, Rules


def detect(rules: "Rules") -> "dict[str, object]":
    return {"features": [name for name, rule in rules.items() if _is_present(rule)]}


def _is_present(rule: "dict[str, Any]") -> int:
    if sys.platform == "win32":
        return (
            "windows" in rule and native.call("IsProcessorFeaturePresent", rule["windows"]) & 0xFF
        )
    return "hwcap" in rule and native.call("getauxval", rule["hwcap"][0]) >> rule["hwcap"][1] & 1
