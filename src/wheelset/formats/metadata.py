"""Tags and `.dist-info` files for the core wheel and the wheels that go with it."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression
from packaging.metadata import RawMetadata, parse_email
from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelset import __version__
from wheelset.formats import requirements, wheels
from wheelset.formats.names import Distribution as Distribution
from wheelset.formats.wheels import Content
from wheelset.planning.plan import Offer
from wheelset.system import resources

LOADER_PYTHON = ">=3.9"
ANYWHERE = Tag("py3", "none", "any")
_NOTICE = "wheelset-loader/LICENSE"


def distribution(content: bytes) -> Distribution:
    fields, _ = parse_email(content)
    return Distribution(fields["name"], str(Version(fields["version"])))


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

    The additions come from the plan, whatever this platform shipped, because uv assumes that all
    wheels of a version have the same metadata.
    """
    fields, _ = parse_email(original)
    core = distribution(original)
    own_extras = set(map(canonicalize_name, fields.get("provides_extra", [])))
    offered = dict.fromkeys([*(offer.extra for offer in offers.values()), "all", "auto"])
    extras = [name for name in offered if name not in own_extras]
    lines = [
        f"Requires-Python: {_requires_python(fields.get('requires_python', ''))}",
        *(f"Provides-Extra: {name}" for name in extras),
        *(f"Requires-Dist: {each}" for each in requirements.of_core(core, offers)),
    ]
    return extended(original, lines, without="Requires-Python:")


def core_info(original: bytes, offers: Mapping[str, Offer], dist_info: str) -> dict[str, Content]:
    """A core wheel's METADATA, and the notice that the loader's licence asks for."""
    return {
        f"{dist_info}/METADATA": _with_loader_licence(core_metadata(original, offers)),
        f"{dist_info}/licenses/{_NOTICE}": resources.LOADER / "LICENSE",
    }


def _with_loader_licence(content: bytes) -> bytes:
    """Free text in `License` is left alone, as is a project that declares no licence."""
    fields, _ = parse_email(content)
    for header, key in (("License-Expression", "license_expression"), ("License", "license")):
        with suppress(InvalidLicenseExpression):
            one_line = str(fields.get(key, "")).replace("\n", ",")  # several are no expression
            declared = canonicalize_license_expression(one_line)
            terms = [f"({declared})"] if " OR " in declared else declared.split(" AND ")
            line = f"{header}: {' AND '.join(dict.fromkeys([*terms, 'MIT']))}"
            content = extended(content, [line], without=f"{header}:")
    # PyPI refuses `License-File` in older metadata.
    has_field = Version(fields["metadata_version"]) >= Version("2.4")
    return extended(content, [f"License-File: {_NOTICE}"] if has_field else [])


def requiring(original: bytes, wanted: Iterable[str]) -> bytes:
    """A METADATA file with other requirements."""
    return extended(original, [f"Requires-Dist: {each}" for each in wanted], "Requires-Dist:")


def extended(original: bytes, added: Iterable[str], without: str | None = None) -> bytes:
    """A METADATA file with more header lines, and without those that start in a certain way."""
    head, _, body = original.decode().replace("\r\n", "\n").partition("\n\n")
    lines = head.rstrip("\n").split("\n")
    kept = [line for line in lines if not (without and line.startswith(without))]
    return _text([*kept, *added]) + f"\n{body}".encode()


def companion_metadata(
    own: Distribution, core: RawMetadata, summary: str, usage: str, lines: Iterable[str]
) -> bytes:
    """The METADATA of a distribution that wheelset adds, which users install as `usage`."""
    # Its code is the project's, so it has the project's licence, authors and links.
    fields = {
        "License-Expression": "license_expression",
        "Author": "author",
        "Author-email": "author_email",
    }
    inherited = [f"{key}: {value}" for key, name in fields.items() if (value := core.get(name))]
    if not core.get("license_expression"):
        inherited += [
            f"License: {line}" for line in core.get("license", "").strip().splitlines()[:1]
        ]
        inherited += [
            f"Classifier: {c}" for c in core.get("classifiers", []) if c.startswith("License ::")
        ]
    inherited += [
        f"Project-URL: {label}, {url}" for label, url in core.get("project_urls", {}).items()
    ]
    return _text(
        [
            "Metadata-Version: 2.4",
            f"Name: {own.name}",
            f"Version: {own.version}",
            f"Summary: {summary}",
            *(" ".join(line.split()) for line in inherited),
            f"Requires-Python: {LOADER_PYTHON}",
            *lines,
            "Description-Content-Type: text/markdown",
            "",
            f'{summary} Install it with `pip install "{usage}"`.',
        ]
    )


def backend_metadata(
    fields: RawMetadata,
    name: str,
    extra: str,
    dependencies: Iterable[str],
    licences: Iterable[str] = (),
) -> bytes:
    """`fields` are the core's."""
    core = Distribution(fields["name"], str(Version(fields["version"])))
    needed = (f"{core.name}=={core.version}", *dependencies)
    return companion_metadata(
        core.companion(name),
        fields,
        f"The {name} backend of {core.name}.",
        f"{core.name}[{extra}]",
        [
            *(f"License-File: {each}" for each in licences),
            *(f"Requires-Dist: {each}" for each in needed),
        ],
    )


def backend_info(
    original: bytes,
    name: str,
    extra: str,
    dependencies: Iterable[str],
    dist_info: str,
    paths: Mapping[str, Path],
) -> dict[str, Content]:
    """A backend wheel's METADATA, and the licences and SBOMs in its own build's `dist_info`."""
    own = distribution(original).companion(name).dist_info
    kept = {
        member.removeprefix(f"{dist_info}/"): path
        for member, path in paths.items()
        if member.startswith((f"{dist_info}/licenses/", f"{dist_info}/sboms/"))
    }
    licences = [each.removeprefix("licenses/") for each in kept if each.startswith("licenses/")]
    return {
        f"{own}/METADATA": backend_metadata(
            parse_email(original)[0], name, extra, dependencies, licences
        ),
        **{f"{own}/{member}": path for member, path in kept.items()},
    }


def write_empty_wheel(directory: Path, own: Distribution, content: bytes) -> str:
    """Write a wheel that installs anywhere and holds only this METADATA. Returns its name."""
    name = own.wheel_name([ANYWHERE])
    members = {"METADATA": content, "WHEEL": wheel_file([ANYWHERE])}
    wheels.pack(directory / name, {f"{own.dist_info}/{key}": data for key, data in members.items()})
    return name


def _requires_python(declared: str) -> str:
    older = ["2.7", *(f"3.{minor}{patch}" for minor in range(9) for patch in ("", ".99"))]
    if not any(SpecifierSet(declared).filter(older)):
        return declared
    kept = [str(each) for each in SpecifierSet(declared) if not each.operator.startswith(">")]
    return ",".join([LOADER_PYTHON, *sorted(kept)])


def _text(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
