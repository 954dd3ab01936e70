"""A binary's functions, and an index of the code and data that refer to each address."""

import mmap
import re
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import get_args

from wheelset.formats import binaries
from wheelset.formats.binaries import Code
from wheelset.formats.decoders import isa, operations
from wheelset.formats.decoders.isa import Flow
from wheelset.formats.decoders.operations import Instruction, Memory, Reference, Use
from wheelset.steps.audit import scan
from wheelset.steps.audit.scan import Hit
from wheelset.steps.audit.trace import Region
from wheelset.system.errors import BadWheelError

MAX_SPAN = 1 << 31
"""The largest image whose addresses fit the index."""

_USES: tuple[Use, ...] = get_args(Use)
_USE_NUMBERS = {use: number for number, use in enumerate(_USES)}
_ACCESS = _USE_NUMBERS["access"]
_STUB_BYTES, _ALIGNMENT = 24, 16
_RUN_UPS = (48, 101)
_TAIL_CALL_DEPTH = 3
_SHORT_REACH = 130
_SMALL_FUNCTION = 1024
_NO_RETURN = re.compile(
    r"_?_?(?:exit|abort|longjmp|siglongjmp|longjmp_chk|stack_chk_fail|assert_fail|assert_rtn)"
    r"|_Unwind_Resume|__cxa_(?:re)?throw\w*|__cxa_bad_\w+|_ZSt\d+(?:__throw_|terminate)\w+"
    r"|_?Py_FatalError\w*|_CxxThrowException|_invalid_parameter_noinfo_noreturn"
)

Callee = int | str
"""An address in the file, or an imported name."""


