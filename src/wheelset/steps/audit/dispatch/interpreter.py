"""Running one function on what is known of its values, to find what is proven at each call."""

import heapq
from collections import Counter

from wheelset.formats.decoders.isa import QUERY, Flow
from wheelset.formats.decoders.operations import SP, Instruction
from wheelset.steps.audit.dispatch import state as states
from wheelset.steps.audit.dispatch import values
from wheelset.steps.audit.dispatch.blocks import ANY_CASE, Blocks
from wheelset.steps.audit.dispatch.calls import UNKNOWN_FRAME, Caller
from wheelset.steps.audit.dispatch.features import ASKED, IMPOSSIBLE, without_mark
from wheelset.steps.audit.dispatch.run import Knowledge, Run
from wheelset.steps.audit.dispatch.state import NOWHERE, State
from wheelset.steps.audit.dispatch.values import Address, Stack, Value, is_answer

_ROUNDS_BEFORE_GIVING_UP = 5
"""How often a loop may change an answer of the CPU before the value counts as unknown."""
_MAX_UNROLLED = 130


class Interpreter(Caller):
    """Blocks are run in reverse postorder, so all the paths into one have met before it runs."""

    def __init__(self, known: Knowledge, blocks: Blocks) -> None:
        super().__init__(known, blocks.region)
        self._blocks = blocks
        self._waiting: dict[int, State] = {}
        self._queue: list[tuple[int, int]] = []
        self._loops: dict[int, State] = {}
        """What holds in every round of each loop so far."""
        self._rounds = Counter[int]()
        self._done: set[int] = set()
        self._settled: set[int] = set()
        """The blocks that the function's start leads to. Exception handlers stop at these."""
        self._top: Value = Stack(0)
        """The stack pointer on entry."""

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
        # MSVC's runtime on Arm asks Windows about 64 features in a loop, so that is unrolled.
        has_asked, self._asked_system = self._asked_system, False
        if has_asked and self._rounds[head] < _MAX_UNROLLED:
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
        self._written, self._table = set(), 0
        state.registers.setdefault(SP, UNKNOWN_FRAME)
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
        for successor, proof, side in zip(successors, proofs, (0, 1), strict=True):
            if proof != IMPOSSIBLE:
                taken = state.copy(proof)
                if flags and len(flags) == 1:
                    taken.narrow(flags[0].a, values.narrowed(flags[0], instruction.condition, side))
                self._follow(successor, taken)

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
                self._go(at, state.copy(without_mark(proof)))
            return
        self.run.opaque.add(self._block)
        self.run.vague |= is_answer(target)
        for case in listed or [ANY_CASE] * bool(self._blocks.blocks[ANY_CASE].successors):
            self._go(case, state.copy())
        # A function that leaves has taken down its stack frame.
        may_leave = not listed and state.registers.get(SP) in (self._top, UNKNOWN_FRAME)
        if (cases or may_leave) and self._call(instruction, 0):
            self._return()

    def _return(self) -> None:
        state, results = self._state, self._convention.results
        self._leave_in(results, "address")
        self._flush()
        top = state.registers.get(SP)
        floor = top.offset if isinstance(top, Stack) and top != UNKNOWN_FRAME else 0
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
