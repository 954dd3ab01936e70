"""An x86 CPU's features, from CPUID and XGETBV."""

import os
import sys

from . import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .types import Callable, Registers, Rules

_CODE = os.path.join(os.path.dirname(__file__), "cpuid.bin")
_CODE_CHECKSUM = (66, 5889)
_OSXSAVE = 1 << 27


def detect(rules: "Rules") -> "dict[str, object]":
    code = _map_code()

    def execute(entry: int, eax: int, ecx: int) -> "Registers":
        data = bytearray(16)
        registers = memoryview(data).cast("I")
        registers[0], registers[2] = eax, ecx
        native.call(code + entry, data)
        return dict(zip(("eax", "ebx", "ecx", "edx"), registers))

    found = decode(rules, lambda eax, ecx: execute(0, eax, ecx), lambda: execute(48, 0, 0)["eax"])
    return {"features": found}


def decode(
    rules: "Rules", cpuid: "Callable[[int, int], Registers]", xcr0: "Callable[[], int]"
) -> "list[str]":
    """The features whose bit is set and whose registers the operating system saves."""
    leaves: dict[tuple[int, int], Registers] = {}

    def read(leaf: int, subleaf: int = 0) -> "Registers":
        # CPUID is slow in a virtual machine, and past its last leaf it returns another's data.
        if (leaf, subleaf) not in leaves:
            first = leaf & 0x80000000
            exists = leaf == first or leaf <= read(first).get("eax", 0)
            if leaf == 7 and subleaf:
                exists = subleaf <= read(7).get("eax", 0)
            leaves[leaf, subleaf] = cpuid(leaf, subleaf) if exists else {}
        return leaves[leaf, subleaf]

    enabled = xcr0() if read(1).get("ecx", 0) & _OSXSAVE else 0
    found = []
    for name, rule in rules.items():
        leaf, subleaf, register, bit = rule["cpuid"]
        if read(leaf, subleaf).get(register, 0) >> bit & 1 and not rule.get("state", 0) & ~enabled:
            found.append(name)
    return found


def _map_code() -> int:
    """The address of cpuid.bin's entry point. No page is ever both writable and executable."""
    with open(_CODE, "rb", buffering=0) as file:
        code = file.read()
        if (len(code), sum(code)) != _CODE_CHECKSUM:
            raise OSError(f"{_CODE} is damaged")
        if sys.platform == "win32":
            commit_and_reserve, read_write, execute_read = 0x3000, 0x04, 0x20
            if at := native.call("VirtualAlloc", 0, len(code), commit_and_reserve, read_write):
                native.call("RtlMoveMemory", at, code, len(code))
                if native.call("VirtualProtect", at, len(code), execute_read, bytearray(8)) & 0xFF:
                    return at + 3
        else:
            # Mapped from its file as a library is, which policies against new code allow.
            read_execute, private = 0x5, 0x2
            if (at := native.call("mmap", 0, 4096, read_execute, private, file.fileno(), 0)) != -1:
                return at
    raise OSError(f"{_CODE} may not be executed")
