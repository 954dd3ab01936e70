"""One pass over a wheel: hash each file, and unpack and scan each binary while the next is read."""

import hashlib
import logging
import re
import zipfile
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from packaging.metadata import parse_email

from wheelset.formats import binaries, wheels
from wheelset.formats.binaries import Binary, Code, Interface
from wheelset.formats.decoders import isa
from wheelset.formats.results.audit import Finding
from wheelset.steps.audit import contents, instructions, risks
from wheelset.steps.audit.instructions import Verdict
from wheelset.steps.audit.policy import Policy
from wheelset.steps.audit.rules import runtime_reason
from wheelset.steps.audit.scan import Hit, Scanner
from wheelset.steps.audit.tags import Promise
from wheelset.system import files
from wheelset.system.architectures import ARCHITECTURES
from wheelset.system.errors import BadWheelError

_CHUNK = 1 << 20
_ARM_QUERIES = ("getauxval", "sysctlbyname")
_LICENCE = re.compile(r"licen[cs]e|copying|copyright|notice", re.IGNORECASE)
_MAX_WAITING = 16
"""How many binaries may lie unpacked, with their symbols in memory, while they are scanned."""
_MAX_WAITING_BYTES = 256 << 20

LARGE_FILE = 16 << 20
"""Work on a file of this size takes long enough to be announced."""

log = logging.getLogger(__name__)

Inspect = Callable[[str, Path], None]


@dataclass
class Reading:
    """All that is known of a wheel. Files are by installed path."""

    name: str
    promise: Promise
    sha256: str = ""
    hashes: dict[str, str] = field(default_factory=dict)
    binaries: dict[str, Binary] = field(default_factory=dict)
    interfaces: dict[str, Interface] = field(default_factory=dict)
    """Of the binaries that fit the tag."""
    verdicts: dict[tuple[str, str], Verdict] = field(default_factory=dict)
    """By file and architecture."""
    unanalysed: dict[tuple[str, str], instructions.File] = field(default_factory=dict)
    """The code whose verdict has to wait until all the files are known."""
    asking: set[str] = field(default_factory=set)
    """The binaries that ask the CPU about itself."""
    record: list[Finding] = field(default_factory=list)
    has_dependencies: bool = False
    risks: dict[str, list[str]] = field(default_factory=dict)
    """What each binary shows by itself that is worth a warning."""
    licences: str = ""
    """The names and text of the licence files, and the metadata's License field."""


def read(
    path: Path, policy: Policy, scanner: Scanner, directory: Path, inspect: Inspect | None
) -> Reading:
    """Binaries are unpacked into `directory`. `inspect` is shown every file, unpacked."""
    with wheels.open_wheel(path) as archive:
        reader = _Reader(Reading(path.name, Promise.of(path.name)), policy, scanner)
        reading, info = reader.reading, wheels.dist_info(archive)
        members: dict[str, str] = {}
        # The largest binary takes longest to analyse, which goes on while the rest are read.
        for member in sorted(archive.infolist(), key=lambda member: -member.file_size):
            if member.is_dir() or member.filename == f"{info}/RECORD":
                continue
            file, copy = wheels.installed_name(member.filename), directory / str(len(members))
            digest, unpacked = _unpack(archive, member, copy, everything=inspect is not None)
            members[member.filename] = reading.hashes[file] = digest
            if unpacked:
                if member.file_size > LARGE_FILE:
                    log.info("reading %r (%d MB)", file, member.file_size >> 20)
                if inspect:
                    inspect(file, copy)
                reader.add(file, copy)
        reader.finish()
        reading.sha256 = files.sha256(path)
        if policy.manifest:
            record = f"{info}/RECORD"
            reading.record += contents.record(record, wheels.recorded(archive), members)
        fields, _ = parse_email(_text(archive, f"{info}/METADATA"))
        reading.has_dependencies = "requires_dist" in fields
        texts = (f"{name} {_text(archive, name)}" for name in members if _LICENCE.search(name))
        reading.licences = "\n".join([fields.get("license", ""), *texts]).lower()
    return reading


def _text(archive: zipfile.ZipFile, name: str) -> str:
    return archive.read(name).decode(errors="replace") if name in archive.NameToInfo else ""


def _unpack(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo, copy: Path, everything: bool
) -> tuple[str, bool]:
    """A member's hash, and whether it was written to `copy`."""
    with archive.open(member) as source:
        chunk = source.read(binaries.HEAD_BYTES)
        digest = hashlib.sha256()
        wanted = everything or binaries.format_of(chunk) is not None
        with copy.open("wb") if wanted else nullcontext() as out:
            while chunk:
                digest.update(chunk)
                if out:
                    out.write(chunk)
                chunk = source.read(_CHUNK)
    return digest.hexdigest(), wanted


class _Reader:
    def __init__(self, reading: Reading, policy: Policy, scanner: Scanner) -> None:
        self.reading, self._policy, self._scanner = reading, policy, scanner
        self._waiting: deque[tuple[str, Path, list[Code]]] = deque()
        # Wheels hold symbolic links as copies, which are scanned once.
        self._scans: dict[tuple[str, str], Callable[[], list[Hit]]] = {}

    def add(self, file: str, copy: Path) -> None:
        try:
            binary = binaries.read(copy)
            codes = self._codes(copy, binary) if binary else []
            if binary and not binary.gpu and self.reading.promise.fits(binary):
                interface = self.reading.interfaces[file] = binaries.interface(copy, binary)
                found = risks.of_file(copy, binary, interface, codes, self.reading.promise)
                self.reading.risks[file] = list(found)
        except BadWheelError as error:
            problem = str(error).removeprefix(copy.name)
            raise BadWheelError(f"{self.reading.name}: {file}{problem}") from None
        if binary and not binary.gpu:
            self.reading.binaries[file] = binary
        for code in codes:
            if (key := (self.reading.hashes[file], code.arch)) not in self._scans:
                self._scans[key] = self._scanner.start(copy, code)
        self._waiting.append((file, copy, codes))
        while len(self._waiting) > _MAX_WAITING or (
            sum(path.stat().st_size for _, path, _ in self._waiting) > _MAX_WAITING_BYTES
        ):
            self._judge_oldest()

    def finish(self) -> None:
        while self._waiting:
            self._judge_oldest()

    def _codes(self, copy: Path, binary: Binary) -> list[Code]:
        """The code that the wheel's platform can run."""
        promise = self.reading.promise
        arches = set(binary.arches).intersection(
            promise.arches if promise.format else ARCHITECTURES
        )
        if not arches or not promise.fits(binary):
            return []
        return [code for code in binaries.code(copy, binary) if code.arch in arches]

    def _judge_oldest(self) -> None:
        file, copy, codes = self._waiting.popleft()
        reading, is_needed = self.reading, False
        for code in codes:
            hits = self._scans[reading.hashes[file], code.arch]()
            subject = instructions.File(copy, file, code, hits, self._policy, reading.promise)
            if not runtime_reason(file) and _asks(code, hits, reading.interfaces[file]):
                reading.asking.add(file)
            if subject.needs_analysis:
                reading.unanalysed[file, code.arch], is_needed = subject, True
            else:
                reading.verdicts[file, code.arch] = subject.judge()
        if not is_needed:
            copy.unlink()


def _asks(code: Code, hits: list[Hit], interface: Interface) -> bool:
    """On Windows, one such function is the C runtime's, which keeps the answers to itself."""
    functions = sum(isa.QUERY in hit.counts for hit in hits)
    by_system = code.arch == "aarch64" and not interface.imports.isdisjoint(_ARM_QUERIES)
    return functions > (code.format == "pe") or by_system
