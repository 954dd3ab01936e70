"""What each function and each table of pointers leads to, and what is unproven on the way.

An edge's mask has the facts that it does not prove. A function that was not interpreted proves
nothing, and leads to all that it refers to. Bit 0 is in every mask, so it marks what is reached.
"""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from wheelset.formats.decoders.operations import Numbers, Use
from wheelset.steps.audit.dispatch.features import MAX_FACTS, Features, Proof
from wheelset.steps.audit.dispatch.program import Program, numbers, position_in
from wheelset.steps.audit.dispatch.run import How, Run
from wheelset.steps.audit.trace import Region

EVERYTHING = (1 << MAX_FACTS) - 1
_FEW = 200


class Kind(IntEnum):
    JUMP = 0
    """A call or jump that was found without decoding, and may be misread bytes."""
    FALL = 1
    """Code that may run on into the next function."""
    POINTER = 2
    """Code that names a function or a table."""
    ENTRY = 3
    """A pointer in a table."""
    INSTRUCTION = 4
    INTERPRETED = 5


class Spread(NamedTuple):
    """How far some facts stay unproven."""

    reached: Numbers
    """For each node, the facts that are unproven on some path to it."""
    steps: list[tuple[Numbers, Numbers, Numbers]]
    """For each distance from the start: sorted nodes, an edge to each, and what it brought."""


