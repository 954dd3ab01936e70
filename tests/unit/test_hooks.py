import ast

import pytest

from wheelset.steps.merge.hooks import Entry, hooked


@pytest.mark.parametrize(
    "source",
    [
        b"",
        b"# only a comment",
        b'"""Doc."""',
        b'#!/usr/bin/env python\n"""Doc\nstring."""\n\nx = 1\n',
        b'("Doc" "string")\nfrom __future__ import (\n  annotations,\n)\n"not a docstring"\n',
        b"from __future__ import annotations\r\n@staticmethod\r\ndef f(): pass\r\n",
        b"\xef\xbb\xbf'Doc \xc3\xa9'\nif x:\n    pass\n",
        b"# coding: latin-1\nx = '\xe9'\n",
        b"\x0c\n'Doc'\nx = '\x0c'\n",
    ],
)
def test_the_hook_is_the_first_thing_to_run_and_nothing_else_changes(source):
    before = ast.parse(source)
    after = ast.parse(hooked(Entry("p", "p/__init__.py"), source, "_loader", True))
    at = next(i for i, node in enumerate(after.body) if isinstance(node, ast.Import))
    assert [ast.unparse(n) for n in after.body[at : at + 2]] == [
        "import _loader.active",
        "del _loader",
    ]
    assert all(isinstance(node, ast.Expr | ast.ImportFrom) for node in after.body[:at])
    assert ast.get_docstring(after) == ast.get_docstring(before)
    compile(after, "hooked", "exec")
    del after.body[at : at + 2]
    assert ast.dump(after) == ast.dump(before)


def test_syntax_newer_than_this_python_is_left_alone():
    source = b"import os\nnew syntax T[$] = ?\n"
    assert hooked(Entry("p", "p/__init__.py"), source, "_loader", True).endswith(source)
