"""What a repository's own GitHub workflows do about wheels."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from wheelset.ci.github import generate

log = logging.getLogger(__name__)

_RUNNER = r"\S*python\S* -m |pipx run (?:--spec \S+ )?|uvx |uv run "
_CIBUILDWHEEL = rf"(?m)(?:^|&&|;)\s*((?:{_RUNNER})?cibuildwheel(?:[=@]\S+)?)(?=\s|$)"
_CIBUILDWHEEL_ACTION = r"\w+/cibuildwheel@\S+"
_UPLOADS = r"\b(twine|uv|maturin|poetry|flit|hatch|pdm)\S*\s+(upload|publish)\b"
_TESTS = r"(?m)^\s*(?![\s#]|.*\binstall\b)(.*\b(?:pytest|unittest|tox)\b.*)"
_SYSTEMS = {"linux": r"linux|ubuntu", "macos": r"macos|darwin", "windows": r"windows|\bwin|-win"}
# What cibuildwheel builds only on request, by a word of its identifiers.
_RARE = {
    "pp3": ("PyPy", r"pypy|\bpp[3*]"),
    "i686": ("32-bit x86 Linux", r"i686"),
    "win32": ("32-bit Windows", r"win32"),
    "armv7l": ("armv7l", r"armv7"),
    "ppc64le": ("ppc64le", r"ppc64le"),
    "s390x": ("s390x", r"s390x"),
    "riscv64": ("riscv64", r"riscv64"),
    "universal2": ("universal2", r"universal2"),
    "pyodide": ("Pyodide", r"pyodide|emscripten"),
}


@dataclass(frozen=True)
class Workflow:
    path: Path
    values: list[tuple[tuple[str, ...], yaml.ScalarNode]]
    """Each scalar of its jobs and its `env`, with the keys that lead to it."""

    def _under(self, key: str) -> Iterator[str]:
        return (node.value for keys, node in self.values if key in keys)

    def _has(self, key: str, pattern: str) -> bool:
        return any(re.search(pattern, value) for value in self._under(key))

    @property
    def runs_wheelset(self) -> bool:
        as_command = self._has("run", r"\bwheelset (build|release)\b")
        is_generated = self.path.read_bytes().startswith(generate.MARK.encode())
        return is_generated or as_command or self._has("uses", r"/wheelset@")

    @property
    def publishes(self) -> bool:
        return (
            self._has("uses", r"(?i)pypi|\.github/workflows/\w*publish")
            or self._has("run", _UPLOADS)
            or (self._has("uses", r"maturin-action") and self._has("command", r"upload|publish"))
        )

    @property
    def builds_wheels(self) -> bool:
        return self._has("uses", r"maturin-action|manylinux") or self._has("run", r"auditwheel")

    def cibuildwheel_changes(self) -> Iterator[tuple[int, str, str]]:
        """Each line that builds with cibuildwheel: its number, what it has, and the replacement."""
        for keys, node in self.values:
            line = node.start_mark.line + 1
            if keys[-1] == "uses" and re.fullmatch(_CIBUILDWHEEL_ACTION, node.value):
                yield line, f"uses: {node.value}", "uses: OWNER/wheelset@COMMIT"
            elif keys[-1] == "run" and (found := re.search(_CIBUILDWHEEL, node.value)):
                line += bool(node.style in ("|", ">")) + node.value.count("\n", 0, found.start(1))
                yield line, found[1], "wheelset build --setup"

    @property
    def _platform_words(self) -> str:
        """Where a job names its runner, its matrix, and the targets that it gives to an action."""
        values = (v for key in ("runs-on", "matrix", "with") for v in self._under(key))
        return " ".join(values).lower()

    @property
    def systems(self) -> set[str]:
        return {name for name, sign in _SYSTEMS.items() if re.search(sign, self._platform_words)}

    def platforms_beyond(self, identifiers: list[str]) -> list[str]:
        """The platforms that it builds for, and that cibuildwheel's `identifiers` lack."""
        return [
            title
            for word, (title, sign) in _RARE.items()
            if re.search(sign, self._platform_words) and word not in " ".join(identifiers)
        ]

    @property
    def test_command(self) -> str | None:
        named = (n.value for k, n in self.values if re.search(r"(?i)test.command", k[-1]))
        run = (line for value in self._under("run") for line in re.findall(_TESTS, value))
        return next((" ".join(each.split()) for each in (*named, *run)), None)


def read(root: Path) -> list[Workflow]:
    """The workflows of the repository at `root`."""
    found = []
    for path in sorted(filter(Path.is_file, root.glob(".github/workflows/*.y*ml"))):
        try:
            document = yaml.compose(path.read_bytes(), yaml.SafeLoader)
        except (yaml.YAMLError, RecursionError) as error:
            log.warning("%s is passed over, as it is not valid YAML: %s", path, error)
        else:
            values = _scalars(document, (), set())
            found.append(Workflow(path, [v for v in values if v[0][:1] in [("jobs",), ("env",)]]))
    return found


def _scalars(
    node: yaml.Node | None, keys: tuple[str, ...], seen: set[int]
) -> Iterator[tuple[tuple[str, ...], yaml.ScalarNode]]:
    """`seen` keeps an alias from being followed twice."""
    if isinstance(node, yaml.ScalarNode):
        yield keys, node
    elif node and id(node) not in seen:
        seen.add(id(node))
        for each in node.value:
            is_pair = isinstance(node, yaml.MappingNode)
            inner, path = (each[1], (*keys, str(each[0].value))) if is_pair else (each, keys)
            yield from _scalars(inner, path, seen)
