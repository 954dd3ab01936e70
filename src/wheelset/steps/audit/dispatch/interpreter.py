"""Running one function on what is known of its values, to find what is proven at each call."""

import heapq
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal, Protocol

from wheelset.formats.decoders.isa import QUERY, Flow
from wheelset.formats.decoders.operations import FLAGS, SP, Instruction, Memory, Op, Operand
from wheelset.steps.audit.dispatch import state as states
from wheelset.steps.audit.dispatch import system, values
from wheelset.steps.audit.dispatch.blocks import ANY_CASE, Blocks
from wheelset.steps.audit.dispatch.features import ASKED, IMPOSSIBLE, Features, Proof
from wheelset.steps.audit.dispatch.program import Callee, Program
from wheelset.steps.audit.dispatch.state import GLOBALS, NOWHERE, Cell, State
from wheelset.steps.audit.dispatch.values import (
    FOREIGN,
    VAGUE,
    Address,
    Cases,
    Comparison,
    Stack,
    Value,
    is_answer,
)
from wheelset.steps.audit.trace import Region

_ROUNDS_BEFORE_GIVING_UP = 5
"""How often a loop may change an answer of the CPU before the value counts as unknown."""
_MAX_UNROLLED = 200
_STRUCT_BYTES = 128
_UNKNOWN_FRAME = Stack(-1 << 32)

How = Literal["call", "address", "import", "instruction"]
"""A call or jump, a pointer that is kept or passed on, one that is passed to another library, or
an instruction beyond the baseline."""
Shape = tuple[int, int]
"""The address and size of a variable."""


@dataclass(eq=False)
class Run:
    """What one function does, for the arguments that it was given."""

    region: Region
    edges: "dict[tuple[int | str | Run, How], dict[int, Proof]]" = field(default_factory=dict)
    """For each address, callee or instruction set: the blocks that lead to it, and their proofs."""
    flow: dict[int, dict[int, Proof]] = field(default_factory=lambda: defaultdict(dict))
    """For each block, what is proven on the way to each successor. Entries follow block -1."""
    opaque: set[int] = field(default_factory=set)
    """The blocks that branch on a value whose meaning is not known."""
    exits: set[int] = field(default_factory=set)
    exit: State | None = None
    stores: dict[Shape, Value] = field(default_factory=dict)
    """What it leaves in the variables that hold the CPU's answers."""
    new_variables: set[Shape] = field(default_factory=set)
    depends: set[int] = field(default_factory=set)
    """The callees and the words of memory whose discovery would change this run."""
    vague: bool = False
    """Whether it branches on an answer whose meaning is not known."""
    loses_answer: bool = False
    """Whether an answer goes where the audit cannot follow it."""
    stores_through_pointer: bool = False
    """Whether an answer is stored through an unknown pointer, which may be an argument."""


class Knowledge(Protocol):
    """What is known from the rest of the file."""

    program: Program
    features: Features

    def is_tracked(self, address: int, size: int) -> bool: ...

    def variable(self, address: int, size: int, reader: Region) -> Value: ...

    def spend(self, instructions: int) -> None: ...

    def call(self, callee: int, arguments: State, has_answers: bool) -> tuple[Run, bool] | None:
        """The callee's run if it is worth following, and whether it was given the arguments."""


