"""One pass over a wheel: hash each file, and unpack and scan each binary while the next is read."""

import hashlib
import tempfile
import zipfile
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from wheelset.formats import binaries, wheels
from wheelset.formats.binaries import Binary, Code
from wheelset.formats.decoders import isa
from wheelset.formats.results.audit import Finding
from wheelset.steps.audit import contents, instructions
from wheelset.steps.audit.instructions import Verdict
from wheelset.steps.audit.policy import Policy
from wheelset.steps.audit.scan import Hit, Scanner
from wheelset.system import files
from wheelset.system.errors import BadWheelError

_CHUNK = 1 << 20
_MAX_WAITING = 16
"""How many binaries may lie unpacked, with their symbols in memory, while they are scanned."""
_MAX_WAITING_BYTES = 256 << 20

Inspect = Callable[[str, Path], None]


@dataclass
class Reading:
    """All that is known of a wheel. Files are by installed path."""

    name: str
    sha256: str = ""
    hashes: dict[str, str] = field(default_factory=dict)
    binaries: dict[str, Binary] = field(default_factory=dict)
    verdicts: dict[tuple[str, str], Verdict] = field(default_factory=dict)
    """By file and architecture."""
    record: list[Finding] = field(default_factory=list)
    has_dependencies: bool = False


def read(
    path: Path, policy: Policy, scanner: Scanner, scratch: Path | None, inspect: Inspect | None
) -> Reading:
    """`inspect` is shown every file, unpacked. Without it, only binaries are unpacked."""
    with wheels.open_wheel(path) as archive, tempfile.TemporaryDirectory(dir=scratch) as folder:
        reader = _Reader(Reading(path.name), policy, scanner)
        reading, info = reader.reading, wheels.dist_info(archive)
        members = {}
        for index, member in enumerate(archive.infolist()):
            if member.is_dir() or member.filename == f"{info}/RECORD":
                continue
            file, copy = wheels.installed_name(member.filename), Path(folder, str(index))
            digest, unpacked = _unpack(archive, member, copy, everything=inspect is not None)
            members[member.filename] = reading.hashes[file] = digest
            if unpacked:
                if inspect:
                    inspect(file, copy)
                reader.add(file, copy)
        reading.sha256 = files.sha256(path)
        reader.finish()
        if policy.manifest:
            record = f"{info}/RECORD"
            reading.record += contents.record(record, _text(archive, record), members)
        reading.has_dependencies = "\nRequires-Dist:" in _text(archive, f"{info}/METADATA")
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
        kind, tagged = contents.tagged(self.reading.name)
        arches = set(binary.arches).intersection(tagged or isa.ARCHES)
        if not arches or kind not in (None, binary.format):
            return []
        return [code for code in binaries.code(copy, binary) if code.arch in arches]

    def _judge_oldest(self) -> None:
        file, copy, codes = self._waiting.popleft()
        for code in codes:
            hits = self._scans[self.reading.hashes[file], code.arch]()
            verdict = instructions.judge(copy, file, code, hits, self._policy)
            self.reading.verdicts[file, code.arch] = verdict
        copy.unlink()
