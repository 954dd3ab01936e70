"""Bad input gets an error that names the cause, and never a traceback."""

import subprocess
import sys

import pytest

from support import projects, user


@pytest.mark.parametrize(
    ("line", "message"),
    [
        pytest.param("size-limit = " + "9" * 5000, "too many digits", id="digits"),
        pytest.param("size-limit = 0x" + "f" * 5000, "size-limit: the number is too", id="hex"),
        ('environment = { "A=B" = "1" }', "'A=B' cannot be the name of an environment variable"),
        ('variants.v3.environment = { "" = "1" }', "'' cannot be the name of an environment"),
        (r'environment = { A = "\u0000" }', "environment.A: '\\x00' holds a NUL"),
        (r'flags = ["-O2", "a\u0000"]', "flags[1]: 'a\\x00' holds a NUL"),
    ],
)
def test_a_value_that_no_command_can_take_is_refused_by_name(tmp_path, line, message):
    assert message in user.release(projects.make(tmp_path, config=line), code=2).stderr


def test_a_reader_that_stops_early_gets_no_error():
    command = [sys.executable, "-m", "wheelset", "schema"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.close()
        assert child.stderr.read() == b""