class Program:
    def __init__(self, path: Path, code: Code, hits: list[Hit]) -> None:
        self.code, self.linkage = code, binaries.linkage(path, code)
        self.lifter, self._isa = operations.load(code.arch), isa.load(code.arch)
        self.convention = self.lifter.convention(code.format == "pe")
        with path.open("rb") as file:
            self._content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.image = range(
            min((s.address for s in self.linkage.segments), default=0), self.linkage.end
        )
        if self.image.stop - self.image.start > MAX_SPAN or not all(
            s[0] in self.image for s in code.sections
        ):
            raise BadWheelError(f"{path.name} is a corrupt binary: its code lies outside its image")
        self.keeps_result = cache(self._keeps_result)
        self.resolve, self.returns = cache(self._resolve), cache(self._returns)

        self._place(self._without_pointers(self._joined(scan.regions(path, code))))
        sized = {s.address: s.address + s.size for s in code.symbols if s.size}
        self._named = {s.address for s in code.symbols} if code.format == "elf" else set()
        self._listed_ends = {a: b for a, b in (sized | self.linkage.ends).items() if b > a}
        pointers = self.linkage.pointers  # of which `__dso_handle` points at itself
        self._held = sorted((target, slot) for slot, target in pointers.items() if target != slot)
        self.importers: dict[str, set[int]] = defaultdict(set)
        """For each imported name, addresses in the code that uses it."""
        anchors = self._index_references()
        anchors.update(self.linkage.pointers.values(), self.linkage.exports.values())
        self.anchors = sorted(anchors)
        """Where objects start. In a stripped file, that shows only by an address being taken."""
        for start, end in self.linkage.objects:
            self.anchors[bisect_right(self.anchors, start) : bisect_left(self.anchors, end)] = []
        self.unlisted: set[Region] = set()
        """The stretches whose bounds are inferred. Each may hold several functions."""
        self._cut_unlisted_functions()
        self.hits = self._rescanned(path, hits)

    def close(self) -> None:
        self._content.close()

    def read(self, address: int, size: int) -> bytes:
        for start, offset, length in self.linkage.segments:
            if 0 <= (at := address - start) < length:
                return self._content[offset + at : offset + min(at + size, length)]
        return b""

    def find(self, pattern: bytes) -> Iterator[int]:
        """The addresses at which a regular expression matches."""
        for start, offset, length in self.linkage.segments:
            for match in re.compile(pattern).finditer(self._content, offset, offset + length):
                yield start + match.start() - offset

    def content(self, region: Region) -> bytes:
        return self._content[region.offset : region.offset + region.size]

    def lift(self, region: Region, start: int) -> Iterator[Instruction]:
        return self.lifter.lift(self.content(region), region.address, start)

    def region_at(self, address: int) -> Region | None:
        index = bisect_right(self._starts, address)
        region = self.regions[index - 1] if index else None
        return region if region and address < region.address + region.size else None

    def regions_at(self, addresses: Iterable[int]) -> set[Region]:
        return set(filter(None, map(self.region_at, addresses)))

    def references(self, start: int, end: int) -> Iterator[Reference]:
        """The code that refers to an address in this range, directly or by the PLT or GOT."""
        low, index = self.image.start, self._index
        first = bisect_left(index, max(start - low, 0) << 33)
        for key in index[first : bisect_left(index, max(end - low, 0) << 33, first)]:
            yield (key >> 2 & MAX_SPAN - 1) + low, (key >> 33) + low, _USES[key & 3]

    def holders(self, start: int, end: int) -> list[tuple[int, int]]:
        """The pointers in data to an address in this range: that address, and the pointer's."""
        return self._held[bisect_left(self._held, (start,)) : bisect_left(self._held, (end,))]

    def entrances(self, region: Region) -> Iterator[Reference]:
        """The ways into a function from other code. A jump into its middle may be misread bytes."""
        start, end = region.address, region.address + region.size
        for source, target, use in self.references(start, end):
            enters = use != "access" or self.code.arch == "aarch64"
            enters = enters if target == start else use in ("call", "jump")
            if enters and not start <= source < end:
                yield source, target, use
        for near in (start - _SHORT_REACH, end):
            for source in self.lifter.short_jumps(self.read(near, _SHORT_REACH), near, start):
                if not start <= source < end and self.jumps(source, start):
                    yield source, start, "jump"
        before = self.region_at(start - 1)
        if before and self._falls_out(before):
            yield start - 1, start, "jump"

    def is_unused(self, region: Region) -> bool:
        """Whether no code and no pointer refers to a function."""
        return not any(self.entrances(region)) and not self.holders(region[0], region[0] + 1)

    def jumps(self, source: int, target: int) -> bool:
        """Whether the code around `source` really has a call or jump to `target`."""
        region = self.region_at(source)
        if region is None or (self.code.arch != "x86_64" and region.entry):
            return region is not None
        if self.code.arch != "x86_64":
            start = max(region.address, source - _RUN_UPS[0])
            steps = self._isa.steps(self.read(start, source - start), start, start, True)
            return all(step[2] is not Flow.JUNK for step in steps)
        # A decoder that starts inside an instruction nearly always falls into step within a few.
        for distance in _RUN_UPS:
            start = max(region.address, source - distance)
            steps = self._isa.steps(self.read(start, source + 8 - start), start, start, False)
            if any(step[3] == target for step in steps):
                return True
        return False

    def loads(self, source: int, target: int, slot: int) -> bool:
        """Whether an access to `target` may take in `slot`, as an SSE or Neon load of two does."""
        if target != slot - 8:
            return target == slot
        if self.code.arch == "x86_64":
            return self.read(source - 2, 1) == b"\x0f" or self.read(source - 3, 1) == b"\xc5"
        return target % 16 == 0

    def object_start(self, address: int) -> int | None:
        index = bisect_right(self.anchors, address)
        return self.anchors[index - 1] if index else None

    def object_end(self, address: int) -> int:
        index = bisect_right(self.anchors, address)
        return self.anchors[index] if index < len(self.anchors) else self.image.stop

    def callee(self, instruction: Instruction) -> Callee | None:
        """Where a call or jump leads, if the instruction alone shows it."""
        via = instruction.via
        if instruction.target is not None:
            return self.resolve(instruction.target)
        absolute = isinstance(via, Memory) and not via.base and not via.scaled
        return self.linkage.got.get(via.offset) if isinstance(via, Memory) and absolute else None

    def _resolve(self, target: int) -> Callee:
        """Look through a PLT entry."""
        slot = self.lifter.stub_slot(self.read(target, _STUB_BYTES), target)
        return target if slot is None else self.linkage.got.get(slot, target)

    def _returns(self, callee: Callee | None) -> bool:
        """False for `abort` and its kin, after which a compiler puts unrelated code."""
        if not isinstance(callee, int):
            return not (callee and _NO_RETURN.fullmatch(callee))
        region = self.region_at(callee)
        if region is None or region.size > _SMALL_FUNCTION:
            return True
        inside = range(region.address, region.address + region.size)
        for *_, flow, target, _ in self._isa.steps(self.content(region), inside[0], callee, False):
            leaves = flow in (Flow.JUMP, Flow.BRANCH) and target not in inside
            if leaves or flow is Flow.SWITCH:
                return True
        flows = (each.flow for each in self.lift(region, callee))
        return Flow.STOP in flows or self._falls_out(region)

    def _keeps_result(self, callee: int) -> bool:
        """MSVC calls its check of the stack cookie with the function's result in a register."""
        region = self.region_at(callee)
        if self.code.format != "pe" or region is None or region.size > _STUB_BYTES * 3:
            return False
        lifted = list(self.lift(region, callee))
        outs = {op.out for each in lifted for op in each.ops}
        flows = {each.flow for each in lifted}
        return (
            Flow.STOP in flows and Flow.CALL not in flows and self.convention.results[0] not in outs
        )

    def _falls_out(self, region: Region) -> bool:
        """Whether a function runs on into the next. Only assembly with no unwind table does."""
        entered = region.entry or any(self.references(region.address, region.address + 1))
        if region.address in self.linkage.ends or not entered:
            return False
        steps = self._isa.steps(self.content(region), region.address, region.address, False)
        flows = [step[2] for step in steps if step[2] is not Flow.PADDING]
        return Flow.JUNK not in flows and flows[-1:] in ([], [Flow.NEXT], [Flow.BRANCH])

    def _place(self, regions: Iterable[Region]) -> None:
        self.regions = sorted(regions)
        self._starts = [region.address for region in self.regions]

    def _joined(self, regions: Iterable[Region]) -> list[Region]:
        """Windows' unwind tables list a function in several parts."""
        joined: list[Region] = []
        ends = self.linkage.ends
        for region in regions:
            if joined and region.address in self.linkage.continuations:
                first = joined.pop()
                ends[first.address] = ends[region.address]
                region = first._replace(size=region.address + region.size - first.address)
            joined.append(region)
        return joined

    def _without_pointers(self, regions: list[Region]) -> Iterator[Region]:
        """MinGW's linker puts the lists of constructors and destructors after the last function."""
        slots = sorted(self.linkage.pointers) if self.code.format == "pe" else []
        for region in regions:
            index = bisect_left(slots, self.linkage.ends.get(region.address, region.address))
            size = min(
                [region.size, *(slot - 8 - region.address for slot in slots[index : index + 1])]
            )
            if size > 0:
                yield region._replace(size=size)

    def _index_references(self) -> set[int]:
        """Build the index, as sorted integers to save memory. Returns the addresses taken."""
        image, got, low = self.image, self.linkage.got, self.image.start
        bounds, keys, taken = scan.extent(self.code), [], set()
        literals = bounds if self.code.arch == "aarch64" else range(0)
        for region in self.regions:
            for source, named, use in self._references_in(region):
                target: Callee = named
                if use == "call" or use == "jump":
                    if named not in bounds:
                        continue
                    target = self.resolve(named)
                elif named in got:
                    if any(source in stubs for stubs in self.linkage.stubs):
                        continue  # the index lists the callers of a PLT entry in its place
                    target, use = got[named], "address"
                if isinstance(target, str):
                    self.importers[target].add(source)
                elif target in image:
                    keys.append(target - low << 33 | source - low << 2 | _USE_NUMBERS[use])
                    if use == "address":
                        taken.add(target)
                    if use in ("address", "access") and target in literals:
                        keys += [
                            v - low << 33 | source - low << 2 | _ACCESS
                            for v in self._literal_target(target)
                        ]
        keys.sort()
        self._index = array("Q", keys)
        return taken

    def _references_in(self, region: Region) -> Iterator[Reference]:
        content, start = self.content(region), region.address
        yield from self.lifter.references(content, start)
        if self.code.format == "macho":
            return
        end, first = start + region.size, self._listed_ends.get(start, start)
        spans = []
        # Where the bounds of functions are not listed, any jump may be a tail call.
        if end - first >= _ALIGNMENT and not (first == start and start in self._named):
            spans.append((first, end))
        # A short jump into such code can only be near one end of a function.
        if start not in self.linkage.ends and self.code.arch == "x86_64":
            spans += [
                (start, min(start + _SHORT_REACH, end)),
                (max(start, end - 2 * _SHORT_REACH), end),
            ]
        for low, high in spans:
            for source, _, flow, target, _ in self._isa.steps(
                content[: high - start], start, low, False
            ):
                if target is None or ((low, high) != (first, end) and start <= target < end):
                    continue
                if flow is Flow.JUMP or (flow is Flow.BRANCH and not target % _ALIGNMENT):
                    yield source, target, "jump"

    def literal(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little", signed=True)

    def _literal_target(self, address: int) -> list[int]:
        """Arm assembly may reach a variable by a distance that it keeps among its instructions."""
        variable = address + self.literal(address)
        return [variable] if variable in self.image else []

    def _cut_unlisted_functions(self) -> None:
        """Code with no unwind table or symbol shows its functions only by what refers to them."""
        regions = []
        started = sorted({*self.linkage.initialisers, *self.linkage.resolvers})
        for region in self.regions:
            start, end = region.address, region.address + region.size
            listed_end = self._listed_ends.get(start)
            if listed_end and end - listed_end < _ALIGNMENT:
                regions.append(region)
                continue
            first = listed_end or start
            uses = [(target, use) for _, target, use in self.references(first + 1, end)]
            calls = {target for target, use in uses if use == "call"}
            calls.update(started[bisect_right(started, first) : bisect_left(started, end)])
            taken = {target for target, use in uses if use == "address"}
            taken.update(target for target, _ in self.holders(first + 1, end))
            cuts = {listed_end} if listed_end else set()
            jumps = [(s, t) for s, t, use in self.references(first + 1, end) if use == "jump"]
            if calls or taken or jumps or not region.entry:
                steps = list(self._isa.steps(self.content(region), start, first, False))
                ends = {step[1] for step in steps if step[2] is not Flow.NEXT and step[1] < end}
                cuts |= (calls | taken) & ends
                if self.code.arch == "aarch64":  # `adr` also gives the first case of a switch
                    near = {target for target, use in uses if use == "access"} & ends
                    cuts |= near - {step[1] for step in steps if step[2] is Flow.SWITCH}
                cuts |= {next((s[0] for s in steps if s[2] is not Flow.PADDING), start)} - {start}
                tail_calls = [(s, t) for s, t in jumps if t in ends]
                for _ in range(_TAIL_CALL_DEPTH):
                    part_of = partial(bisect_right, sorted({start, *cuts, end}))
                    cuts |= {t for source, t in tail_calls if part_of(source) != part_of(t)}
            for low, high in pairwise([start, *sorted(cuts), end]):
                listed = region.entry and low == start
                part = Region(low, region.offset + low - start, high - low, listed or low in calls)
                regions.append(part)
                if not listed:
                    self.unlisted.add(part)
        self._place(regions)

    def _rescanned(self, path: Path, hits: list[Hit]) -> dict[Region, Hit]:
        """The hits of the first scan, for the functions as they are now known."""
        known, stale = {hit.region: hit for hit in hits}, set()
        for start, _, size, _ in known.keys() - set(self.regions):
            first = bisect_right(self._starts, start) - 1
            stale.update(self.regions[first : bisect_left(self._starts, start + size)])
        fresh = scan.scan(path, self.code.arch, scan.extent(self.code), sorted(stale))
        return {r: known[r] for r in self.regions if r in known} | {h.region: h for h in fresh}
