"""The verdict on each instruction beyond a file's level.

It is guarded if every path from the file's entry points proves its feature. It fails if one path
is found on which nothing could be a CPU test. Anything else is undecided.
"""

import gc
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple, cast

from wheelset.formats.binaries import Code
from wheelset.formats.decoders import explain
from wheelset.formats.decoders.operations import Use
from wheelset.planning.catalogue.cpu import Feature
from wheelset.steps.audit.callers import Callers
from wheelset.steps.audit.dispatch import certainty, system
from wheelset.steps.audit.dispatch.detection import Detection
from wheelset.steps.audit.dispatch.features import Features, Proof
from wheelset.steps.audit.dispatch.graph import UNREACHED, Graph
from wheelset.steps.audit.dispatch.program import Program, numbers
from wheelset.steps.audit.dispatch.routes import InFunction, Query, Routes, Step
from wheelset.steps.audit.rules import matches
from wheelset.steps.audit.scan import Hit
from wheelset.steps.audit.trace import Region

MAX_CODE_BYTES = 128 << 20
# How many instructions may be interpreted: to find the CPU's answers; to show that the file
# passes; and, once it cannot pass, to shorten the list of leaks or to show that one fails.
_DETECTION_BUDGET, _PASS_BUDGET, _LEAK_BUDGET = 60_000, 800_000, 12_000
_SPENT = 500
_MAX_LEAKS = 32
"""After this many of one instruction set, its other uses count as leaks without a search."""
_MODULE_ENTRIES = ("PyInit", "PyModExport")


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
    """From an entry point to the function."""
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
            return _Search(program, question).answer()
    finally:
        gc.enable()


