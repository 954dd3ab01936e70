"""Fetching Intel SDE for a job, once the project has accepted Intel's licence."""

import hashlib
import io
import logging
import os
import tarfile
import urllib.request
from pathlib import Path

from wheelset.system import files
from wheelset.system.errors import BuildError

log = logging.getLogger(__name__)

# Intel's own server turns scripts away. These are the copies that the setup-sde action installs.
URL = "https://github.com/petarpetrovt/setup-sde/releases/download/binaries/{}.tar.xz"
KITS = {
    "linux": (
        "sde-external-10.8.0-2026-03-15-lin",
        "50b320cd226acef7a491f5b321fc1be3c3c7984f9e27a456e64894b5b0979dd3",
    ),
    "windows": (
        "sde-external-10.8.0-2026-03-15-win",
        "176f87c80eb42bb91b73e1428f4a0fd067df322f901f9b4359b20b86b92c2bae",
    ),
}


def put_on_path(system: str, directory: Path) -> None:
    """Unpack the kit into `directory`, for this process and its children."""
    name, sha256 = KITS[system]
    url, remedy = URL.format(name), "put your own copy on PATH in `ci.steps.verify`"
    log.info("fetching %s", url)
    try:
        with urllib.request.urlopen(url, timeout=120) as response:
            content = response.read()
    except OSError as error:
        raise BuildError(f"cannot fetch Intel SDE from {url}: {error}; {remedy}") from None
    if hashlib.sha256(content).hexdigest() != sha256:
        raise BuildError(f"{url} does not have the expected checksum; {remedy}")
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        archive.extractall(files.empty_directory(directory), filter="data")
    (kit,) = directory.iterdir()
    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), str(kit)])
