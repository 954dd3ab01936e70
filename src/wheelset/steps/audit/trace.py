"""Telling instructions from the jump tables and constants that lie between them.

What control flow reaches from a function's entry is code. A stretch that it does not reach may
still be a `switch` case, an exception handler or a function that no table lists, so it counts if
it holds no junk and ends as code does.
"""

from typing import NamedTuple

from wheelset.formats.decoders.isa import Flow, Isa, Sets

_CONVINCING = 24
"""How many sound instructions in a row show that data has ended."""
_FUNCTION_ALIGNMENT = 16

Uses = dict[int, Sets]
"""The instructions beyond the baseline, by address."""


class Region(NamedTuple):
    """The bytes from one known boundary to the next: usually one function."""

    address: int
    offset: int
    size: int
    entry: bool
    """Whether a function is known to start here."""


def trace(isa: Isa, code: bytes, region: Region, extent: range, data_first: bool = False) -> Uses:
    """The real uses in a region. `extent` holds every address that code can branch to."""
    tracer = _Tracer(isa, code, region.address, extent)
    if region.entry:
        tracer.follow(region.address)
    tracer.weigh_unreached(data_first)
    return dict(sorted(tracer.uses.items()))


class _Tracer:
    def __init__(self, isa: Isa, code: bytes, base: int, extent: range) -> None:
        self._isa, self._code, self._base, self._extent = isa, code, base, extent
        self._reached = bytearray(len(code))
        self._switches = False
        self.uses: Uses = {}

    def follow(self, entry: int) -> None:
        waiting = [entry]
        while waiting:
            start = waiting.pop()
            if 0 <= start - self._base < len(self._code) and not self._reached[start - self._base]:
                waiting += self._follow_run(start)

    def _follow_run(self, start: int) -> list[int]:
        """Take in the instructions up to the next jump, and return their targets."""
        base, reached = self._base, self._reached
        targets: list[int] = []
        pending, after_call, end = {}, False, start
        for address, end, flow, target, sets in self._isa.steps(self._code, base, start, False):
            if reached[address - base]:
                end, after_call = address, False
                break
            if sets:
                pending[address] = sets
            if flow is Flow.NEXT or flow is Flow.PADDING:
                continue
            if flow is Flow.JUNK or (target is not None and target not in self._extent):
                return targets
            reached[start - base : end - base] = b"\1" * (end - start)
            self.uses |= pending
            start, pending, after_call = end, {}, flow is Flow.CALL
            if target is not None:
                targets.append(target)
            if flow is not Flow.CALL and flow is not Flow.BRANCH:
                self._switches |= flow is Flow.SWITCH
                break
            if after_call and self._table_end(end) > end:
                break
        if not after_call:  # a call that never returns may be followed by data
            reached[start - base : end - base] = b"\1" * (end - start)
            self.uses |= pending
        return targets

    def weigh_unreached(self, in_data: bool) -> None:
        position = 0
        while (position := self._reached.find(0, position)) >= 0:
            start = self._base + position
            if (end := self._table_end(start)) > start:
                in_data = True
            else:
                end, in_data = self._weigh_run(start, in_data)
            position = end - self._base

    def _weigh_run(self, start: int, in_data: bool) -> tuple[int, bool]:
        """Judge the instructions up to the next jump. Returns their end, and if they were data."""
        base, pending, length, sound = self._base, {}, 0, False
        end = base + len(self._code)
        for address, after, flow, target, sets in self._isa.steps(self._code, base, start, True):
            if self._reached[address - base]:
                end, sound = address, sound or self._switches
                break
            if flow is Flow.PADDING:
                if length:
                    continue
                return after, in_data and not self._aligns_a_function(address, after)
            # A short branch stays within its function.
            short = flow is Flow.BRANCH and after - address <= 4
            reach = range(base, base + len(self._code)) if short else self._extent
            if flow is Flow.JUNK or (target is not None and target not in reach):
                return after, True
            if sets and (length >= _CONVINCING or not in_data):
                pending[address] = sets
            length += 1
            sound = flow is not Flow.NEXT and flow is not Flow.BRANCH
            if sound:
                self._switches |= flow is Flow.SWITCH
                end = after
                break
        if not sound or (in_data and length < _CONVINCING):
            return end, True
        self.uses |= pending
        return end, False

    def _aligns_a_function(self, address: int, after: int) -> bool:
        """One byte of padding proves nothing: data has that by chance."""
        at = address - self._base
        several = after - address > 1 or self._code[at - 1] == self._code[at]
        return several and after % _FUNCTION_ALIGNMENT == 0

    def _table_end(self, start: int) -> int:
        """The end of the jump table at `start`: 4-byte addresses or distances into this region."""
        inside = range(self._base, self._base + len(self._code))
        end = start
        while start % 4 == 0 and end + 4 <= inside.stop:
            at = end - self._base
            value = int.from_bytes(self._code[at : at + 4], "little", signed=True)
            if value not in inside and not (value < 0 and start + value in inside):
                break
            end += 4
        return end if end - start >= 8 else start
