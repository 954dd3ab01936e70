"""The routes from a file's entry points to instructions that no CPU test protects."""

import gc
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from wheelset.formats.binaries import Code
from wheelset.formats.decoders import explain
from wheelset.planning.catalogue.cpu import Feature
from wheelset.steps.audit.dispatch.exposure import Exposure
from wheelset.steps.audit.dispatch.guards import Cause
from wheelset.steps.audit.dispatch.program import Program
from wheelset.steps.audit.dispatch.taint import Taint
from wheelset.steps.audit.scan import Hit
from wheelset.steps.audit.trace import Region

MAX_CODE_BYTES = 128 << 20
_MANY_KERNELS, _MANY_UNUSED = 8, 8
_FEW_SUSPECTS = 64
_MODULE_ENTRIES = ("PyInit", "PyModExport")


@dataclass(frozen=True, kw_only=True)
class Question:
    features: Mapping[str, Feature]
    models: Sequence[frozenset[str]]
    """The features of each CPU to judge the file for, the weakest first."""
    lacking: dict[str, int]
    """The models that lack each ISA extension of interest, as a bit mask."""
    imported: Set[str] = frozenset()
    """The names that the other binaries of the wheel import."""
    private: bool = False
    """Whether those and Python's import are its only users: a vendored library, or a module."""


class Leak(NamedTuple):
    models: int
    route: tuple[str, ...]
    """From an entry point to the function; empty if none was found, but one may exist."""
    address: int | None = None
    """The instruction, where a guard protects others in the same function."""


_NONE = Leak(0, ())


@dataclass(frozen=True)
class Answer:
    hits: list[Hit]
    leaks: dict[tuple[Region, str], Leak] = field(default_factory=dict)
    """By function and ISA extension. Any other use is guarded, or never run."""
    guarded: Set[Region] = frozenset()
    ignored: Set[str] = frozenset()
    """The exports that would be entry points with leaks, if another binary imported them."""


def find(path: Path, code: Code, hits: list[Hit], question: Question) -> Answer:
    size = sum(section.size for section in code.sections)
    if size > MAX_CODE_BYTES:
        return Answer(hits, dict(_undecided(hits, question)))
    # The collector would take a third of the time, to find next to nothing until the end.
    gc.disable()
    try:
        with closing(Program(path, code, hits)) as program:
            return _find(program, question)
    finally:
        gc.enable()


def _find(program: Program, question: Question) -> Answer:
    exports = program.linkage.exports
    public = {exports[name] for name in exports if _is_used(name, question) or not question.private}
    taint = Taint(program, question.features, question.models, public)
    search = _Search(Exposure(program, taint, question.lacking), question)
    search.run()
    if search.leaks and taint.readers:
        # A guard may also test an argument or a field, in any function on the way.
        suspects = program.regions_at(search.descend(search.roots, every=True))
        if not taint.fields and len(suspects) > _FEW_SUSPECTS:
            suspects &= taint.receivers | program.unlisted
        if suspects:
            search = _Search(Exposure(program, taint, question.lacking), question)
            search.run(suspects)
    hits, leaks = sorted(program.hits.values(), key=lambda hit: hit.region), search.leaks
    explained = search.guarded | search.exported
    unexplained = [hit for hit in hits if hit.region not in explained]
    if unexplained and not _keeps_unused_code(program, search.guarded):
        leaks = dict(_undecided(unexplained, question)) | leaks
    return Answer(hits, leaks, search.guarded, search.ignored)


def _is_used(export: str, question: Question) -> bool:
    return export in question.imported or export.startswith(_MODULE_ENTRIES)


def _keeps_unused_code(program: Program, guarded: Set[Region]) -> bool:
    """Linkers keep whole object files. But one function that nothing leads to is suspicious."""
    linkage = program.linkage
    if not linkage.relocatable:
        return False
    entered = {*linkage.exports.values(), *linkage.initialisers, *linkage.resolvers}
    others = (r for r in program.regions if r.entry and r not in program.hits)
    unused = (r for r in others if r.address not in entered and program.is_unused(r))
    kernels = program.hits.keys() & guarded
    return len(kernels) >= _MANY_KERNELS or any(islice(unused, _MANY_UNUSED - 1, None))


def _undecided(hits: list[Hit], question: Question) -> Iterator[tuple[tuple[Region, str], Leak]]:
    for hit in hits:
        for name in hit.counts.keys() & question.lacking.keys():
            yield (hit.region, name), Leak(question.lacking[name], ())


