"""What the interpreter finds in one function, and what it needs to know of the others."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from wheelset.steps.audit.dispatch import values
from wheelset.steps.audit.dispatch.features import Features, Proof
from wheelset.steps.audit.dispatch.program import Program
from wheelset.steps.audit.dispatch.state import State
from wheelset.steps.audit.dispatch.values import Value
from wheelset.steps.audit.trace import Region

How = Literal["call", "address", "import", "instruction"]
"""A call or jump, a pointer that is kept or passed on, one that is passed to another library, or
an instruction beyond the baseline."""
Shape = tuple[int, int]
"""The address and size of a variable."""


class Lead(NamedTuple):
    """An address, a callee with known arguments, or an instruction set that a function reaches."""

    target: "int | Run | str"
    how: How


@dataclass(eq=False)
class Run:
    """What one function does, for the arguments that it was given."""

    region: Region
    leads: dict[Lead, dict[int, Proof]] = field(default_factory=dict)
    """For each: the blocks that take it, and what is proven there."""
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

    @property
    def returns_only_status(self) -> bool:
        """Whether its result is zero or an error code, as that of `__cpu_indicator_init` is."""
        results = self.exit.registers if self.exit else {}
        result = results.get("rax", results.get("x0"))
        codes = {value for value, _ in values.cases_of(result)}
        return codes <= {0, 0xFFFFFFFF} and not values.is_only_answer(result) and bool(self.stores)


class Knowledge(Protocol):
    """What is known from the rest of the file."""

    program: Program
    features: Features

    def is_tracked(self, address: int, size: int) -> bool: ...

    def variable(self, address: int, size: int, reader: Region) -> Value: ...

    def spend(self, instructions: int) -> None: ...

    def call(self, callee: int, arguments: State, has_answers: bool) -> tuple[Run, bool] | None:
        """The callee's run if it is worth following, and whether it was given the arguments."""
