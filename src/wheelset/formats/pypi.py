"""What PyPI refuses, as far as the files alone can tell.

PyPI judges each file when it arrives, so it would refuse a core wheel only after its backends were
published. The rules are those of Warehouse's `forklift` package, and are applied to every index,
except for what projects use on purpose on a private one.
"""

import re
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from email.errors import HeaderParseError
from email.headerregistry import Address
from email.utils import parseaddr
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from packaging.metadata import Metadata, parse_email
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from wheelset.formats import wheels

SIZE_LIMIT = 100
"""The largest file, in MiB, unless PyPI has granted a project more."""
NEW_PROJECTS_A_DAY = 4
"""How many projects one account can create in 24 hours, other than by pending publishers."""
HOSTS = {"upload.pypi.org": "pypi.org", "test.pypi.org": "test.pypi.org"}
"""For each upload host, the one that serves the index."""
LOCAL_VERSION = "has a local version (+...), which PyPI refuses; release a clean, tagged commit"

_UPLOAD_URLS = {
    "pypi": "https://upload.pypi.org/legacy/",
    "testpypi": "https://test.pypi.org/legacy/",
}
# Those of PyPI's platform tags that a release can have.
_PORTABLE = re.compile(
    r"any|win32|win_(amd64|arm64)|(manylinux(1|2010|2014)|(many|musl)linux_\d+_\d+)_\w+"
    r"|macosx_(10_\d+|[1-9]\d_0)_\w+"
)
_LONGEST_SUMMARY = 512
_LONGEST_URL_LABEL = 32
_PRIVATE = "Private ::"
# A name with a dot, whose last label ends in a letter and is not reserved for special use.
_MAIL_DOMAIN = re.compile(
    r"((?!-)[\w-]+(?<!-)\.)+(?!(arpa|invalid|local|localhost|onion|test)$)[\w-]*[^\W\d_]", re.I
)


class _Ambiguous(Exception):
    """An sdist has more than one copy of its metadata."""


def upload_url(location: str) -> str:
    """`location` is `pypi`, `testpypi` or an upload URL."""
    return _UPLOAD_URLS.get(location.lower(), location)


def is_pypi(location: str) -> bool:
    return _host(upload_url(location)) in HOSTS


def refusals(paths: Iterable[Path], size_limit: int, is_pypi: bool) -> list[str]:
    """Each reason to turn any of these wheels and sdists away, once. `size_limit` is in MiB."""
    having: dict[str, list[str]] = {}
    for path in paths:
        for reason in _of_file(path, size_limit, is_pypi):
            having.setdefault(reason, []).append(path.name)
    return [
        f"{first}{f' (and {len(others)} more)' if others else ''} {reason}"
        for reason, (first, *others) in having.items()
    ]


def _of_file(path: Path, size_limit: int, is_pypi: bool) -> Iterator[str]:
    if (size := path.stat().st_size) > size_limit << 20:
        yield (
            f"is {size / 2**20:.1f} MiB, over the limit of {size_limit} MiB; "
            "if the index allows more, set `size-limit` or pass --size-limit"
        )
    try:
        if path.suffix == ".whl":
            for platform in sorted({tag.platform for tag in parse_wheel_filename(path.name)[3]}):
                if not _PORTABLE.fullmatch(platform):
                    yield f"has the tag {platform}, which is not portable and which PyPI refuses"
        content, members, licences = (_read_wheel if path.suffix == ".whl" else _read_sdist)(path)
    except _Ambiguous:
        yield "holds PKG-INFO twice, which uv refuses to upload"
        return
    except InvalidWheelFilename:
        yield "is not the name of a wheel"
        return
    except (KeyError, EOFError, tarfile.TarError, zlib.error):
        yield "has no metadata that can be read"
        return
    yield from _of_content(content, members, licences, is_pypi)


def _of_content(content: bytes, members: set[str], licences: str, is_pypi: bool) -> Iterator[str]:
    raw, unparsed = parse_email(content)
    if "project-url" in unparsed:
        yield "has two Project-URL fields with one label"
    # twine leaves this field out of its request. uv sends it, and PyPI answers with an error.
    if raw.get("metadata_version", "") < "2.4" and raw.pop("license_files", []) and is_pypi:
        yield (
            "has License-File in metadata older than 2.4, which PyPI refuses; upgrade the build "
            "backend (setuptools 77, maturin 1.8), or set `license-files = []`"
        )
    try:
        metadata = Metadata.from_raw(raw)
    except ExceptionGroup as group:
        yield from (f"has invalid metadata: {str(e).splitlines()[0]}" for e in group.exceptions)
        return
    for name in metadata.license_files or ():
        if f"{licences}/{name}" not in members:
            yield f"names the License-File {name}, which it does not hold"
    yield from _of_metadata(metadata)
    if is_pypi:
        yield from _private_uses(metadata)


