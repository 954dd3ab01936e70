"""The remedy for a backend that is passed over."""

import os
import sys

from .files import read

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..types import Manifest

_SITE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
# By a phrase of the reason. The first that matches wins.
_REMEDIES = {
    "which was not found": "",
    "has no Python": "",
    "cannot be used, as": "Install a build of it for this GPU.",
    "timed out": "Raise WHEELSET_TIMEOUT if the machine is merely slow.",
    "will be retried": "Free the GPU, and start again in a minute.",
    "but the code is for": "Ask the package's maintainers to build for this GPU.",
    "on the CPU, the check": "Report this to the package's maintainers.",
    "driver": "Update the GPU's driver.",
    "": "Update the GPU's driver; if that does not help, tell the package's maintainers.",
}


def passed_over(manifest: "Manifest", name: str, reason: str) -> str:
    remedy = next(text for phrase, text in _REMEDIES.items() if phrase in reason)
    details = f"For details, run: python -m {manifest['package']}._wheelset"
    if getattr(sys, "frozen", False):
        details = "For details, set WHEELSET_DEBUG=1."
    stop = "" if reason.endswith('"') else "."  # none after a command to paste
    return " ".join(filter(None, [f"{name} is not used: {reason}{stop}", remedy, details]))


def backend_command(manifest: "Manifest", backend: str) -> str:
    return install_command(manifest, f"{manifest['name']}[{backend}]=={manifest['version']}")


def install_command(manifest: "Manifest", *requirements: str) -> str:
    """The command that adds requirements with the tool that installed this package."""
    listed, app = " ".join(f'"{each}"' for each in requirements), os.path.basename(sys.prefix)
    if os.path.exists(os.path.join(sys.prefix, "pipx_metadata.json")):
        return f"pipx inject --force {app} {listed}"
    if os.path.exists(os.path.join(sys.prefix, "uv-receipt.toml")):
        return f"uv tool install {app} " + " ".join(f'--with "{each}"' for each in requirements)
    info = f"{manifest['folder'].partition('_wheelset_')[2]}-{manifest['version']}.dist-info"
    words = read(os.path.join(_SITE, info, "INSTALLER")).decode(errors="replace").lower().split()
    installer = words[0] if words else "pip"
    if installer == "uv" and os.path.exists(os.path.join(os.path.dirname(sys.prefix), "uv.lock")):
        return f"uv add {listed}"
    commands = {
        "pip": "pip install",
        "uv": f'uv pip install --python "{sys.executable}"',
        "poetry": "poetry add",
        "pdm": "pdm add",
    }
    return f"{commands.get(installer, f'{sys.executable} -m pip install')} {listed}"
