"""Finding the wheel that the project's users get today."""

from pathlib import Path

from wheelset.formats import metadata
from wheelset.system.environments import Environment
from wheelset.system.errors import BuildError

_IDENTITY = ("summary", "author", "author_email", "maintainer", "maintainer_email", "home_page")


def find(against: Path | bool, ours: Path, scratch: Path) -> Path | str:
    """The wheel to compare with, or why there is none. pip's own settings choose the index."""
    if isinstance(against, Path):
        return against
    if not against:
        return ""
    name = metadata.read(ours)["name"]
    environment = Environment(scratch / "environment")
    environment.create()
    try:
        options = ["--no-deps", "--only-binary=:all:", "--retries=1"]
        environment.pip("download", *options, "--dest", scratch, "--", name)
    except BuildError:
        return f"pip finds no published wheel of {name} for this machine"
    (theirs,) = scratch.glob("*.whl")
    # The name may belong to a stranger, whose code must not run here.
    marks = _identity(ours), _identity(theirs)
    if marks[0].isdisjoint(marks[1]) and any(marks):
        return (
            f"{theirs.name} shares no author, URL or summary with this project, so it was not "
            "run; if it is yours, download it and pass it to --against"
        )
    return theirs


def _identity(wheel: Path) -> set[str]:
    fields = metadata.read(wheel)
    values = [*(fields.get(key) for key in _IDENTITY), *fields.get("project_urls", {}).values()]
    return {str(value) for value in values if value and value != "UNKNOWN"}
