"""Searching a binary that is read in blocks."""

from types import SimpleNamespace

import pytest

from wheelset.steps.merge import contents

BINARY = SimpleNamespace(format="elf", needed=("liblinked.so.1",), soname=None)
TEXT = b"\0dlopen\0dladdr\0libplugin.so.2\0liblinked.so.1\0"


@pytest.mark.parametrize("before_the_edge", [*range(0, len(TEXT) + 3, 3), 2000])
def test_strings_are_found_once_wherever_a_block_ends(tmp_path, before_the_edge):
    path = tmp_path / "libown.so"
    path.write_bytes(bytes(2**20 - before_the_edge) + TEXT + bytes(5000))
    assert contents.habits(path, BINARY) == contents.Habits(True, True, {"libplugin.so.2"})
