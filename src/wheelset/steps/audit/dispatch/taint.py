"""Finding the variables, fields and function results that hold the CPU's answers about itself."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import lru_cache

from wheelset.formats.decoders.operations import Memory
from wheelset.planning.catalogue.cpu import Feature
from wheelset.steps.audit.dispatch import values
from wheelset.steps.audit.dispatch.blocks import Graph
from wheelset.steps.audit.dispatch.dataflow import Dataflow, Facts, State, Stores, Summary
from wheelset.steps.audit.dispatch.program import Callee, Program
from wheelset.steps.audit.dispatch.values import (
    CPU,
    Address,
    Argument,
    Cpu,
    Location,
    Setting,
    Value,
)
from wheelset.steps.audit.trace import Region

_AT_HWCAPS = (16, 26, 29, 30)
_AUXV = ("getauxval", "__getauxval")
_KERNEL_FILES = rb"/(?:proc/cpuinfo|sys/devices/system/cpu/[^\0]{0,32}(?:regs|%))"
_PARSING = re.compile(r"(?:__isoc\d\d_)?(?:str(?:str|n?cmp|to[lu]+)|memmem|atoi|[fs]scanf)")
_SYSCTL_NAMES = (b"hw.optional", b"machdep.cpu", b"hw.cpufamily")
_RETURN_FEATURES = (
    "IsProcessorFeaturePresent",
    "GetEnabledXStateFeatures",
    "android_getCpuFeatures",
)
_POINT_AT_FEATURES = ("__x86_get_cpu_features", "__x86_get_cpuid_feature_leaf")
_HOLD_FEATURES = ("__cpu_model", "__cpu_features2", "__isa_available", "__isa_enabled")
_IMPORTS = (*_AUXV, "sysctlbyname", *_RETURN_FEATURES, *_POINT_AT_FEATURES, *_HOLD_FEATURES)
# The first bits of `__cpu_model.__cpu_features`, which libgcc and compiler-rt keep as an ABI.
_CPU_MODEL_BITS = """
    - - popcnt - - sse3 ssse3 sse4.1 sse4.2 avx avx2 - - - fma avx512f bmi bmi2 aes pclmul avx512vl
    avx512bw avx512dq avx512cd - - avx512vbmi
