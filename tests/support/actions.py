"""Stand-ins for GitHub's own actions, which act cannot fetch offline: `actions.py NAME`.

The action's inputs are in INPUTS, as JSON. RUN is the directory that the jobs of one run share.
"""

import fnmatch
import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import bracex

INPUTS = {name: value for name, value in json.loads(os.environ["INPUTS"]).items() if value}
RUN = Path(os.environ["RUN"])
ARTIFACTS = RUN / "artifacts"
IS_PUBLISHING = "publish" in os.environ["GITHUB_JOB"]


def append(variable, lines):
    with open(os.environ[variable], "a") as file:
        file.writelines(f"{line}\n" for line in lines)


def checkout():
    depth = [] if INPUTS.get("fetch-depth") == "0" else ["--depth=1"]
    subprocess.run(["git", "clone", "-q", *depth, os.environ["ORIGIN"], "."], check=True)
    if patterns := INPUTS.get("sparse-checkout"):
        subprocess.run(["git", "sparse-checkout", "set", "--no-cone", patterns], check=True)


def setup_python():
    """The publishing job gets a bare Python. The others share one, to install only once."""
    root = Path(os.environ["RUNNER_TEMP"], "python") if IS_PUBLISHING else Path(os.environ["TOOLS"])
    if not root.exists():
        venv.create(root, with_pip=True, symlinks=True)
        pip = [root / "bin/python", "-m", "pip", "install", "--quiet", "--upgrade", "pip"]
        subprocess.run(pip, check=True)
    append("GITHUB_OUTPUT", [f"python-path={root}/bin/python"])
    if INPUTS.get("update-environment") != "false":
        append("GITHUB_PATH", [root / "bin"])


def upload_artifact():
    """Paths are kept from the directory that they share. The executable bit is lost."""
    paths = [Path(line).absolute() for line in INPUTS["path"].splitlines()]
    found = [file for path in paths for file in path.parent.glob(f"{path.name}/**/*")]
    found += [file for path in paths for file in path.parent.glob(path.name)]
    top = Path(os.path.commonpath([p.parent if "*" in p.name else p for p in paths]))
    if INPUTS.get("include-hidden-files") != "true":
        found = [file for file in found if "/." not in f"/{file.relative_to(Path.cwd())}"]
    shutil.rmtree(ARTIFACTS / INPUTS["name"], ignore_errors=True)
    for file in filter(Path.is_file, found):
        target = ARTIFACTS / INPUTS["name"] / file.relative_to(top)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)


def download_artifact():
    assert "name" in INPUTS or INPUTS["merge-multiple"] == "true"
    globs = bracex.expand(INPUTS.get("name") or INPUTS["pattern"])
    names = [name for glob in globs for name in fnmatch.filter(os.listdir(ARTIFACTS), glob)]
    assert names or "pattern" in INPUTS, "no such artifact"
    for name in names:
        shutil.copytree(ARTIFACTS / name, INPUTS["path"], dirs_exist_ok=True)
    if IS_PUBLISHING:
        assert "://127.0.0.1:" in os.environ["WHEELSET_INDEX"], "tests publish only on loopback"
        identity = json.loads((RUN / "identity.json").read_text())
        append("GITHUB_ENV", [f"{name}={value}" for name, value in identity.items()])
        listed = subprocess.check_output(["python", "-m", "pip", "freeze"], text=True)
        seen = {"installed": listed.splitlines(), "files": sorted(os.listdir())}
        (RUN / "publishing.json").write_text(json.dumps(seen))


def attest():
    assert Path(INPUTS["subject-checksums"]).is_file()


def cache():
    pass


globals()[sys.argv[1].replace("-", "_")]()
