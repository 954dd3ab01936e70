"""A real torch extension, released for two versions of torch. It takes about 20 GB of disk."""

import shutil
import sys
import zipfile

import pytest

from support import releases, user
from wheelset.formats import metadata, release_json

pytestmark = [pytest.mark.slow, pytest.mark.compiler, user.needs_linux]

ASK = "import torch, tx; print(tx.built_for(), tx.twice(torch.ones(2)).tolist())"


@pytest.mark.parametrize("builder", releases.BUILDERS)
def test_one_wheel_serves_an_environment_before_and_after_a_torch_upgrade(tmp_path, builder):
    root = shutil.copytree(user.REPOSITORY / "tests/support/torch_extension", tmp_path / "tx")
    env = releases.variables(builder)
    if builder == "cibuildwheel":  # the container has no network
        for version in ("2.13", "2.14"):
            download = ["download", f"--dest={tmp_path / 'wheels'}", f"torch=={version}.*"]
            user.pip(sys.executable, *download)
        env["CIBW_CONTAINER_ENGINE"] += f"; create_args: --volume={tmp_path / 'wheels'}:/torch:ro"
        env["CIBW_ENVIRONMENT"] = 'PIP_FIND_LINKS="/wheels /torch"'
    user.release(root, env=env)
    assert not release_json.read(root / "dist").blockers
    shutil.rmtree(root / ".nox")
    wheel = user.core_wheel(root / "dist", "tx")
    assert metadata.read(wheel)["requires_dist"] == ["torch>=2.13,<2.15"]
    assert not [n for n in zipfile.ZipFile(wheel).namelist() if "libtorch" in n or "libc10" in n]

    python = user.install(tmp_path / "user", "--no-compile", "torch==2.13.*")
    user.pip(python, "install", wheel)
    assert user.run(python, "-c", ASK).stdout == "13 [2.0, 2.0]\n"
    user.pip(python, "install", "--no-compile", "torch==2.14.*")
    assert user.run(python, "-c", ASK).stdout == "14 [2.0, 2.0]\n"

    user.pip(python, "install", "--no-compile", "--no-deps", "torch==2.12.*")
    error = user.run(python, "-c", "import tx", code=1).stderr
    assert "ImportError: tx 1.0 supports torch 2.13, 2.14, but torch 2.12." in error
    shutil.rmtree(tmp_path / "user")
