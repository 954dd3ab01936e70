"""On which CPUs each function, and each pointer in data, leads to an instruction that they lack.

The search starts at those instructions and goes up through whatever refers to them. Only the
functions that may hold a guard are decoded; any other is taken to run all that it refers to.
"""

import heapq
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterator, Set
from functools import reduce
from operator import and_, or_

from wheelset.steps.audit.dispatch.guards import Cause, Guards, models_of
from wheelset.steps.audit.dispatch.program import Program
from wheelset.steps.audit.dispatch.taint import Taint
from wheelset.steps.audit.trace import Region

_PATIENCE = 96 << 10
"""After how many bytes of suspects without a guard the rest are taken to have none either."""
_LARGE, _KERNEL_USES = 2 << 10, 24
_TABLE = 4096
_RECORD_REACH = (-16, -8, 8, 16)


class Exposure:
    def __init__(self, program: Program, taint: Taint, lacking: dict[str, int]) -> None:
        """`lacking` has the models that lack each ISA extension."""
        self.program, self.taint, self.lacking = program, taint, lacking
        self.decoded: dict[Region, Guards] = {}
        self.with_predicate: set[Cause] = set()
        self._models: dict[Region, int] = {}
        self._leads_to: dict[Region, dict[int, int]] = defaultdict(dict)
        self._slots: dict[int, int] = {}
        self._ordered_slots: list[int] = []
        self._plain: set[Region] = set()
        self._detailed: list[tuple[int, int, int, Region]] = []
        self._queued: set[Region] = set()
        self._heights: dict[Region, int] = {}
        """How many calls above an instruction each function was found. Guards are seldom far."""
        self._decodings = Counter[Region]()
        self._suspects: Set[Region] = frozenset()

    def search(self, suspects: Set[Region] = frozenset()) -> None:
        """Decode the readers of the CPU's answers, and the suspects while that finds guards."""
        self._suspects, wasted = suspects, Counter[int]()
        for region in self.program.hits:
            if models := models_of(self.own(region)):
                self._schedule(region, models)
        while self._plain or self._detailed:
            if self._plain:
                self._assume(self._plain.pop())
                continue
            _, models, _, region = heapq.heappop(self._detailed)
            self._queued.remove(region)
            if region in self.taint.readers or region in self.decoded:
                self._decode(region)
            elif wasted[models] + region.size < _PATIENCE and not self.taint.is_exhausted:
                self._decode(region)
                wasted[models] = 0 if self.decoded[region].guarded else wasted[models] + region.size
            else:
                self._assume(region)

    def own(self, region: Region) -> list[Cause]:
        names = self.program.hits[region].counts if region in self.program.hits else ()
        return [Cause(region.address, n, self.lacking[n]) for n in names if n in self.lacking]

    def of_code(self, address: int) -> list[Cause]:
        region = self.program.region_at(address)
        models = self._models.get(region, 0) if region else 0
        if models and region in self.decoded:
            entry = self.decoded[region].entries.get(address)
            models = entry.models if entry else 0
        return [Cause(address, None, models)] if models else []

    def of_slots(self, start: int, end: int) -> list[Cause]:
        found = self._slots_in(start, end)
        models = reduce(or_, map(self._slots.__getitem__, found), 0)
        return [Cause(found[0], None, models, found[-1] + 8 - found[0])] if found else []

    def _slots_in(self, start: int, end: int) -> list[int]:
        slots = self._ordered_slots
        return slots[bisect_left(slots, start) : bisect_left(slots, end)]

    def weakest(self, table: Cause) -> list[Cause]:
        """What is left of a table from which the CPU's answer picks: what every entry needs."""
        program, start = self.program, self.program.object_start(table.address)
        if not table.size or start is None:
            return []
        pointers = program.linkage.pointers
        slots = [
            s
            for s in range(start, min(program.object_end(start), start + _TABLE), 8)
            if s in pointers
        ]
        slots = [slot for slot in slots if program.region_at(pointers[slot])] or slots
        models = reduce(and_, (self._slots.get(slot, 0) for slot in slots), table.models)
        if not (models and slots):
            return []
        slot = min(
            slots,
            key=lambda s: (self._slots[s], sum(map(self.weight, self.of_pointer(pointers[s])))),
        )
        return [Cause(slot, None, models, 8)]

    def weight(self, cause: Cause) -> int:
        region = None if cause.name else self.program.region_at(cause.address)
        hit = self.program.hits.get(region) if region else None
        return 2 * hit.counts.total() if hit else 1 + cause.size

    def below(self, cause: Cause, every: bool = False) -> Iterator[Cause]:
        """What the models of a cause run into next."""
        region = self.program.region_at(cause.address)
        if region in self.decoded:
            if cause.address in self.decoded[region].entries:
                yield from self.decoded[region].reached(cause.address, cause.models, every)
            return
        if region:
            causes = self.own(region)
            causes += [Cause(at, None, models) for at, models in self._leads_to[region].items()]
        else:
            slots = self._slots_in(cause.address, cause.address + max(cause.size, 1))
            pointers = self.program.linkage.pointers
            causes = [each for slot in slots for each in self.of_pointer(pointers[slot])]
        for each in causes:
            if models := each.models & cause.models:
                yield each._replace(models=models)

    def of_pointer(self, target: int) -> list[Cause]:
        if self.program.region_at(target):
            return self.of_code(target)
        return self.of_slots(target, self.program.object_end(target))

    def _is_kernel(self, region: Region) -> bool:
        """Whether a function was evidently compiled for a higher level as a whole."""
        hit = self.program.hits.get(region)
        if hit is None or region in self.program.unlisted:
            return False
        return sum(hit.counts[name] for name in self.lacking) > _KERNEL_USES

    def _schedule(self, region: Region, models: int) -> None:
        reads = region in self.taint.readers
        if not reads and (region not in self._suspects or self._is_kernel(region)):
            self._plain.add(region)
        elif region not in self._queued:
            self._queued.add(region)
            # Dispatchers wait for all that they refer to, so as to be decoded only a few times.
            turn = self._decodings[region] + (reads and region.size > _LARGE)
            heapq.heappush(self._detailed, (turn, -models, self._heights.get(region, 0), region))

    def _assume(self, region: Region) -> None:
        models = models_of(self.own(region))
        for below in self._leads_to[region].values():
            models |= below
        if models & ~self._models.get(region, 0):
            self._models[region] = models
            self._announce(region)

    def _decode(self, region: Region) -> None:
        before = self.decoded[region].entries if region in self.decoded else {}
        guards = self.decoded[region] = Guards(self.taint.dataflow(region), self)
        self._decodings[region] += 1
        changed = False
        for address, entry in guards.entries.items():
            known = before[address].models if before else 0
            entry.models |= known
            changed |= entry.models != known
            self._models[region] = self._models.get(region, 0) | entry.models
        if changed:
            self._announce(region)
            if len(guards.entries) > 1:  # it may call its own subroutines
                self._schedule(region, self._models[region])

    def _announce(self, region: Region) -> None:
        program = self.program
        for source, target, use in program.entrances(region):
            caller = program.region_at(source)
            if not caller or not (models := models_of(self.of_code(target))):
                continue
            # Misread bytes seldom give a function's start, and often some place in its middle.
            real = target == region.address
            if (use == "call" or not real) and models & ~self._models.get(caller, 0):
                real = program.jumps(source, target)
            if real:
                self._heights.setdefault(caller, self._heights.get(region, 0) + 1)
                self._notify(caller, target, models)
        if models := models_of(self.of_code(region.address)):
            self._mark(
                [slot for _, slot in program.holders(region.address, region.address + 1)], models
            )

    def _notify(self, region: Region, target: int, models: int) -> None:
        known = self._leads_to[region].get(target, 0)
        if models & ~known:
            self._leads_to[region][target] = known | models
            self._schedule(region, models)

    def _mark(self, slots: list[int], models: int) -> None:
        """Go from pointers in data to the tables that hold them, and to the code that reads it."""
        program = self.program
        while slots:
            slot = slots.pop()
            if not models & ~self._slots.get(slot, 0):
                continue
            if self._has_predicate(slot):
                target = program.linkage.pointers[slot]
                self.with_predicate.update(self.of_pointer(target))
                continue
            if slot not in self._slots:
                insort(self._ordered_slots, slot)
            self._slots[slot] = self._slots.get(slot, 0) | models
            start = program.object_start(slot) or slot
            for source, target, use in program.references(min(start, slot - 8), slot + 1):
                reads = target >= start if use == "address" else program.loads(source, target, slot)
                if reads and (reader := program.region_at(source)):
                    self._notify(reader, slot, models)
            slots += [holder for _, holder in program.holders(start, slot + 1)]

    def _has_predicate(self, slot: int) -> bool:
        """Whether a table lists an implementation beside the function that tests the CPU for it."""
        pointers = self.program.linkage.pointers
        if self.program.code.format == "pe" and self.program.object_start(slot) not in pointers:
            return False  # Windows' lists of initialisers start with a number
        return any(self.taint.is_predicate(pointers.get(slot + d, -1)) for d in _RECORD_REACH)
