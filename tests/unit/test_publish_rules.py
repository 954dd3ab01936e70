"""What can be said about PyPI without asking it."""

import pytest

from wheelset.formats import metadata
from wheelset.formats.names import Distribution
from wheelset.steps.publish import checks
from wheelset.steps.publish.index import Index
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


@pytest.mark.parametrize(
    ("version", "needed", "reason"),
    [("1.0+g12", "b", "local version"), ("1.0", "b @ https://example.org/b.whl", "by URL")],
)
def test_some_metadata_is_refused_for_pypi_alone(tmp_path, version, needed, reason):
    own = Distribution("a", version)
    content = metadata.companion_metadata(own, "A.", "a", [f"Requires-Dist: {needed}"])
    path = tmp_path / metadata.write_empty_wheel(tmp_path, own, content)
    (refusal,) = checks.refusals(path, 100, pypi=True)
    assert reason in refusal
    assert not list(checks.refusals(path, 100, pypi=False))
