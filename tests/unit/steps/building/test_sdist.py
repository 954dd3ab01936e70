"""The sdist that is released."""

import io
import tarfile

from packaging.metadata import parse_email

from wheelset.formats import pypi
from wheelset.steps.building import sdist


def test_a_source_from_an_sdist_gives_one_pkg_info_which_is_the_backends(tmp_path):
    built, released = tmp_path / "a-1.0.tar.gz", tmp_path / "out" / "a-1.0.tar.gz"
    released.parent.mkdir()
    with tarfile.open(built, "w:gz") as archive:
        for version in ("0.9", "1.0"):
            content = f"Metadata-Version: 2.2\nName: a\nVersion: {version}\n".encode()
            member = tarfile.TarInfo("a-1.0/PKG-INFO")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    assert "PKG-INFO twice" in pypi.refusals([built], 100, is_pypi=True)[0]

    sdist._normalise(built, released)
    assert pypi.refusals([released], 100, is_pypi=True) == []
    with tarfile.open(released) as archive:
        (member,) = archive
        fields = parse_email(archive.extractfile(member).read())[0]
    assert fields["version"] == "1.0"
    assert "Requires-Dist" in fields["dynamic"]
