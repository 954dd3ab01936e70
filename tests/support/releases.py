"""Releasing a sample through either builder, following its advice, and running the result."""

import os
import re
import shutil
import sys
import zipfile

import pytest

from support import containers, user
from wheelset.formats import release_json

CONFIG = 'cpu = ["x86-64-v3"]\ntargets = ["native"]\nsdist = false\n'
MODULE = "-shared -I$PYINC -DNAME=_core module.c -o src/NAME_/_core.abi3.so"
BUILDERS = ["host", pytest.param("cibuildwheel", marks=[pytest.mark.container, pytest.mark.slow])]


def variables(builder):
    if builder == "host":
        return {}
    own = {"WHEELSET_BUILDER": builder, "CIBW_BUILD": "cp311-manylinux*", "CIBW_AUDIT_COMMAND": ""}
    return containers.variables() | own


def released(root, builder="host", env=None):
    """The record of a release that can be published, and its variants by name."""
    user.release(root, env=variables(builder) | (env or {}))
    record = release_json.read(root / "dist")
    assert not record.blockers
    return record, {variant.name: variant for variant in record.families[0].wheels.variants}


def refusal(root, builder="host"):
    return user.release(root, env=variables(builder), code=1).stderr


def follow(root, message, *keys):
    """Paste the lines that a message offers for these keys into `[tool.wheelset]`."""
    lines = [re.search(rf"(?m)^\s*({key} = .*)$", message)[1] for key in keys]
    path = root / "pyproject.toml"
    text = re.sub(rf"(?m)^({'|'.join(keys)}) = .*\n", "", path.read_text())
    path.write_text(text.replace("[tool.wheelset]\n", "\n".join(["[tool.wheelset]", *lines, ""])))


def ordinary(root, env=None):
    """Build the sample without wheelset. Returns the directory to import it from."""
    copy = root.with_name(f"{root.name}-ordinary")
    shutil.copytree(root, copy, ignore=shutil.ignore_patterns(".nox", "dist"))
    user.run(sys.executable, "-c", "import backend; backend.build_wheel('.')", cwd=copy, env=env)
    return copy / "src"


def installed(root):
    site = root.with_name(f"{root.name}-site")
    shutil.rmtree(site, ignore_errors=True)
    with zipfile.ZipFile(user.core_wheel(root / "dist")) as archive:
        archive.extractall(site)
    return site


def python(site, script, cpu=None, **options):
    """Run a script with `site` on the path, natively or on a QEMU model."""
    command = [*(["qemu-x86_64", "-cpu", cpu] if cpu else []), sys.executable, "-c", script]
    env = {"PYTHONPATH": os.fspath(site)} | options.pop("env", {})
    return user.run(*command, env=env, **options)
