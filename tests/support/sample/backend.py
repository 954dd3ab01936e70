"""A minimal PEP 517 backend. It runs the commands in `[tool.sample]`, and needs nothing installed.

A build takes a fraction of a second, so tests can afford whole releases.
"""

import base64
import hashlib
import os
import pathlib
import subprocess
import sysconfig
import tarfile
import tomllib
import zipfile

CONFIG = tomllib.loads(pathlib.Path("pyproject.toml").read_text())
PROJECT = CONFIG["project"]
STEM = f"{PROJECT['name'].replace('-', '_')}-{PROJECT['version']}"
METADATA = (
    f"Metadata-Version: 2.1\nName: {PROJECT['name']}\nVersion: {PROJECT['version']}\n"
    + "".join(f"Requires-Dist: {each}\n" for each in PROJECT.get("dependencies", []))
    + "Description-Content-Type: text/plain\n\nA sample.\n"
)


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    variables = {"CC": "cc", "CFLAGS": "", "PYINC": sysconfig.get_path("include"), **os.environ}
    for command in CONFIG["tool"]["sample"]["commands"]:
        line = command.replace("COMPILE ", f"{variables['CC']} -O2 -fPIC {variables['CFLAGS']} ")
        subprocess.run(line, shell=True, check=True, env=variables)
    platform = os.environ.get("_PYTHON_HOST_PLATFORM", sysconfig.get_platform()).replace("-", "_")
    tag = f"{CONFIG['tool']['sample'].get('tag', 'cp39-abi3')}-{platform}"
    info = pathlib.Path("src", f"{STEM}.dist-info")
    info.mkdir(exist_ok=True)
    (info / "METADATA").write_text(METADATA)
    (info / "WHEEL").write_text(f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n")
    record = f"{info.name}/RECORD,,\n"
    with zipfile.ZipFile(pathlib.Path(wheel_directory, f"{STEM}-{tag}.whl"), "w") as archive:
        for path in sorted(filter(pathlib.Path.is_file, pathlib.Path("src").rglob("*"))):
            name, data = path.relative_to("src").as_posix(), path.read_bytes()
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            record += f"{name},sha256={digest},{len(data)}\n"
            archive.write(path, name)
        archive.writestr(f"{info.name}/RECORD", record)
    return f"{STEM}-{tag}.whl"


def build_sdist(sdist_directory, config_settings=None):
    pathlib.Path("PKG-INFO").write_text(METADATA)
    with tarfile.open(pathlib.Path(sdist_directory, f"{STEM}.tar.gz"), "w:gz") as archive:
        for path in sorted(pathlib.Path().iterdir()):
            if path.name not in (".git", "__pycache__"):
                archive.add(path, f"{STEM}/{path}")
    return f"{STEM}.tar.gz"
