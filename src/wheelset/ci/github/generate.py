"""Writing the workflow from the plan, and telling when it is stale."""

import difflib
import json
import logging
import re
from pathlib import Path

import jinja2

from wheelset import __version__
from wheelset.ci import jobs
from wheelset.ci.noxfile import NOXFILE, Layout
from wheelset.planning import project
from wheelset.system import files
from wheelset.system.errors import GateError, UsageError

log = logging.getLogger(__name__)

HEADER = "# Written by `wheelset ci` from [tool.wheelset]. Change that, and run it again.\n"
ACTIONS = {
    "attest": "actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2",
    "cache": "actions/cache@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0",
    "checkout": "actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1",
    "download": "actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2",
    "python": "actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0",
    "upload": "actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2",
}


def render(layout: Layout) -> str:
    loaded = project.load(layout.project)
    divided = jobs.divide(loaded)
    for name, reason in divided.left_out.items():
        log.info("%s: left out: %s", name, reason)
    home = layout.home.relative_to(layout.root).as_posix()
    if not re.fullmatch(r"\w[\w ./+@-]*|\.", home):
        raise UsageError(f"actions would read the folder name {home!r} as a pattern; rename it")
    default = "nox" if layout.noxfile_installs_its_needs else f"wheelset=={__version__}"
    # GitHub has the usual delimiters.
    templates = jinja2.Environment(
        "<%", "%>", "<<", ">>", "<#", "#>",
        trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )  # fmt: skip
    templates.filters["text"] = text
    template = Path(__file__).with_name("release.yml.jinja").read_text(encoding="utf-8")
    return HEADER + templates.from_string(template).render(
        jobs=divided,
        ci=loaded.config.ci,
        actions=ACTIONS,
        p=layout.prefix,
        home="" if home == "." else f"{home}/",
        requirement=loaded.config.ci.requirement or default,
        needs_history="version" not in loaded.pyproject.get("project", {}),
    )


def text(value: str) -> str:
    """A YAML scalar that GitHub reads as exactly `value`."""
    if not value or not value.isprintable():
        raise UsageError(f"the workflow cannot hold {value!r}: it must be one line of text")
    if "${{" in value:  # no quoting in YAML stops GitHub from evaluating that
        value = "${{ '" + value.replace("'", "''") + "' }}"
    is_plain = re.fullmatch(r"[a-z][a-z0-9_./=-]*", value)
    is_keyword = value in ("true", "false", "null", "yes", "no", "on", "off", "y", "n")
    return value if is_plain and not is_keyword else json.dumps(value, ensure_ascii=False)


def is_ours(layout: Layout) -> bool:
    """Whether some version of wheelset wrote the workflow that is there."""
    return _current(layout).startswith(HEADER.partition(" from")[0])


def write(layout: Layout) -> None:
    """Write the workflow, and a noxfile for its jobs if there is none."""
    current, wanted = _current(layout), render(layout)
    if current and not is_ours(layout):
        raise UsageError(f"{layout.workflow} was not written by wheelset; move it away first")
    if not layout.noxfile.exists():
        files.write(layout.noxfile, NOXFILE.encode())
        log.info("wrote %s", layout.noxfile)
    if current != wanted:
        files.write(layout.workflow, wanted.encode())


def check(layout: Layout) -> None:
    """Raise, with the difference, unless `write` would change nothing."""
    current, wanted = _current(layout), render(layout)
    remedy = f"run `wheelset ci` in {layout.home}"
    for path in (layout.workflow, layout.noxfile):
        if not path.exists():
            raise GateError(f"{path} does not exist; {remedy}")
    if current != wanted:
        old, new = current.splitlines(), wanted.splitlines()
        changes = "\n".join(difflib.unified_diff(old, new, "committed", "planned", lineterm=""))
        raise GateError(f"{layout.workflow} is stale; {remedy}\n{changes}")


def _current(layout: Layout) -> str:
    if not layout.workflow.exists():
        return ""
    return layout.workflow.read_text(encoding="utf-8", errors="replace")  # a checkout may use CRLF