class Interpreter:
    def __init__(self, known: Knowledge, blocks: Blocks) -> None:
        self._known, self._blocks, self._program = known, blocks, known.program
        self._convention = self._program.convention
        self.run = Run(blocks.region)
        self._waiting: dict[int, State] = {}
        self._queue: list[tuple[int, int]] = []
        self._loops: dict[int, State] = {}
        self._rounds = Counter[int]()
        self._done: set[int] = set()
        self._settled: set[int] = set()
        self._counted = self._asks = False
        self._leftovers: list[tuple[str, int, How, int, Proof]] = []
        self._stored: set[tuple[str, int]] = set()
        self._given: list[Value] = []
        self._top: Value = Stack(0)
        """The stack pointer on entry."""
        self._forgotten: State | None = None
        """The state that has had no store to the stack since its exposed slots were forgotten."""

    def from_start(self, state: State) -> Run:
        self._given, self._top = list(state.registers.values()), state.registers[SP]
        self._search([self.run.region.address], state)
        # What nothing visibly enters is an exception handler, or a case of a switch.
        self._settled = set(self._done)
        unentered = [at for at in self._blocks.orphans if at not in self._done]
        self._search(unentered, State({}, {}), entries=False)
        return self._finish()

    def from_sides(self) -> Run:
        self._search(self._blocks.side_entries, State({}, {}))
        return self._finish()

    def _finish(self) -> Run:
        """A pointer that was left in an argument register counts as an argument, unless it had been
        put there for a guarded store."""
        for register, address, how, block, proof in self._leftovers:
            if (register, address) not in self._stored:
                self._block = block
                self._edge(address, how, proof)
        return self.run

    def _search(self, starts: list[int], state: State, entries: bool = True) -> None:
        self._block = -1 if entries else ANY_CASE - 1
        for start in starts:
            self._go(start, state.copy())
        while self._queue:
            address = self._block = heapq.heappop(self._queue)[1]
            self._state = self._waiting.pop(address)
            self._done.add(address)
            self._execute(address)

    def _go(self, successor: int, state: State) -> None:
        flow, ranks = self.run.flow[self._block], self._blocks.ranks
        flow[successor] = flow.get(successor, IMPOSSIBLE) & state.proof
        if successor in self._settled:
            return
        if ranks[successor] <= ranks.get(self._block, -1):
            if (repeated := self._repeat(successor, state)) is None:
                return
            state = repeated
        if successor in self._waiting:
            state = states.join(self._waiting[successor], state, self._background)
        else:
            heapq.heappush(self._queue, (ranks[successor], successor))
        self._waiting[successor] = state

    def _repeat(self, head: int, state: State) -> State | None:
        """The state for another round of a loop, or None if it would show nothing new."""
        self._rounds[head] += 1
        counted, self._counted = self._counted, False
        if counted and self._asks and self._rounds[head] < _MAX_UNROLLED:
            return state
        if (before := self._loops.get(head)) is None:
            self._rounds[head] = _MAX_UNROLLED
            self._loops[head] = state
            return state.copy()
        after = states.join(before, state, self._background)
        hopeless = self._rounds[head] > _MAX_UNROLLED + _ROUNDS_BEFORE_GIVING_UP

        def widened(old: Value, new: Value) -> Value:
            if old == new or (is_answer(new) and not hopeless):
                return new
            self._escape(new, "address", after.proof)
            self.run.loses_answer |= is_answer(new)
            return None

        changed = {n: widened(before.registers.get(n), v) for n, v in after.registers.items()}
        after.registers = {name: value for name, value in changed.items() if value is not None}
        for key, cell in list(after.cells.items()):
            old = before.load(key, cell.size, self._background)
            after.cells[key] = cell._replace(value=widened(old, cell.value))
            if after.cells[key].value is None and key < NOWHERE:
                del after.cells[key]
        self._loops[head] = after
        return None if after.same(before) else after.copy()

    def _execute(self, address: int) -> None:
        block, state = self._blocks.blocks[address], self._state
        self._known.spend(len(block.instructions) + 3)
        self._written: set[str | int] = set()
        self._table = 0
        """The last array that the block indexed."""
        state.registers.setdefault(SP, _UNKNOWN_FRAME)
        for each in block.instructions:
            for name in each.sets:
                if name != QUERY:
                    self._edge(name, "instruction", state.proof)
            for op in each.ops:
                self._operate(op, each)
            if each.flow is Flow.CALL and not self._call(each, self._convention.return_address):
                return
        last = block.instructions[-1] if block.instructions else None
        if last and last.flow is Flow.BRANCH and len(block.successors) == 2:
            self._branch(last, block.successors)
        elif last and last.flow is Flow.SWITCH:
            self._switch(last)
        elif last and last.flow is Flow.STOP:
            self._return()
        else:
            for successor in block.successors:
                self._follow(successor, state.copy() if address == ANY_CASE else state)

    def _follow(self, target: int, state: State) -> None:
        if target in self._blocks.blocks:
            self._go(target, state)
            return
        # A jump out of the function is a block of its own: a tail call.
        block, self._block, self._state = self._block, target, state
        self.run.flow[block][target] = self.run.flow[block].get(target, IMPOSSIBLE) & state.proof
        region = self._program.region_at(target)
        is_inside = region and region.address != target and self._program.resolve(target) == target
        if state.registers.get(SP) != self._top or is_inside:
            # The cold part of a function goes on with its registers and its stack frame.
            for value in (*state.registers.values(), *(c.value for c in state.cells.values())):
                self._escape(value, "address")
                self.run.loses_answer |= is_answer(value)
        if self._call(Instruction(target, target, Flow.JUMP, target, (), ()), 0):
            self._return()
        self._block = block

    def _branch(self, instruction: Instruction, successors: list[int]) -> None:
        state, flags = self._state, self._state.flags.get(str(instruction.via))
        proofs = self._outcome(instruction, str(instruction.via))
        self._counted |= IMPOSSIBLE in proofs
        for successor, proof, side in zip(successors, proofs, (0, 1), strict=True):
            if proof != IMPOSSIBLE:
                taken = state.copy(proof)
                if flags and len(flags) == 1:
                    taken.narrow(flags[0].a, values.narrowed(flags[0], instruction.condition, side))
                self._follow(successor, taken)

    def _outcome(self, instruction: Instruction, name: str = FLAGS) -> values.Outcome:
        flags = self._state.flags.get(name)
        holds, fails = values.outcome(flags, instruction.condition) if flags else (0, 0)
        is_branch = instruction.flow is Flow.BRANCH
        if not (holds | fails) & ~ASKED:
            self.run.vague |= bool(holds | fails) and is_branch
            if is_branch and not (flags and flags[0].a is FOREIGN):
                self.run.opaque.add(self._block)
        if is_branch:
            return _without_mark(holds), _without_mark(fails)
        return holds, fails

    def _switch(self, instruction: Instruction) -> None:
        target, state = self._read(instruction.via), self._state
        listed = self._blocks.tables.get(self._table, [])
        self._done.update(listed)
        cases = [(t.at, p) for t, p in values.cases_of(target) if isinstance(t, Address)]
        inside = all(at in self._blocks.blocks for at, _ in cases)
        if inside and len(cases) == len(values.cases_of(target)):
            if not any(proof & ~ASKED for _, proof in cases):
                self.run.opaque.add(self._block)
            for at, proof in cases:
                self._go(at, state.copy(_without_mark(proof)))
            return
        self.run.opaque.add(self._block)
        self.run.vague |= is_answer(target)
        for case in listed or [ANY_CASE] * bool(self._blocks.blocks[ANY_CASE].successors):
            self._go(case, state.copy())
        # A function that leaves has taken down its stack frame.
        may_leave = not listed and state.registers.get(SP) in (self._top, _UNKNOWN_FRAME)
        if (cases or may_leave) and self._call(instruction, 0):
            self._return()

    def _return(self) -> None:
        state, results = self._state, self._convention.results
        self._leave_in(results, "address")
        self._flush()
        top = state.registers.get(SP)
        floor = top.offset if isinstance(top, Stack) and top != _UNKNOWN_FRAME else 0
        final = state.copy()
        final.registers = {
            name: state.registers[name] for name in results if name in state.registers
        }
        if type(final.registers.get(results[-1])) is Address and len(results) > 1:
            del final.registers[results[-1]]  # mostly a leftover; it has escaped above
        final.cells = {key: cell for key, cell in state.cells.items() if key >= floor}
        final.flags, before = {}, self.run.exit
        self.run.exit = states.join(before, final, self._background) if before else final
        self.run.exits.add(self._block)

    # What a function leads to.

    def _edge(self, target: "int | str | Run", how: How, proof: Proof) -> None:
        blocks = self.run.edges.setdefault((target, how), {})
        blocks[self._block] = blocks.get(self._block, IMPOSSIBLE) & proof

    def _escape(self, value: Value, how: How, proof: Proof | None = None) -> None:
        """A pointer goes where it is not followed, so whatever it points at counts as reached."""
        if type(value) is Address or type(value) is Cases:
            here = self._state.proof if proof is None else proof
            for address, own in values.addresses(value):
                self._edge(address, how, _without_mark(here | own))

    def _leave_in(self, registers: tuple[str, ...], how: How) -> None:
        state = self._state
        for name in (name for name in registers if name not in state.spent):
            for address, own in values.addresses(state.registers.get(name)):
                proof = _without_mark(state.proof | own)
                self._leftovers.append((name, address, how, self._block, proof))

    def _spend(self, operand: Operand) -> None:
        if isinstance(operand, str):
            self._state.spent |= {operand}

    # Calls.

    def _call(self, instruction: Instruction, pushed: int) -> bool:
        """Returns whether the callee can return."""
        state, callee = self._state, self._program.callee(instruction)
        if callee is None:
            pointer = self._read(instruction.via)
            if isinstance(pointer, Address | str):
                callee = (
                    self._program.resolve(pointer.at) if isinstance(pointer, Address) else pointer
                )
            else:
                self._escape(pointer, "call")
        if isinstance(callee, str) and self._call_system(callee):
            return True
        arguments, has_answers = self._arguments(callee, pushed)
        if isinstance(callee, int):
            self.run.depends.add(callee)
            if followed := self._known.call(callee, arguments, has_answers):
                return self._adopt(*followed, arguments)
            self._edge(callee, "call", state.proof)
        self.run.loses_answer |= has_answers or any(map(is_answer, arguments.registers.values()))
        self._call_unseen("import" if isinstance(callee, str) else "address", callee != "memset")
        self._forget_registers(callee)
        if isinstance(callee, str) and system.is_foreign(callee):
            state.registers[self._convention.results[0]] = FOREIGN
        return True

    def _call_system(self, name: str) -> bool:
        """Model a function of the operating system that answers questions about the CPU."""
        given = [self._state.registers.get(each) for each in self._convention.arguments[:2]]
        if not (found := system.call(self._program, self._known.features, name, given[0])):
            return False
        self._asks = True
        self._forget_registers(name)
        self._state.registers[self._convention.results[0]] = found.result
        if found.output is not None:
            self._store(given[1], 4, found.output)
        return True

    def _arguments(self, callee: Callee | None, pushed: int) -> tuple[State, bool]:
        """The callee's first state, and whether an answer of the CPU is in it."""
        state, passed = self._state, State({SP: Stack(0)}, {})
        for name in self._convention.arguments:
            if (value := state.registers.get(name)) is None:
                continue
            # A register may also hold a leftover, which would send the search into every callee.
            is_set = name in self._written or any(value is each for each in self._given)
            matters = isinstance(callee, int) and (self._asks or is_answer(value))
            if is_set or (matters and name in self._program.inputs(callee)):
                passed.registers[name] = value
        given = [value for name, value in passed.registers.items() if name != SP]
        pointers = [value.offset for value in given if isinstance(value, Stack)]
        top = state.registers.get(SP)
        top = top if isinstance(top, Stack) else _UNKNOWN_FRAME
        on_stack = [key for key in range(top.offset, top.offset + 64, 8) if key in self._written]
        reach = [(at, at + _STRUCT_BYTES) for at in pointers] + [(at, at + 8) for at in on_stack]
        has_answers = (
            any(map(values.is_only_answer, given))
            or any(type(v) is Address and self._known.is_tracked(v.at, 4) for v in given)
            or any(
                low <= key < high and values.is_only_answer(cell.value)
                for low, high in reach
                for key, cell in state.cells.items()
            )
        )
        if pointers or (on_stack and has_answers):
            passed.registers[SP], passed.exposed = Stack(top.offset - pushed), state.exposed
            passed.cells = {k: c for k, c in state.cells.items() if top.offset <= k < NOWHERE}
        for key in on_stack:
            self._escape(state.cells[key].value if key in state.cells else None, "address")
        return passed, has_answers

    def _adopt(self, callee: Run, was_given: bool, arguments: State) -> bool:
        """Go on with what a callee that was followed has left."""
        state, run = self._state, self.run
        self._edge(callee, "call", state.proof)
        self._asks = True
        run.depends |= callee.depends
        run.stores_through_pointer |= was_given and callee.stores_through_pointer
        run.new_variables |= callee.new_variables
        for shape, value in callee.stores.items() if was_given else ():
            self._record(shape, value)
        shared = was_given and arguments.registers[SP] != Stack(0)
        registers = state.registers
        if was_given:  # the callee's run shows what becomes of these
            state.registers = {
                n: v for n, v in registers.items() if n == SP or n not in arguments.registers
            }
        self._call_unseen("address", may_write=not was_given, writes_stack=not shared)
        state.registers = registers
        self._forget_registers(callee.region.address)
        if callee.exit is None:
            return False
        if shared:
            state.cells = {key: cell for key, cell in callee.exit.cells.items() if key < NOWHERE}
            state.exposed = callee.exit.exposed
        state.cells |= {
            k: Cell(c.size, values.fresh(c.value), False)
            for k, c in callee.exit.cells.items()
            if k > NOWHERE
        }
        for name, value in callee.exit.registers.items():
            if callee.vague and isinstance(value, Cases):
                value = values.one_of((each, proof | ASKED) for each, proof in value.items)
            if shared or not isinstance(value, Stack):
                state.registers[name] = values.fresh(value)
        state.proof |= callee.exit.proof
        return True

    def _call_unseen(self, how: How, may_write: bool = True, writes_stack: bool = True) -> None:
        """A callee may use its arguments, and change any memory that it can name."""
        state = self._state
        self._leave_in(self._convention.arguments, how)
        self._flush()
        state.cells = {key: cell for key, cell in state.cells.items() if key < NOWHERE}
        for name in self._convention.arguments:
            pointer = state.registers.get(name)
            if type(pointer) is Address and may_write and name in self._written:
                self._lose_variable(pointer.at)
            elif type(pointer) is Stack:
                for key, cell in list(state.overlapping(pointer.offset, 16)):
                    self._escape(cell.value, how)
                    del state.cells[key]
        if writes_stack:
            self._forget_exposed(how)

    def _forget_registers(self, callee: Callee | None) -> None:
        """A pointer is kept in any register that takes no argument, so that it is never lost."""
        state, convention = self._state, self._convention
        clobbered = self._program.clobbered(callee)

        def is_kept(name: str, value: Value) -> bool:
            if name in convention.saved or clobbered is not None:
                return name in convention.saved or name not in (clobbered or ())
            is_spare = name not in convention.arguments and name not in convention.results
            return is_spare and not isinstance(value, int)

        state.registers = {n: value for n, value in state.registers.items() if is_kept(n, value)}
        state.flags, state.spent = {}, state.spent.intersection(state.registers)
        self._written = set()

    def _forget_exposed(self, how: How = "address") -> None:
        """Answers and saved registers are kept: other code seldom overwrites those."""
        cells, exposed = self._state.cells, self._state.exposed
        for key in [key for key in cells if exposed <= key < NOWHERE]:
            value = cells[key].value
            self._escape(value, how)
            if not is_answer(value) and not isinstance(value, Stack):
                del cells[key]

    # Variables.

    def _background(self, key: int, size: int) -> Value:
        if key < NOWHERE:
            return None
        return values.fresh(self._known.variable(key - GLOBALS, size, self.run.region))

    def _record(self, shape: Shape, value: Value) -> None:
        mark = self._state.proof | (ASKED if self.run.vague else 0)
        stores, cases = self.run.stores, values.cases_of(value)
        marked = [(None if type(each) is Address else each, p | mark) for each, p in cases]
        stores[shape] = values.one_of(
            [*marked, *(values.cases_of(stores[shape]) if shape in stores else ())]
        )

    def _flush(self) -> None:
        """A variable's value counts from when other code can see it."""
        for key, cell in self._state.cells.items():
            if key > NOWHERE and cell.stored:
                self._record((key - GLOBALS, cell.size), cell.value)

    def _lose_variable(self, address: int) -> None:
        self.run.depends.add(address & ~7)
        if self._known.is_tracked(address, 1):
            self._record((address, 4), None)

    # Operations.

    def _operate(self, op: Op, instruction: Instruction) -> None:
        kind, out, first, second, bits = op
        state = self._state
        if kind == "compare" or kind == "result":
            a, b = values.truncate(self._read(first), bits), self._read(second or 0)
            state.flags[str(out)] = (Comparison(a, b, bits, kind == "result"),)
            for operand, value in ((first, a), (second, b)):
                if type(value) is Address and a != 0 != b:
                    self._spend(operand)
        elif kind == "chain":
            holds, fails = self._outcome(instruction)
            inner = state.flags[str(first)][0]._replace(proof=holds)
            state.flags[FLAGS] = inner, Comparison(0, 0, 64, False, int(second or 0), fails)  # type: ignore[arg-type]
        elif out == FLAGS:
            asked = is_answer(self._read(first))
            state.flags[FLAGS] = (Comparison(VAGUE if asked else None, None, 64),)
        else:
            self._write(out, self._evaluate(op, instruction))

    def _evaluate(self, op: Op, instruction: Instruction) -> Value:
        kind, out, first, second, bits = op
        if kind == "address" or kind == "page":
            assert isinstance(first, Memory)
            if kind == "page":
                return Address(first.offset, whole=False)
            return values.truncate(self._address(first), bits)
        a = self._read(first)
        if kind == "copy":
            if self._state.proof > 0 and type(a) is Address and type(out) is Memory:
                self._stored.add((str(first), a.at))
            return a if type(a) is Address and self._program.absolute else values.truncate(a, bits)
        b = self._read(second)
        if kind == "select":
            holds, fails = self._outcome(instruction)
            for operand, value in ((first, a), (second, b)):
                if operand != out and type(value) is Address:
                    self._spend(operand)
            if IMPOSSIBLE in (holds, fails) or (a == b and not isinstance(a, Cases)):
                return values.truncate(b if holds == IMPOSSIBLE else a, bits)
            return values.truncate(values.fresh(values.join(a, holds, b, fails)), bits)
        if kind in ("cpuid", "xcr0", "query"):
            self._asks = True
            subleaf = self._state.registers.get("rcx")
            return system.instruction(self._known.features, kind, a, subleaf, second)
        if kind == "insert":
            old = self._read(out)
            # Compilers do not read the rest of a register of which they set only the low part.
            if second == 0 and (a is None or (not isinstance(old, int) and not is_answer(old))):
                return values.truncate(a, bits)
            return values.insert(old, a, int(second or 0), bits)  # type: ignore[arg-type]
        return self._compute(op, a, b)

    def _compute(self, op: Op, a: Value, b: Value) -> Value:
        if a is None and b is None:
            return None
        if op.kind == "mix":
            result: Value = VAGUE if is_answer(a) or is_answer(b) else None
        else:
            result = values.compute(op.kind, a, b, op.bits)
        if any(each is None for each, _ in values.cases_of(result)) or result == VAGUE:
            self._escape(a, "address")
            self._escape(b, "address")
            self.run.loses_answer |= result == VAGUE and (values.proves(a) or values.proves(b))
        elif is_answer(result):  # a table's address, indexed by an answer
            self._spend(op.a if op.a != op.out else op.b)
        return result

    def _address(self, operand: Memory) -> Value:
        base, offset, _, scaled, scale = operand
        if base and not scaled:
            if type(start := self._state.registers.get(base)) is Stack:
                return Stack(start.offset + offset)
            if start is None and offset not in self._program.absolute:
                return None
        place: Value = Address(offset) if base is None and not scaled else self._constant(offset)
        if base:
            place = self._compute(_ADD, self._state.registers.get(base), place)
        if scaled:
            index = self._compute(_MULTIPLY, self._state.registers.get(scaled), scale)
            place = self._compute(_ADD, place, index)
        return place

    def _constant(self, number: int) -> Value:
        return Address(number) if number in self._program.absolute else number & (1 << 64) - 1

    def _read(self, operand: Operand) -> Value:
        if type(operand) is str:
            return self._state.registers.get(operand)
        if not isinstance(operand, Memory):
            return self._constant(operand) if isinstance(operand, int) else None
        base = self._state.registers.get(operand.base or "")
        if isinstance(base, str):  # a variable of another library, or of Python
            return VAGUE if system.holds_features(base) else None
        if operand.scaled and type(base) is Address:
            self._table = base.at + operand.offset
        place, size = self._address(operand), operand.size
        if type(place) is Cases and size <= 8:
            if is_answer(place):
                self._spend(operand.base)
            loaded = [(self._load(each, size), proof) for each, proof in place.items]
            return values.one_of((v, p | q) for each, p in loaded for v, q in values.cases_of(each))
        if place is None and operand.scaled and type(base) is Address:
            self.run.depends.add(self._table & ~7)
            return VAGUE if self._known.is_tracked(self._table, 16) else None
        if place is None and type(base) is Stack:  # an array in the stack frame
            self._expose(base.offset + operand.offset)
            self._forget_exposed()
            return VAGUE if any(is_answer(c.value) for c in self._state.cells.values()) else None
        return self._load(place, size)

    def _load(self, place: Value, size: int) -> Value:
        state = self._state
        if not isinstance(place, Address | Stack):
            self.run.loses_answer |= is_answer(place) and size == 8
            return VAGUE if is_answer(place) and size < 8 else None
        key = place.offset if isinstance(place, Stack) else place.at + GLOBALS
        if size > 8:
            parts = [
                self._load(values.compute("add", place, at, 64), 8) for at in range(0, size, 8)
            ]
            for part in parts:
                self._escape(part, "address")
            return VAGUE if any(map(is_answer, parts)) else None
        if isinstance(place, Address):
            self.run.depends.add(place.at & ~7)
        value = state.load(key, size or 1, self._background)
        if (
            isinstance(place, Address)
            and type(value) is Cases
            and not any(state.overlapping(key, size))
        ):
            state.cells[key] = Cell(size, value, False)
        return value

    def _expose(self, offset: int) -> None:
        self._state.exposed = min(self._state.exposed, offset)

    def _write(self, out: str | Memory, value: Value) -> None:
        if type(value) is Stack and out not in (SP, self._convention.frame_pointer):
            self._expose(value.offset)
        if not isinstance(out, str):
            self._store(self._address(out), out.size, value)
        elif value is None:
            self._state.registers.pop(out, None)
        else:
            self._state.registers[out] = value
            self._written.add(out)
            if self._state.spent:
                self._state.spent -= {out}

    def _store(self, place: Value, size: int, value: Value) -> None:
        state = self._state
        if isinstance(place, Stack):
            self._written.add(place.offset)
            self._forgotten = None
            for at in range(0, size, 8):
                part = value if size <= 8 or is_answer(value) else None
                state.store(place.offset + at, min(size, 8), part)
            return
        self._escape(value, "address")
        is_constant = isinstance(value, int | Address)
        tells = is_answer(value) or (is_constant and (state.proof > 0 or self.run.vague))
        if not isinstance(place, Address):
            self.run.loses_answer |= tells
            self.run.stores_through_pointer |= (
                tells and not any(values.addresses(value)) and self._asks
            )
            if state.exposed < NOWHERE and self._forgotten is not state:
                self._forget_exposed()
                self._forgotten = state
            return
        # `flags |= FEATURE` stores an unknown value until the variable is tracked.
        tells |= state.proof > 0 and place.at & ~7 in self.run.depends
        self.run.depends.add(place.at & ~7)
        size = min(size, 8)
        if self._known.is_tracked(place.at, size):
            kept = None if any(values.addresses(value)) or isinstance(value, Stack | str) else value
            for key, cell in state.store(place.at + GLOBALS, size, kept):
                if cell.stored:
                    self._record((key - GLOBALS, cell.size), cell.value)
        elif tells and any(values.addresses(value)):
            self.run.loses_answer = True
        elif tells and self._program.is_writable(place.at):
            self.run.new_variables.add((place.at, size))


_ADD, _MULTIPLY = Op("add", ""), Op("mul", "")


def _without_mark(proof: Proof) -> Proof:
    return proof & ~ASKED if proof > 0 else proof