class _Search:
    def __init__(self, exposure: Exposure, question: Question) -> None:
        self._exposure, self._program, self._question = exposure, exposure.program, question
        self.leaks: dict[tuple[Region, str], Leak] = {}
        self.roots: dict[Cause, str] = {}
        self.guarded: set[Region] = set()
        self.exported: set[Region] = set()
        """What only the exports that nothing uses lead to."""
        self.ignored: set[str] = set()
        self.dispatches = False
        self._unused: dict[str, list[Cause]] = defaultdict(list)

    def run(self, suspects: Set[Region] = frozenset()) -> None:
        exposure, program = self._exposure, self._program
        exposure.search(suspects)
        behind = [cause for guards in exposure.decoded.values() for cause in guards.guarded]
        behind += exposure.with_predicate
        self.dispatches = bool(behind)
        functions = [cause for cause in behind if not cause.name]
        addresses = {*self.descend(functions, every=True)}
        self.guarded = program.regions_at(addresses | {cause.address for cause in behind})
        self.roots = dict(self._entry_points(addresses))
        for cause, route in self._walk(self.roots, every=False):
            if cause.name and (region := program.region_at(cause.address)):
                exact = cause.address if region in exposure.decoded else None
                if known := self.leaks.get((region, cause.name)):
                    leak = known._replace(models=known.models | cause.models)
                else:
                    leak = Leak(cause.models, self._describe(route), exact)
                self.leaks[region, cause.name] = leak
        self._weigh_unused()

    def descend(self, roots: Iterable[Cause], every: bool) -> Iterator[int]:
        return (cause.address for cause, _ in self._walk(roots, every) if not cause.name)

    def _walk(self, roots: Iterable[Cause], every: bool) -> Iterator[tuple[Cause, "_Route"]]:
        """Breadth first, so that each route is a shortest one."""
        seen: dict[tuple[int, int], int] = {}
        waiting: list[tuple[Cause, _Route]] = [(cause, _Route(cause, None)) for cause in roots]
        for cause, route in waiting:
            if cause.name:
                yield cause, route
            elif fresh := cause.models & ~seen.get(key := (cause.address, cause.size), 0):
                seen[key] = seen.get(key, 0) | fresh
                yield cause, route
                for below in self._exposure.below(cause._replace(models=fresh), every):
                    waiting.append((below, route if below.name else _Route(below, route)))

    def _entry_points(self, guarded: set[int]) -> Iterator[tuple[Cause, str]]:
        linkage, question, exposure = self._program.linkage, self._question, self._exposure
        for kind, addresses in (
            ("initialiser", linkage.initialisers),
            ("ifunc resolver", linkage.resolvers),
        ):
            for address in sorted(addresses):
                for cause in exposure.of_code(address):
                    yield cause, f"{kind} {self._name(address)}"
        for name, address in sorted(linkage.exports.items()):
            for cause in exposure.of_pointer(address):
                # Without -fvisibility=hidden, a file exports the kernels that it dispatches to.
                is_internal = cause.address in guarded or (question.private and self.dispatches)
                if is_internal and not _is_used(name, question):
                    self._unused[name].append(cause)
                else:
                    yield cause, f"export {name}"

    def _weigh_unused(self) -> None:
        """Find what the unused exports lead to, and which of them would add to the leaks."""
        above: dict[int, list[int]] = defaultdict(list)
        adding: list[int] = []
        starts = [cause for causes in self._unused.values() for cause in causes]
        for cause, _ in self._walk(starts, every=False):
            region = None if cause.name else self._program.region_at(cause.address)
            self.exported.update([region] if region else ())
            if not cause.name:
                for below in self._exposure.below(cause):
                    if not below.name:
                        above[below.address].append(cause.address)
                    elif (
                        not region
                        or below.models & ~self.leaks.get((region, below.name), _NONE).models
                    ):
                        adding.append(cause.address)
        seen = set(adding)
        for address in adding:
            adding += (fresh := set(above[address]) - seen)
            seen |= fresh
        self.ignored = {
            n for n, causes in self._unused.items() if seen & {c.address for c in causes}
        }

    def _describe(self, route: "_Route") -> tuple[str, ...]:
        steps = []
        while route.before:
            steps.append(self._name(route.cause.address))
            route = route.before
        return (self.roots[route.cause], *reversed(steps))

    def _name(self, address: int) -> str:
        if not self._program.region_at(address):
            return f"table at {address:#x}"
        return explain.symbol_at(self._program.code, address) or f"{address:#x}"


class _Route(NamedTuple):
    cause: Cause
    before: "_Route | None"
