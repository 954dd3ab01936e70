"""What the audit needs from the decoder of one architecture."""

import importlib
from collections import Counter
from collections.abc import Iterator
from enum import Enum, auto
from typing import Protocol, cast


class Flow(Enum):
    """Where execution goes after an instruction."""

    NEXT = auto()
    PADDING = auto()
    CALL = auto()
    BRANCH = auto()
    """To its target, or on to the next."""
    JUMP = auto()
    SWITCH = auto()
    """To an address in a register or in memory."""
    STOP = auto()
    JUNK = auto()
    """Nowhere: no program holds these bytes as an instruction."""


QUERY = "CPUID"
"""The set of the instructions that ask the CPU about itself. Every CPU may run them."""

Sets = tuple[str, ...]
"""The instruction sets beyond the baseline that one instruction belongs to."""

Step = tuple[int, int, Flow, int | None, Sets]
"""An instruction's address, the next address, its flow, its target and its sets."""


class Isa(Protocol):
    """What the module of each architecture provides."""

    def sweep(self, code: bytes) -> tuple[Counter[str], bool] | None:
        """Quickly: the uses of each set, if any, and whether all the bytes look like code."""

    def steps(self, code: bytes, base: int, start: int, strict: bool) -> Iterator[Step]:
        """Decode from `start`. Without `strict`, junk that is slow to tell may pass for `NEXT`."""

    def describe(self, code: bytes, address: int) -> tuple[str, Sets]:
        """The text and the sets of the first instruction."""

    def boundary(self, code: bytes) -> int:
        """An offset at which an instruction starts, in bytes that were cut at any multiple of 4."""


def load(arch: str) -> Isa:
    return cast(Isa, importlib.import_module(f"wheelset.formats.decoders.{arch}"))
