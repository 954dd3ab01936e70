"""The tool's own install, and its own CI."""

import shutil
import sys
import zipfile

import pytest

from support import user
from wheelset.system import on_demand

PLATFORMS = [
    *(f"{arch}-manylinux_2_28" for arch in ("x86_64", "aarch64")),
    *(
        f"{arch}-{system}"
        for arch in ("x86_64", "aarch64")
        for system in ("unknown-linux-musl", "pc-windows-msvc", "apple-darwin")
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize("platform", PLATFORMS)
def test_it_installs_from_wheels_alone_and_within_its_size(platform, tmp_path):
    options = ["--only-binary=:all:", "--python-version=3.13", f"--python-platform={platform}"]
    command = ["pip", "install", "--no-config", f"--target={tmp_path}", *options, "--requirements"]
    user.run(on_demand.uv(), *command, user.REPOSITORY / "pyproject.toml")
    for directory in tmp_path.glob("numpy*"):  # up to 60 MB, for the audit's index of references
        shutil.rmtree(directory)
    assert len(list(tmp_path.glob("*.dist-info"))) + 1 <= 40
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < 70e6  # bytecode adds 25 MB


@user.needs_linux
@user.needs_x86
def test_a_machine_without_the_decoder_is_told_what_to_do(tmp_path):
    wheel = tmp_path / "a-1.0-py3-none-linux_x86_64.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("a-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        archive.write(shutil.which("true"), "a/program")
    script = "import sys; sys.modules['iced_x86'] = None; import wheelset.__main__"
    error = user.run(sys.executable, "-c", script, "audit", wheel, code=2).stderr
    assert "needs iced-x86" in error


@pytest.mark.parametrize(("reason", "code"), [("needs nvcc", 0), ("needs a tool", 1)])
def test_in_ci_an_unexpected_skip_fails(tmp_path, reason, code):
    shutil.copy(user.REPOSITORY / "tests/conftest.py", tmp_path)
    (tmp_path / "test_a.py").write_text(f"import pytest\ndef test_a(): pytest.skip({reason!r})\n")
    user.run(sys.executable, "-m", "pytest", cwd=tmp_path, env={"CI": "true"}, code=code)
