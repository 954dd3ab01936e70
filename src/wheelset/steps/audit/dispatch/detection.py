"""Finding the variables and functions that hold the CPU's answers, and what each value proves.

The functions that ask the CPU are run first. Where one leaves an answer in a variable or returns
it, the functions that use it are run too, until nothing changes.
"""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache

from wheelset.formats.decoders.isa import QUERY
from wheelset.formats.decoders.operations import SP, Use
from wheelset.steps.audit.dispatch import system, values
from wheelset.steps.audit.dispatch.blocks import Blocks
from wheelset.steps.audit.dispatch.features import IMPOSSIBLE, Features
from wheelset.steps.audit.dispatch.interpreter import Interpreter
from wheelset.steps.audit.dispatch.program import Program
from wheelset.steps.audit.dispatch.run import Run, Shape
from wheelset.steps.audit.dispatch.state import State
from wheelset.steps.audit.dispatch.values import Address, Bits, Cases, Stack, Value, is_answer
from wheelset.steps.audit.trace import Region

_VPCMPEQW = re.compile(rb"(?:\xc5|\xc4.).\x75", re.DOTALL)
_MAX_DEPTH = 5
_ACCESSOR_BYTES = 256
"""A function up to this size may exist only to return an answer."""
_HELPER_BYTES = 1024
"""A function up to this size is run anew for each set of arguments."""
_CALLEE_BYTES = 12 << 10
"""A function up to this size is followed if it is given an answer."""
_REACH_OF_A_BASE = {"x86_64": 256, "aarch64": 4096}
"""How far before a variable code may take an address, to reach the variable by an offset."""


class _OutOfBudget(Exception):
    pass


