"""What can be said about PyPI without asking it."""

import pytest
import readme_renderer.rst

from wheelset.formats import pypi, wheels
from wheelset.steps.publish.index import Index
from wheelset.system import files
from wheelset.system.errors import UsageError


@pytest.mark.parametrize(
    ("location", "simple", "is_pypi"),
    [
        ("pypi", "https://pypi.org/simple/", True),
        ("https://upload.pypi.org/legacy/", "https://pypi.org/simple/", True),
        ("testpypi", "https://test.pypi.org/simple/", True),
        ("http://127.0.0.1:8080", "http://127.0.0.1:8080/simple/", False),
        ("https://example.org/team/legacy/", "https://example.org/team/simple/", False),
    ],
)
def test_the_listing_is_found_from_the_upload_url(location, simple, is_pypi):
    index = Index.at(location, None, 0)
    assert (index.simple_url, index.is_pypi) == (simple, is_pypi)


@pytest.mark.parametrize(
    "location",
    ["pypi-SECRET", "ftp://a/SECRET", "http://a:SECRET/", "http://u:SECRET@a/", "http://a/?SECRET"],
)
def test_a_bad_index_is_refused_without_being_repeated(location):
    with pytest.raises(UsageError) as caught:
        Index.at(location, None, 0)
    assert "SECRET" not in str(caught.value)


def wheel_with(directory, lines, version="1.0", licences=()):
    text = f"Metadata-Version: 2.4\nName: a\nVersion: {version}\n{lines}\n"
    members = {"METADATA": text.encode(), "WHEEL": b""} | {f"licenses/{n}": b"" for n in licences}
    path = directory / f"a-{version}-py3-none-any.whl"
    wheels.pack(path, {f"a-{version}.dist-info/{name}": data for name, data in members.items()})
    return path


@pytest.mark.parametrize(
    ("version", "lines", "reason"),
    [
        ("1.0+g12", "Summary: a", "local version"),
        ("1.0", "Requires-Dist: b @ https://example.org/b.whl", "by URL"),
        ("1.0", "Classifier: Private :: Do Not Upload", "Do Not Upload"),
    ],
)
def test_some_metadata_is_refused_for_pypi_alone(tmp_path, version, lines, reason):
    path = wheel_with(tmp_path, lines, version)
    (refusal,) = pypi.refusals([path], 100, is_pypi=True)
    assert reason in refusal
    assert not pypi.refusals([path], 100, is_pypi=False)


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ("Classifier: Topic :: Nonsense", "unknown classifier 'Topic :: Nonsense'"),
        ("Classifier: Natural Language :: Ukranian", "use 'Natural Language :: Ukrainian'"),
        (f"Project-URL: {'x' * 33}, https://example.org", "over 32 characters"),
        ("Project-URL: Home, example.org", "invalid URL"),
        ("Project-URL: A, https://a.org\nProject-URL: A, https://b.org", "one label"),
        ("Home-page: git@example.org:a.git", "invalid URL"),
        ("Author-email: nobody", "invalid email address 'nobody'"),
        ("Author-email: A <a@localhost>", "invalid email"),
        ("Maintainer-email: a@example.invalid", "invalid email"),
        ("Maintainer-email: a..b@example.org", "invalid email"),
        ("License-File: LICENSE", "License-File LICENSE"),
        ("License: MIT\nLicense-Expression: MIT", "both License and"),
        ("License-Expression: My own", "invalid metadata"),
        ("Requires-Python: 3.9+", "invalid metadata"),
        ("Description-Content-Type: text/html", "invalid metadata"),
        (f"Summary: {'x' * 513}", "more than 512"),
    ],
)
def test_what_pypi_would_refuse_midway_is_named(tmp_path, lines, reason):
    (refusal,) = pypi.refusals([wheel_with(tmp_path, lines)], 100, is_pypi=False)
    assert reason in refusal


def test_full_and_valid_metadata_is_accepted(tmp_path):
    lines = [
        "Author-email: Zoë <zoë+a@mail.example.org>",
        "Maintainer-email: a@example.org, b@example.org",
        "Classifier: Programming Language :: C",
        "Project-URL: Issue tracker, https://example.org/a?b=c",
        "License-Expression: MIT OR Apache-2.0",
        "License-File: vendor/COPYING",
        "Description-Content-Type: text/markdown; charset=UTF-8\n\n`unclosed",
    ]
    path = wheel_with(tmp_path, "\n".join(lines), licences=["vendor/COPYING"])
    assert pypi.refusals([path], 100, is_pypi=True) == []


def test_an_old_backends_licence_field_is_refused_with_the_remedy(tmp_path):
    path = tmp_path / "a-1.0-py3-none-any.whl"
    text = b"Metadata-Version: 2.1\nName: a\nVersion: 1.0\nLicense-File: LICENSE\n"
    wheels.pack(path, {"a-1.0.dist-info/METADATA": text, "a-1.0.dist-info/WHEEL": b""})
    (refusal,) = pypi.refusals([path], 100, is_pypi=True)
    assert "upgrade the build backend (setuptools 77" in refusal
    assert not pypi.refusals([path], 100, is_pypi=False)


def test_an_sdist_must_hold_its_licence_too(tmp_path):
    root, path = tmp_path / "a-1.0", tmp_path / "a-1.0.tar.gz"
    files.write(root / "PKG-INFO", b"Metadata-Version: 2.4\nName: a\nVersion: 1\nLicense-File: L\n")
    for expected in (["a-1.0.tar.gz names the License-File L, which it does not hold"], []):
        with wheels.write_sdist(path) as archive:
            archive.add(root, root.name)
        assert pypi.refusals([path], 100, is_pypi=True) == expected
        (root / "L").touch()


@pytest.mark.parametrize(
    "text",
    [
        "Title\n=====\n\nSome *text*.",
        "A long title\n======\n\nText.",
        "`unclosed",
        "See nowhere_.",
        ".. raw:: html\n\n   <b>",
        ".. include:: other.rst",
        ".. toctree::\n\n   a",
        ".. code:: python\n\n   x = 1",
        ".. code:: no-such-language\n\n   x = 1",
        ".. image:: a.png\n   :scale: 50",
    ],
)
def test_a_description_is_refused_where_pypis_renderer_gives_up(tmp_path, text):
    refusals = pypi.refusals([wheel_with(tmp_path, f"\n{text}")], 100, is_pypi=True)
    assert bool(refusals) == (readme_renderer.rst.render(text) is None)
