"""The verdict on each instruction beyond a file's level.

It is guarded if every path from the file's entry points proves its feature. It fails if one path
is found on which nothing could be a CPU test. Anything else is undecided.
"""

import gc
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wheelset.formats.binaries import Code
from wheelset.formats.decoders import explain
from wheelset.formats.decoders.operations import Use
from wheelset.planning.catalogue.cpu import Feature
from wheelset.steps.audit.callers import Callers
from wheelset.steps.audit.dispatch import certainty, detection, system
from wheelset.steps.audit.dispatch.detection import Detection
from wheelset.steps.audit.dispatch.features import Features, Proof
from wheelset.steps.audit.dispatch.graph import EVERYTHING, Graph, Kind, Spread
from wheelset.steps.audit.dispatch.program import Program, numbers
from wheelset.steps.audit.rules import matches
from wheelset.steps.audit.scan import Hit
from wheelset.steps.audit.trace import Region

MAX_CODE_BYTES = 128 << 20
_BUDGET, _BYTES_PER_EXTRA = 100_000, 1000
"""How many instructions may be interpreted: this many, and one more for so many bytes of code."""
_PATH_BUDGET = 24_000
"""How many more for checking the paths that were found, and again for showing that one fails."""
_MAX_ROUNDS = 8
_PATHS_PER_ROUND = 16
_MODULE_ENTRIES = ("PyInit", "PyModExport")

InFunction = tuple[Region, str]
"""A function, and an instruction set that it uses."""


@dataclass(frozen=True, kw_only=True)
class Question:
    features: Mapping[str, Feature]
    level: Set[str]
    """The features that the file may use."""
    lacking: Mapping[str, str]
    """The feature of each instruction set that is beyond the level."""
    exempt: Sequence[str]
    """Globs of the functions that need no verdict."""
    callers: Callers


class Leak(NamedTuple):
    route: tuple[str, ...]
    """From an entry point to the function; empty if the analysis did not finish."""
    certain: bool = False
    """Whether nothing on the route could be a CPU test for the feature."""
    tested: tuple[str, ...] = ()
    """The features that the route does test."""
    missing: str = ""
    """What it leaves unproven."""


@dataclass(frozen=True)
class Answer:
    hits: list[Hit]
    leaks: dict[InFunction, Leak | None] = field(default_factory=dict)
    """Any other use is guarded, or never run. A route is given for the first few."""
    guarded: Set[InFunction] = frozenset()


