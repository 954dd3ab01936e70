"""What `setup.py` and `setup.cfg` declare, as far as that can be read without running them."""

import ast
import configparser
import contextlib
from pathlib import Path

# The distributions behind the modules that setup scripts commonly import.
_BUILD_REQUIREMENTS = {
    "Cython": "cython",
    "cffi": "cffi",
    "mypyc": "mypy",
    "nanobind": "nanobind",
    "numpy": "numpy",
    "packaging": "packaging",
    "pkg_resources": "setuptools<81",
    "pkgconfig": "pkgconfig",
    "pybind11": "pybind11",
    "pythran": "pythran",
    "setuptools_rust": "setuptools-rust",
    "setuptools_scm": "setuptools-scm",
    "skbuild": "scikit-build",
    "wheel": "wheel",
}


class SetupScript:
    def __init__(self, root: Path) -> None:
        self._nodes: list[ast.AST] = []
        self._config = configparser.ConfigParser(interpolation=None)
        # The build reports what is wrong with either file.
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            self._nodes = list(ast.walk(ast.parse((root / "setup.py").read_bytes())))
        with contextlib.suppress(configparser.Error, ValueError):
            self._config.read(root / "setup.cfg", encoding="utf-8-sig")

    def listed(self, argument: str, section: str = "options") -> list[str]:
        """The strings of one of `setup`'s arguments."""
        calls = (call for call in self._calls() if ast.unparse(call.func).endswith("setup"))
        values = [each.value for call in calls for each in call.keywords if each.arg == argument]
        configured = self._config.get(section, argument, fallback="").replace(",", "\n")
        found = [text for value in values for text in self._strings(value)]
        return found + [line.strip() for line in configured.splitlines() if line.strip()]

    def test_requirements(self) -> list[str]:
        extras = (self.listed(name, "options.extras_require") for name in ("test", "tests"))
        tables = (node for node in self._nodes if isinstance(node, ast.Dict))
        values = (
            value
            for table in tables
            for key, value in zip(table.keys, table.values, strict=True)
            if isinstance(key, ast.Constant) and key.value in ("test", "tests", "testing")
        )
        found = [
            text for value in values if isinstance(value, ast.List) for text in self._strings(value)
        ]
        return [
            *self.listed("tests_require"),
            *found,
            *(each for extra in extras for each in extra),
        ]

    def extensions(self) -> list[str]:
        found = []
        for call in self._calls():
            if ast.unparse(call.func).endswith("Extension"):
                named = [each.value for each in call.keywords if each.arg in ("name", "target")]
                found += [
                    text for value in (*call.args[:1], *named) for text in self._strings(value)
                ]
        return found

    def build_requirements(self) -> list[str]:
        """What the script imports. An isolated build would have only setuptools."""
        imported = [n.name for i in self._nodes if isinstance(i, ast.Import) for n in i.names]
        imported += [i.module or "" for i in self._nodes if isinstance(i, ast.ImportFrom)]
        tops = {name.partition(".")[0] for name in imported}
        return [needed for module, needed in _BUILD_REQUIREMENTS.items() if module in tops]

    def _calls(self) -> list[ast.Call]:
        return [node for node in self._nodes if isinstance(node, ast.Call)]

    def _strings(self, value: ast.expr, follow: bool = True) -> list[str]:
        if isinstance(value, ast.Constant):
            return [value.value] if isinstance(value.value, str) else []
        if isinstance(value, ast.List | ast.Tuple):
            return [text for item in value.elts for text in self._strings(item, follow)]
        if not (follow and isinstance(value, ast.Name)):
            return []
        assignments = (node for node in self._nodes if isinstance(node, ast.Assign))
        own = (each for each in assignments if ast.unparse(each.targets[0]) == value.id)
        return [text for each in own for text in self._strings(each.value, follow=False)]
