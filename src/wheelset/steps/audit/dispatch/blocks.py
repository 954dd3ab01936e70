"""The control-flow graph of one function."""

from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from wheelset.formats.decoders.isa import Flow
from wheelset.formats.decoders.operations import Instruction, Memory
from wheelset.steps.audit.dispatch.program import Program
from wheelset.steps.audit.trace import Region

ANY_CASE = -2
"""An empty block that leads to every case, for the switches whose table was not found."""

_MAX_CASES = 4096
_CONTINUES = (Flow.NEXT, Flow.PADDING)


@dataclass
class Block:
    instructions: list[Instruction] = field(default_factory=list)
    successors: list[int] = field(default_factory=list)
    """A conditional branch has its target first. An address outside the function is a tail call."""


class Blocks:
    def __init__(self, program: Program, region: Region) -> None:
        self._program, self.region = program, region
        start, end = region.address, region.address + region.size
        self._decoded = {each.address: each for each in program.lift(region, start)}
        self.side_entries = sorted(program.side_entries(region))
        self.entries = [start, *self.side_entries]
        self.tables = self._jump_tables()
        """The cases of each x86 jump table, by the table's address."""
        self.blocks: dict[int, Block] = {}
        self._leaders = {*self.entries, *(t for cases in self.tables.values() for t in cases)}
        self._leaders.update(
            each.target
            for each in self._decoded.values()
            if each.target is not None and start <= each.target < end
        )
        self._build(sorted(self._leaders))
        covered = {each.address for block in self.blocks.values() for each in block.instructions}
        listed_end = program.linkage.ends.get(start, end)
        for address, each in list(self._decoded.items()):
            if address not in covered and address < listed_end and each.flow is not Flow.PADDING:
                self._leaders.add(address)
                for block in self._build([address]):
                    covered.update(each.address for each in block.instructions)
        entered = {target for block in self.blocks.values() for target in block.successors}
        self.orphans = sorted(self.blocks.keys() - entered - {*self.entries})
        """The blocks that no direct jump enters: the cases of a switch, and exception handlers."""
        cases = sorted({*self.orphans, *(case for each in self.tables.values() for case in each)})
        self.blocks[ANY_CASE] = Block(successors=cases)
        self.ranks = self._reverse_postorder()
        del self._decoded

    def successors(self, address: int) -> list[int]:
        block = self.blocks[address]
        switches = any(each.flow is Flow.SWITCH for each in block.instructions[-1:])
        return [ANY_CASE] if switches else [at for at in block.successors if at in self.blocks]

    def _reverse_postorder(self) -> dict[int, int]:
        """Later addresses are searched first, so a loop's body comes before what follows it."""
        seen: set[int] = set()
        order: list[int] = []
        for root in (*self.entries, *self.orphans, *self.blocks):
            stack, finished = [(root, False)], []
            while stack:
                address, done = stack.pop()
                if done:
                    finished.append(address)
                elif address not in seen:
                    seen.add(address)
                    stack.append((address, True))
                    stack += [(each, False) for each in sorted(self.successors(address))]
            order += reversed(finished)
        return {address: rank for rank, address in enumerate(order)}

    def _build(self, waiting: list[int]) -> list[Block]:
        start, end, built = self.region.address, self.region.address + self.region.size, []
        while waiting:
            if (address := waiting.pop()) not in self.blocks and start <= address < end:
                built.append(block := self._block(address, end))
                self.blocks[address] = block
                waiting += block.successors
        return built

    def _block(self, address: int, end: int) -> Block:
        block, program = Block(), self._program
        while each := self._instruction(address):
            block.instructions.append(each)
            address = each.end
            if each.flow is Flow.CALL:
                listed_end = program.linkage.ends.get(self.region.address, end)
                if address >= listed_end or not program.returns(program.callee(each)):
                    break
            elif each.flow not in _CONTINUES:
                if each.target is not None and each.flow is not Flow.JUNK:
                    block.successors = [each.target, address][: 1 + (each.flow is Flow.BRANCH)]
                break
            if address in self._leaders or address >= end:
                if address < end or self.region.address not in program.linkage.ends:
                    block.successors = [address]
                break
        return block

    def _instruction(self, address: int) -> Instruction | None:
        """Data between instructions puts a linear decoder out of step."""
        if address not in self._decoded:
            for each in self._program.lift(self.region, address):
                if self._decoded.setdefault(each.address, each) is not each:
                    break
        return self._decoded.get(address)

    def _jump_tables(self) -> dict[int, list[int]]:
        """GCC and Clang list each case by its distance from the table."""
        if not any(each.flow is Flow.SWITCH for each in self._decoded.values()):
            return {}
        if self._program.code.format == "pe" and (tables := self._msvc_tables()):
            return tables
        tables = {}
        for op in (op for each in self._decoded.values() for op in each.ops):
            if op.kind == "address" and isinstance(op.a, Memory) and not op.a.base:
                table = op.a.offset
                size = min(self._program.object_at(table).stop - table, 4 * _MAX_CASES)
                content = self._program.read(table, max(size, 0))
                distances = memoryview(content)[: len(content) & ~3].cast("i")
                cases = {table + distance for distance in distances} & self._decoded.keys()
                if cases:
                    tables[table] = sorted(cases)
        return tables

    def _msvc_tables(self) -> dict[int, list[int]]:
        """MSVC gives the table, and each case, by its distance from the image's base."""
        loads = [op.a for each in self._decoded.values() for op in each.ops]
        indexed = [
            a for a in loads if isinstance(a, Memory) and a.base and a.scaled and a.size == 4
        ]
        starts = sorted({a.offset for a in indexed if a.offset > self._program.image.start})
        tables = {}
        for table, following in pairwise([*starts, self._program.image.stop]):
            content = self._program.read(table, min(following - table, 4 * _MAX_CASES))
            entries = memoryview(content)[: len(content) & ~3].cast("I")
            if cases := set(takewhile(self._decoded.__contains__, entries)):
                tables[table] = sorted(cases)
        return tables
