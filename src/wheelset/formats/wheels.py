"""Reading wheels safely, and writing them and sdists reproducibly."""

import base64
import csv
import gzip
import hashlib
import io
import os
import shutil
import stat
import tarfile
import time
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from wheelset.system.errors import BadWheelError

MAX_UNPACKED_BYTES = 16 << 30
MAX_EXPANSION = 200
"""How many times its own size a wheel may unpack to, once that is more than 256 MiB."""
MAX_FILES = 200_000
VENDORED = ("*.libs/*", "*.dylibs/*")
"""Where the repair tools put their copies of libraries."""

_FIRST_ZIP_DAY = 315_532_800
_CHUNK = 1 << 20

Content = Path | bytes


@contextmanager
def open_wheel(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open a wheel whose names and sizes are safe. Damage met while reading it is explained too."""
    try:
        with zipfile.ZipFile(path) as archive:
            _check_members(path, archive.infolist())
            dist_info(archive)
            yield archive
    except (FileNotFoundError, IsADirectoryError) as error:
        if error.filename != str(path):
            raise
        raise BadWheelError(f"cannot read {path}: {error.strerror}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise BadWheelError(f"{path} is truncated, damaged or not a wheel: {error}") from None


def _check_members(path: Path, members: list[zipfile.ZipInfo]) -> None:
    if len(members) > MAX_FILES:
        raise BadWheelError(f"{path} holds {len(members):,} files; the limit is {MAX_FILES:,}")
    size = sum(member.file_size for member in members)
    limit = min(MAX_UNPACKED_BYTES, max(256 << 20, MAX_EXPANSION * path.stat().st_size))
    if size > limit:
        raise BadWheelError(
            f"{path} unpacks to {size >> 20:,} MiB; its limit is {limit >> 20:,} MiB"
        )
    seen = set()
    for member in members:
        # Windows' rules are the stricter ones: they know drives and both kinds of slash.
        name = PureWindowsPath(member.filename)
        if name.anchor or ".." in name.parts:
            raise BadWheelError(f"{path}: the path {member.filename!r} leaves the archive")
        if member.flag_bits & 1:
            raise BadWheelError(f"{path}: {member.filename!r} is encrypted")
        if member.filename in seen and not member.is_dir():
            raise BadWheelError(f"{path} holds {member.filename!r} twice")
        seen.add(member.filename)


def dist_info(archive: zipfile.ZipFile) -> str:
    """The name of the wheel's `.dist-info` directory."""
    for name in archive.namelist():
        directory, _, rest = name.partition("/")
        if directory.endswith(".dist-info") and rest == "WHEEL":
            return directory
    raise BadWheelError(f"{archive.filename} is not a wheel: it has no .dist-info/WHEEL")


def name_and_version(filename: str) -> tuple[str, str]:
    """As a wheel's name spells them. `packaging` would normalise both, and refuses a label."""
    name, version, *_ = filename.split("-")
    return name, version


def abi(filename: str) -> str:
    """The Python and ABI tags of a wheel's name."""
    return "-".join(filename.split("-")[-3:-1])


def record_hash(digest: bytes) -> str:
    """A SHA-256 digest as RECORD has it."""
    return f"sha256={base64.urlsafe_b64encode(digest).rstrip(b'=').decode()}"


def installed_name(member: str) -> str:
    """Where a member lands, relative to site-packages. Scripts and data keep their `.data` path."""
    directory, _, rest = member.partition("/")
    scheme, _, inner = rest.partition("/")
    return inner if directory.endswith(".data") and scheme in ("purelib", "platlib") else member


def extract(archive: zipfile.ZipFile, member: zipfile.ZipInfo, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with archive.open(member) as source, target.open("wb") as out:
        shutil.copyfileobj(source, out, _CHUNK)
    if member.external_attr >> 16 & stat.S_IXUSR:
        target.chmod(0o755)


def unpack(path: Path, directory: Path) -> dict[str, Path]:
    """Unpack a wheel as it would be installed. Returns its files by installed name."""
    found = {}
    with open_wheel(path) as archive:
        for member in archive.infolist():
            if not member.is_dir():
                name = installed_name(member.filename)
                found[name] = directory / name
                extract(archive, member, found[name])
    return found


def source_date() -> int:
    """The time that everything in a release is stamped with."""
    return max(int(os.environ.get("SOURCE_DATE_EPOCH") or 0), _FIRST_ZIP_DAY)


@contextmanager
def write_sdist(path: Path) -> Iterator[tarfile.TarFile]:
    """A .tar.gz that does not record when it was compressed."""
    with (
        gzip.GzipFile(path, "wb", compresslevel=6, mtime=source_date()) as compressed,
        tarfile.open(fileobj=compressed, mode="w|") as archive,
    ):
        yield archive


def pack(path: Path, contents: Mapping[str, Content]) -> None:
    """Write a wheel and its RECORD. Files are streamed, and equal inputs give equal bytes."""
    info = next(n.partition("/")[0] for n in contents if n.partition("/")[0].endswith(".dist-info"))
    record_name = f"{info}/RECORD"
    stale = {record_name, f"{record_name}.jws", f"{record_name}.p7s"}
    names = sorted(contents.keys() - stale, key=lambda name: (name.startswith(f"{info}/"), name))
    with zipfile.ZipFile(path, "w") as archive:
        rows = [_add(archive, name, contents[name]) for name in names]
        record = io.StringIO()
        csv.writer(record, lineterminator="\n").writerows([*rows, (record_name, "", "")])
        _add(archive, record_name, record.getvalue().encode())


def recorded(archive: zipfile.ZipFile) -> dict[str, str]:
    """Each file's hash, by RECORD."""
    name = f"{dist_info(archive)}/RECORD"
    text = archive.read(name).decode(errors="replace") if name in archive.NameToInfo else ""
    return {row[0]: row[1] for row in csv.reader(text.splitlines()) if row[1:]}


def _add(archive: zipfile.ZipFile, name: str, content: Content) -> tuple[str, str, int]:
    """Write one member, and return its row of RECORD."""
    member = zipfile.ZipInfo(name, time.gmtime(source_date())[:6])
    member.create_system, member.compress_type = 3, zipfile.ZIP_DEFLATED
    executable = isinstance(content, Path) and content.stat().st_mode & stat.S_IXUSR
    member.external_attr = (stat.S_IFREG | (0o755 if executable else 0o644)) << 16
    # zipfile goes by this size to decide on ZIP64.
    member.file_size = content.stat().st_size if isinstance(content, Path) else len(content)
    digest = hashlib.sha256()
    with (
        content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as source,
        archive.open(member, "w") as out,
    ):
        while block := source.read(_CHUNK):
            digest.update(block)
            out.write(block)
    return name, record_hash(digest.digest()), member.file_size
