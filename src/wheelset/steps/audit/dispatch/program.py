"""A binary's functions, and an index of the code and data that refer to each address."""

import mmap
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from wheelset.formats import binaries
from wheelset.formats.binaries import Code
from wheelset.formats.binaries.model import Section
from wheelset.formats.decoders import isa, operations
from wheelset.formats.decoders.isa import Flow
from wheelset.formats.decoders.operations import Instruction, Memory, Numbers, References, Use
from wheelset.steps.audit import scan
from wheelset.steps.audit.scan import Hit
from wheelset.steps.audit.trace import Region
from wheelset.system.errors import BadWheelError

_MAX_ADDRESS = 1 << 48
_CHUNK, _OVERLAP = 2 << 20, 32 << 10
_STUB_BYTES, _ALIGNMENT = 24, 16
_RUN_UPS = (48, 101)
_TAIL_CALL_DEPTH = 3
_SMALL_FUNCTION = 1024
_FUNCLET = bytes.fromhex("4889542410 55")  # mov [rsp+16], rdx; push rbp
_NO_RETURN = re.compile(
    r"_?_?(?:exit|abort|longjmp|siglongjmp|longjmp_chk|stack_chk_fail|assert_fail|assert_rtn)"
    r"|_Unwind_Resume|__cxa_(?:re)?throw\w*|__cxa_bad_\w+|_ZSt\d+(?:__throw_|terminate)\w+"
    r"|_?Py_FatalError\w*|_CxxThrowException|_invalid_parameter_noinfo_noreturn"
)

Callee = int | str
"""An address in the file, or an imported name."""


def numbers(items: Iterable[int]) -> Numbers:
    """A damaged file may hold any number, so each is cut to the size of an address."""
    listed = list(items)
    try:
        return np.array(listed, np.int64) & _MAX_ADDRESS - 1
    except OverflowError:
        return np.array([item & _MAX_ADDRESS - 1 for item in listed], np.int64)


def position_in(ordered: Numbers, wanted: Numbers) -> tuple[Numbers, np.ndarray]:
    """Where each of `wanted` is in a sorted array, and whether it is there at all."""
    index = np.searchsorted(ordered, wanted)
    return index, np.append(ordered, -1)[index] == wanted


def _words(content: bytes) -> np.ndarray:
    """The 32-bit number at each byte."""
    return np.ndarray((max(len(content) - 3, 0),), "<u4", content, strides=(1,))


def _jumps_out(instruction: Instruction, region: Region) -> bool:
    is_jump, target = instruction.flow in (Flow.JUMP, Flow.BRANCH), instruction.target or 0
    return is_jump and not 0 <= target - region.address < region.size