def _read_wheel(path: Path) -> tuple[bytes, set[str], str]:
    """The metadata, the members' names, and the directory that has the licence files."""
    with wheels.open_wheel(path) as archive:
        info = wheels.dist_info(archive)
        return archive.read(f"{info}/METADATA"), set(archive.namelist()), f"{info}/licenses"


def _read_sdist(path: Path) -> tuple[bytes, set[str], str]:
    with tarfile.open(path) as archive:
        names = archive.getnames()
        root = "".join(names[:1]).partition("/")[0]
        if names.count(f"{root}/PKG-INFO") > 1:
            raise _Ambiguous
        file = archive.extractfile(f"{root}/PKG-INFO")
        return file.read() if file else b"", set(names), root


def _of_metadata(metadata: Metadata) -> Iterator[str]:
    """Warehouse's rules beyond the core metadata specification, which `packaging` enforces."""
    if len(metadata.summary or "") > _LONGEST_SUMMARY:
        yield f"has a summary of more than {_LONGEST_SUMMARY} characters"
    if metadata.license and metadata.license_expression:
        yield "has both License and License-Expression; keep the expression"
    if metadata.classifiers:
        yield from _of_classifiers(metadata.classifiers)
    for field in (metadata.author_email, metadata.maintainer_email):
        if (address := parseaddr(field or "")[1]) and not _is_mail_address(address):
            yield f"has the invalid email address {address!r}"
    labelled = metadata.project_urls or {}
    if "" in labelled:
        yield "has a Project-URL without a label"
    for label in labelled:
        if len(label) > _LONGEST_URL_LABEL:
            yield f"has the Project-URL label {label!r}, over {_LONGEST_URL_LABEL} characters"
    for url in (*filter(None, (metadata.home_page, metadata.download_url)), *labelled.values()):
        if not url.lower().startswith(("http://", "https://")) or not _host(url):
            yield f"has the invalid URL {url!r}; it must be http or https"
    # Plain text and Markdown always render. Without a content type, PyPI assumes reStructuredText.
    is_rst = (metadata.description_content_type or "text/x-rst").lower().startswith("text/x-rst")
    if is_rst and metadata.description and (error := _rst_error(metadata.description)):
        yield f"has a description that does not render as reStructuredText: {error}"


def _of_classifiers(names: Iterable[str]) -> Iterator[str]:
    from trove_classifiers import classifiers, deprecated_classifiers

    for name in names:
        if name in deprecated_classifiers:
            successors = "".join(f"; use {each!r}" for each in deprecated_classifiers[name][:1])
            yield f"has the deprecated classifier {name!r}{successors}"
        elif name not in classifiers and not name.startswith(_PRIVATE):
            yield f"has the unknown classifier {name!r}; if it is new, upgrade trove-classifiers"


def _private_uses(metadata: Metadata) -> Iterator[str]:
    if metadata.version.local:
        yield LOCAL_VERSION
    for requirement in metadata.requires_dist or ():
        if requirement.url:
            yield f"requires {requirement.name} by URL, which PyPI refuses"
    for name in metadata.classifiers or ():
        if name.startswith(_PRIVATE):
            yield f"has the classifier {name!r}, which PyPI refuses"


def _host(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None


def _is_mail_address(address: str) -> bool:
    try:
        # The parser knows only ASCII before the @, where PyPI takes any letter.
        domain = Address(addr_spec=re.sub(r"(?![\0-\x7f])\w", "a", address)).domain
    except (ValueError, IndexError, HeaderParseError):
        return False
    return bool(_MAIL_DOMAIN.fullmatch(domain))


@cache
def _rst_error(text: str) -> str | None:
    """The first warning of docutils, with the settings under which PyPI's renderer gives up."""
    from docutils.core import publish_doctree  # type: ignore[import-untyped]
    from docutils.utils import SystemMessage  # type: ignore[import-untyped]

    settings = {
        "halt_level": 2,
        "report_level": 5,
        "raw_enabled": False,
        "file_insertion_enabled": False,
        "syntax_highlight": "none",  # PyPI lets a language pass that it cannot highlight
        "field_name_limit": 0,
        "warning_stream": False,
        "_disable_config": True,
    }
    try:
        publish_doctree(text, source_path="line", settings_overrides=settings)
    except SystemMessage as error:
        return str(error).splitlines()[0].replace("line:", "line ", 1)
    return None
