"""On which CPUs one function leads to an instruction that they lack.

The input decides an ordinary branch, so either side may run. The CPU decides a *guard*. Where the
tested feature is known, each model takes its own side; otherwise a model is assumed to take a side
that it can run, if there is one. A pointer to a function counts where it is called or stored, so
that a guard may choose between two addresses that are both already in registers.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from itertools import islice
from operator import and_, or_
from typing import NamedTuple, Protocol

from wheelset.formats.decoders.isa import Flow
from wheelset.formats.decoders.operations import FLAGS
from wheelset.steps.audit.dispatch.dataflow import Dataflow, Facts, Move, State
from wheelset.steps.audit.dispatch.program import Callee, Program
from wheelset.steps.audit.dispatch.taint import Taint
from wheelset.steps.audit.dispatch.values import (
    Argument,
    Cpu,
    Location,
    Setting,
    Stack,
    Value,
    boolean,
)

_NEARBY = 200
_MAX_VERSIONS = 8
"""How many sets of pointers in registers are told apart in one block."""


class Cause(NamedTuple):
    """An instruction of the function itself, or other code that it leads to."""

    address: int
    name: str | None
    """The instruction's ISA extension; None for a function or a table."""
    models: int
    """The models that fail on it."""
    size: int = 0
    """For a table of pointers, how many bytes it has."""


class Surroundings(Protocol):
    program: Program
    taint: Taint
    lacking: dict[str, int]

    def of_code(self, address: int) -> list[Cause]: ...

    def of_slots(self, start: int, end: int) -> list[Cause]: ...

    def weakest(self, table: Cause) -> list[Cause]: ...

    def weight(self, cause: Cause) -> int: ...


Held = dict[Location, frozenset[Cause]]
"""The registers and stack slots that hold a pointer which leads to such an instruction."""


@dataclass(eq=False)
class _Node:
    """A block, as it is entered with certain pointers held."""

    causes: list[Cause] = field(default_factory=list)
    successors: list["_Node"] = field(default_factory=list)
    predecessors: list["_Node"] = field(default_factory=list)
    tested: Value = None
    is_guard: bool = False
    asks_cpu: bool = False
    leaves: bool = False
    models: int = 0


def models_of(causes: Iterable[Cause]) -> int:
    return reduce(or_, (cause.models for cause in causes), 0)


