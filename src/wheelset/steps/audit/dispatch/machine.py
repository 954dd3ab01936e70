"""The effect of each operation on the registers and the memory."""

from wheelset.formats.decoders.isa import Flow
from wheelset.formats.decoders.operations import FLAGS, SP, Instruction, Memory, Op, Operand
from wheelset.steps.audit.dispatch import system, values
from wheelset.steps.audit.dispatch.features import ASKED, IMPOSSIBLE, Proof, without_mark
from wheelset.steps.audit.dispatch.run import How, Knowledge, Lead, Run, Shape
from wheelset.steps.audit.dispatch.state import GLOBALS, NOWHERE, Cell, State
from wheelset.steps.audit.dispatch.values import (
    FOREIGN,
    VAGUE,
    Address,
    Bits,
    Cases,
    Comparison,
    Stack,
    Value,
    is_answer,
)
from wheelset.steps.audit.trace import Region

_ADD, _SHIFT = Op("add", ""), Op("shl", "")


class Machine:
    def __init__(self, known: Knowledge, region: Region) -> None:
        self._known, self._program = known, known.program
        self._convention = self._program.convention
        self.run = Run(region)
        self._state, self._block = State({}, {}), -1
        self._asks = False
        """Whether the function has asked the CPU, by itself or through a callee."""
        self._written: set[str | int] = set()
        """The registers and stack slots that this block has set since its last call."""
        self._table = 0
        """The last array that this block indexed."""
        self._stored: set[tuple[str, int]] = set()
        """Each register and its pointer, if that was stored behind a CPU test."""
        self._forgotten: State | None = None
        """The state that has had no store to the stack since its exposed slots were forgotten."""

    def _operate(self, op: Op, instruction: Instruction) -> None:
        kind, out, first, second, bits = op
        state = self._state
        if kind == "compare" or kind == "result":
            a, b = values.truncate(self._read(first), bits), self._read(second or 0)
            if isinstance(b, Bits | Cases) and bits < 64:  # its low bits may be a constant
                b = values.compute("and", b, (1 << bits) - 1, bits)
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

    def _outcome(self, instruction: Instruction, name: str = FLAGS) -> values.Outcome:
        flags = self._state.flags.get(name)
        holds, fails = values.outcome(flags, instruction.condition) if flags else (0, 0)
        is_branch = instruction.flow is Flow.BRANCH
        if not (holds | fails) & ~ASKED:
            self.run.vague |= bool(holds | fails) and is_branch
            if is_branch and not (flags and flags[0].a is FOREIGN):
                self.run.opaque.add(self._block)
        if is_branch:
            return without_mark(holds), without_mark(fails)
        return holds, fails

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
            index = self._state.registers.get(scaled)
            index = index if scale == 1 else self._compute(_SHIFT, index, scale.bit_length() - 1)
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
        if operand.scaled and operand.scale == 1 and base is None:  # either may be the index
            base = self._state.registers.get(operand.scaled)
        if operand.scaled and type(base) is Address:
            self._table = base.at + operand.offset
        place, size = self._address(operand), operand.size
        if type(place) is Cases and size <= 8:
            if is_answer(place):
                self._spend(operand.base)
                self._spend(operand.scaled)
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

    # Pointers that go out of sight.

    def _edge(self, target: "int | str | Run", how: How, proof: Proof) -> None:
        blocks = self.run.leads.setdefault(Lead(target, how), {})
        blocks[self._block] = blocks.get(self._block, IMPOSSIBLE) & proof

    def _escape(self, value: Value, how: How, proof: Proof | None = None) -> None:
        """A pointer goes where it is not followed, so whatever it points at counts as reached."""
        if type(value) is Address or type(value) is Cases:
            here = self._state.proof if proof is None else proof
            for address, own in values.addresses(value):
                self._edge(address, how, without_mark(here | own))

    def _spend(self, operand: Operand) -> None:
        if isinstance(operand, str):
            self._state.spent |= {operand}

    def _forget_exposed(self, how: How = "address") -> None:
        """Answers and saved registers are kept: other code seldom overwrites those."""
        cells, exposed = self._state.cells, self._state.exposed
        for key in [key for key in cells if exposed <= key < NOWHERE]:
            value = cells[key].value
            self._escape(value, how)
            if not is_answer(value) and not isinstance(value, Stack):
                del cells[key]

    # The variables that hold answers.

    def _background(self, key: int, size: int) -> Value:
        if key < NOWHERE:
            return None
        return values.fresh(self._known.variable(key - GLOBALS, size, self.run.region))

    def _record(self, shape: Shape, value: Value) -> None:
        mark = self._state.proof | (ASKED if self.run.vague else 0)
        stores, cases = self.run.stores, values.cases_of(value)
        # As constants, a flag's values stay apart from a first value such as -1.
        spelt = [(v, p | q) for each, p in cases for v, q in values.spelt_out(each, 8 * shape[1])]
        marked = [(None if type(each) is Address else each, p | mark) for each, p in spelt]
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
