import ast

import pytest

from wheelset.steps.merge.hooks import Entry, hooked


@pytest.mark.parametrize(
    "source",
    [
        b"",
        b"def f(): pass",
        b"# A comment.\n\nclass A: pass\n",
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
    compile(after, "hooked", "exec")
    assert "import _loader" in ast.unparse(after.body.pop())
    at = next(i for i, node in enumerate(after.body) if ".enter(module)" in ast.unparse(node))
    assert all(
        isinstance(node, ast.Expr) or node.module == "__future__" for node in after.body[:at]
    )
    assert ast.get_docstring(after) == ast.get_docstring(before)
    del after.body[at]
    assert ast.dump(after) == ast.dump(before)
    has_no_room = source.startswith(b"def")
    assert [node.lineno - has_no_room for node in after.body] == [n.lineno for n in before.body]


def test_syntax_newer_than_this_python_is_left_alone():
    source = b"import os\nnew syntax T[$] = ?\n"
    assert source in hooked(Entry("p", "p/__init__.py"), source, "_loader")
