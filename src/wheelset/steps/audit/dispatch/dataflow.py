"""Following values through one function, to find the branches that depend on the CPU."""

import heapq
from collections import Counter
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from wheelset.formats.decoders.isa import Flow
from wheelset.formats.decoders.operations import (
    FLAGS,
    SP,
    Instruction,
    Memory,
    Op,
    Operand,
)
from wheelset.steps.audit.dispatch import values
from wheelset.steps.audit.dispatch.blocks import ANY_CASE, Graph
from wheelset.steps.audit.dispatch.program import Callee, Program
from wheelset.steps.audit.dispatch.values import (
    CPU,
    Address,
    Argument,
    Case,
    Cpu,
    Decisions,
    Location,
    Setting,
    Stack,
    Truth,
    Value,
)
from wheelset.steps.audit.trace import Region

_MAX_VISITS = 6
_STACK_ARGUMENTS = 96

State = dict[Location, Value]
Stores = dict[tuple[Value, int, int], Cpu]
"""`Cpu` values that were written outside the stack frame, by base, offset and size."""


class Summary(NamedTuple):
    """What a call does that matters here."""

    results: tuple[Value, ...] = ()
    stores: Stores = {}
    """A base is an `Argument`, None for an unknown pointer, or 0 for a global variable."""


class Knowledge(Protocol):
    """What is known from the rest of the file."""

    def cpuid(self, leaf: Value, register: int) -> Cpu: ...

    def load(self, base: Value, offset: int, size: int, indexed: bool) -> Cpu | None: ...

    def carry(self, target: int, registers: set[str]) -> None: ...

    def pointer(self, slot: int) -> int | None: ...

    def call(
        self, caller: Region, callee: Callee, arguments: State, fresh: Set[Location]
    ) -> Summary: ...


class Move(NamedTuple):
    """An operation, with its operands resolved, for following a pointer."""

    out: Location | None
    """None for memory outside the stack frame."""
    sources: tuple[Location, ...]
    made: int | None = None
    """The address that it gives, if that is known."""
    slot: range | None = None
    """The global memory that it loads."""
    chooser: Value = None
    """What picks one of two sources, or one entry of a table."""
    selects: bool = False
    """Whether it picks one of two sources."""


@dataclass
class Facts:
    """What holds in one block, on every path."""

    decisions: Decisions
    moves: dict[int, list[Move]] = field(default_factory=dict)
    calls: dict[int, tuple[Callee | None, State]] = field(default_factory=dict)
    """For each call and tail call: the callee, and the arguments by its own locations."""
    stores: Stores = field(default_factory=dict)
    results: tuple[Value, ...] | None = None
    asks: bool = False
    """Whether it has an instruction that asks the CPU."""
    tested: Value = None
    """What picks the block's successor."""
    successors: list[int] = field(default_factory=list)


