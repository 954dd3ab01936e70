"""Writing the workflow from the plan, and telling when it is stale."""

import difflib
import json
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from wheelset.ci import jobs, overview, own_source, sessions
from wheelset.ci.noxfile import NOXFILE, Paths
from wheelset.pipeline import release
from wheelset.planning import plan
from wheelset.planning.runners import COORDINATOR
from wheelset.system import files, resources
from wheelset.system.errors import GateError, UsageError

log = logging.getLogger(__name__)

MARK = "# Written by `wheelset ci`"
ACTIONS = {
    "actions/attest": "1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2",
    "actions/cache": "55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0",
    "actions/checkout": "3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1",
    "actions/download-artifact": "9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2",
    "actions/setup-python": "6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0",
    "actions/upload-artifact": "cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2",
}
_USES = re.compile(r"(?m)^( +(?:- )?uses: \"?)([\w./-]+)@(.*)$")


@dataclass(frozen=True)
class _Rendered:
    text: str
    source: own_source.Pin
    overview: list[str]


def _render(layout: Paths, vendor: bool = False) -> _Rendered:
    workspace = release.prepare_workflow(layout.project)
    loaded, made, ci = workspace.project, workspace.plan, workspace.project.config.ci
    if not (made.platforms or made.ordinary):
        raise UsageError(plan.nothing_for(*made.left_out))
    home = layout.home.relative_to(layout.root).as_posix()
    if not re.fullmatch(r"\w[\w ./+@-]*|\.", home):
        raise UsageError(f"actions would read the directory name {home!r} as a pattern; rename it")
    divided = jobs.divide(loaded, made)
    stages: dict[str, list[jobs.Job]] = {}
    for job in divided.values():
        stages.setdefault(job.stage, []).append(job)
    source = own_source.find(layout.root, ci.requirement, vendor)

    # GitHub has the usual delimiters.
    templates = jinja2.Environment(
        "<%", "%>", "<<", ">>", "<#", "#>",
        trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )  # fmt: skip
    templates.filters |= {"text": text, "pattern": _pattern, "step": _step}
    template = Path(__file__).with_name("release.yml.jinja").read_text(encoding="utf-8")
    body = templates.from_string(template).render(
        stages=stages,
        needs={
            stage: list(dict.fromkeys(divided[n].stage for job in own for n in job.needs))
            for stage, own in stages.items()
        },
        coordinator=jobs.runner(loaded, COORDINATOR),
        ci=ci,
        actions={name.partition("/")[2]: f"{name}@{pin}" for name, pin in ACTIONS.items()},
        p=layout.prefix,
        home="" if home == "." else f"{home}/",
        outgoing=sessions.OUTGOING,
        source=source,
        locked=_locked(source),
        needs_history=loaded.has_dynamic_version,
    )
    return _Rendered(_header(layout) + body, source, list(overview.lines(loaded, made)))


def _header(layout: Paths) -> str:
    directory = layout.project.relative_to(layout.root).as_posix()
    where = "" if directory == "." else f" in {json.dumps(directory)}"
    return f"{MARK} from [tool.wheelset]{where}. Change that, and run it again.\n"


def _locked(source: own_source.Pin) -> list[str]:
    """The lines of the requirements file of the job that publishes."""
    names = ["requirements.txt", *([] if source.sha256 else ["build-requirements.txt"])]
    texts = ((resources.BUILD_INPUTS / "publish" / name).read_text("utf-8") for name in names)
    lines = [line for each in texts for line in each.splitlines() if not line.startswith("#")]
    if source.sha256:
        lines.append(f"{source.requirement.partition('#')[0]} --hash=sha256:{source.sha256}")
    return lines


