"""Recognising the code that Microsoft's compiler and runtime put behind their own CPU test.

MSVC links AVX versions of library routines into baseline builds, and even vectorises the
project's loops for newer CPUs, all behind flags that its start-up code sets. Release builds have
no symbols, so the flags are found by what sets them, and the guarded code by who can reach it.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from iced_x86 import Code as Kind
from iced_x86 import Decoder, FlowControl, Instruction, Mnemonic, OpKind

from wheelset.formats.binaries import Code
from wheelset.steps.audit import scan
from wheelset.steps.audit.scan import Hit
from wheelset.steps.audit.trace import Region

_CPUID, _XGETBV = b"\x0f\xa2", b"\x0f\x01\xd0"
_ISA_LEVELS = {1, 2, 3}
"""What `__isa_available` is set to for SSE2, SSE4.2 and AVX."""
_FMA3_TEST = (0x18001000).to_bytes(4, "little")
"""The CPUID bits that the maths library asks for."""
_ENDS = (FlowControl.RETURN, FlowControl.UNCONDITIONAL_BRANCH, FlowControl.INDIRECT_BRANCH)


def split(path: Path, code: Code, hits: list[Hit]) -> tuple[list[Hit], list[Hit]]:
    """The hits that any CPU may reach, and those behind the runtime's test."""
    flags = {flag for start, content in _cpu_tests(path, code) for flag in _flags(start, content)}
    if not flags:
        return hits, []
    # The unwind tables leave out functions that need no frame; their callers show where they are.
    code = replace(code, entries=code.entries | set(_outside_targets(path, code)))
    exposed = _exposed(path, code, flags)
    starts = [hit.region.address for hit in hits]
    parts = [
        region
        for region in scan.regions(path, code)
        if (index := bisect_right(starts, region.address))
        and region.address < starts[index - 1] + hits[index - 1].region.size
    ]
    finer = scan.scan(path, code.arch, scan.extent(code), parts)
    return (
        [hit for hit in finer if hit.region.address in exposed],
        [hit for hit in finer if hit.region.address not in exposed],
    )


def _contents(path: Path, code: Code) -> Iterator[tuple[Region, bytes]]:
    with path.open("rb") as file:
        for region in scan.regions(path, code):
            yield region, scan.read(file, region)


def _cpu_tests(path: Path, code: Code) -> Iterator[tuple[int, bytes]]:
    """The functions that ask the CPU. The unwind tables may list one function in several parts."""
    joined = b""
    for region, content in _contents(path, code):
        if joined or _CPUID in content:
            joined += content
            if not _falls_through(list(Decoder(64, content))):
                if _XGETBV in joined:
                    yield region.address + region.size - len(joined), joined
                joined = b""


def _flags(start: int, content: bytes) -> set[int]:
    """The addresses of the flags that a function sets, if it is one of the runtime's tests."""
    stored: dict[int, set[int]] = defaultdict(set)
    for instruction in Decoder(64, content, ip=start):
        if instruction.op0_kind == OpKind.MEMORY and instruction.is_ip_rel_memory_operand:
            values = stored[instruction.ip_rel_memory_address]
            if instruction.code == Kind.MOV_RM32_IMM32:
                values.add(instruction.immediate32)
    ours = _FMA3_TEST in content or any(values >= _ISA_LEVELS for values in stored.values())
    return set(stored) if ours else set()


def _outside_targets(path: Path, code: Code) -> Iterator[int]:
    """Where direct calls and jumps between regions lead. Short ones may be misread data."""
    for region, content in _contents(path, code):
        for instruction in Decoder(64, content, ip=region.address):
            if (target := instruction.near_branch_target) and instruction.len > 4:
                inside = 0 <= target - region.address < region.size
                if not inside or instruction.is_call_near:
                    yield target


def _exposed(path: Path, code: Code, flags: set[int]) -> set[int]:
    """The regions that can run although no flag was read on the way to them."""
    starts = sorted(region.address for region in scan.regions(path, code))
    bounds = scan.extent(code)
    leads_to: dict[int, set[int]] = {}
    testers = set()
    for region, content in _contents(path, code):
        instructions = list(Decoder(64, content, ip=region.address))
        targets = {i.near_branch_target for i in instructions}
        targets.update(i.ip_rel_memory_address for i in instructions if i.is_ip_rel_memory_operand)
        if not flags.isdisjoint(targets):
            testers.add(region.address)
        if _falls_through(instructions):
            targets.add(region.address + region.size)
        found = {starts[bisect_right(starts, t) - 1] for t in targets if t in bounds}
        leads_to[region.address] = found - {region.address}

    def reach(roots: set[int], barriers: set[int]) -> set[int]:
        seen, waiting = roots - barriers, list(roots - barriers)
        while waiting:
            new = leads_to[waiting.pop()] - seen - barriers
            seen |= new
            waiting += new
        return seen

    # All that no tester leads to is called from somewhere else, and so is all that is exported.
    unrelated = leads_to.keys() - reach(testers, set())
    return reach(unrelated | leads_to.keys() & {s.address for s in code.symbols}, testers)


def _falls_through(instructions: list[Instruction]) -> bool:
    last = next((i for i in reversed(instructions) if i.mnemonic != Mnemonic.NOP), None)
    return last is None or (last.flow_control not in _ENDS and last.mnemonic != Mnemonic.INT3)