class Guards:
    def __init__(self, dataflow: Dataflow, around: Surroundings) -> None:
        self._dataflow, self._around, self._program = dataflow, around, around.program
        self._region = dataflow.graph.region
        hit = self._program.hits.get(self._region)
        self._own = hit.counts.keys() & around.lacking.keys() if hit else set()
        moves = (m for facts in dataflow.facts.values() for ms in facts.moves.values() for m in ms)
        self._made = sorted({move.made for move in moves if move.made is not None})
        self.has_guard = False
        self._stale: set[tuple[Location, int]] = set()
        self.guarded: set[Cause] = set()
        """All that the function leads to, and that a guard keeps some models from."""
        self._versions: dict[int, dict[frozenset[object], _Node]] = {}
        self._waiting: list[tuple[_Node, int, Held]] = []
        self._leftovers: list[tuple[_Node, Location, Cause]] = []
        self._nodes: list[_Node] = []
        self.entries = {address: self._node(address, {}) for address in dataflow.graph.entries}
        if self._region.address in self._program.linkage.ends and dataflow.handlers:
            self._add_handlers()
        while self._waiting:
            self._expand(*self._waiting.pop())
        for node, location, cause in self._leftovers:
            if (location, cause.address) not in self._stale:
                node.causes.append(cause)
        self._solve()
        exposed = {c for address in self.entries for c in self.reached(address, -1)}
        self.guarded = self.guarded - exposed if self.has_guard else set()

    def reached(self, entry: int, models: int, every: bool = False) -> Iterator[Cause]:
        """What these models run into. With `every`, on both sides of a guard that saves none."""
        seen: dict[_Node, int] = {}
        waiting = [(self.entries[entry], models)]
        for node, arriving in waiting:
            if arriving := arriving & node.models & ~seen.get(node, 0):
                seen[node] = seen.get(node, 0) | arriving
                for cause in node.causes:
                    if cause.models & arriving:
                        yield cause._replace(models=cause.models & arriving)
                waiting += self._sides(node, arriving, every)

    def _sides(self, node: _Node, models: int, every: bool) -> list[tuple[_Node, int]]:
        if not node.is_guard:
            return [(successor, models) for successor in node.successors]
        if (taking := _taking(node)) is not None:
            return [(node.successors[0], models & taking), (node.successors[1], models & ~taking)]
        failing = [side for side in node.successors if side.models & models]
        if len(failing) > 1 and not every:
            least = min(side.models for side in failing)
            failing = [side for side in failing if side.models == least]
        if len(failing) > 1 and not every:
            weights = {side: self._weight(side) for side in failing}
            failing = [side for side in failing if weights[side] == min(weights.values())]
        return [(side, models) for side in failing]

    def _weight(self, side: _Node) -> int:
        """The fallback leads to fewer higher instructions than the side that is meant to."""
        causes = {cause for node in islice(_below(side), _NEARBY) for cause in node.causes}
        return sum(map(self._around.weight, causes))

    def _add_handlers(self) -> None:
        """An exception may come from any call, so its handlers count as reached from the entry."""
        if any(facts.calls for facts in self._dataflow.facts.values()):
            start, root = self._region.address, self._fresh()
            for node in (
                self.entries[start],
                *(self._node(a, {}) for a in self._dataflow.handlers),
            ):
                _link(root, node)
            self.entries[start] = root

    def _fresh(self) -> _Node:
        self._nodes.append(node := _Node())
        return node

    def _node(self, address: int, held: Held) -> _Node:
        if address not in self._dataflow.facts:  # a tail call
            node = self._fresh()
            node.leaves = True
            callee = self._program.resolve(address)
            if isinstance(callee, int) and self._program.region_at(callee) != self._region:
                node.causes += self._around.of_code(callee)
            self._pass(node, held, self._program.convention.arguments)
            return node
        versions, key = self._versions.setdefault(address, {}), frozenset(held.items())
        if key not in versions:
            node = self._fresh()
            # The path of a CPU that fails every test holds the fewest pointers, and is kept.
            fewest = all(len(held) < len(other) for other in versions)
            if len(versions) >= _MAX_VERSIONS and not fewest:
                node.causes += {cause for causes in held.values() for cause in causes}
                _link(node, self._node(address, {}))
                return node
            versions[key] = node
            self._waiting.append((node, address, dict(held)))
        return versions[key]

    def _expand(self, node: _Node, address: int, held: Held) -> None:
        facts, convention = self._dataflow.facts[address], self._program.convention
        instructions = self._dataflow.graph.blocks[address].instructions
        pushed: set[int] = set()
        for each in instructions:
            for name in self._own.intersection(each.sets):
                node.causes.append(Cause(each.address, name, self._around.lacking[name]))
            for move in facts.moves.get(each.address, ()):
                if held or move.made is not None or move.slot:
                    self._move(node, move, held, facts)
                    if isinstance(move.out, int):
                        pushed.add(move.out)
            node.causes += held.pop("target", ())
            if each.address in facts.calls:
                self._call(node, *facts.calls[each.address], held, pushed)
                pushed.clear()
            elif each.flow is Flow.STOP:
                self._pass(node, held, convention.results)
        node.asks_cpu |= isinstance(facts.tested, Cpu)
        node.tested, node.leaves = facts.tested, facts.results is not None or not facts.successors
        if isinstance(facts.tested, Cpu) and self._around.taint.initialises(self._dataflow, facts):
            node.tested = None
        for successor in facts.successors:
            _link(node, self._node(successor, held))

    def _call(
        self, node: _Node, callee: Callee | None, arguments: State, held: Held, pushed: set[int]
    ) -> None:
        convention = self._program.convention
        if isinstance(callee, int):
            node.causes += self._around.of_code(callee)
            node.asks_cpu |= self._program.region_at(callee) in self._around.taint.readers
        if held and not (isinstance(callee, int) and self._around.taint.is_predicate(callee)):
            structs = [value.offset for value in arguments.values() if isinstance(value, Stack)]
            members = [at for at in held if isinstance(at, int) and at >= min(structs, default=0)]
            self._pass(node, held, [*convention.arguments, *pushed, *members])
        for location in [at for at in held if isinstance(at, str) and at not in convention.saved]:
            del held[location]

    def _pass(self, node: _Node, held: Held, locations: Iterable[Location]) -> None:
        """A pointer in these places is an argument or a result, unless a guard left it there."""
        for location in locations:
            self._leftovers += [(node, location, cause) for cause in held.get(location, ())]

    def _move(self, node: _Node, move: Move, held: Held, facts: Facts) -> None:
        if move.out == FLAGS:
            self._stale.update((at, c.address) for at in move.sources for c in held.get(at, ()))
            return
        parts = [held.get(source, frozenset()) for source in move.sources]
        causes = frozenset[Cause]().union(*parts)
        chosen = bool(causes) and self._around.taint.depends_on_cpu(self._region, move.chooser)
        if chosen or (causes and facts.decisions):
            copied = [
                (at, part) for at, part in zip(move.sources, parts, strict=True) if at != move.out
            ]
            self._stale.update((at, cause.address) for at, part in copied for cause in part)
        if move.made is not None:
            causes = frozenset(self._pointed_at(move.made))
        elif move.slot:
            causes |= frozenset(self._around.of_slots(move.slot.start, move.slot.stop))
        if chosen:
            self.guarded |= causes
        if chosen:
            self.has_guard = True
            causes = self._choose(move, parts)
        if facts.decisions and isinstance(move.out, int) and (replaced := held.get(move.out)):
            for register in [at for at in held if isinstance(at, str) and held[at] == replaced]:
                del held[register]  # the register only carried it to its stack slot
        if move.out is None:
            node.causes += causes
            for location in [at for at in held if held[at] <= causes]:
                del held[location]  # this path has counted it
        elif causes:
            held[move.out] = causes
        else:
            held.pop(move.out, None)

    def _choose(self, move: Move, parts: list[frozenset[Cause]]) -> frozenset[Cause]:
        """What is left of the pointers that a conditional move, or an index, picks among."""
        if not move.selects:
            return frozenset(e for part in parts for c in part for e in self._around.weakest(c))
        first, second = [*parts, frozenset(), frozenset()][:2]
        taking = move.chooser.nonzero if isinstance(move.chooser, Cpu) else None
        if taking is None:
            sides = sorted(
                (first, second),
                key=lambda side: (models_of(side), sum(map(self._around.weight, side))),
            )
            kept = [c._replace(models=c.models & models_of(sides[1])) for c in sides[0]]
        else:
            kept = [c._replace(models=c.models & taking) for c in first]
            kept += [c._replace(models=c.models & ~taking) for c in second]
        return frozenset(cause for cause in kept if cause.models)

    def _pointed_at(self, address: int) -> list[Cause]:
        if region := self._program.region_at(address):
            return self._around.of_code(address) if address == region.address else []
        # On Arm, a function may reach several objects from one base address.
        index = bisect_right(self._made, address)
        end = min([self._program.object_end(address), *self._made[index : index + 1]])
        return self._around.of_slots(address, end)

    def _solve(self) -> None:
        for node in self._nodes:
            self.guarded.update(node.causes)
        _settle(self._nodes, lambda node: models_of(node.causes) | _any(node))
        possible = {node: node.models for node in self._nodes}
        self._admit_overrides()
        if not self._find_guards() and not any(node.is_guard for node in self._nodes):
            return
        self.has_guard = True
        while True:
            for node in self._nodes:
                node.models = 0
            _settle(self._nodes, _failing)
            if not self._find_guards():
                break
        # To stay in a loop for ever is no way to avoid what comes after it.
        ending = self._ways_out(lambda node: -1)
        while True:
            safe = self._ways_out(lambda node: ~node.models)
            stuck = {n: ending[n] & possible[n] & ~safe[n] & ~n.models for n in self._nodes}
            if not any(stuck.values()):
                return
            for node, models in stuck.items():
                node.models |= models
            _settle(self._nodes, _failing)

    def _find_guards(self) -> bool:
        """Whether there are new ones. Callers are asked about an argument only if it matters."""
        found = False
        for node in self._nodes:
            if len(node.successors) > 1 and not node.is_guard:
                sides = {side.models for side in node.successors}
                if len(sides) > 1 or (any(sides) and not isinstance(node.tested, Argument)):
                    node.is_guard = self._around.taint.depends_on_cpu(self._region, node.tested)
                    found |= node.is_guard
        return found

    def _admit_overrides(self) -> None:
        """A user who sets a variable that replaces the CPU test answers for the choice."""
        for node in self._nodes:
            if isinstance(node.tested, Setting) and len(node.successors) == 2:
                unset, given = node.successors[:: -1 if node.tested.present else 1]
                skips_test = _can_leave_unasked(given) and not _can_leave_unasked(unset)
                if skips_test or any(each.asks_cpu for each in {*_below(unset)} - {*_below(given)}):
                    node.is_guard = True
                    node.tested = boolean(0 if node.tested.present else -1)

    def _ways_out(self, passable: Callable[[_Node], int]) -> dict[_Node, int]:
        """For each node, the models that can leave the function from it."""
        found = dict.fromkeys(self._nodes, 0)
        waiting = [(node, -1) for node in self._nodes if node.leaves]
        while waiting:
            node, models = waiting.pop()
            if fresh := models & passable(node) & ~found[node]:
                found[node] |= fresh
                waiting += [(before, fresh) for before in node.predecessors]
        return found


