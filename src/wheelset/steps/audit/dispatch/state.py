"""The registers and the memory at one place in a function."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from wheelset.steps.audit.dispatch import values
from wheelset.steps.audit.dispatch.features import OVERRIDDEN, Proof
from wheelset.steps.audit.dispatch.values import Flags, Stack, Value

GLOBALS = 1 << 56
"""Added to a variable's address to give its key. A stack slot's key is its offset."""
NOWHERE = GLOBALS >> 1
"""A key above every stack slot, and below every variable."""


class Cell(NamedTuple):
    size: int
    value: Value
    stored: bool = True
    """False for a variable that was only loaded."""


Background = Callable[[int, int], Value]
"""The value, by key and size, of memory that has no cell."""


class State:
    __slots__ = ("cells", "exposed", "flags", "proof", "registers", "spent")

    def __init__(self, registers: dict[str, Value], cells: dict[int, Cell]) -> None:
        self.registers, self.cells = registers, cells
        self.flags: dict[str, Flags] = {}
        self.proof: Proof = 0
        """What the branches on every path to here have proven."""
        self.spent: frozenset[str] = frozenset()
        """The registers whose pointer has served a CPU test's choice, and is now a leftover."""
        self.exposed = NOWHERE
        """The lowest stack slot whose address was taken. Unseen code may write from there up."""

    def copy(self, proof: Proof = 0) -> "State":
        other = State(dict(self.registers), dict(self.cells))
        other.flags, other.proof, other.exposed = dict(self.flags), self.proof | proof, self.exposed
        other.spent = self.spent
        return other

    def same(self, other: "State") -> bool:
        return all(getattr(self, name) == getattr(other, name) for name in self.__slots__)

    def overlapping(self, key: int, size: int) -> Iterator[tuple[int, Cell]]:
        for start in self.cells.keys() & range(key - 7, key + size):
            if start + (cell := self.cells[start]).size > key:
                yield start, cell

    def load(self, key: int, size: int, background: Background) -> Value:
        if (cell := self.cells.get(key)) and cell.size >= size:
            return values.truncate(cell.value, 8 * size)
        pieces = sorted(self.overlapping(key, size))
        is_covered = pieces and pieces[0][0] <= key and sum(c.size for _, c in pieces) >= size
        value = 0 if is_covered and _adjacent(pieces, key + size) else background(key, size)
        for start, cell in pieces:
            low, high = max(start, key), min(start + cell.size, key + size)
            piece = values.compute("shr", cell.value, 8 * (low - start), 64)
            value = values.insert(value, piece, 8 * (low - key), 8 * (high - low))
        return value

    def store(self, key: int, size: int, value: Value) -> list[tuple[int, Cell]]:
        """Returns the cells that were overwritten in part, and are forgotten."""
        forgotten = []
        for start, cell in list(self.overlapping(key, size)):
            is_inside = start <= key and key + size <= start + cell.size and size < cell.size
            if is_inside and cell.stored and type(cell.value) is not Stack:
                whole = values.insert(cell.value, value, 8 * (key - start), 8 * size)
                if whole is not None or value is None:
                    self.cells[start] = Cell(cell.size, whole)
                    return []
            if start < key or start + cell.size > key + size:
                forgotten.append((start, cell))
            del self.cells[start]
        if value is not None or key > NOWHERE:
            self.cells[key] = Cell(size, value)
        return forgotten

    def narrow(self, old: Value, new: Value) -> None:
        """A branch has ruled out some cases of a value. Its copies are the same object."""
        if new is old:
            return
        self.registers |= {name: new for name, value in self.registers.items() if value is old}
        self.cells |= {k: c._replace(value=new) for k, c in self.cells.items() if c.value is old}


def _adjacent(pieces: list[tuple[int, Cell]], end: int) -> bool:
    ends = [start + cell.size for start, cell in pieces]
    return ends[:-1] == [start for start, _ in pieces[1:]] and ends[-1] >= end


def join(a: State, b: State, background: Background) -> State:
    """The state where two paths meet."""
    result = State({}, {})
    common = result.proof = a.proof & b.proof
    only_a, only_b = (OVERRIDDEN if s.proof < 0 <= common else s.proof & ~common for s in (a, b))
    result.spent = frozenset(
        name
        for name in a.spent | b.spent
        if all(name in s.spent or not any(values.addresses(s.registers.get(name))) for s in (a, b))
    )
    result.exposed = min(a.exposed, b.exposed)
    result.flags = {name: flags for name, flags in a.flags.items() if b.flags.get(name) == flags}
    made: dict[tuple[int, int], tuple[Value, Value, Value]] = {}

    def either(x: Value, y: Value) -> Value:
        if x is y:
            return x
        if type(x) in (int, type(None)) and type(y) in (int, type(None)):
            is_lost = (x is None or y is None) and not (only_a or only_b)
            return None if is_lost else values.join(x, only_a, y, only_b)
        if (id(x), id(y)) not in made:  # so that copies of one value stay one object
            joined = values.join(x, only_a, y, only_b)
            # Two values that are equal may still be unrelated.
            made[id(x), id(y)] = values.fresh(joined), x, y
        return made[id(x), id(y)][0]

    for name in a.registers.keys() | b.registers.keys():
        if (value := either(a.registers.get(name), b.registers.get(name))) is not None:
            result.registers[name] = value
    for key in sorted(a.cells.keys() | b.cells.keys()):
        first, second = a.cells.get(key), b.cells.get(key)
        if first is second:
            result.cells[key] = a.cells[key]
            continue
        if (
            key < NOWHERE
            and not (first and second)
            and type((first or b.cells[key]).value) in (int, Stack)
        ):
            continue
        size = max(cell.size for cell in (first, second) if cell)
        if any(result.overlapping(key, 1)):
            continue
        value = either(a.load(key, size, background), b.load(key, size, background))
        if value is not None or key > NOWHERE:
            result.cells[key] = Cell(size, value, any(c.stored for c in (first, second) if c))
    return result
