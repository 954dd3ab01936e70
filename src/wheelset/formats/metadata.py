"""Tags and `.dist-info` files for the core wheel and the wheels that go with it."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from packaging.metadata import RawMetadata, parse_email
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelset import __version__
from wheelset.formats import requirements, wheels
from wheelset.formats.names import Distribution as Distribution
from wheelset.formats.wheels import Content
from wheelset.planning.plan import BackendPlan, Offer

LOADER_PYTHON = ">=3.9"
ANYWHERE = Tag("py3", "none", "any")


def distribution(content: bytes) -> Distribution:
    fields, _ = parse_email(content)
    return Distribution(fields["name"], str(Version(fields["version"])))


def depends_on(content: bytes, name: str) -> bool:
    fields, _ = parse_email(content)
    needed = (Requirement(each) for each in fields.get("requires_dist", []))
    return any(canonicalize_name(each.name) == name for each in needed)


def strictest_tags(builds: Iterable[frozenset[Tag]]) -> frozenset[Tag]:
    """The tags of the build that needs the newest system, which hold for all of the builds."""

    def oldest_system(tags: frozenset[Tag]) -> tuple[int, ...]:
        found = (re.search(r"(?:linux|macosx)_(\d+)_(\d+)_", tag.platform) for tag in tags)
        return min((tuple(map(int, match.groups())) for match in found if match), default=(99,))

    return max(builds, key=oldest_system)


def wheel_file(tags: Iterable[Tag]) -> bytes:
    pure = "true" if set(tags) == {ANYWHERE} else "false"
    lines = ["Wheel-Version: 1.0", f"Generator: wheelset {__version__}", f"Root-Is-Purelib: {pure}"]
    return _text([*lines, *sorted(f"Tag: {tag}" for tag in tags)])


def read(wheel: Path) -> RawMetadata:
    with wheels.open_wheel(wheel) as archive:
        return parse_email(archive.read(f"{wheels.dist_info(archive)}/METADATA"))[0]


def core_metadata(original: bytes, offers: Mapping[str, Offer]) -> bytes:
    """The project's own metadata, untouched but for what the loader and the backends add.

    The additions come from the plan, whatever this platform shipped, as uv reads one wheel and
    believes it of all.
    """
    fields, _ = parse_email(original)
    core = distribution(original)
    own_extras = set(map(canonicalize_name, fields.get("provides_extra", [])))
    extras = [name for name in (*offers, "all", "auto") if name not in own_extras]
    lines = [
        f"Requires-Python: {_requires_python(fields.get('requires_python', ''))}",
        *(f"Provides-Extra: {name}" for name in extras),
        *(f"Requires-Dist: {each}" for each in requirements.of_core(core, offers)),
    ]
    return extended(original, lines, without="Requires-Python:")


def extended(original: bytes, added: Iterable[str], without: str | None = None) -> bytes:
    """A METADATA file with more header lines, and without those that start in a certain way."""
    head, _, body = original.decode().replace("\r\n", "\n").partition("\n\n")
    lines = head.rstrip("\n").split("\n")
    kept = [line for line in lines if not (without and line.startswith(without))]
    return _text([*kept, *added]) + f"\n{body}".encode()


def companion_metadata(own: Distribution, summary: str, usage: str, lines: Iterable[str]) -> bytes:
    """The METADATA of a distribution that wheelset adds, which users install as `usage`."""
    return _text(
        [
            "Metadata-Version: 2.4",
            f"Name: {own.name}",
            f"Version: {own.version}",
            f"Summary: {summary}",
            f"Requires-Python: {LOADER_PYTHON}",
            *lines,
            "Description-Content-Type: text/markdown",
            "",
            f'{summary} Install it with `pip install "{usage}"`.',
        ]
    )


def backend_metadata(core: Distribution, name: str, backend: BackendPlan) -> bytes:
    needed = (f"{core.name}=={core.version}", *backend.dependencies)
    return companion_metadata(
        core.companion(name),
        f"The {name} backend of {core.name}.",
        f"{core.name}[{name}]",
        (f"Requires-Dist: {each}" for each in needed),
    )


def backend_info(
    core: Distribution, name: str, backend: BackendPlan, dist_info: str, paths: Mapping[str, Path]
) -> dict[str, Content]:
    """A backend wheel's METADATA and licences."""
    own = core.companion(name)
    licences = f"{dist_info}/licenses/"
    return {
        f"{own.dist_info}/METADATA": backend_metadata(core, name, backend),
        **{
            f"{own.dist_info}/licenses/{member.removeprefix(licences)}": path
            for member, path in paths.items()
            if member.startswith(licences)
        },
    }


def write_empty_wheel(folder: Path, own: Distribution, content: bytes) -> str:
    """Write a wheel that installs anywhere and holds only this METADATA. Returns its name."""
    name = own.wheel_name([ANYWHERE])
    members = {"METADATA": content, "WHEEL": wheel_file([ANYWHERE])}
    wheels.pack(folder / name, {f"{own.dist_info}/{key}": data for key, data in members.items()})
    return name


def _requires_python(declared: str) -> str:
    older = ["2.7", *(f"3.{minor}{patch}" for minor in range(9) for patch in ("", ".99"))]
    if not any(SpecifierSet(declared).filter(older)):
        return declared
    kept = [str(each) for each in SpecifierSet(declared) if not each.operator.startswith(">")]
    return ",".join([LOADER_PYTHON, *sorted(kept)])


def _text(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