def _link(node: _Node, successor: _Node) -> None:
    node.successors.append(successor)
    successor.predecessors.append(node)


def _below(node: _Node, past_tests: bool = True) -> Iterator[_Node]:
    """A node and all after it, the nearest first."""
    waiting, seen = [node], {node}
    for each in waiting:
        yield each
        if past_tests or not each.asks_cpu:
            waiting += (fresh := [after for after in each.successors if after not in seen])
            seen.update(fresh)


def _can_leave_unasked(node: _Node) -> bool:
    return any(each.leaves and not each.asks_cpu for each in _below(node, past_tests=False))


def _taking(node: _Node) -> int | None:
    """The models that take a guard's first successor, if that is known."""
    two_way = isinstance(node.tested, Cpu) and len(node.successors) == 2
    return node.tested.nonzero if isinstance(node.tested, Cpu) and two_way else None


def _any(node: _Node) -> int:
    return reduce(or_, (side.models for side in node.successors), 0)


def _failing(node: _Node) -> int:
    if not node.is_guard:
        later = _any(node)
    elif (taking := _taking(node)) is not None:
        later = node.successors[0].models & taking | node.successors[1].models & ~taking
    else:
        later = reduce(and_, (side.models for side in node.successors))
    return models_of(node.causes) | later


def _settle(nodes: list[_Node], rule: Callable[[_Node], int]) -> None:
    """Raise each node's models to the least fixed point of a rule."""
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        if fresh := rule(node) & ~node.models:
            node.models |= fresh
            waiting += node.predecessors
