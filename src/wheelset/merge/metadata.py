"""Names, tags and `.dist-info` files for the core wheel and the backend wheels."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelset import __version__
from wheelset.merge.builds import Build
from wheelset.plan import BackendPlan
from wheelset.wheels import Content

LOADER_PYTHON = ">=3.9"


@dataclass(frozen=True)
class Distribution:
    name: str
    version: str

    @property
    def identifier(self) -> str:
        return canonicalize_name(self.name).replace("-", "_")

    @property
    def dist_info(self) -> str:
        return f"{self.identifier}-{self.version}.dist-info"

    @property
    def folder(self) -> str:
        """The top-level folder for what wheelset adds."""
        return f"_wheelset_{self.identifier}"

    def companion(self, suffix: str) -> "Distribution":
        return Distribution(f"{canonicalize_name(self.name)}-{suffix}", self.version)

    def wheel_name(self, tags: Iterable[Tag]) -> str:
        columns = zip(*((tag.interpreter, tag.abi, tag.platform) for tag in tags), strict=True)
        compressed = "-".join(".".join(sorted(set(column))) for column in columns)
        return f"{self.identifier}-{self.version}-{compressed}.whl"


def distribution(build: Build) -> Distribution:
    fields, _ = parse_email(build.paths[f"{build.dist_info}/METADATA"].read_bytes())
    return Distribution(fields["name"], str(Version(fields["version"])))


def depends_on(build: Build, name: str) -> bool:
    fields, _ = parse_email(build.paths[f"{build.dist_info}/METADATA"].read_bytes())
    needed = (Requirement(each) for each in fields.get("requires_dist", []))
    return any(canonicalize_name(each.name) == name for each in needed)


def strictest_tags(builds: Iterable[Build]) -> frozenset[Tag]:
    """The tags of the build that needs the newest system, which hold for all of the builds."""

    def oldest_system(tags: frozenset[Tag]) -> tuple[int, ...]:
        found = (re.search(r"(?:linux|macosx)_(\d+)_(\d+)_", tag.platform) for tag in tags)
        return min((tuple(map(int, match.groups())) for match in found if match), default=(99,))

    return max((build.tags for build in builds), key=oldest_system)


def wheel_file(tags: Iterable[Tag]) -> bytes:
    lines = ["Wheel-Version: 1.0", f"Generator: wheelset {__version__}", "Root-Is-Purelib: false"]
    return _text([*lines, *sorted(f"Tag: {tag}" for tag in tags)])


def core_metadata(build: Build, backends: Mapping[str, BackendPlan]) -> bytes:
    """The project's own metadata, untouched but for what the loader and the backends add."""
    core = distribution(build)
    original = build.paths[f"{build.dist_info}/METADATA"].read_bytes()
    fields, _ = parse_email(original)
    head, _, body = original.decode().replace("\r\n", "\n").partition("\n\n")
    lines = [
        line for line in head.rstrip("\n").split("\n") if not line.startswith("Requires-Python:")
    ]
    lines.append(f"Requires-Python: {_requires_python(fields.get('requires_python', ''))}")
    for name, backend in backends.items():
        pin = f"{core.companion(name).name}=={core.version}"
        if backend.install == "always":
            lines.append(f"Requires-Dist: {pin}")
        if name not in fields.get("provides_extra", []):
            lines.append(f"Provides-Extra: {name}")
        lines.append(f'Requires-Dist: {pin}; extra == "{name}"')
    return _text(lines) + f"\n{body}".encode()


def backend_info(build: Build, name: str, backend: BackendPlan) -> dict[str, Content]:
    """A backend wheel's METADATA and licences."""
    core = distribution(build)
    own = core.companion(name)
    summary = f"The {name} backend of {core.name}."
    lines = [
        "Metadata-Version: 2.4",
        f"Name: {own.name}",
        f"Version: {own.version}",
        f"Summary: {summary}",
        f"Requires-Python: {LOADER_PYTHON}",
        *(
            f"Requires-Dist: {each}"
            for each in (f"{core.name}=={core.version}", *backend.dependencies)
        ),
        "Description-Content-Type: text/markdown",
        "",
        f'{summary} Install it with `pip install "{core.name}[{name}]"`.',
    ]
    licences = f"{build.dist_info}/licenses/"
    return {
        f"{own.dist_info}/METADATA": _text(lines),
        **{
            f"{own.dist_info}/licenses/{member.removeprefix(licences)}": path
            for member, path in build.paths.items()
            if member.startswith(licences)
        },
    }


def _requires_python(declared: str) -> str:
    older = ["2.7", *(f"3.{minor}{patch}" for minor in range(9) for patch in ("", ".99"))]
    if not any(SpecifierSet(declared).filter(older)):
        return declared
    kept = [str(each) for each in SpecifierSet(declared) if not each.operator.startswith(">")]
    return ",".join([LOADER_PYTHON, *sorted(kept)])


def _text(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