def text(value: str) -> str:
    """A YAML scalar that GitHub reads as exactly `value`."""
    if not value or not value.isprintable():
        raise UsageError(f"the workflow cannot hold {value!r}: it must be one line of text")
    if "${{" in value:  # no quoting in YAML stops GitHub from evaluating that
        value = "${{ '" + value.replace("'", "''") + "' }}"
    is_plain = re.fullmatch(r"[a-z][a-z0-9_./=-]*", value)
    is_keyword = value in ("true", "false", "null", "yes", "no", "on", "off", "y", "n")
    return value if is_plain and not is_keyword else json.dumps(value, ensure_ascii=False)


def _pattern(names: Sequence[str]) -> str:
    """A glob of these jobs' artifacts. Braces around a single name would be taken as they are."""
    return f"result-{{{','.join(names)}}}" if len(names) > 1 else f"result-{names[0]}"


def _step(step: dict[str, object]) -> str:
    """A step of the project's own. It is workflow code, so its expressions stay expressions."""
    if ("run" in step) == ("uses" in step):
        raise UsageError(f"tool.wheelset.ci.steps: {step} needs either `run` or `uses`")
    pairs = (f"{text(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in step.items())
    return "      - " + "\n        ".join(pairs)


def is_ours(layout: Paths) -> bool:
    """Whether some version of wheelset wrote the workflow that is there."""
    return _read(layout.workflow).startswith(MARK)


def write(layout: Paths, vendor: bool = False) -> None:
    """Write the workflow, its copy of wheelset if it needs one, and a noxfile if there is none."""
    path = layout.workflow
    current, wanted = _read(path), _render(layout, vendor)
    if current and not current.startswith(MARK):
        raise UsageError(f"{path} was not written by wheelset; set `ci.file` to another name")
    for line in [*wanted.overview, "`wheelset plan --workflow` says what is left out, and why."]:
        log.info("%s", line)
    changes = dict(wanted.source.changes)
    if not layout.noxfile.exists():
        changes[layout.noxfile] = NOXFILE.encode()
    # Under its old name, this project's workflow would publish each tag a second time.
    for other in path.parent.glob("*.y*ml"):
        if other != path and _read(other).startswith(_header(layout)):
            changes[other] = None
    if current != (updated := _with_newer_pins(wanted.text, current)):
        files.write(path, updated.encode())
    for target, content in changes.items():
        if content is None:
            target.unlink()
        else:
            files.write(target, content)
        log.info("%s %s", "removed" if content is None else "wrote", target)


def check(layout: Paths) -> None:
    """Raise, with the difference, unless the workflow is the plan's, whatever its pins."""
    path, remedy = layout.workflow, f"run `wheelset ci` in {layout.home}"
    current, wanted = _read(path), _render(layout)
    for each in (path, layout.noxfile):
        if not each.exists():
            raise GateError(f"{each} does not exist; {remedy}")
    if stale := [each for each in wanted.source.changes if each.suffix == ".whl"]:
        raise GateError(f"{stale[0]} is not the wheelset that is running; {remedy}")
    old, new = (_USES.sub(r"\1\2", each).splitlines() for each in (current, wanted.text))
    if old != new:
        changes = "\n".join(difflib.unified_diff(old, new, "committed", "planned", lineterm=""))
        raise GateError(f"{path} is stale; {remedy}\n{changes}")


def _with_newer_pins(wanted: str, current: str) -> str:
    """Dependabot and its like bump the pins. Only one that says that it is older is replaced."""
    theirs = {match[2]: match[3] for match in _USES.finditer(current)}

    def version(pin: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", pin.partition("#")[2])]

    def choose(match: re.Match[str]) -> str:
        pin = theirs.get(match[2], match[3])
        is_kept = ACTIONS.get(match[2]) == match[3] and not [] < version(pin) < version(match[3])
        return f"{match[1]}{match[2]}@{pin}" if is_kept and not pin.endswith('"') else match[0]

    return _USES.sub(choose, wanted)


def _read(path: Path) -> str:
    if not path.is_file():
        return ""
    return path.read_text(encoding="utf-8-sig", errors="replace")  # a checkout may use CRLF
