"""Writing the launcher that runs a program's best variant on Linux.

Its machine code is in `build/launcher`, so that a merge needs no compiler. This adds the table that
the code reads, as `launcher.c` declares it, and the ELF headers.
"""

import struct
from collections.abc import Iterable, Sequence

from wheelset.formats.manifest import Manifest
from wheelset.formats.stubs import HEADER, LARGEST_PAGE, SEGMENT
from wheelset.shipped.loader.cpu import TOO_OLD
from wheelset.system import resources
from wheelset.system.architectures import ARCHITECTURES
from wheelset.system.errors import BuildError

# A segment's address and its offset in the file must be equal within a page.
_DATA_ADDRESS, _CODE_ADDRESS = 0x500000, 0x400000
_TABLE_OFFSET = HEADER.size + 3 * SEGMENT.size
_PT_LOAD, _PT_GNU_STACK, _READ, _READ_EXECUTE, _READ_WRITE = 1, 0x6474E551, 4, 5, 6
_WORD, _MOST_FEATURES, _LONGEST_NAME = 8, 64, 255
_REGISTERS = ("eax", "ebx", "ecx", "edx")

Row = Sequence[int | str]


def make(manifest: Manifest, program: str, variants: Sequence[tuple[str, str]]) -> bytes:
    """A launcher for `program`. `variants` are levels with their file names, best first."""
    code = (resources.BUILD_INPUTS / "launcher" / f"{manifest.arch}.bin").read_bytes()
    table = _table(manifest, program, variants)
    table += bytes(-(_TABLE_OFFSET + len(table)) % 16)
    at = _TABLE_OFFSET + len(table)
    entry = _CODE_ADDRESS + at
    executable = (b"\x7fELF", 2, 1, 1, 0, 0, 2, ARCHITECTURES[manifest.arch].elf_number, 1, entry)
    return b"".join(
        [
            HEADER.pack(*executable, HEADER.size, 0, 0, HEADER.size, SEGMENT.size, 3, 64, 0, 0),
            SEGMENT.pack(_PT_LOAD, _READ_EXECUTE, at, entry, entry, *[len(code)] * 2, LARGEST_PAGE),
            SEGMENT.pack(_PT_LOAD, _READ, 0, _DATA_ADDRESS, _DATA_ADDRESS, at, at, LARGEST_PAGE),
            SEGMENT.pack(_PT_GNU_STACK, _READ_WRITE, 0, 0, 0, 0, 0, 16),
            table,
            code,
        ]
    )


def _table(manifest: Manifest, program: str, variants: Sequence[tuple[str, str]]) -> bytes:
    def query(name: str) -> tuple[int, ...]:
        feature = manifest.features[name]
        if feature.cpuid:
            leaf, subleaf, register, bit = feature.cpuid
            return leaf, subleaf, _REGISTERS.index(register), bit, feature.state
        entry, bit = feature.hwcap or (0, 0)
        return entry, 0, 0, bit, 0

    used = {name for features in manifest.levels.values() for name in features}
    features = sorted(used, key=lambda name: (query(name), name))
    if len(features) > _MOST_FEATURES:
        raise BuildError(f"a launcher can test {_MOST_FEATURES} CPU features, not {len(features)}")
    if any(len(file.encode()) > _LONGEST_NAME for _, file in variants):
        raise BuildError(f"the name of {program} is too long to have a level added to it")

    def mask(level: str) -> int:
        return sum(1 << i for i, name in enumerate(features) if name in manifest.levels[level])

    names = {name: name for name in manifest.levels} | manifest.aliases | {"off": variants[-1][0]}
    rows: list[Row] = [[*query(name), name] for name in features]
    lists: list[list[Row]] = [
        [*rows, [0] * 6],
        [*((mask(level), name) for name, level in names.items()), (0, 0)],
        [*((mask(level), file) for level, file in variants), (0, 0)],
    ]
    texts = [
        "/proc/self/exe",
        "WHEELSET_CPU=",
        "WHEELSET_DEBUG=",
        f"{program}: ",
        f"WHEELSET_CPU must be one of {', '.join(manifest.levels)}, not ",
        "for the level in WHEELSET_CPU, this CPU lacks",
        f"{manifest.name} {TOO_OLD} {variants[-1][0]}, but this one lacks",
        "this launcher needs the files that were installed beside it, and cannot find ",
        "permission denied; run `chmod +x` on ",
        "running ",
        " ",
        "\n",
    ]
    return _pack(lists, texts)


def _pack(lists: Sequence[Iterable[Row]], texts: Sequence[str]) -> bytes:
    """The address of each list and text, the lists' words, and then every string."""
    start = _DATA_ADDRESS + _TABLE_OFFSET
    head: list[int | str] = []
    body: list[int | str] = []
    for rows in lists:
        head.append(start + _WORD * (len(lists) + len(texts) + len(body)))
        body += [word for row in rows for word in row]
    words, strings = [*head, *texts, *body], b""
    for index, word in enumerate(words):
        if isinstance(word, str):
            words[index] = start + _WORD * len(words) + len(strings)
            strings += word.encode() + b"\0"
    return struct.pack(f"<{len(words)}Q", *words) + strings