def find(path: Path, code: Code, hits: list[Hit], question: Question) -> Answer:
    size = sum(section.size for section in code.sections)
    if size > MAX_CODE_BYTES:
        uses = [
            (hit.region, name) for hit in hits for name in hit.counts if name in question.lacking
        ]
        return Answer(hits, dict.fromkeys(uses))
    gc.disable()  # the collector would take a third of the time, and find next to nothing
    try:
        with closing(Program(path, code, hits)) as program:
            return _Search(program, question, _BUDGET + size // _BYTES_PER_EXTRA).answer()
    finally:
        gc.enable()


class _Search:
    def __init__(self, program: Program, question: Question, budget: int) -> None:
        self._program, self._callers = program, question.callers
        wanted = dict.fromkeys(question.lacking.values())
        known = system.as_compiled(program, question.features)
        self._features = Features(program.code.arch, known, wanted, question.level)
        self._needs = {s: self._features.need(name) for s, name in question.lacking.items()}
        self._graph = graph = Graph(program, self._features, self._needs)
        self._uses = {
            use: node
            for use, node in graph.uses.items()
            if not system.is_glibc_own(program, *use)
            and not (
                question.exempt
                and matches(self._name(graph.node_at(use[0].address)), question.exempt)
            )
        }
        self._detection = found = Detection(program, self._features, budget)
        self._checked: set[int] = set()
        self._complete = found.search()
        found.budget = max(found.budget, _PATH_BUDGET)
        for region, run in found.runs.items():
            graph.replace(graph.node_at(region.address), run)
        for region in program.hits:
            if detection.has_wide_compare(program, region):
                self._interpret(graph.node_at(region.address))
        self._entries = dict(self._entry_points())

    def answer(self) -> Answer:
        starts = dict.fromkeys([*self._hidden_entries(), *self._entries], EVERYTHING)
        self._detection.budget = _PATH_BUDGET
        for number in range(_MAX_ROUNDS):
            spread = self._graph.spread(starts)
            paths = self._paths(spread)
            real = {use for use, (_, edges, _) in paths.items() if self._is_real(edges)}
            # Once each instruction set has a real path, more rounds only shorten the list.
            is_settled = {name for _, name in real} == {name for _, name in paths}
            if len(real) == len(paths) or (is_settled and number):
                break
        leaks: dict[InFunction, Leak | None] = dict.fromkeys(self._leaking(spread))
        leaks |= {use: self._leak(*path) for use, path in paths.items() if use in real}
        if leaks and not self._callers.loader_may_test:
            leaks |= self._certain_leaks(spread)
        reached = {use for use, node in self._graph.uses.items() if spread.reached[node]}
        hits = sorted(self._program.hits.values(), key=lambda hit: hit.region)
        return Answer(hits, leaks, reached - leaks.keys())

    def _leaking(self, spread: Spread) -> list[InFunction]:
        reached = spread.reached[numbers(self._uses.values())].tolist()
        return [
            use
            for use, facts in zip(self._uses, reached, strict=True)
            if facts & self._needs[use[1]]
        ]

    def _paths(
        self, spread: Spread, each: int = _PATHS_PER_ROUND, skip: Set[str] = frozenset()
    ) -> dict[InFunction, tuple[int, list[int], Proof]]:
        """For each instruction set, the paths to the uses that are nearest to an entry point."""
        distance = np.zeros(len(spread.reached), np.int64)
        for number, (nodes, _, _) in enumerate(spread.steps):
            distance[nodes] = number
        by_set: dict[str, list[InFunction]] = {}
        # A small function is cheap to interpret.
        for use in sorted(
            self._leaking(spread), key=lambda u: (distance[self._uses[u]], u[0].size)
        ):
            by_set.setdefault(use[1], []).append(use)
        return {
            use: self._graph.path(spread, self._uses[use], self._needs[name])
            for name, uses in by_set.items()
            if name not in skip
            for use in uses[:each]
        }

    # Entry points.

    def _entry_points(self) -> Iterator[tuple[int, str]]:
        linkage, used = self._program.linkage, self._callers.used_exports
        # Without -fvisibility=hidden, a file exports the kernels that it dispatches to.
        used = used if self._detection.askers or self._callers.callee_may_test else None
        found = [
            (address, f"export {name}")
            for name, address in sorted(linkage.exports.items(), reverse=True)
            if used is None or name in used or name.startswith(_MODULE_ENTRIES)
        ]
        if not self._program.has_static_glibc:  # whose resolvers are taken to be right
            found += [(address, "ifunc resolver") for address in linkage.resolvers]
        found += [(address, "initialiser") for address in linkage.initialisers]
        nodes = self._graph.nodes_at(numbers(address for address, _ in found)).tolist()
        return ((node, name) for node, (_, name) in zip(nodes, found, strict=True) if node >= 0)

    def _hidden_entries(self) -> list[int]:
        """The exception handlers of a Windows file, to which only an offset in a table refers."""
        program, linkage = self._program, self._program.linkage
        if program.code.format != "pe":
            return []
        skipped = {linkage.unwind_table.start, *(s.address for s in program.code.sections)}
        data = [segment for segment in linkage.segments if segment.address not in skipped]
        found = program.mentioned(self._graph.unnamed_functions(), data)
        found = found[~np.isin(found, numbers(linkage.exports.values()))]
        return [node for node in self._graph.nodes_at(found).tolist() if node >= 0]

    # Checking the edges that were found without decoding.

    def _is_real(self, edges: list[int]) -> bool:
        """Whether a path stands as it is. If not, the graph has been put right."""
        graph, program, real = self._graph, self._program, True
        for edge in edges:
            if edge in self._checked:
                real &= bool(graph.mask[edge])
                continue
            self._checked.add(edge)
            kind, site, node = graph.kind[edge], int(graph.site[edge]), int(graph.node[edge])
            region, entered = graph.region_of(int(graph.source[edge])), graph.region_of(node)
            if region and (
                (kind == Kind.JUMP and not program.jumps(site, int(graph.target[edge])))
                or (kind == Kind.FALL and not program.falls_out(region))
            ):
                graph.mask[edge] = graph.unguardable[edge] = 0
                real = False
            elif entered in self._detection.runs and node & 1 and node not in graph.runs:
                real &= not self._interpret(node)
            elif (
                region
                and kind == Kind.POINTER
                and (edge in edges[-2:] or not program.surely_names(site))
            ):
                # The pointer may be misread, or only be compared with the kernel that was chosen.
                real &= not self._interpret(graph.node_at(region.address))
        return real

    def _interpret(self, node: int) -> bool:
        """Returns whether that changed the graph."""
        region, found = self._graph.region_of(node), self._detection
        if not region or self._graph.is_replaced(node):
            return False
        if run := found.try_run(region, from_sides=bool(node & 1)):
            self._graph.replace(node, run)
        return run is not None

    # Telling a failure from an undecided path.

    def _certain_leaks(self, spread: Spread) -> dict[InFunction, Leak]:
        graph, question = self._graph, self._callers
        self._detection.budget = _PATH_BUDGET
        lost = question.callee_may_test or not self._complete or self._loses_answers(spread)
        asks = lost or bool(self._detection.askers)
        may_test = question.caller_may_test or self._gives_answers()
        if may_test:
            graph.unguardable[graph.kind == Kind.ENTRY] = 0
        # Users of a library may test the CPU as it does, before they call an exported kernel.
        kernels = graph.guarded_nodes() if question.used_exports is None else []
        behind = graph.spread(dict.fromkeys(kernels, 1)).reached
        starts = {
            node: EVERYTHING
            for node, name in self._entries.items()
            if not name.startswith("export")
            or name.startswith(_MODULE_ENTRIES, len("export "))
            or not (may_test or behind[graph.resolved(node)])
        }
        found: dict[InFunction, Leak] = {}
        for _ in range(_MAX_ROUNDS):
            paths = self._paths(
                graph.spread(starts, unguardable=True), 8, {name for _, name in found}
            )
            # What a round interprets is judged in the next.
            was_spent = self._detection.budget < _PATH_BUDGET >> 4
            for use, (start, edges, fact) in sorted(paths.items(), key=lambda p: len(p[1][1])):
                if (
                    self._is_real(edges)
                    and (not asks or self._is_unguardable(start, edges, fact, lost))
                    and not self._is_probe(use[0])
                ):
                    found[use] = self._leak(start, edges, fact, certain=True)
            if not paths or was_spent:
                break
        return found

    def _is_unguardable(self, start: int, edges: list[int], fact: Proof, lost: bool) -> bool:
        graph, certain, entry = self._graph, True, start
        for edge in edges:
            source = int(graph.source[edge])
            if source in graph.runs:
                target, how = graph.labels[edge]
                sure = how != "address" or not lost
                sure = sure and certainty.is_reached(
                    graph.runs[source], (target, how), fact, self._features, lost
                )
            elif graph.region_of(source):
                certain, sure = False, graph.is_replaced(entry) or self._interpret(entry)
            else:
                sure = True
            if not sure:
                graph.unguardable[edge], certain = 0, False
            entry = int(graph.node[edge])
        return certain

    def _loses_answers(self, spread: Spread) -> bool:
        runs = self._graph.runs.items()
        if any(
            run.loses_answer and node < len(spread.reached) and spread.reached[node]
            for node, run in runs
        ):
            return True
        return self._gives_answers() or system.parses_cpuinfo(self._program)

    def _gives_answers(self) -> bool:
        """Whether a function that returns an answer may be called from where it is not followed."""
        program, linkage = self._program, self._program.linkage
        found = self._detection
        answering = {
            region.address
            for region, run in found.runs.items()
            if region.address in found.answering and not run.returns_only_status
        }
        answering -= linkage.resolvers | linkage.initialisers
        used = self._callers.used_exports
        exported = {
            at for name, at in program.linkage.exports.items() if used is None or name in used
        }
        return any(
            at in exported
            or program.is_pointed_at(at)
            or any(use == Use.ADDRESS for _, _, use in program.references(at, at + 1))
            for at in answering
        )

    def _is_probe(self, region: Region) -> bool:
        """Code may try an instruction, and catch the signal if the CPU lacks it."""
        catches = any("sigsetjmp" in str(name) for name in self._program.linkage.got.values())
        return region.size <= 32 and catches

    # Words.

    def _leak(self, start: int, edges: list[int], fact: Proof, certain: bool = False) -> Leak:
        graph, proven = self._graph, 0
        names = [self._name(int(graph.source[edge])) for edge in edges]
        for edge in edges:
            if edge in graph.labels:
                blocks = graph.runs[int(graph.source[edge])].edges[graph.labels[edge]]
                proven |= next((p for p in blocks.values() if p >= 0 and not p & fact), 0)
        entry = self._entries.get(start, "exception handler")
        route = (entry if entry.startswith("export") else f"{entry} {names[0]}", *names[1:])
        features = self._features
        return Leak(route, certain, tuple(features.names(proven)), "".join(features.names(fact)))

    def _name(self, node: int) -> str:
        if not (region := self._graph.region_of(node)):
            return f"table at {self._graph.object_of(node):#x}"
        return explain.symbol_at(self._program.code, region.address) or f"{region.address:#x}"