class _Search:
    def __init__(self, program: Program, question: Question) -> None:
        self._program, self._callers = program, question.callers
        known = system.as_compiled(program, question.features)
        features = Features(program.code.arch, known, question.lacking.values(), question.level)
        self._features, self._detection = features, Detection(program, features, _DETECTION_BUDGET)
        self._is_complete = self._detection.search()
        entries = dict(self._entry_points())
        self._graph = Graph(program, entries)
        self._routes = Routes(self._graph, self._detection)
        entries = dict.fromkeys(self._exception_handlers(), "exception handler") | entries
        nodes = self._graph.nodes_at(numbers(entries)).tolist()
        self._entries: dict[int, str] = dict(zip(nodes, entries.values(), strict=True))
        self._facts = {s: _each_fact(features.need(name)) for s, name in question.lacking.items()}
        self._uses = self._ordered_uses(question.exempt)

    def answer(self) -> Answer:
        self._detection.budget = _PASS_BUDGET
        while True:  # a new run can open a way past an old dead end
            runs = len(self._routes.runs)
            leaks, guarded = self._search()
            if leaks or runs == len(self._routes.runs):
                break
        if leaks and not self._callers.loader_may_test:
            leaks |= self._certain_leaks(leaks.keys())
        hits = sorted(self._program.hits.values(), key=lambda hit: hit.region)
        return Answer(hits, leaks, guarded)

    def _ordered_uses(self, exempt: Sequence[str]) -> list[InFunction]:
        """The uses that need a verdict. The instruction sets take turns, and each starts with the
        small functions near an entry point, which are quickest to judge."""
        program, by_set = self._program, defaultdict(list)
        regions = [r for r in program.hits if not exempt or not matches(self._name(r), exempt)]
        for region in sorted(regions, key=lambda region: (self._depth(region), region.size)):
            for name in program.hits[region].counts:
                if name in self._facts and not system.is_glibc_own(program, region, name):
                    by_set[name].append((region, name))
        return [use for turn in zip_longest(*by_set.values()) for use in turn if use]

    def _depth(self, region: Region) -> int:
        return self._graph.depth(self._graph.node_at(region.address))

    def _search(self) -> tuple[dict[InFunction, Leak | None], set[InFunction]]:
        """The uses that leak, and those that are guarded. Nothing leads to the others."""
        queries = {
            fact: Query(self._entries, partial(_leaves_unproven, fact))
            for facts in self._facts.values()
            for fact in facts
        }
        leaks: dict[InFunction, Leak | None] = {}
        guarded, counts = set(), Counter[str]()
        for use in self._uses:
            facts = self._facts[use[1]]
            if counts[use[1]] >= _MAX_LEAKS:
                leaks[use] = None
            elif leak := self._leak(use, queries):
                leaks[use] = leak
                counts[use[1]] += 1
                self._detection.budget = min(self._detection.budget, _LEAK_BUDGET)
            elif any(queries[fact].dead_ends[use] for fact in facts):
                guarded.add(use)
        return leaks, guarded

    def _leak(self, use: InFunction, queries: Mapping[Proof, Query]) -> Leak | None:
        for fact in self._facts[use[1]]:
            if route := self._routes.find(use, queries[fact]):
                return self._described(route, fact)
        return None

    def _described(self, route: list[Step], fact: Proof) -> Leak:
        proven = 0
        for step in route:
            proven |= next((p for p in step.proofs if p >= 0 and not p & fact), 0)
        first, *others = map(self._place, route)
        entry = self._entries[cast(int, route[0].source)]
        start = entry if entry.startswith("export") else f"{entry} {first}"
        tested, missing = self._features.names(proven), self._features.names(fact)
        return Leak((start, *others), tested=tuple(tested), missing="".join(missing))

    def _place(self, step: Step) -> str:
        if region := self._routes.region_of(step):
            return self._name(region)
        return f"table at {self._graph.object_of(cast(int, step.source)):#x}"

    def _name(self, region: Region) -> str:
        return explain.symbol_at(self._program.code, region.address) or f"{region.address:#x}"

    # Entry points.

    def _entry_points(self) -> Iterator[tuple[int, str]]:
        linkage, used = self._program.linkage, self._callers.used_exports
        # Without -fvisibility=hidden, a file exports the kernels that it dispatches to.
        used = used if self._detection.askers or self._callers.callee_may_test else None
        for name, address in sorted(linkage.exports.items(), reverse=True):
            if used is None or name in used or name.startswith(_MODULE_ENTRIES):
                yield address, f"export {name}"
        if not self._program.has_static_glibc:  # whose resolvers are taken to be right
            yield from ((address, "ifunc resolver") for address in linkage.resolvers)
        yield from ((address, "initialiser") for address in linkage.initialisers)

    def _exception_handlers(self) -> list[int]:
        """In a Windows file, only an offset in a table refers to those."""
        program, linkage = self._program, self._program.linkage
        if program.code.format != "pe":
            return []
        skipped = {linkage.unwind_table.start, *(s.address for s in program.code.sections)}
        data = [segment for segment in linkage.segments if segment.address not in skipped]
        found = program.mentioned(self._graph.unnamed_functions(), data)
        funclets = {region.address for region in program.hits if program.is_funclet(region)}
        return [*set(found.tolist()).difference(linkage.exports.values(), funclets)]

    # Telling a failure from an undecided route.

    def _certain_leaks(self, uses: Set[InFunction]) -> dict[InFunction, Leak]:
        """For each instruction set, one use with a route on which nothing could be a CPU test."""
        self._detection.budget = _LEAK_BUDGET
        gives_answers = self._gives_answers()
        lost = self._callers.callee_may_test or gives_answers or self._loses_answers()
        asks = lost or bool(self._detection.askers)
        may_test = self._callers.caller_may_test or gives_answers

        def is_sure_entry(node: int, name: str) -> bool:
            if not name.startswith("export") or name.startswith(_MODULE_ENTRIES, len("export ")):
                return name != "exception handler"
            # Users of a library may test the CPU as it does, before they call an exported kernel.
            may_be_kernel = asks and self._callers.used_exports is None
            return not may_test and not (may_be_kernel and any(self._graph.edges_into(node)))

        def is_sure_step(fact: Proof, step: Step) -> bool:
            if not step.run or not step.lead:
                return not may_test or bool(self._routes.region_of(step))
            if lost and step.lead.how == "address":
                return False
            return certainty.is_reached(step.run, step.lead, fact, self._features, lost)

        entries = {node for node, name in self._entries.items() if is_sure_entry(node, name)}
        queries = {
            fact: Query(entries, partial(is_sure_step, fact), interprets_all=asks)
            for facts in self._facts.values()
            for fact in facts
        }
        found: dict[str, tuple[InFunction, Leak]] = {}
        for use in self._uses:
            if self._detection.budget < _SPENT and asks:
                break
            is_wanted = use in uses and use[1] not in found and not self._is_probe(use[0])
            if is_wanted and (leak := self._leak(use, queries)):
                found[use[1]] = use, leak._replace(certain=True)
        return dict(found.values())

    def _loses_answers(self) -> bool:
        """Whether an answer of the CPU may be somewhere that the audit does not know."""
        found = self._detection
        if not self._is_complete or system.reads_features_from_proc(self._program):
            return True
        unknown = {
            run.region
            for run in self._routes.runs.values()
            if run.loses_answer and not found.is_never_called_so(run)
        }
        unknown |= found.users - found.runs.keys()
        return any(self._depth(each) < UNREACHED for each in unknown)

    def _gives_answers(self) -> bool:
        """Whether a function that returns an answer may be called from where it is not followed."""
        program, linkage = self._program, self._program.linkage
        found, used = self._detection, self._callers.used_exports
        answering = {
            region.address
            for region, run in found.runs.items()
            if region.address in found.answering and not run.returns_only_status
        }
        exported = {at for name, at in linkage.exports.items() if used is None or name in used}
        return any(
            at in exported
            or at in program.pointed_at
            or any(use == Use.ADDRESS for _, _, use in program.references(at, at + 1))
            for at in answering - linkage.resolvers - linkage.initialisers
        )

    def _is_probe(self, region: Region) -> bool:
        """Code may try an instruction, and catch the signal if the CPU lacks it."""
        imports = self._program.linkage.got.values()
        return region.size <= 32 and any("sigsetjmp" in str(name) for name in imports)


def _each_fact(proof: Proof) -> list[Proof]:
    """A feature comes before the OS's support for it."""
    return [1 << bit for bit in reversed(range(proof.bit_length())) if proof >> bit & 1]


def _leaves_unproven(fact: Proof, step: Step) -> bool:
    return any(proof < 0 or not proof & fact for proof in step.proofs)
