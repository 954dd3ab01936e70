"""Real projects from PyPI, with nothing added but a config table, a check and a noxfile."""

import html
import io
import os
import re
import shutil
import tarfile
import urllib.parse
import urllib.request
from pathlib import Path

ADOPTION = Path(__file__).resolve().parents[1] / "adoption"
DIRECTORY = Path(os.environ.get("ADOPTION_DIRECTORY", ADOPTION.parents[1] / ".nox" / "adoption"))
"""Where the projects and their caches stay between runs."""

VERSIONS = {
    "ggml-python": "0.0.45",
    "soxr": "1.2.0",
    "spglib": "2.8.0",
    "pywhispercpp": "1.5.1",
    "fht-cpu": "1.0.1",
    "llama-cpp-python": "0.3.38",
    "stable-diffusion-cpp-python": "0.4.7",
    "pywavelets": "1.9.0",
    "msgpack": "1.2.4",
    "bottleneck": "1.6.1",
    "annoy": "1.17.3",
    "hnswlib": "0.8.0",
    "mappy": "2.31",
    "cityhash": "0.4.10",
    "pyabpoa": "1.5.7.1",
}
TUNED = {
    "argon2-cffi-bindings": "26.2.0",
    "annoy": VERSIONS["annoy"],
    "scikit-fmm": "2025.6.23",
    "msgpack": VERSIONS["msgpack"],
}
ON_GPU = {"causal-conv1d": "1.7.0", "lightgbm": "4.7.0", "pyvkfft": "2025.1.1"}


def download(name, directory):
    """Unpack a project's sdist in `directory`, unless it is there already. Returns its root."""
    root = Path(directory, name)
    if not root.exists():
        page = f"{os.environ.get('PIP_INDEX_URL', 'https://pypi.org/simple').rstrip('/')}/{name}/"
        with urllib.request.urlopen(page) as response:
            links = re.findall(r'href="([^"]+)"', response.read().decode())
        link = next(
            link for link in links if f"-{(VERSIONS | TUNED | ON_GPU)[name]}.tar.gz" in link
        )
        with urllib.request.urlopen(urllib.parse.urljoin(page, html.unescape(link))) as response:
            content = io.BytesIO(response.read())
        with tarfile.open(fileobj=content) as archive:
            archive.extractall(directory, filter="data")
            Path(directory, archive.getnames()[0].partition("/")[0]).rename(root)
    return root


def adopt(name, directory, more=""):
    root = download(name, directory)
    (root / "pyproject.toml").touch()
    own = (root / "pyproject.toml").read_text().partition("\n[tool.wheelset]")[0]
    config = (ADOPTION / name / "config.toml").read_text()
    (root / "pyproject.toml").write_text(f"{own}\n{config}{more}")
    (root / "noxfile.py").write_text("import wheelset.nox\n\nwheelset.nox.register()\n")
    if (check := ADOPTION / name / "check.py").exists():
        shutil.copyfile(check, root / "check.py")
    return root
