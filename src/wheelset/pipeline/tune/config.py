"""Writing the levels that `tune` chose as the config's `cpu`."""

import codecs
import json
import re
from collections.abc import Sequence

import tomlkit

from wheelset.planning import project as projects
from wheelset.planning.project import Project
from wheelset.system import files
from wheelset.system.errors import UsageError

_TOKEN = re.compile(r"""(?P<comment>#[^\r\n]*)|["']+(?P<name>[^"']*)["']+|\n""")


def cpu(project: Project, kept: Sequence[str]) -> list[str]:
    """The value for `cpu`. Other architectures keep the levels that the file names for them."""
    stored = projects.load(project.root)
    catalogue, arch = stored.catalogue, project.catalogue.levels[kept[0]].arch
    defaults, levels = set(catalogue.default_levels(stored.preset)), list(kept)
    for other in dict.fromkeys(level.arch for level in catalogue.levels.values()):
        known = catalogue.levels_of(other)
        chosen = [name for name in known if name in stored.config.cpu]
        if other != arch and set(chosen) != defaults.intersection(known):
            levels += chosen
    return levels


def write(project: Project, levels: Sequence[str]) -> None:
    """Set `cpu`, and leave the rest of pyproject.toml as it is."""
    path = (project.root / "pyproject.toml").resolve()
    before, mode = path.read_bytes(), path.stat().st_mode
    text = before.decode("utf-8-sig")
    is_crlf = text.count("\r\n") == text.count("\n") > 0
    document = tomlkit.parse(text.replace("\r\n", "\n") if is_crlf else text)
    tools = document.setdefault("tool", tomlkit.table(is_super_table=True))
    table = tools.setdefault("wheelset", {})
    old = table["cpu"].as_string() if "cpu" in table else ""
    table["cpu"] = tomlkit.array(_array(project, old, levels))
    after = tomlkit.dumps(document).replace("\n", "\r\n" if is_crlf else "\n")
    files.write(path, after.encode("utf-8-sig" if before.startswith(codecs.BOM_UTF8) else "utf-8"))
    path.chmod(mode)


def _array(project: Project, old: str, levels: Sequence[str]) -> str:
    """`levels` in TOML. Each comment in the `old` array stays with the level that it is about.

    A dropped level that has a comment is commented out, so that the comment still makes sense.
    """
    if "#" not in old:
        return json.dumps(list(levels))
    above: dict[str, list[str]] = {}
    beside: dict[str, str] = {}
    pending: list[str] = []
    on_this_line = None
    for token in _TOKEN.finditer(old):
        if token["name"] is not None:
            on_this_line = _level(project, token["name"])
            above.setdefault(on_this_line, []).extend(pending)
            pending = []
        elif not token["comment"]:
            on_this_line = None
        elif on_this_line:
            beside[on_this_line] = f"{beside.get(on_this_line, '')}  {token['comment']}"
        else:
            pending.append(token["comment"])
    lines = []
    for name in dict.fromkeys([*levels, *(n for n in above if above[n] or n in beside)]):
        entry = f"{'' if name in levels else '# '}{json.dumps(name)},{beside.get(name, '')}"
        lines += [*above.get(name, []), entry]
    indent = next(iter(re.findall(r"\n([ \t]+)", old)), "  ")
    newline = "\r\n" if "\r\n" in old else "\n"
    return newline.join(["[", *(indent + line for line in [*lines, *pending]), "]"])


def _level(project: Project, spelling: str) -> str:
    try:
        return project.catalogue.level_name(spelling)
    except UsageError:  # such as `default`
        return spelling