class Program:
    def __init__(self, path: Path, code: Code, hits: list[Hit]) -> None:
        self.code, self.linkage = code, binaries.linkage(path, code)
        self.lifter, self._isa = operations.load(code.arch), isa.load(code.arch)
        self.convention = self.lifter.convention(code.format == "pe")
        with path.open("rb") as file:
            self._content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        linkage = self.linkage
        self.image = range(min((s.address for s in linkage.segments), default=0), linkage.end)
        inside = all(s.address in self.image for s in code.sections)
        if not inside or max(linkage.end, scan.extent(code).stop) > _MAX_ADDRESS:
            raise BadWheelError(f"{path.name} is a corrupt binary: its code lies outside its image")
        self.absolute = range(0) if linkage.relocatable else self.image
        """The constants in code that are addresses, in a program linked for a fixed address."""
        self.clobbered, self.inputs = cache(self._clobbered), cache(self._inputs)
        self.resolve, self.returns = cache(self._resolve), cache(self._returns)

        self._place(self._without_pointers(self._joined(scan.regions(path, code))))
        sized = {s.address: s.address + s.size for s in code.symbols if s.size}
        self.listed_ends = {a: b for a, b in (sized | linkage.ends).items() if b > a}
        """Where functions end, by the unwind tables and the symbols."""
        self.slots = np.sort(numbers(s for s in linkage.pointers if s in self.image))
        """Where data holds pointers. `pointees` has what each points at."""
        self.pointees = numbers(map(linkage.pointers.__getitem__, self.slots.tolist()))
        self.sources, self.targets, self.uses = self._index()
        """Every reference from code, in order of target."""
        self.pointed_at = set(linkage.pointers.values())
        self.anchors = self._anchors()
        """Where objects start. In a stripped file, that shows only by an address being taken."""
        self._cut_unlisted_functions()
        self.hits = self._rescanned(path, hits)

    def close(self) -> None:
        self._content.close()

    # The bytes.

    def read(self, address: int, size: int) -> bytes:
        for start, offset, length in self.linkage.segments:
            if 0 <= (at := address - start) < length:
                return self._content[offset + at : offset + min(at + size, length)]
        return b""

    @property
    def is_from_msvc(self) -> bool:
        """Microsoft's linker writes a "Rich" header before the PE header."""
        return self.code.format == "pe" and b"Rich" in self._content[:1024]

    @cached_property
    def has_static_glibc(self) -> bool:
        return (
            self.code.format == "elf" and not self.linkage.exports and self.holds(b"GLIBC_TUNABLES")
        )

    def holds(self, text: bytes) -> bool:
        return self._content.find(text) >= 0

    def mentioned(self, addresses: Numbers, segments: Iterable[Section]) -> Numbers:
        """Those of the `addresses` that occur in the segments as 32-bit numbers."""
        occurs = np.zeros(scan.extent(self.code).stop, bool)
        for address, _, size in segments:
            for start in range(0, size, _CHUNK):
                words = _words(self.read(address + start, min(_CHUNK + 3, size - start))).copy()
                occurs[words.compress(words < len(occurs))] = True
        return addresses[occurs[addresses]]

    def is_writable(self, address: int) -> bool:
        return any(address in span for span in self.linkage.writable)

    def content(self, region: Region) -> bytes:
        return self._content[region.offset : region.offset + region.size]

    def lift(self, region: Region, start: int) -> Iterator[Instruction]:
        return self.lifter.lift(self.content(region), region.address, start)

    # Functions, and what refers to them.

    def region_number(self, address: int) -> int:
        """The position in `regions` of the function that holds an address, or -1."""
        index = bisect_right(self._starts, address) - 1
        is_inside = index >= 0 and address < self._starts[index] + self.regions[index].size
        return index if is_inside else -1

    def region_at(self, address: int) -> Region | None:
        return self.regions[number] if (number := self.region_number(address)) >= 0 else None

    def regions_at(self, addresses: Iterable[int]) -> set[Region]:
        return set(filter(None, map(self.region_at, addresses)))

    def region_numbers(self, addresses: Numbers) -> Numbers:
        index = np.searchsorted(self.starts, addresses, "right") - 1
        return np.where(addresses < np.append(self.ends, 0)[index], index, -1)

    def references(self, start: int, end: int) -> list[tuple[int, int, int]]:
        """Source, target and use of the references into this range, also by the PLT or GOT."""
        span = slice(*self.targets.searchsorted((start, end)))
        columns = (column[span].tolist() for column in (self.sources, self.targets, self.uses))
        return list(zip(*columns, strict=True))

    def side_entries(self, region: Region) -> set[int]:
        """Assembly, and the cold part of a function, may jump into a function's middle."""
        start, end = region.address, region.address + region.size
        return {
            target
            for source, target, use in self.references(start + 1, end)
            if (
                use == Use.CALL or (use in (Use.JUMP, Use.SHORT_JUMP) and not start <= source < end)
            )
            and self.jumps(source, target)
        }

    def jumps(self, source: int, target: int) -> bool:
        """Whether the code at `source` really calls or jumps to `target` or its PLT entry."""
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
            if any(step[3] and target in (step[3], self.resolve(step[3])) for step in steps):
                return True
        return False

    def only_loads(self, source: int) -> bool:
        """Whether the address that is taken at `source` serves only as the base of loads, until
        its register is overwritten."""
        start, region = source - 2 * (self.code.arch == "x86_64"), self.region_at(source)
        lifted = self.lift(region, start) if region and start >= region.address else iter(())
        first = next(lifted, None)
        if not first or len(first.ops) != 1:
            return False
        register = first.ops[0].out
        for each in lifted:
            if each.flow is not Flow.NEXT and register not in self.convention.saved:
                return False
            for op in each.ops:
                bases = [op.out, op.a] if op.kind == "address" else [op.out]
                if register in (op.a, op.b, *(x.base for x in bases if isinstance(x, Memory))):
                    return False
                if op.out == register:
                    return True
        return True

    def surely_names(self, source: int) -> bool:
        """On Arm, an address has two halves, which the index may have paired wrongly."""
        if self.code.arch != "aarch64":
            return True
        *before, word = memoryview(self.read(source - 8, 12).rjust(12, b"\0")).cast("I")
        adrp = 0x90000000 | word >> 5 & 31
        return word & 0x9F000000 == 0x10000000 or any(w & 0x9F00001F == adrp for w in before)

    def object_at(self, address: int) -> range:
        index = int(self.anchors.searchsorted(address, "right"))
        return range(*self.anchors[index - 1 : index + 1]) if address in self.image else range(0)

    # What a call does, as far as that shows without interpreting the callee.

    def callee(self, instruction: Instruction) -> Callee | None:
        """Where a call or jump leads, if the instruction alone shows it."""
        via = instruction.via
        if instruction.target is not None:
            return self.resolve(instruction.target)
        if isinstance(via, Memory) and not via.base and not via.scaled:
            return self.linkage.got.get(via.offset)
        return None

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
        return self.falls_out(region) or any(
            each.flow in (Flow.STOP, Flow.SWITCH) or _jumps_out(each, region)
            for each in self.lift(region, callee)
        )

    def _inputs(self, callee: int) -> set[str]:
        """The registers that a function reads before it writes them, in the order of its code."""
        read: set[object] = set()
        written: set[object] = set()
        for each in self.lift(region, callee) if (region := self.region_at(callee)) else ():
            if each.flow is Flow.CALL or (read | written).issuperset(self.convention.arguments):
                break
            for op in each.ops:
                places = [x for x in (op.out, op.a, op.b) if isinstance(x, Memory)]
                read |= {op.a, op.b, *(x.base for x in places)} - written
                written.add(op.out)
        return read.intersection(self.convention.arguments)  # type: ignore[return-value]

    def _clobbered(self, callee: Callee | None) -> set[object] | None:
        """The registers that a small function which calls nothing writes. GCC, and MSVC around its
        check of the stack cookie, keep values in the others."""
        region = self.region_at(callee) if isinstance(callee, int) else None
        if region is None or region.size > _SMALL_FUNCTION >> 2 or region.address != callee:
            return None
        lifted = list(self.lift(region, region.address))
        leaves = any(_jumps_out(each, region) for each in lifted)
        flows = {each.flow for each in lifted}
        if Flow.CALL in flows or Flow.SWITCH in flows or Flow.STOP not in flows:
            return None
        written = {op.out for each in lifted for op in each.ops}
        is_cookie_check = self.code.format == "pe" and self.convention.results[0] not in written
        return None if leaves and not is_cookie_check else set(written)

    def is_funclet(self, region: Region) -> bool:
        """On Windows, LLVM puts a function's exception handlers straight after it, and compiles
        them for the same instruction sets."""
        if self.code.format != "pe" or self.read(region.address, len(_FUNCLET)) != _FUNCLET:
            return False
        return region in self.hits and self.region_at(region.address - 1) in self.hits

    def falls_out(self, region: Region) -> bool:
        """Whether a function runs on into the next. Only assembly with no unwind table does."""
        if region.address in self.linkage.ends:
            return False
        steps = self._isa.steps(self.content(region), region.address, region.address, False)
        flows = [step[2] for step in steps if step[2] is not Flow.PADDING]
        return Flow.JUNK not in flows and flows[-1:] in ([], [Flow.NEXT], [Flow.BRANCH])

    # Building the list of functions and the index.

    def _place(self, regions: Iterable[Region]) -> None:
        self.regions = sorted(regions)
        self._starts = [region.address for region in self.regions]
        self.starts = numbers(self._starts)
        self.ends = self.starts + numbers(region.size for region in self.regions)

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
        code = scan.extent(self.code)
        slots = sorted(slot for slot in self.linkage.pointers if slot in code)
        if self.code.format != "pe" or not slots:
            yield from regions
            return
        for region in regions:
            index = bisect_left(slots, self.linkage.ends.get(region.address, region.address))
            size = min(
                [region.size, *(slot - 8 - region.address for slot in slots[index : index + 1])]
            )
            if size > 0:
                yield region._replace(size=size)

    def _index(self) -> References:
        empty = numbers(())
        parts = [(empty, empty, empty), *map(self._plausible, self._raw_references())]
        sources, targets, uses = map(np.concatenate, zip(*parts, strict=True))
        del parts
        # A call of a PLT entry counts as a load of its slot in the GOT.
        for stubs in self.linkage.stubs:
            calls = np.flatnonzero((targets >= stubs.start) & (targets < stubs.stop))
            entries, which = np.unique(targets[calls], return_inverse=True)
            slots = (self.lifter.stub_slot(self.read(e, _STUB_BYTES), e) for e in entries.tolist())
            targets[calls] = numbers(slot or 0 for slot in slots)[which]
            targets[(sources >= stubs.start) & (sources < stubs.stop)] = 0
        if self.code.format == "pe":
            self._find_got(targets, uses)
        own = sorted((slot, at) for slot, at in self.linkage.got.items() if isinstance(at, int))
        index, through = position_in(numbers(slot for slot, _ in own), targets)
        targets[through] = numbers(at for _, at in own)[index[through]]
        uses[through & (uses > Use.JUMP)] = Use.ADDRESS
        order = np.argsort(targets)
        return sources[order], targets[order], uses[order]

    def _find_got(self, targets: Numbers, uses: Numbers) -> None:
        """Rust and MinGW reach a variable through a pointer to it, which code only ever loads."""
        pointers = self.linkage.pointers
        loads = targets[uses == Use.LOAD]
        loaded = set(loads[position_in(self.slots, loads)[1]].tolist())
        others = np.sort(np.append(targets[uses != Use.LOAD], self.pointees))
        for slot, is_named in zip(loaded, position_in(others, numbers(loaded))[1], strict=True):
            if not is_named and self.is_writable(pointers[slot]):
                self.linkage.got[slot] = pointers.pop(slot)

    def _raw_references(self) -> Iterator[References]:
        for address, offset, size in self.code.sections:
            for start in range(0, size, _CHUNK):
                low, high = max(start - _OVERLAP, 0), min(start + _CHUNK + _OVERLAP, size)
                content, first = self._content[offset + low : offset + high], address + start
                found = list(self.lifter.references(content, address + low, self.starts))
                if (self.code.format, self.code.arch) == ("pe", "x86_64"):
                    from wheelset.formats.decoders.x86_64_operations import image_offsets

                    sources, targets, uses = image_offsets(content, address + low)
                    is_data = targets >= scan.extent(self.code).stop
                    found.append((sources[is_data], targets[is_data], uses[is_data]))
                if self.absolute and self.code.arch == "x86_64":
                    words = _words(content)
                    at = np.flatnonzero(
                        (words >= self.absolute.start) & (words < self.absolute.stop)
                    )
                    uses = np.full(len(at), Use.ADDRESS)
                    found.append((address + low + at, words[at].astype(np.int64), uses))
                for sources, targets, uses in found:
                    own = (sources >= first) & (sources < first + _CHUNK)
                    yield sources[own], targets[own], uses[own]

    def _plausible(self, found: References) -> References:
        """Leave out what lies outside the image, and the jumps within a listed function."""
        sources, targets, uses = found
        keep = (targets >= self.image.start) & (targets < self.image.stop)
        if len(uses) and uses[0] in (Use.JUMP, Use.SHORT_JUMP):
            index = self.region_numbers(sources)
            start, end = np.append(self.starts, 0)[index], self._listed_ends[index]
            keep &= (targets < start) | (targets >= end) | (sources >= end)
        return sources[keep], targets[keep], uses[keep].astype(np.int8)

    @cached_property
    def _listed_ends(self) -> Numbers:
        """For each region before any is cut. A Mach-O file lists every function by its start."""
        if self.code.format == "macho":
            return numbers([*self.ends.tolist(), 0])
        return numbers([*(self.listed_ends.get(start, start) for start in self._starts), 0])

    def _anchors(self) -> Numbers:
        named = numbers([*self.linkage.exports.values(), self.image.start, self.image.stop])
        anchors = np.concatenate([self.targets[self.uses == Use.ADDRESS], self.pointees, named])
        anchors = np.sort(anchors[anchors <= self.image.stop])
        keep = np.append(anchors[1:] != anchors[:-1], True)
        for start, end in self.linkage.objects:
            keep[anchors.searchsorted(start, "right") : anchors.searchsorted(end)] = False
        keep[-1] = True
        kept: Numbers = anchors[keep]
        return kept

    def _cut_unlisted_functions(self) -> None:
        """Code with no unwind table or symbol shows its functions only by what refers to them."""
        started = numbers({*self.linkage.initialisers, *self.linkage.resolvers})
        named = np.sort(np.concatenate([self.pointees, started]))
        regions = []
        for region, listed_end in zip(self.regions, self._listed_ends.tolist(), strict=False):
            start, end = region.address, region.address + region.size
            if listed_end > start and end - listed_end < _ALIGNMENT:
                regions.append(region)
                continue
            pointed_at = named[slice(*named.searchsorted((listed_end + 1, end)))].tolist()
            cuts, called = self._cuts(region, listed_end, pointed_at)
            for low, high in pairwise([start, *sorted(cuts), end]):
                entry = (region.entry and low == start) or low in called
                regions.append(Region(low, region.offset + low - start, high - low, entry))
        self._place(regions)

    def _cuts(self, region: Region, first: int, named: list[int]) -> tuple[set[int], set[int]]:
        """Where functions start after `first`, and which of them are called."""
        start, end = region.address, region.address + region.size
        found = self.references(first + 1, end)
        called = {target for _, target, use in found if use == Use.CALL}
        taken = {*named, *(target for _, target, use in found if use == Use.ADDRESS)}
        jumps = [(s, t) for s, t, use in found if use in (Use.JUMP, Use.SHORT_JUMP)]
        if region.entry and not called and not taken and all(first <= s < end for s, _ in jumps):
            return {first} - {start}, called
        steps = list(self._isa.steps(self.content(region), start, first, False))
        # No function starts where the instruction before runs on, or at a case of a switch.
        ends = {step[1] for step in steps if step[2] not in (Flow.NEXT, Flow.BRANCH)}
        switches = {step[1] for step in steps if step[2] is Flow.SWITCH}
        if self.code.arch == "aarch64":
            taken -= switches - set(named)
        cuts = {first, next((s[0] for s in steps if s[2] is not Flow.PADDING), start)}
        cuts |= (called | taken) & ends
        inner = {step[3] for step in steps}
        tail_calls = [
            (s, t)
            for s, t in jumps
            if t in ends and (t in inner or (not first <= s < end and self.jumps(s, t)))
        ]
        for _ in range(_TAIL_CALL_DEPTH):
            part_of = partial(bisect_right, sorted({start, *cuts, end}))
            cuts |= {t for source, t in tail_calls if part_of(source) != part_of(t)}
        return cuts - {start, end}, called

    def _rescanned(self, path: Path, hits: list[Hit]) -> dict[Region, Hit]:
        """The hits of the first scan, for the functions as they are now known."""
        known, stale = {hit.region: hit for hit in hits}, set()
        for start, _, size, _ in known.keys() - set(self.regions):
            first = bisect_right(self._starts, start) - 1
            stale.update(self.regions[first : bisect_left(self._starts, start + size)])
        fresh = scan.scan(path, self.code.arch, scan.extent(self.code), sorted(stale))
        return {r: known[r] for r in self.regions if r in known} | {h.region: h for h in fresh}
