"""Finding a faulting instruction in QEMU's log of system calls.

That works whichever thread faulted, and needs no handler in the process: QEMU before 9.1 starts
x86 signal handlers on a misaligned stack, which Python does not survive.
"""

import re
from collections.abc import Iterable

_OPEN = re.compile(r'open(?:at)?\(.*?"(?P<path>.*)",.*\) = (?P<file>\d+)$')
_MAP = re.compile(
    r"mmap\(\w+,(?P<size>\d+),[^,]*PROT_EXEC[^,]*,[^,]*,(?P<file>-?\d+),(?P<offset>\w+)\)"
    r" = (?P<start>0x[0-9a-f]+)"
)
_FAULT = re.compile(r"--- SIG(?:ILL|FPE) .*si_addr ?= ?(?P<address>0x[0-9a-f]+)")


def fault(lines: Iterable[str]) -> tuple[str, int] | None:
    """The file and offset of the last fault, or no file and the address."""
    paths: dict[str, str] = {}
    regions: list[tuple[range, int, str]] = []
    found = None
    for line in lines:
        if match := _OPEN.search(line):
            paths[match["file"]] = match["path"]
        elif match := _MAP.search(line):
            start = int(match["start"], 16)
            span = range(start, start + int(match["size"]))
            regions.append((span, int(match["offset"], 0), paths.get(match["file"], "")))
        elif match := _FAULT.search(line):
            address = int(match["address"], 16)
            holders = (
                (path, address - span.start + offset)
                for span, offset, path in reversed(regions)
                if address in span and path
            )
            found = next(holders, ("", address))
    return found
