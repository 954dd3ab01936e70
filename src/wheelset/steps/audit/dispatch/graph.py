"""What refers to each function and each table of pointers, as far as the index shows.

Function number `n` has the nodes `2n`, its start, and `2n + 1`, any other way in. The objects in
data have the even numbers after those.
"""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from wheelset.formats.decoders.operations import Numbers, Use
from wheelset.steps.audit.dispatch.program import Program, numbers, position_in
from wheelset.steps.audit.trace import Region

UNREACHED = 1 << 20


class Kind(IntEnum):
    JUMP = 0
    """A call or jump that was found without decoding, and may be misread bytes."""
    POINTER = 1
    """Code that names a function or a table, or a pointer in a table."""


class Edge(NamedTuple):
    source: int
    node: int
    kind: int
    site: int
    target: int
    """The address that the instruction or pointer at `site` names."""


class Graph:
    def __init__(self, program: Program, roots: Iterable[int]) -> None:
        """`roots` has the addresses at which the file is entered."""
        self._program, self._first_object = program, 2 * len(program.regions)
        size = self._first_object + 2 * len(program.anchors)
        self._edges = np.concatenate([*self._references(size), self._tables()], axis=1)
        sources, nodes = self._edges[:2]
        self._depths = _depths(sources >> 1, nodes >> 1, self.nodes_at(numbers(roots)) >> 1, size)
        self._order = np.argsort(nodes * 2 * UNREACHED + self._depths[sources >> 1])
        self._first_edge = np.append(0, np.cumsum(np.bincount(nodes, minlength=size)))

    def nodes_at(self, addresses: Numbers) -> Numbers:
        """-1 for an address outside the file."""
        program = self._program
        function = program.region_numbers(addresses)
        inner = np.append(program.starts, 0)[function] != addresses
        data = self._first_object + 2 * np.searchsorted(program.anchors, addresses, "right") - 2
        data[(addresses < program.image.start) | (addresses >= program.image.stop)] = -1
        return np.where(function >= 0, 2 * function + inner, data)

    def node_at(self, address: int) -> int:
        if (function := self._program.region_number(address)) >= 0:
            return 2 * function + (self._program.regions[function].address != address)
        anchor = int(self._program.anchors.searchsorted(address, "right")) - 1
        return self._first_object + 2 * anchor if address in self._program.image else -1

    def _pointed_at(self, addresses: Numbers) -> Numbers:
        """An address inside a function is a label or a constant, and no way into it."""
        nodes = self.nodes_at(addresses)
        return np.where(nodes & 1, -1, nodes)

    def region_of(self, node: int) -> Region | None:
        return self._program.regions[node >> 1] if node < self._first_object else None

    def object_of(self, node: int) -> int:
        return int(self._program.anchors[node - self._first_object >> 1])

    def depth(self, node: int) -> int:
        """How many edges lead from a root to the node, whatever CPU tests stand on them."""
        return int(self._depths[node >> 1])

    def edges_into(self, node: int) -> Iterator[Edge]:
        """Those from nearest to a root come first."""
        columns = self._order[self._first_edge[node] : self._first_edge[node + 1]]
        return (Edge(*self._edges[:, column].tolist()) for column in columns)

    def unnamed_functions(self) -> Numbers:
        """The addresses of the functions to whose start no code and no pointer refers."""
        counts: Numbers = np.diff(self._first_edge)[: self._first_object : 2]
        return self._program.starts[np.flatnonzero(counts == 0)]

    def _references(self, size: int) -> Iterator[Numbers]:
        program = self._program
        sites, targets, uses = program.sources, program.targets, program.uses
        callers, nodes = 2 * program.region_numbers(sites), self.nodes_at(targets)

        def edges(kind: Kind, chosen: np.ndarray) -> Numbers:
            return _columns(callers[chosen], nodes[chosen], kind, sites[chosen], targets[chosen])

        is_code, is_start = nodes < self._first_object, nodes & 1 == 0
        # Compilers make no short jump into another function's middle.
        is_assembly = ~np.isin(program.starts, numbers(program.listed_ends))
        is_assembly = np.append(is_assembly & (program.code.format != "macho"), False)
        may_jump = is_start | is_assembly[np.where(is_code, nodes >> 1, -1)]
        jumps = (uses <= Use.JUMP) | (uses == Use.SHORT_JUMP) & may_jump
        yield edges(Kind.JUMP, jumps & is_code & (nodes & ~1 != callers))

        has_pointers = np.zeros(size + 1, bool)
        has_pointers[self.nodes_at(program.slots)] = True
        taken = (uses == Use.ADDRESS) & np.where(is_code, is_start, has_pointers[nodes])
        yield edges(Kind.POINTER, taken | (uses == Use.DOUBTFUL) & is_code & is_start)

        for kinds, distance in (((Use.LOAD, Use.WIDE_LOAD), 0), ((Use.WIDE_LOAD,), 8)):
            loads = np.flatnonzero(np.isin(uses, kinds))
            index, is_slot = position_in(program.slots, targets[loads] + distance)
            loads, held = loads[is_slot], program.pointees[index[is_slot]]
            yield _columns(callers[loads], self._pointed_at(held), Kind.POINTER, sites[loads], held)

    def _tables(self) -> Numbers:
        slots, held = self._program.slots, self._program.pointees
        sources = np.where(slots == held, -1, self.nodes_at(slots) & ~1)  # as `__dso_handle` is
        return _columns(sources, self._pointed_at(held), Kind.POINTER, slots, held)


def _columns(
    sources: Numbers, nodes: Numbers, kind: Kind, sites: Numbers, targets: Numbers
) -> Numbers:
    """A column for each edge that has both its ends in the file."""
    keep = np.flatnonzero((sources >= 0) & (nodes >= 0))
    kinds = np.full(len(keep), kind)
    return np.stack([sources[keep], nodes[keep], kinds, sites[keep], targets[keep]])


def _depths(sources: Numbers, targets: Numbers, roots: Numbers, size: int) -> Numbers:
    """A breadth-first search."""
    depths, reached, depth = np.full(size, UNREACHED), roots, 0
    while len(reached):
        depths[reached] = depth
        is_new = depths[targets] > depth
        sources, targets = sources[is_new], targets[is_new]
        reached, depth = targets[depths[sources] == depth], depth + 1
    return depths