class Detection:
    def __init__(self, program: Program, features: Features, budget: int) -> None:
        """`budget` is how many instructions may be interpreted."""
        self.program, self.features, self.budget = program, features, budget
        self.runs: dict[Region, Run] = {}
        """The functions that were run with no known arguments."""
        self.answering: set[int] = set()
        """The functions that give their callers an answer."""
        self._variables: dict[Shape, dict[Region, Value]] = {}
        self._shapes: dict[int, set[Shape]] = defaultdict(set)
        self._with_arguments: dict[object, Run] = {}
        self._givers: dict[Region, set[Region]] = defaultdict(set)
        """For each function, the callers that ran it with their arguments."""
        self._active: list[Region] = []
        self._queue: list[tuple[bool, int, Region]] = []
        self._queued: set[Region] = set()
        self._writes: dict[Region, set[Shape]] = {}
        """The tracked variables that each function may write to."""
        self._floor, linkage = 0, program.linkage
        self._entered = {*linkage.exports.values(), *linkage.initialisers, *linkage.resolvers}
        self.users = {region for region in program.hits if _has_wide_compare(program, region)}
        """The functions that ask the CPU, or read an answer."""
        stores = program.uses == Use.STORE
        named = zip(program.sources[stores].tolist(), program.targets[stores].tolist(), strict=True)
        self._storing = program.regions_at(
            at for at, target in named if program.is_writable(target)
        )
        self._blocks, self._contents = lru_cache(256)(self._decode), cache(self._find_contents)
        self.askers = {region for region, hit in program.hits.items() if QUERY in hit.counts}
        if not program.has_static_glibc:
            self.askers |= program.regions_at(program.linkage.resolvers)
        for slot, name in program.linkage.got.items():
            if name in system.QUERIES or (isinstance(name, str) and name == "__cpu_model"):
                self.askers |= program.regions_at(
                    s for s, _, _ in program.references(slot, slot + 1)
                )

    def search(self) -> bool:
        """Returns whether the budget was enough for all the functions that use an answer."""
        for region in self.askers:
            self._enqueue(region, writes=())
        is_complete = True
        while self._queue:
            region = heapq.heappop(self._queue)[2]
            if region not in self._queued:
                continue
            self._queued.remove(region)
            if run := self.try_run(region):
                self._learn(run)
            else:
                is_complete = False
                self._give_up(region)
        return is_complete

    def try_run(self, region: Region, from_sides: bool = False) -> Run | None:
        """No function may take more than half of the budget that is left."""
        self._floor = self.budget // 2
        with suppress(_OutOfBudget):
            if not from_sides:
                return self._run(region)
            has_sides = self.program.side_entries(region)
            return self._interpret(region, None) if has_sides else Run(region)
        return None

    def _give_up(self, region: Region) -> None:
        """A function that was not run may store anything in the variables that it names."""
        shapes = [
            s for s in self._writes.get(region, ()) if self._variables[s].get(region, 0) is not None
        ]
        for shape in shapes:
            self._variables[shape][region] = None
        self._invalidate(_words(shapes))

    def _run(self, region: Region) -> Run:
        if region not in self.runs:
            state = State({SP: Stack(0)}, {})
            if (
                region.address in self.program.linkage.resolvers
                and self.program.code.arch == "aarch64"
            ):
                state.registers["x0"] = system.hwcap(self.features)
            self.runs[region] = self._interpret(region, state)
        return self.runs[region]

    # What the interpreter asks.

    def spend(self, instructions: int) -> None:
        self.budget -= instructions
        if self.budget < self._floor:
            raise _OutOfBudget

    def is_tracked(self, address: int, size: int) -> bool:
        return any(self._overlapping(address, size))

    def variable(self, address: int, size: int, reader: Region) -> Value:
        program = self.program
        if address in program.linkage.got:
            target = program.linkage.got[address]
            return Address(target) if isinstance(target, int) else target
        writable = program.is_writable(address)
        if address in program.linkage.pointers:
            first = Address(program.linkage.pointers[address])
            return Cases(((first, 0), (None, 0))) if writable else first
        is_known = not writable or self.is_tracked(address, size)
        if address in program.image and (is_known or self._is_msvc_switch(address, reader)):
            return self._contents(address, size)
        return None

    def _find_contents(self, address: int, size: int) -> Value:
        """A variable's first value, or any that is stored in it."""
        shapes = list(self._overlapping(address, size))
        cases = [*values.cases_of(int.from_bytes(self.program.read(address, size), "little"))]
        for start, length in shapes:
            for value in self._variables[start, length].values():
                cases += values.cases_of(_part(value, start - address, length, size))
        if any(start > address or start + length < address + size for start, length in shapes):
            return values.bits_of(Cases(tuple(cases)))  # each part varies by itself
        value = values.one_of(cases)
        return values.truncate(values.VAGUE, 8 * size) if value is None else value

    def call(self, callee: int, arguments: State, has_answers: bool) -> tuple[Run, bool] | None:
        region = self.program.region_at(callee)
        if not region or region.address != callee or region in self._active:
            return None
        is_helper = callee in self.answering or (region in self.runs and self.runs[region].stores)
        wanted = is_helper or (has_answers and region.size < _CALLEE_BYTES)
        if not wanted or len(self._active) > _MAX_DEPTH:
            return None
        has_constants = len(arguments.registers) > 1
        uses_them = (
            region.size <= _HELPER_BYTES or has_answers or self._run(region).stores_through_pointer
        )
        if not has_answers and not (has_constants and uses_them):
            return self._run(region), False
        self._givers[region].add(self._active[-1])
        key = region, tuple(arguments.registers.items()), frozenset(arguments.cells.items())
        if key not in self._with_arguments:
            self._with_arguments[key] = self._interpret(region, arguments.copy())
        return self._with_arguments[key], True

    def _decode(self, region: Region) -> Blocks:
        self.spend(region.size // 8)
        return Blocks(self.program, region)

    def _interpret(self, region: Region, state: State | None) -> Run:
        if region.size // 2 > self.budget - self._floor:
            raise _OutOfBudget
        self._active.append(region)
        try:
            interpreter = Interpreter(self, self._blocks(region))
            return interpreter.from_start(state) if state else interpreter.from_sides()
        finally:
            self._active.pop()

    def _overlapping(self, address: int, size: int) -> Iterator[Shape]:
        for word in range(address >> 3, address + size + 7 >> 3):
            for start, length in self._shapes.get(word, ()):
                if start < address + size and address < start + length:
                    yield start, length

    def _is_msvc_switch(self, address: int, reader: Region) -> bool:
        """The Windows SDK's inline `wmemcmp` and `wmemchr` use AVX2 if `_Avx2WmemEnabled` is set.
        Unless the C library is linked in, that is a weak zero to which nothing writes."""
        program = self.program
        if not _has_wide_compare(program, reader) or address in program.pointed_at:
            return False
        return all(use == Use.LOAD for _, _, use in program.references(address, address + 4))

    # The search.

    def _enqueue(self, region: Region, writes: Iterable[Shape] | None = None) -> None:
        """Writers go before readers, and small functions before large ones. A large reader that
        stores to no variable can hand no answer on, so it is left until a route passes it."""
        self.users.add(region)
        if writes is not None:
            self._writes.setdefault(region, set()).update(writes)
        elif region.size > _ACCESSOR_BYTES and region not in self._storing:
            return
        self._queued.add(region)
        is_late = region not in self._writes or region.size > _CALLEE_BYTES
        heapq.heappush(self._queue, (is_late, region.size, region))

    def _learn(self, run: Run) -> None:
        if fresh := [shape for shape in run.new_variables if not self.is_tracked(*shape)]:
            for shape in fresh:
                self._track(shape)
            self._invalidate(_words(fresh), start_over=True)
            return
        writers = {writer for stored in self._variables.values() for writer in stored}
        for helper in filter(self._is_always_given_arguments, writers & self._givers.keys()):
            # What it stores for unknown arguments never happens.
            if shapes := [s for s, by in self._variables.items() if helper in by]:
                for shape in shapes:
                    del self._variables[shape][helper]
                self._invalidate(_words(shapes), start_over=True)
                self._enqueue(run.region, writes=())
                return
        changed = []
        stores = {} if self._is_always_given_arguments(run.region) else run.stores
        for shape, value in stores.items():
            before = self._find_contents(*shape) if self.is_tracked(*shape) else None
            self._add_shape(shape)
            self._variables[shape][run.region] = value
            if _differs(before, self._find_contents(*shape)):
                changed.append(shape)
        self._invalidate(_words(changed))
        start = run.region.address
        if start not in self.answering and self._gives_answer(run):
            self.answering.add(start)
            self._invalidate({start}, start_over=True)
            callers = (
                s
                for s, _, use in self.program.references(start, start + 1)
                if use != Use.SHORT_JUMP
            )
            for caller in self.program.regions_at(callers):
                self._enqueue(caller)

    def is_never_called_so(self, run: Run) -> bool:
        """Whether a run had no known arguments, though each call of its function gives some."""
        return run is self.runs.get(run.region) and self._is_always_given_arguments(run.region)

    def _is_always_given_arguments(self, region: Region) -> bool:
        program, start = self.program, region.address
        if region not in self._givers or start in program.pointed_at or start in self._entered:
            return False
        found = program.references(start, start + 1)
        return all(
            (use == Use.SHORT_JUMP and not program.jumps(source, start))
            or (use != Use.ADDRESS and program.region_at(source) in self._givers[region])
            for source, _, use in found
        )

    def _gives_answer(self, run: Run) -> bool:
        is_small = run.region.size < _HELPER_BYTES
        if run.stores_through_pointer and (is_small or run.region in self.askers):
            return True
        if run.exit is None:
            return False
        # A dispatcher's result is its kernel's, which is unknown on one side of the CPU test.
        results = [
            value
            for value in [run.exit.registers.get(self.program.convention.results[0])]
            if (run.region.size < _HELPER_BYTES >> 3 and not any(values.addresses(value)))
            or all(isinstance(each, int | Bits | str) for each, _ in values.cases_of(value))
        ]
        vague = run.vague and any(isinstance(value, Cases) for value in results)
        return run.exit.proof > 0 or vague or any(map(is_answer, results))

    def _add_shape(self, shape: Shape) -> None:
        self._variables.setdefault(shape, {})
        for word in _words([shape]):
            self._shapes[word >> 3].add(shape)

    def _track(self, shape: Shape) -> None:
        program, (address, size) = self.program, shape
        self._add_shape(shape)
        base = max(program.object_at(address).start, address - _REACH_OF_A_BASE[program.code.arch])
        for source, target, use in program.references(min(base, address - 15), address + size):
            if use == Use.ADDRESS:
                refers = target >= base
            else:
                refers = use in (Use.LOAD, Use.WIDE_LOAD, Use.STORE) and target > address - 16
                refers &= use != Use.LOAD or target > address - 4
            if refers and (region := program.region_at(source)):
                writes = use == Use.STORE or (use == Use.ADDRESS and not program.only_loads(source))
                is_sure = target > address - 16 or program.code.arch == "aarch64"
                self._enqueue(region, [shape] * is_sure if writes else None)
        if address in program.pointed_at:  # any code may write through that pointer
            self._variables[shape][Region(address, 0, 0, False)] = None

    def _invalidate(self, changed: set[int], start_over: bool = False) -> None:
        """Run again whatever used these words or callees. With `start_over`, its earlier results
        came from knowing too little, and are dropped."""
        if not changed:
            return
        self._contents.cache_clear()
        self._with_arguments = {
            key: run for key, run in self._with_arguments.items() if changed.isdisjoint(run.depends)
        }
        for region, run in list(self.runs.items()):
            if not changed.isdisjoint(run.depends):
                del self.runs[region]
                self._enqueue(
                    region,
                    (run.stores.keys() & self._variables.keys())
                    if run.stores or run.new_variables
                    else None,
                )
                if start_over:
                    for stored in self._variables.values():
                        stored.pop(region, None)


def _has_wide_compare(program: Program, region: Region) -> bool:
    """Whether a function of a Windows file has `vpcmpeqw`, as an inline `wmemcmp` does."""
    hit = program.hits.get(region)
    if program.code.format != "pe" or not hit or not hit.counts.keys() <= {"AVX", "AVX2"}:
        return False
    return bool(_VPCMPEQW.search(program.content(region)))


def _words(shapes: list[Shape]) -> set[int]:
    return {word for start, size in shapes for word in range(start & ~7, start + size, 8)}


def _differs(a: Value, b: Value) -> bool:
    return set(values.cases_of(a)) != set(values.cases_of(b))


def _part(stored: Value, offset: int, length: int, size: int) -> Value:
    """What a store of `length` bytes at `offset` contributes to a load of `size` bytes at zero."""
    if offset <= 0 and offset + length >= size:
        return values.truncate(values.compute("shr", stored, -8 * offset, 64), 8 * size)
    bits = values.bits_of(stored)

    def placed(proofs: tuple[int, ...]) -> tuple[int, ...]:
        positions = (bit - 8 * offset if bit < 8 * size else -1 for bit in range(64))
        return tuple(proofs[at] if 0 <= at < 8 * length else IMPOSSIBLE for at in positions)

    return Bits(placed(bits.one), placed(bits.zero), bits.asked)