"""
_CPU_MODEL_FEATURES, _SUBTYPES = 12, 4
_GENUINE = b"Genu"

_FLAG_BYTES, _COMMON_OFFSETS = 4, 256
_REGISTERS = 16
"""The size of the array that a wrapper of `cpuid` fills, which is no lasting struct."""
_STRUCT_REACH, _ARRAY_REACH = 4096, 512
_MANY_READERS, _ACCESSOR = 256, 256
_SMALL_FUNCTION = 8192
_MAX_DEPTH = 4
_MAX_CALLER_DEPTH = 8
_MAX_INSTRUCTIONS = 300_000
"""Where the search for guards stops. A CPU test that it has not found excuses nothing."""


class Taint:
    def __init__(
        self,
        program: Program,
        features: Mapping[str, Feature],
        models: Sequence[frozenset[str]],
        public: Set[int],
    ) -> None:
        """`public` has the addresses of the exports that others may call."""
        self._public = public
        self._program, self._features = program, features
        self._having = {
            name: sum(1 << number for number, model in enumerate(models) if name in model)
            for name in features
        }
        self.graph = lru_cache(512)(lambda region: Graph(program, region))
        self.dataflow = lru_cache(256)(self._dataflow)
        self.work = 0
        """How many instructions have been followed."""
        self.readers: set[Region] = set()
        """The functions that ask the CPU, or read a variable or result that holds its answer."""
        self.receivers: set[Region] = set()
        """The functions that are passed such an answer."""
        self.fields: set[tuple[int, int]] = set()
        """The offset and size of each struct member that an answer is written to."""
        self._globals: dict[int, tuple[int, Cpu]] = {}
        """For each byte of a variable: the variable's address, and its value."""
        self._writers: dict[int, set[int]] = defaultdict(set)
        self._carried: dict[Region, set[str]] = defaultdict(set)
        self._fixed: set[int] = set()
        self._summaries: dict[int, Summary] = {}
        self._in_context: dict[object, Summary] = {}
        self._passed: dict[tuple[Region, Location], bool | None] = {}
        self._waiting: deque[Region] = deque()
        self._queued: set[Region] = set()
        self._depth, self._searching = 0, True
        paths = (program.references(at, at + 1) for at in program.find(_KERNEL_FILES))
        self._parsers = program.regions_at(source for each in paths for source, _, _ in each)
        """The functions that read what Linux says of the CPU."""
        self._askers = set(
            filter(self._asks, program.regions_at(program.find(program.lifter.QUERY)))
        )
        self._search()

    @property
    def is_exhausted(self) -> bool:
        return self.work > _MAX_INSTRUCTIONS

    def is_predicate(self, address: int) -> bool:
        """Whether the function at an address returns a value that depends on the CPU."""
        return any(isinstance(r, Cpu) for r in self._summaries.get(address, Summary()).results[:1])

    def initialises(self, dataflow: Dataflow, facts: Facts) -> bool:
        """Whether a block is the `if (!known)` before a first CPU test, which any CPU takes."""
        loaded = [move.slot.start for moves in facts.moves.values() for move in moves if move.slot]
        writers = {writer for address in loaded for writer in self._writers.get(address, ())}
        for after in filter(None, map(dataflow.facts.get, facts.successors if writers else ())):
            if not after.moves and not after.calls and len(after.successors) == 1:
                after = dataflow.facts.get(after.successors[0], after)
            callees = [callee for callee, _ in after.calls.values()]
            asks = after.asks or any(
                callee in _IMPORTS or (isinstance(callee, int) and self.is_predicate(callee))
                for callee in callees
            )
            if writers.intersection(callees) or (asks and dataflow.graph.region.address in writers):
                return True
        return False

    def depends_on_cpu(self, region: Region, value: Value) -> bool:
        if isinstance(value, Argument) and (self.fields or region in self.receivers):
            passed = [self._is_passed(region, location, 0) for location in value.locations]
            return any(passed) or (bool(self.fields) and False not in passed)
        return isinstance(value, Cpu)

    def cpuid(self, leaf: Value, register: int) -> Cpu:
        wanted = (leaf & 0xFFFFFFFF if isinstance(leaf, int) else None, 0, f"e{'abcd'[register]}x")
        features = self._features.items()
        return self._word((f.cpuid[3], n) for n, f in features if f.cpuid and f.cpuid[:3] == wanted)

    def load(self, base: Value, offset: int, size: int, indexed: bool) -> Cpu | None:
        if isinstance(base, str):
            return CPU if base in _HOLD_FEATURES or base in _POINT_AT_FEATURES else None
        if base != 0:
            # Matching by offset alone is coarse, so it never spreads an answer any further.
            offset += base.offset or 0 if isinstance(base, Argument) else 0
            if self._searching or indexed:
                return None
            return CPU if any((offset - n, m) in self.fields for n, m in _within(size)) else None
        end = min(self._program.object_end(offset), offset + _ARRAY_REACH) if indexed else offset
        for address in range(offset, max(end, offset + size)):
            if address in self._globals:
                start, value = self._globals[address]
                exact = address == offset and not indexed
                shifted = values.compute("shift", value, 8 * (offset - start)) if exact else None
                return shifted if isinstance(shifted, Cpu) else CPU
        return None

    def carry(self, target: int, registers: set[str]) -> None:
        """Assembly may jump into the middle of another function with an answer in a register."""
        region = self._program.region_at(target)
        inside = region is not None and region.address != target and self._searching
        if region and inside and not registers <= self._carried[region]:
            self._carried[region] |= registers
            self._enqueue([target])

    def pointer(self, slot: int) -> int | None:
        """What a pointer variable is taken to hold for good."""
        program, target = self._program, self._program.linkage.pointers.get(slot)
        if target is None or self.is_predicate(target):
            return target
        # MinGW reaches another object file's variables through constant pointers.
        return target if program.code.format == "pe" and not program.region_at(target) else None

    def call(
        self, caller: Region, callee: Callee, arguments: State, fresh: Set[Location]
    ) -> Summary:
        if isinstance(callee, str) and caller in self._parsers and _PARSING.fullmatch(callee):
            outputs = self._program.convention.arguments[2:] if "scanf" in callee else ()
            return Summary((CPU,), {(Argument(frozenset([r]), 0), 0, 4): CPU for r in outputs})
        if isinstance(callee, str):
            return self._call_import(callee, arguments)
        region = self._program.region_at(callee)
        given = {k: v for k, v in arguments.items() if isinstance(v, Cpu) or self._holds_answer(v)}
        if given and region and self._searching:
            self.receivers.add(region)
        given = {location: value for location, value in given.items() if location in fresh}
        if region in self._askers:  # a wrapper of `cpuid` is told the leaf
            given |= {k: v for k, v in arguments.items() if type(v) is int and isinstance(k, str)}
        if given and region and (region in self.receivers or region in self._askers):
            key = callee, frozenset(given.items())
            small = region.address == callee and region.size <= _SMALL_FUNCTION
            if small and self._depth < _MAX_DEPTH and key not in self._in_context:
                self._depth += 1
                self._in_context[key] = self._learn(region, self._dataflow(region, given))
                self._depth -= 1
            if key in self._in_context:
                return self._in_context[key]
        return self._summaries.get(callee, Summary())

    def _call_import(self, name: str, arguments: State) -> Summary:
        first, second = self._program.convention.arguments[:2]
        asked = arguments[first]
        if name in _AUXV and (asked in _AT_HWCAPS or not isinstance(asked, int)):
            return Summary((self._hwcap(asked),))
        if name == "sysctlbyname":
            text = self._program.read(asked, 16) if isinstance(asked, Address) else None
            if text is None or text.startswith(_SYSCTL_NAMES):
                return Summary((), {(Argument(frozenset([second]), 0), 0, 4): CPU})
        if name in ("getenv", "secure_getenv"):
            return Summary((Setting(),))
        if name in _POINT_AT_FEATURES:
            return Summary((name,))
        return Summary((CPU,) if name in _RETURN_FEATURES else ())

    def _hwcap(self, entry: Value) -> Cpu:
        features = self._features.items()
        return self._word((f.hwcap[1], n) for n, f in features if f.hwcap and f.hwcap[0] == entry)

    def _word(self, bits: Iterable[tuple[int, str]]) -> Cpu:
        return Cpu(tuple((bit, self._having[name]) for bit, name in bits if name in self._having))

    def _holds_answer(self, value: Value) -> bool:
        """Whether a value is the address of a variable with an answer in its first members."""
        return isinstance(value, Address) and not self._globals.keys().isdisjoint(
            range(value, min(value + 256, self._program.object_end(value)))
        )

    def _dataflow(self, region: Region, given: State | None = None) -> Dataflow:
        if (
            region.address in self._program.linkage.resolvers
            and self._program.code.arch == "aarch64"
        ):
            given = {"x0": self._hwcap(16), "x1": _POINT_AT_FEATURES[0]}
        graph = self.graph(region)
        carried: State = dict.fromkeys(self._carried.get(region, ()), CPU)
        self.work += graph.size
        return Dataflow(self._program, graph, self, {**carried, **(given or {})})

    def _search(self) -> None:
        program = self._program
        for region in sorted(self._askers):
            self._enqueue([region.address])
            if _GENUINE in program.content(region):
                self._recognise_cpu_model(region)
        self._enqueue([*program.linkage.resolvers, *(region.address for region in self._parsers)])
        self._enqueue(source for name in _IMPORTS for source in program.importers.get(name, ()))
        while self._waiting and not self.is_exhausted:
            self._queued.remove(region := self._waiting.popleft())
            summary = self._learn(region, self._dataflow(region))
            if summary != self._summaries.get(region.address, Summary()):
                self._summaries[region.address] = summary
                self._enqueue(source for source, _, _ in program.entrances(region))
                for _, slot in program.holders(region.address, region.address + 1):
                    self._enqueue(source for source, _, _ in program.references(slot, slot + 1))
        self._searching = False

    def _asks(self, region: Region) -> bool:
        lifted = self._program.lift(region, region.address)
        return any(op.kind in ("cpuid", "query") for each in lifted for op in each.ops)

    def _enqueue(self, addresses: Iterable[int]) -> None:
        fresh = sorted(self._program.regions_at(addresses) - self._queued)
        self.readers.update(fresh)
        if len(fresh) > _MANY_READERS:  # of so many, only an accessor is likely to pass it on
            fresh = [region for region in fresh if region.size <= _ACCESSOR]
        self._queued.update(fresh)
        self._waiting += fresh

    def _learn(self, region: Region, dataflow: Dataflow) -> Summary:
        """Note what a function writes. Returns what its callers must know."""
        results, stores = dataflow.summary()
        if self._searching:
            self._note(region, stores)
        kept = tuple(r if isinstance(r, Cpu) or self._holds_answer(r) else None for r in results)
        written = {place: v for place, v in stores.items() if isinstance(place[0], Argument)}
        return Summary(kept if any(kept) else (), written)

    def _note(self, region: Region, stores: Stores) -> None:
        for (base, offset, size), value in stores.items():
            if base == 0:
                self._writers[offset].add(region.address)
                self._taint_global(offset, size, value)
            elif size > _FLAG_BYTES and offset < _COMMON_OFFSETS:
                continue  # a pointer or a length, which any struct has at such an offset
            elif base is None or offset >= _REGISTERS or not any(self._program.entrances(region)):
                self.fields.add((offset, size))

    def _taint_global(self, start: int, size: int, value: Cpu) -> None:
        span, program = range(start, start + size), self._program
        if not self._fixed.isdisjoint(span) or start not in program.image:
            return
        if any(self._globals.get(address, (start, value)) != (start, value) for address in span):
            if all(self._globals.get(address, (0, None))[1] == CPU for address in span):
                return
            value = CPU
        elif all(address in self._globals for address in span):
            return
        if size == 8 and len(list(program.references(start, start + 1))) > _MANY_READERS:
            return  # the pointer to the chosen table of kernels, rather than a flag
        self._globals.update(dict.fromkeys(span, (start, value)))
        self._in_context.clear()
        # Code may name the variable, the struct that it is in, or a pointer to either.
        outer = max(program.object_start(start) or start, start - _STRUCT_REACH)
        places = [(start - 8, span.stop), (outer, outer + 1)]
        places += [(slot, slot + 1) for _, slot in program.holders(outer, span.stop)]
        self._enqueue(source for place in places for source, _, _ in program.references(*place))

    def _recognise_cpu_model(self, region: Region) -> None:
        """Find the struct behind `__builtin_cpu_supports`: vendor, type, subtype, features."""
        written: dict[int, set[object]] = defaultdict(set)
        for each in self._program.lift(region, region.address):
            for op in each.ops:
                if isinstance(op.out, Memory) and not op.out.base:
                    written[op.out.offset].add(op.a)
        for address in list(written):
            subtypes = [each for each in written[address + 8] if isinstance(each, int)]
            types = [each for each in written[address + 4] if isinstance(each, int)]
            if written[address] and min(len(types), len(subtypes)) >= _SUBTYPES:
                start = address + _CPU_MODEL_FEATURES
                self._taint_global(start, 4, self._word(enumerate(_CPU_MODEL_BITS.split())))
                self._fixed.update(range(start, start + 4))

    def _is_passed(self, region: Region, location: Location, depth: int) -> bool | None:
        """Whether every caller passes an answer or zero; None if none passes an answer."""
        key = region, location
        if key not in self._passed:
            self._passed[key] = None  # a recursive call adds nothing
            self._passed[key] = (
                depth < _MAX_CALLER_DEPTH
                and not self.is_exhausted
                and self._ask_callers(*key, depth)
            )
        return self._passed[key]

    def _ask_callers(self, region: Region, location: Location, depth: int) -> bool | None:
        program, found = self._program, None
        entrances = list(program.entrances(region))
        takers = program.regions_at(source for source, _, use in entrances if use == "address")
        for caller in sorted(program.regions_at(source for source, _, _ in entrances)):
            if program.is_unused(caller) and caller.address not in self._public:
                continue
            for facts in self.dataflow(caller).facts.values():
                for callee, arguments in facts.calls.values():
                    by_pointer = callee is None and caller in takers
                    value = arguments.get(location)
                    if (callee != region.address and not by_pointer) or value == 0:
                        continue
                    answers: list[bool | None] = [isinstance(value, Cpu)]
                    if isinstance(value, Argument):
                        answers = [self._is_passed(caller, at, depth + 1) for at in value.locations]
                    if any(answers):
                        found = True
                    elif False in answers:
                        return False
        start = region.address
        unseen_callers = takers or start in self._public or program.holders(start, start + 1)
        return found or (False if unseen_callers else None)


def _within(size: int) -> list[tuple[int, int]]:
    """The distance and size of each store that a load of this size may read a part of."""
    return [(n, m) for m in (1, 2, 4, 8, 16) if m >= size for n in range(0, m, max(size, 1))]
