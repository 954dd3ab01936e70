"""The error of a package that needs a GPU, on a machine where it can use none."""

from ..cpu import unmet

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..types import Manifest

NEEDS_GPU = "needs a GPU, and can use none"


def error(manifest: "Manifest", reasons: "dict[str, str]") -> ImportError:
    lines = [f"{manifest['name']} {manifest['version']} {NEEDS_GPU}. It supports:"]
    for backend in manifest["backends"]:
        terms = list(backend["requires"].get("architectures", ()))
        if dependency := manifest["dependency"]:
            terms.append(f"{dependency['name']} {backend['variants'][0]['version']}")
        supported = f"{backend['name']} ({', '.join(terms)})" if terms else backend["name"]
        lines.append(f"  {supported}, but here: {reasons[backend['name']]}")
    return unmet("\n".join(lines))