class Graph:
    """Function number `n` has the nodes `2n`, its start, and `2n + 1`, any other way in. Then come
    the objects in data, each instruction set of each function, and the runs."""

    def __init__(self, program: Program, features: Features, needs: Mapping[str, Proof]) -> None:
        self._program, self._features, self._needs = program, features, needs
        self._first_object = 2 * len(program.regions)
        self.size = self._first_object + len(program.anchors)
        used = [
            (r, name) for r, hit in program.hits.items() for name in hit.counts if name in needs
        ]
        self.uses = {use: node for node, use in enumerate(used, self.size)}
        self.size += len(used)
        self.runs: dict[int, Run] = {}
        self.labels: dict[int, tuple[int | str | Run, How]] = {}
        """For each edge of a run, its key in the run."""
        self._nodes: dict[Run, int] = {}
        self._added: list[tuple[int, ...]] = []
        self._alias = np.arange(self.size)
        self._alias[: self._first_object] |= 1

        parts = [*self._references(), self._tables(), self._falls(), self._instructions()]
        columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
        real = np.flatnonzero((columns[0] >= 0) & (columns[1] >= 0))
        order = real[np.argsort(columns[0][real], kind="stable")]
        self.source, self.node, self.kind, self.site, self.target = (c[order] for c in columns)
        self.mask = np.full(len(order), EVERYTHING)
        is_use = self.kind == Kind.INSTRUCTION
        self.mask[is_use] = self.target[is_use] | 1
        self.unguardable = self.mask.copy()
        """As `mask`, without the facts for which a CPU test may stand on the edge."""

    def nodes_at(self, addresses: Numbers) -> Numbers:
        program = self._program
        function = program.region_numbers(addresses)
        inner = np.append(program.starts, 0)[function] != addresses
        data = self._first_object + np.searchsorted(program.anchors, addresses, "right") - 1
        data[(addresses < program.image.start) | (addresses >= program.image.stop)] = -1
        return np.where(function >= 0, 2 * function + inner, data)

    def node_at(self, address: int) -> int:
        return int(self.nodes_at(numbers([address]))[0])

    def region_of(self, node: int) -> Region | None:
        if node in self.runs:
            return self.runs[node].region
        return self._program.regions[node >> 1] if node < self._first_object else None

    def object_of(self, node: int) -> int:
        return int(self._program.anchors[node - self._first_object])

    def _pointed_at(self, addresses: Numbers) -> Numbers:
        """An address inside a function is a label or a constant, and no way into it."""
        nodes = self.nodes_at(addresses)
        return np.where((nodes < self._first_object) & (nodes & 1 == 1), -1, nodes)

    def _references(self) -> Iterator[tuple[Numbers, ...]]:
        program = self._program
        sites, targets, uses = program.sources, program.targets, program.uses
        callers, nodes = 2 * program.region_numbers(sites) + 1, self.nodes_at(targets)
        is_code = nodes < self._first_object
        unlisted = np.array(
            [start not in program.listed_ends for start in program.starts.tolist()] + [False]
        )
        is_assembly = unlisted[np.where(is_code, nodes >> 1, -1)] & (program.code.format != "macho")
        jumps = (uses <= Use.JUMP) | (uses == Use.SHORT_JUMP) & ((nodes & 1 == 0) | is_assembly)
        jumps &= is_code & (nodes | 1 != callers)
        yield _edges(Kind.JUMP, callers[jumps], nodes[jumps], sites[jumps], targets[jumps])
        has_pointers = np.zeros(self.size + 1, bool)
        has_pointers[self.nodes_at(program.slots)] = True
        taken = (uses == Use.ADDRESS) & np.where(is_code, nodes & 1 == 0, has_pointers[nodes])
        taken |= (uses == Use.DOUBTFUL) & is_code & (nodes & 1 == 0)
        yield _edges(Kind.POINTER, callers[taken], nodes[taken], sites[taken], targets[taken])
        for kinds, distance in (((Use.LOAD, Use.WIDE_LOAD), 0), ((Use.WIDE_LOAD,), 8)):
            loads = np.flatnonzero(np.isin(uses, kinds))
            index, is_slot = position_in(program.slots, targets[loads] + distance)
            loads, held = loads[is_slot], program.pointees[index[is_slot]]
            yield _edges(Kind.POINTER, callers[loads], self._pointed_at(held), sites[loads], held)

    def _tables(self) -> tuple[Numbers, ...]:
        program = self._program
        real = program.slots != program.pointees  # `__dso_handle` points at itself
        slots, held = program.slots[real], program.pointees[real]
        return _edges(Kind.ENTRY, self.nodes_at(slots), self._pointed_at(held), slots, held)

    def _falls(self) -> tuple[Numbers, ...]:
        program = self._program
        adjacent = np.flatnonzero(program.ends[:-1] == program.starts[1:]).tolist()
        regions, is_listed = program.regions, program.code.format != "elf"
        before = numbers(
            number
            for number in adjacent
            if regions[number].address not in program.linkage.ends
            and not (
                is_listed and regions[number + 1].entry and regions[number + 1] not in program.hits
            )
        )
        if len(before) < _FEW:  # in a larger file, only those on a path are checked
            before = numbers(n for n in before.tolist() if program.falls_out(regions[n]))
        ends = program.ends[before]
        return _edges(Kind.FALL, 2 * before + 1, 2 * before + 2, program.starts[before], ends)

    def _instructions(self) -> tuple[Numbers, ...]:
        starts = numbers(region.address for region, _ in self.uses)
        needs = np.array([self._needs[name] for _, name in self.uses], np.int64)
        nodes = numbers(self.uses.values())
        return _edges(Kind.INSTRUCTION, self.nodes_at(starts) | 1, nodes, starts, needs)

    def replace(self, node: int, run: Run) -> None:
        """From now on, an edge to `node` leads to what the interpreter found."""
        self._alias[node] = self._add(run)

    def is_replaced(self, node: int) -> bool:
        return self.resolved(node) in self.runs

    def resolved(self, node: int) -> int:
        return int(self._alias[node]) if node < len(self._alias) else node

    def _add(self, run: Run) -> int:
        if run in self._nodes:
            return self._nodes[run]
        callees = {target: self._add(target) for target, _ in run.edges if isinstance(target, Run)}
        node = self._nodes[run] = self.size
        self.runs[node], self.size = run, self.size + 1
        addresses = sorted({target for target, _ in run.edges if isinstance(target, int)})
        for (target, how), blocks in run.edges.items():
            facts = EVERYTHING
            if isinstance(target, int):
                nodes = [self.node_at(target)] if how == "call" else self._named(target, addresses)
            elif isinstance(target, str):
                nodes, facts = (
                    [self.uses.get((run.region, target), -1)],
                    self._needs.get(target, 0) | 1,
                )
            else:
                nodes = [callees[target]]
            unproven = unguardable = 0
            for proof in blocks.values():
                unproven |= facts & ~max(proof, 0)
                unguardable |= facts & ~self._features.usually(proof) if proof >= 0 else 0
            for to in (each for each in nodes if each >= 0):
                self.labels[len(self.source) + len(self._added)] = target, how
                self._added.append((node, to, Kind.INTERPRETED, 0, 0, unproven, unguardable))
        return node

    def _named(self, address: int, others: list[int]) -> list[int]:
        """On Arm, GCC reaches several tables from one base, so the index takes them for one."""
        program = self._program
        whole = program.object_at(address)
        inner = [each for each in others if each in whole and each != whole.start]
        targets = numbers([address])
        if inner and program.code.arch == "aarch64" and not program.region_at(address):
            end = next((each for each in inner if each > address), whole.stop)
            targets = program.pointees[slice(*program.slots.searchsorted((address, end)))]
        nodes: list[int] = self._pointed_at(targets).tolist()
        return nodes

    def _take_in_runs(self) -> None:
        if self._added:
            names = ("source", "node", "kind", "site", "target", "mask", "unguardable")
            for name, column in zip(names, np.array(self._added, np.int64).T, strict=True):
                setattr(self, name, np.append(getattr(self, name), column))
            self._added = []
        self._alias = np.append(self._alias, np.arange(len(self._alias), self.size))

    def unnamed_functions(self) -> Numbers:
        """The addresses of the functions to whose start no code and no pointer refers."""
        is_named = np.zeros(self.size, bool)
        is_named[self.node[self.kind != Kind.FALL]] = True
        return self._program.starts[~is_named[: self._first_object : 2]]

    def guarded_nodes(self) -> list[int]:
        """What the interpreted functions lead to after a CPU test."""
        self._take_in_runs()
        behind = (self.kind == Kind.INTERPRETED) & (self.mask != EVERYTHING)
        nodes: list[int] = self.node[behind].tolist()
        return nodes

    def spread(self, starts: Mapping[int, Proof], unguardable: bool = False) -> Spread:
        """A breadth-first search from `starts`, for all facts at once."""
        self._take_in_runs()
        masks = self.unguardable if unguardable else self.mask
        first = np.append(0, np.cumsum(np.bincount(self.source, minlength=self.size)))
        reached, steps = np.zeros(self.size, np.int64), []
        nodes, facts = self._alias[numbers(starts)], np.array([*starts.values()], np.int64)
        edges = -1 - numbers(starts)
        while len(new := np.flatnonzero(facts & ~reached[nodes])):
            new = new[np.argsort(nodes[new], kind="stable")]
            nodes, edges, facts = nodes[new], edges[new], facts[new] & ~reached[nodes[new]]
            steps.append((nodes, edges, facts))
            groups = np.flatnonzero(np.append(True, nodes[1:] != nodes[:-1]))
            nodes, facts = nodes[groups], np.bitwise_or.reduceat(facts, groups)
            reached[nodes] |= facts
            counts = first[nodes + 1] - first[nodes]
            edges = np.repeat(first[nodes] - np.cumsum(counts) + counts, counts) + np.arange(
                counts.sum()
            )
            nodes, facts = self._alias[self.node[edges]], np.repeat(facts, counts) & masks[edges]
        return Spread(reached, steps)

    def path(self, spread: Spread, node: int, facts: Proof) -> tuple[int, list[int], Proof]:
        """A shortest path on which one of `facts` is unproven: its start, its edges, that fact."""
        edges: list[int] = []
        distances: range | list[int] = range(len(spread.steps))
        while True:
            for distance in distances:
                nodes, arrivals, brought = spread.steps[distance]
                low, high = nodes.searchsorted((node, node + 1))
                if low < high and len(found := np.flatnonzero(brought[low:high] & facts)):
                    break
            facts &= int(brought[low + found[0]])
            facts &= -facts
            if (edge := int(arrivals[low + found[0]])) < 0:
                return -1 - edge, edges[::-1], facts
            edges.append(edge)
            node, distances = int(self.source[edge]), [distance - 1]


def _edges(
    kind: Kind, sources: Numbers, nodes: Numbers, sites: Numbers, targets: Numbers
) -> tuple[Numbers, ...]:
    return sources, nodes, np.full(len(sources), kind, np.int8), sites, targets
