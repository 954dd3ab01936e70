import zipfile

import pytest

from wheelset.formats import wheels
from wheelset.system.errors import BadWheelError

INFO = {"a-1.dist-info/WHEEL": b"Wheel-Version: 1.0\n"}


def archive(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as out:
        for name, content in members.items():
            out.writestr(name, content)
    return path


@pytest.mark.parametrize("name", ["../x", "/x", "a/../../x", "C:/x", "a\\..\\..\\x"])
def test_a_path_that_leaves_the_archive_is_refused_before_anything_is_written(tmp_path, name):
    wheel = archive(tmp_path / "a.whl", {**INFO, name: b""})
    with pytest.raises(BadWheelError, match="leaves the archive"):
        wheels.unpack(wheel, tmp_path / "deep" / "out")
    assert list(tmp_path.iterdir()) == [wheel]


def test_limits(tmp_path, monkeypatch):
    wheel = archive(tmp_path / "a.whl", {**INFO, "big": bytes(3 << 20)})
    monkeypatch.setattr(wheels, "MAX_UNPACKED_BYTES", 2 << 20)
    with pytest.raises(BadWheelError, match="unpacks to 3 MiB; its limit is 2 MiB"):
        wheels.unpack(wheel, tmp_path / "out")


def test_what_is_not_a_whole_wheel(tmp_path):
    wheel = archive(tmp_path / "a.whl", {"x": b"x"})
    with pytest.raises(BadWheelError, match="is not a wheel"):
        wheels.unpack(wheel, tmp_path / "out")
    wheel.write_bytes(wheel.read_bytes()[:-10])
    with pytest.raises(BadWheelError, match="truncated"):
        wheels.unpack(wheel, tmp_path / "out")
    with pytest.raises(BadWheelError, match="No such file"):
        wheels.unpack(tmp_path / "none.whl", tmp_path / "out")


def test_packing_does_not_depend_on_order_and_unpacks_as_installed(tmp_path):
    contents = {**INFO, "a-1.data/platlib/a/x, y.py": b"x", "a-1.data/scripts/run": b"y"}
    wheels.pack(tmp_path / "1.whl", contents)
    wheels.pack(tmp_path / "2.whl", dict(reversed(contents.items())))
    assert (tmp_path / "1.whl").read_bytes() == (tmp_path / "2.whl").read_bytes()
    found = wheels.unpack(tmp_path / "1.whl", tmp_path / "out")
    assert found["a/x, y.py"].read_bytes() == b"x"
    assert found["a-1.data/scripts/run"].read_bytes() == b"y"
