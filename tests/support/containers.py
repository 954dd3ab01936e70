"""The images that cibuildwheel builds in, for the tests that are marked `container`."""

import shutil
import sys

import pytest

from support import user
from wheelset.system import files, host

DIRECTORY = user.REPOSITORY / "build" / "container"
ARCH = host.platform().partition("-")[2]


def needed(test):
    return pytest.mark.container(pytest.mark.slow(user.needs_linux(test)))


def variables(suite="bookworm"):
    """What makes cibuildwheel use a local image, which is made once and kept."""
    script = DIRECTORY / "make-image.sh"
    image = f"localhost/wheelset-test:{suite}-{files.sha256(script)[:12]}"
    podman = {"CONTAINERS_CONF": str(DIRECTORY / "containers.conf"), "PYTHON": sys.executable}
    assert shutil.which("podman"), "these tests need podman, runc and debootstrap"
    if user.run("podman", "image", "exists", image, env=podman, code=None).returncode:
        user.run(script, image, suite, env=podman)
    return podman | {
        "CIBW_CONTAINER_ENGINE": "podman; disable_host_mount: true",
        f"CIBW_MANYLINUX_{ARCH.upper()}_IMAGE": image,
    }
