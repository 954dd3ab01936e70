"""The directory through which one build's compiler wrappers and wheelset talk to each other.

It lies in the compiler cache's directory, which a container shares with the host.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

NAME = "wheelset"
NOTES = "notes"
"""What the wrappers did: a kind, a value and a file for each note."""
MACROS = "macros"
"""The compilers' answers so far. This one lies beside the wrappers."""
STAND_INS = "stand-ins"
"""`record` or `substitute`, for a build that runs its own output."""


def read(directory: str, name: str) -> list[str]:
    try:
        with open(os.path.join(directory, name), "rb") as file:
            return os.fsdecode(file.read()).split("\0")[:-1]
    except OSError:
        return []


def append(directory: str, name: str, words: Sequence[str]) -> None:
    """In one write, since many compilers run at once."""
    try:
        with open(os.path.join(directory, name), "ab", buffering=0) as file:
            file.write(os.fsencode("".join(f"{word}\0" for word in words)))
    except (FileNotFoundError, NotADirectoryError):
        pass  # nobody is listening, as when an editable install rebuilds itself


def note(directory: str, source: str, notes: Mapping[str, Sequence[str]]) -> None:
    rows = [(kind, flag, source) for kind, flags in notes.items() for flag in flags]
    append(directory, NOTES, [word for row in rows for word in row])


def notes(directory: str) -> dict[str, dict[str, list[str]]]:
    """For each kind of note, the files of each value."""
    words = read(directory, NOTES)
    found: dict[str, dict[str, list[str]]] = {}
    for kind, flag, source in sorted(set(zip(words[::3], words[1::3], words[2::3]))):
        found.setdefault(kind, {}).setdefault(flag, []).append(source)
    return found
