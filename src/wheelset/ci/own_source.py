"""Where a workflow gets wheelset: the very source of the running install, and never a bare name.

Whoever owns a name on an index can run code in each job that installs it. So the source is a commit
or a hashed wheel on a public host or else, since CI can reach nothing else for sure, a wheel of
this install that is kept in the project's repository.
"""

import hashlib
import json
import logging
import re
import tempfile
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from wheelset import __version__
from wheelset.formats import metadata as wheel_metadata
from wheelset.formats import wheels
from wheelset.formats.wheels import Content
from wheelset.planning import validation
from wheelset.system import files, resources
from wheelset.system.errors import BadWheelError, UsageError

log = logging.getLogger(__name__)

DIRECTORY = ".github/wheelset"
"""Where the repository keeps its copy."""

_PUBLIC_HOSTS = ("github.com", "gitlab.com", "codeberg.org", "files.pythonhosted.org")
_PINNED = re.compile(r"@[0-9a-f]{40}\b|#sha256=[0-9a-f]{64}\b")
# The project's own rules may ignore wheels, convert their line endings, or send them to Git LFS.
_GIT_RULES = {".gitignore": b"!*.whl\n", ".gitattributes": b"*.whl binary -filter\n"}


@dataclass(frozen=True)
class Pin:
    requirement: str
    """For `pip install` at the top of the repository."""
    sha256: str | None = None
    """Only a wheel has one. Anything else must be built."""
    checkout: str | None = None
    """The part of the repository that holds it."""
    changes: dict[Path, bytes | None] = field(default_factory=dict)
    """What must be written into the repository, or deleted from it."""


def find(repository: Path, configured: str | None, vendor: bool = False) -> Pin:
    """With `vendor`, or once the repository has a copy, the source is that copy."""
    if configured:
        is_path = configured.startswith(".")
        if not (is_path or _PINNED.search(configured)):
            log.warning("`ci.requirement` names no commit or hash, so what it installs can change")
        return Pin(configured, checkout="." if is_path else None)
    if _is_wheelset(repository):
        return Pin(".", checkout=".")
    try:
        installed = metadata.distribution("wheelset")
    except metadata.PackageNotFoundError:
        raise UsageError("wheelset is not installed; install it, or set `ci.requirement`") from None
    if not vendor and not any((repository / DIRECTORY).glob("*.whl")):
        origin = json.loads(installed.read_text("direct_url.json") or "{}")
        if public := from_origin(origin):
            return public
    return _vendored(repository, installed)


def from_origin(origin: dict[str, Any]) -> Pin | None:
    """The source that a `direct_url.json` (PEP 610) pins, if a runner can fetch it."""
    url = origin.get("url", "")
    parts = urlsplit(url)
    if parts.scheme != "https" or parts.netloc not in _PUBLIC_HOSTS or parts.query:
        return None
    vcs, hashes = origin.get("vcs_info", {}), origin.get("archive_info", {}).get("hashes", {})
    if vcs.get("vcs") == "git" and re.fullmatch("[0-9a-f]{40}", vcs.get("commit_id", "")):
        inside = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
        return Pin(f"wheelset @ git+{url}@{vcs['commit_id']}{inside}")
    if "sha256" in hashes and url.endswith(".whl"):
        return Pin(f"wheelset @ {url}#sha256={hashes['sha256']}", hashes["sha256"])
    return None


def _is_wheelset(repository: Path) -> bool:
    path = repository / "pyproject.toml"
    is_like = (repository / "src" / "wheelset").is_dir() and path.is_file()
    return is_like and validation.read_toml(path).get("project", {}).get("name") == "wheelset"


def _vendored(repository: Path, installed: metadata.Distribution) -> Pin:
    directory, contents = repository / DIRECTORY, _contents(installed)
    wheel = directory / f"wheelset-{__version__}-py3-none-any.whl"
    changes: dict[Path, bytes | None] = {
        old: None for old in directory.glob("*.whl") if old != wheel
    }
    changes |= {
        directory / n: text for n, text in _GIT_RULES.items() if not (directory / n).exists()
    }
    # Two builds of zlib need not compress alike, so a copy is judged by what it holds.
    if _holds(wheel, contents):
        data = wheel.read_bytes()
    else:
        with tempfile.TemporaryDirectory() as scratch:
            wheels.pack(Path(scratch, wheel.name), contents)
            data = changes[wheel] = Path(scratch, wheel.name).read_bytes()
    return Pin(f"./{DIRECTORY}/{wheel.name}", hashlib.sha256(data).hexdigest(), DIRECTORY, changes)


def _contents(installed: metadata.Distribution) -> dict[str, Content]:
    """The members of a wheel of the code that is running."""
    directories = {
        "wheelset": resources.PACKAGE,
        "wheelset/data/variants": resources.VARIANTS,
        "wheelset/data/build": resources.BUILD_INPUTS,
    }
    contents: dict[str, Content] = {
        f"{prefix}/{name}": path
        for prefix, directory in directories.items()
        for name, path in files.listing(directory).items()
        if "__pycache__" not in name
    }
    info = f"wheelset-{__version__}.dist-info"
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        contents[f"{info}/{name}"] = (installed.read_text(name) or "").encode()
    return contents | {f"{info}/WHEEL": wheel_metadata.wheel_file([wheel_metadata.ANYWHERE])}


def _holds(wheel: Path, contents: dict[str, Content]) -> bool:
    try:
        with wheels.open_wheel(wheel) as archive:
            held = {n: archive.read(n) for n in archive.namelist() if not n.endswith("/RECORD")}
    except BadWheelError:
        return False
    return held == {n: c if isinstance(c, bytes) else c.read_bytes() for n, c in contents.items()}