class Dataflow:
    def __init__(
        self, program: Program, graph: Graph, known: Knowledge, given: Mapping[Location, Value]
    ) -> None:
        self.graph, self._program, self._known, self._given = graph, program, known, given
        self.facts: dict[int, Facts] = {}
        self._arriving: dict[int, dict[int, tuple[State, Decisions]]] = {}
        self._order = self._reverse_postorder()
        start: State = {r: Argument(frozenset([r]), 0) for r in program.convention.arguments}
        start |= {r: value for r, value in given.items() if isinstance(r, str)}
        self._run(graph.region.address, start | {SP: Stack(0)})
        self.handlers = [address for address in graph.orphans if address not in self.facts]
        """The blocks that nothing visibly enters."""
        for address in (*graph.entries, *self.handlers):
            if address not in self.facts:
                self._run(address, {**given, SP: Stack(-1 << 20)})

    def summary(self) -> Summary:
        exits = [(f.results, f.decisions) for f in self.facts.values() if f.results is not None]
        results = tuple(
            values.merge([(each[number], decisions) for each, decisions in exits])
            for number in range(len(self._program.convention.results) if exits else 0)
        )
        stores: Stores = {}
        for facts in self.facts.values():
            for place, value in facts.stores.items():
                stores[place] = value if stores.get(place, value) == value else CPU
        return Summary(results, stores)

    def _reverse_postorder(self) -> dict[int, int]:
        blocks, seen = self.graph.blocks, set()
        finished: list[int] = []
        for root in (*self.graph.entries, *self.graph.orphans, *blocks):
            stack, part = [(root, False)], []
            while stack:
                address, done = stack.pop()
                if done:
                    part.append(address)
                elif address in blocks and address not in seen:
                    seen.add(address)
                    stack.append((address, True))
                    stack += [(successor, False) for successor in blocks[address].successors]
                    if any(e.flow is Flow.SWITCH for e in blocks[address].instructions[-1:]):
                        stack.append((ANY_CASE, False))
            finished += reversed(part)
        return {address: rank for rank, address in enumerate(finished)}

    def _run(self, entry: int, state: State) -> None:
        self._arriving[entry] = {-1: (state, frozenset())}
        waiting, queued, visits = [(self._order[entry], entry)], {entry}, Counter[int]()
        settled = set(self.facts)
        while waiting:
            queued.remove(address := heapq.heappop(waiting)[1])
            visits[address] += 1
            state, decisions = self._merged(address)
            facts = self.facts[address] = self._execute(address, state, decisions)
            decides = isinstance(facts.tested, Cpu) and len(facts.successors) > 1
            for successor in facts.successors:
                if successor not in self._order or successor in settled:
                    continue
                edge = state, decisions | {(address, successor)} if decides else decisions
                arriving = self._arriving.setdefault(successor, {})
                if arriving.get(address) != edge:
                    arriving[address] = edge
                    if successor not in queued and visits[successor] < _MAX_VISITS:
                        queued.add(successor)
                        heapq.heappush(waiting, (self._order[successor], successor))

    def _merged(self, address: int) -> tuple[State, Decisions]:
        arriving = self._arriving[address]
        (first, common), *others = arriving.values()
        if not others:
            return dict(first), common
        common = common.intersection(*(decisions for _, decisions in others))
        # A counter differs between the entry of a loop and its repeats, whatever the CPU.
        rank = self._order[address]
        loop = any(self._order.get(source, -1) >= rank for source in arriving)
        edges = [(state, common if loop else decisions) for state, decisions in arriving.values()]
        differing = {key for other, _ in others for key, _ in first.items() ^ other.items()}
        state = dict(first)
        for key in differing:
            state[key] = values.merge([(each.get(key), decisions) for each, decisions in edges])
        return state, common

    def _execute(self, address: int, state: State, decisions: Decisions) -> Facts:
        block = self.graph.blocks[address]
        facts = self._facts = Facts(decisions, successors=block.successors)
        self._state, self._block = state, address
        for each in block.instructions:
            if each.ops:
                facts.moves[each.address] = [self._operate(op, each) for op in each.ops]
            elif each.flow is Flow.CALL:
                self._call(each, self._target(each), self._program.convention.return_address)
        for target in block.successors:
            if target not in self.graph.blocks:
                answers = {
                    at for at, v in state.items() if isinstance(v, Cpu) and isinstance(at, str)
                }
                self._known.carry(target, answers - {FLAGS})
        last = block.instructions[-1] if block.instructions else None
        if last and last.flow is Flow.BRANCH:
            facts.tested = self._condition(self._read(last.via), last)
        elif last and last.flow is Flow.SWITCH:
            self._switch(last)
        elif last and last.flow is Flow.JUMP and last.target not in self.graph.blocks:
            self._call(last, self._target(last), 0)
            self._leave()
        elif last and last.flow is Flow.STOP:
            self._leave()
        return facts

    def _leave(self) -> None:
        self._facts.results = tuple(map(self._state.get, self._program.convention.results))

    def _switch(self, instruction: Instruction) -> None:
        target, facts = self._target(instruction), self._facts
        if isinstance(target, Case):
            facts.successors, facts.tested = self.graph.tables[target.table], target.index
            return
        # A function that leaves has taken down its stack frame.
        if self._state.get(SP) == Stack(0):
            self._call(instruction, target, 0)
            self._leave()
        if not isinstance(target, int | str):
            cases = self.graph.blocks[ANY_CASE].successors
            facts.successors = cases if isinstance(target, Cpu) or not cases else [ANY_CASE]
            facts.tested = target

    def _target(self, instruction: Instruction) -> Value:
        if instruction.target is not None:
            return self._program.resolve(instruction.target)
        move = self._operate(Op("copy", "target", instruction.via), instruction)
        self._facts.moves[instruction.address] = [move]
        return self._state.pop("target", None)

    def _call(self, instruction: Instruction, target: Value, pushed: int) -> None:
        state, convention = self._state, self._program.convention
        arguments: State = {
            register: values.plain(state.get(register)) for register in convention.arguments
        }
        if isinstance(top := state.get(SP), Stack):
            for offset in range(0, _STACK_ARGUMENTS, 8):
                if (value := self._slot(top.offset + offset, 4)) is not None:
                    arguments[offset + pushed] = values.plain(value)
        # What was not set for this call, nor passed in, is mostly left over from something else.
        outs = {move.out for moves in self._facts.moves.values() for move in moves}
        shift = top.offset - pushed if isinstance(top, Stack) else 0
        fresh = {
            at
            for at in arguments
            if at in self._given or (at if isinstance(at, str) else at + shift) in outs
        }
        callee = target if isinstance(target, int | str) else None
        self._facts.calls[instruction.address] = callee, arguments
        summary = (
            Summary()
            if callee is None
            else self._known.call(self.graph.region, callee, arguments, fresh)
        )
        # GCC keeps values in any register that it knows a function of the same file to leave alone.
        is_check = isinstance(callee, int) and self._program.keeps_result(callee)
        if not is_check:
            for register in (*convention.arguments, *convention.results, FLAGS):
                state.pop(register, None)
        state.update(zip(convention.results, summary.results, strict=False))
        for (base, offset, size), value in summary.stores.items():
            if isinstance(base, Argument):
                self._store(arguments.get(min(base.locations)), offset, size, value)

    def _condition(self, tested: Value, instruction: Instruction) -> Value:
        """Whether an instruction's condition holds."""
        if isinstance(tested, Setting) and instruction.nonzero is not None:
            return Setting(tested.present == instruction.nonzero)
        if not isinstance(tested, Cpu):
            return values.mixed(values.plain(tested), None)
        return values.truth(tested, instruction.nonzero)

    def _operate(self, op: Op, instruction: Instruction) -> Move:
        kind, _, first, second = op
        a = self._address(first) if kind == "address" else self._read(first)
        chooser: Value = None
        self._facts.asks |= kind == "cpuid" or kind == "query"
        if kind == "copy" or kind == "address":
            result = a
        elif kind == "literal":
            result = self._program.literal(a) if isinstance(a, int) else None
        elif kind == "page":
            result = Address(a) if isinstance(a, int) else None
        elif kind == "condition":
            result = _select(self._condition(self._state.get(FLAGS), instruction), 1, 0)
        elif kind == "chain":
            result = _chain(self._condition(self._state.get(FLAGS), instruction), a, bool(second))
        elif kind == "select":
            chooser = self._condition(self._state.get(FLAGS), instruction)
            result = _select(chooser, a, self._read(second))
        elif kind == "cpuid" and isinstance(second, int):
            result = self._known.cpuid(
                None if a == 7 and self._state.get("rcx") != 0 else a, second
            )
        elif kind == "query":
            result = CPU
        else:
            b = self._read(second)
            result = values.compute(kind, a, b)
            if kind == "compare" and any(map(self._names_kernel, (a, b))):
                result = CPU
        return self._moved(op, result, chooser)

    def _moved(self, op: Op, result: Value, chooser: Value) -> Move:
        """Write an operation's result, and say where it came from."""
        kind, out, first, second = op
        sources: list[Location] = []
        slot = None
        for operand in (first, second):
            if isinstance(operand, str):
                sources.append(operand)
            elif isinstance(operand, Memory):
                base, offset, index = self._place(operand)
                if isinstance(base, Stack) and not operand.scaled and kind != "address":
                    sources += range(start := base.offset + offset, start + max(operand.size, 1), 8)
                elif base == 0 and not operand.scaled:
                    slot = None if kind == "address" else range(offset, offset + operand.size)
                else:
                    sources += filter(None, (operand.base, operand.scaled))
                    chooser = index if isinstance(index, Cpu | Argument) else chooser
            elif kind == "select":
                sources.append("")
        if kind == "add" and isinstance(result, Cpu):
            chooser = result
        made = result if isinstance(result, Address) and kind != "page" else None
        return Move(self._write(out, result), tuple(sources), made, slot, chooser, kind == "select")

    def _names_kernel(self, value: Value) -> bool:
        """Code that finds such a function in a pointer knows that an earlier CPU test chose it."""
        region = self._program.region_at(value) if isinstance(value, Address) else None
        return region is not None and region.address == value and region in self._program.hits

    def _place(self, memory: Memory) -> tuple[Value, int, Value]:
        """A memory operand's base, offset and index. A global variable has the base 0."""
        base = self._state.get(memory.base) if memory.base else 0
        index = self._state.get(memory.scaled) if memory.scaled else None
        if isinstance(index, Address) or (isinstance(base, Cpu) and not memory.scaled):
            base, index = index, base
        if isinstance(base, Address) or (base == 0 and not memory.base):
            return 0, base + memory.offset if isinstance(base, int) else 0, index
        return None if isinstance(base, int) else base, memory.offset, index

    def _address(self, operand: Operand) -> Value:
        if not isinstance(operand, Memory):
            return None
        base, offset, index = self._place(operand)
        if isinstance(index, Cpu):
            return CPU if base == 0 or isinstance(base, Cpu) or not operand.scaled else None
        if operand.scaled:
            return base if isinstance(base, Case) else None
        return Address(offset) if base == 0 else values.compute("add", base, offset)

    def _read(self, operand: Operand) -> Value:
        if isinstance(operand, str):
            return self._state.get(operand)
        if not isinstance(operand, Memory):
            return operand
        base, offset, index = self._place(operand)
        if isinstance(base, Stack):
            return self._slot(base.offset + offset, operand.size)
        if base == 0:
            if operand.scaled and offset in self.graph.tables:
                return Case(offset, index)
            linkage = self._program.linkage
            if isinstance(index, Cpu):
                return None if linkage.pointers.keys() & {offset, offset + 8} else CPU
            if not operand.scaled and (target := linkage.got.get(offset)) is not None:
                return Address(target) if isinstance(target, int) else target
            if not operand.scaled and (target := self._known.pointer(offset)) is not None:
                return Address(target)
        return self._known.load(base, offset, operand.size, bool(operand.scaled))

    def _slot(self, offset: int, size: int) -> Value:
        state = self._state
        if offset in state and size <= 4:
            return state[offset]
        for near in range(offset & ~3, offset + size):
            if near != offset and isinstance(state.get(near), Cpu):
                return CPU
        if offset not in state and offset >= self._program.convention.return_address:
            return self._given.get(offset) or Argument(frozenset([offset]), 0)
        return state.get(offset)

    def _write(self, out: str | Memory, value: Value) -> Location | None:
        if isinstance(out, str):
            if value is None:
                self._state.pop(out, None)
            else:
                self._state[out] = value
            return out
        base, offset, _ = self._place(out)
        if out.scaled and base != 0 and not isinstance(value, Cpu):
            return None
        self._store(Address(0) if base == 0 else base, offset, out.size, value)
        return base.offset + offset if isinstance(base, Stack) and not out.scaled else None

    def _store(self, base: Value, offset: int, size: int, value: Value) -> None:
        if isinstance(base, Stack):
            start = base.offset + offset
            for later in range(start + 4, start + size, 4):
                self._state[later] = CPU if isinstance(value, Cpu) else None
            self._state[start] = value
            return
        # Zero may also be a null pointer, or the first value of a kernel's output.
        if self._facts.decisions and values.is_flag(value):
            signs = value != 0, size <= 4
            is_arm = any(side == self._block for _, side in self._facts.decisions)
            is_flag = any(signs) if isinstance(base, Address) else all(signs) and is_arm
            value = CPU if is_flag else None
        if not isinstance(value, Cpu):
            return
        if isinstance(base, Address):
            base, offset = 0, base + offset
        elif isinstance(base, Argument) and base.offset is not None:
            offset += base.offset
            base = Argument(base.locations, 0)
        else:
            base = None
        stores, place = self._facts.stores, (base, offset, size)
        stores[place] = value if stores.get(place, value) == value else CPU


def _select(chooser: Value, a: Value, b: Value) -> Value:
    if isinstance(a, Address) or isinstance(b, Address) or {a, b} == {0, None}:
        return a if a == b else None
    if {a, b} == {0, 1}:
        return values.truth(chooser, a == 1) if isinstance(chooser, Cpu) else Truth(chooser)
    if isinstance(chooser, Cpu) and (values.is_flag(a) or values.is_flag(b)):
        return CPU
    merged = values.merge([(a, frozenset()), (b, frozenset())])
    return values.mixed(merged, chooser) if values.is_flag(merged) else merged


def _chain(first: Value, second: Value, nonzero: bool) -> Value:
    """Two conditions are a guard only if a CPU that lacks the feature settles them both."""
    if isinstance(first, Cpu) and isinstance(second, Cpu):
        return CPU
    if isinstance(first, Cpu):
        return None if first.inverted else Cpu(inverted=nonzero)
    if isinstance(second, Cpu):
        return Cpu(inverted=nonzero) if values.truth(second, True).inverted == nonzero else None
    return values.mixed(first, second)
