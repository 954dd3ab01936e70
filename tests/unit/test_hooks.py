import ast

import pytest

from wheelset.steps.merge.hooks import Entry, hooked


@pytest.mark.parametrize(
    "source",
    [
        b"",
        b"# only a comment",
        b'"""Doc""";\nfrom __future__ import annotations\nx = 1\n',
        b'"""Doc"""; S = 1\n',
        b'"""Doc \xc3\xa9"""; \\\n  S = 1; T = 2\n',
        b"from __future__ import annotations; from ._a import total\n",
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
    after = ast.parse(hooked(Entry("p", "p/__init__.py"), source, "_loader"))
    at = next(i for i, node in enumerate(after.body) if isinstance(node, ast.Try))
    assert all(
        isinstance(node, ast.Expr) or node.module == "__future__" for node in after.body[:at]
    )
    assert ast.get_docstring(after) == ast.get_docstring(before)
    compile(after, "hooked", "exec")
    assert "_loader.enter(globals())" in ast.unparse(after.body.pop(at))
    assert ast.dump(after) == ast.dump(before)


def test_syntax_newer_than_this_python_is_left_alone():
    source = b"import os\nnew syntax T[$] = ?\n"
    assert hooked(Entry("p", "p/__init__.py"), source, "_loader").endswith(source)
