"""A core wheel's metadata names the loader's licence too."""

import pytest
from packaging.metadata import parse_email

from wheelset.formats import metadata


def merged(version, *lines):
    text = "\n".join([f"Metadata-Version: {version}", "Name: a", "Version: 1", *lines, "", "Body"])
    return parse_email(metadata.core_info(text.encode(), {}, "info")["info/METADATA"])[0]


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ("MIT", "MIT"),
        ("BSD-3-Clause", "BSD-3-Clause AND MIT"),
        ("MIT AND Zlib", "MIT AND Zlib"),
        ("Apache-2.0 OR MIT", "(Apache-2.0 OR MIT) AND MIT"),
    ],
)
def test_an_expression_gains_mit(declared, expected):
    fields = merged("2.4", f"License-Expression: {declared}", "License-File: COPYING")
    assert fields["license_expression"] == expected
    assert fields["license_files"] == ["COPYING", "wheelset-loader/LICENSE"]


def test_older_metadata_gains_no_newer_field_and_keeps_free_text():
    assert merged("2.1", "License: Zlib")["license"] == "Zlib AND MIT"
    fields = merged("2.1", "License: Our own", "        terms")
    assert fields["license"].split() == ["Our", "own", "terms"]
    assert not {"license_expression", "license_files"} & fields.keys()
