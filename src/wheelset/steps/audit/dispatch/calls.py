"""What a call passes to its callee, and what it leaves."""

from collections.abc import Iterator

from wheelset.formats.decoders.operations import SP, Instruction
from wheelset.steps.audit.dispatch import system, values
from wheelset.steps.audit.dispatch.features import ASKED, Proof, without_mark
from wheelset.steps.audit.dispatch.machine import Machine
from wheelset.steps.audit.dispatch.program import Callee
from wheelset.steps.audit.dispatch.run import How, Knowledge, Run
from wheelset.steps.audit.dispatch.state import NOWHERE, Cell, State
from wheelset.steps.audit.dispatch.values import FOREIGN, Address, Cases, Stack, Value, is_answer
from wheelset.steps.audit.trace import Region

UNKNOWN_FRAME = Stack(-1 << 32)
_STRUCT_BYTES = 128


class Caller(Machine):
    def __init__(self, known: Knowledge, region: Region) -> None:
        super().__init__(known, region)
        self._asked_system = False
        """Whether this round of a loop has asked the operating system about the CPU."""
        self._given: list[Value] = []
        """The function's own arguments."""
        self._leftovers: list[tuple[str, int, How, int, Proof]] = []
        """The pointers that were in argument or result registers at a call or a return."""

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
        self._asks = self._asked_system = True
        self._forget_registers(name)
        self._state.registers[self._convention.results[0]] = found.result
        if found.output is not None:
            self._store(given[1], 4, found.output)
        return True

    def _argument_registers(self, callee: Callee | None) -> Iterator[tuple[str, Value]]:
        for name in self._convention.arguments:
            if (value := self._state.registers.get(name)) is None:
                continue
            # A register may also hold a leftover, which would send the search into every callee.
            is_set = name in self._written or any(value is each for each in self._given)
            matters = isinstance(callee, int) and (self._asks or is_answer(value))
            if is_set or (matters and name in self._program.inputs(callee)):
                yield name, value

    def _arguments(self, callee: Callee | None, pushed: int) -> tuple[State, bool]:
        """The callee's first state, and whether an answer of the CPU is in it."""
        state, registers = self._state, dict(self._argument_registers(callee))
        passed, given = State({SP: Stack(0), **registers}, {}), list(registers.values())
        pointers = [value.offset for value in given if isinstance(value, Stack)]
        top = state.registers.get(SP)
        top = top if isinstance(top, Stack) else UNKNOWN_FRAME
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

    def _leave_in(self, registers: tuple[str, ...], how: How) -> None:
        state = self._state
        for name in (name for name in registers if name not in state.spent):
            for address, own in values.addresses(state.registers.get(name)):
                proof = without_mark(state.proof | own)
                self._leftovers.append((name, address, how, self._block, proof))

    def _finish(self) -> Run:
        """A pointer that was left in an argument register counts as an argument, unless it had been
        put there for a guarded store."""
        for register, address, how, block, proof in self._leftovers:
            if (register, address) not in self._stored:
                self._block = block
                self._edge(address, how, proof)
        return self.run
