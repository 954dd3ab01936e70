"""Finding the instructions beyond the baseline in a binary, on every core.

Every region gets a quick sweep. Only one that holds such an instruction and may hold data too
gets the slower trace.
"""

import math
import multiprocessing
import os
import signal
import sys
import threading
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

from wheelset.formats.binaries import Code
from wheelset.formats.decoders import isa
from wheelset.steps.audit.trace import Region, Uses, trace
from wheelset.system.architectures import ARCHITECTURES

_JOB_BYTES = 256 << 10
_WORTH_A_POOL = 1 << 20
_MAX_WORKERS = 8
_TABLE_REACH = 32 << 10

T = TypeVar("T")


class Hit(NamedTuple):
    """A region with instructions beyond the baseline."""

    region: Region
    counts: Counter[str]
    """The uses of each instruction set."""


class Scanner(ExitStack):
    """Scans in this process until there has been enough code to pay for a pool."""

    _pool: ProcessPoolExecutor | None = None
    _bytes = 0

    def start(self, path: Path, code: Code) -> Callable[[], list[Hit]]:
        """Begin to scan. The function that is returned waits for the result."""
        jobs = ((path, code.arch, extent(code), batch) for batch in _batches(regions(path, code)))
        self._bytes += sum(section.size for section in code.sections)
        if self._bytes < _WORTH_A_POOL:
            hits = [hit for job in jobs for hit in scan(*job)]
            return lambda: hits
        isa.load(code.arch)  # once, before the workers are forked
        futures = [self._workers().submit(scan, *job) for job in jobs]
        return lambda: [hit for future in futures for hit in future.result()]

    def run(self, job: Callable[[], T]) -> Callable[[], T]:
        """Begin any other work on a file. The function that is returned waits for the result."""
        if self._pool is None:
            result = job()
            return lambda: result
        return self._pool.submit(job).result

    def _workers(self) -> ProcessPoolExecutor:
        if self._pool is None:
            self._pool = ProcessPoolExecutor(
                min(os.cpu_count() or 1, _MAX_WORKERS),
                multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn"),
                _end_with_parent,
            )
            self.callback(self._pool.shutdown, cancel_futures=True)
        return self._pool


def _end_with_parent() -> None:
    """A worker that outlived a killed release would keep holding its lock."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def extent(code: Code) -> range:
    ends = [end for s in code.sections for end in (s.address, s.address + s.size)]
    return range(min(ends, default=0), max(ends, default=0))


def regions(path: Path, code: Code) -> Iterator[Region]:
    """The code, cut at each function and around known data."""
    data_ends = dict(sorted(code.data))
    starts = code.entries.union((s.address for s in code.symbols), data_ends)
    cuts = sorted(starts)
    # Nameless code may follow a function, and must not pass under that function's name.
    ends = {*code.ends, *(symbol.address + symbol.size for symbol in code.symbols)} - code.entries
    padding = ARCHITECTURES[code.arch].padding
    following = [*cuts, math.inf]
    gaps = {end for end in sorted(ends) if following[bisect_left(cuts, end)] > end + padding}
    cuts = sorted([*cuts, *gaps.union(data_ends.values()) - starts])
    for section in code.sections:
        first, last = section.address, section.address + section.size
        inner = cuts[bisect_right(cuts, first) : bisect_left(cuts, last)]
        data_end = first
        for start, end in pairwise([first, *inner, last]):
            if start in data_ends:
                data_end = max(data_end, data_ends[start])
            if start < data_end:
                continue
            region = Region(
                start, section.offset + start - first, end - start, start in code.entries
            )
            if region.size > _JOB_BYTES:
                yield from _pieces(path, code.arch, region)
            else:
                yield region


def _pieces(path: Path, arch: str, region: Region) -> Iterator[Region]:
    """A long stretch with no known function in it, cut between instructions."""
    address, offset, size, entry = region
    with path.open("rb") as file:
        while size > 2 * _JOB_BYTES:
            file.seek(offset + _JOB_BYTES)
            step = _JOB_BYTES + isa.load(arch).boundary(file.read(1024))
            yield Region(address, offset, step, entry)
            address, offset, size, entry = address + step, offset + step, size - step, False
    yield Region(address, offset, size, entry)


def _batches(found: Iterator[Region]) -> Iterator[list[tuple[int, int, int, bool]]]:
    """Plain tuples cost far less to send to a worker."""
    batch, size = [], 0
    for region in found:
        batch.append(region[:])
        if (size := size + region.size) >= _JOB_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def read(file: BinaryIO, region: Region) -> bytes:
    file.seek(region.offset)
    return file.read(region.size)


def uses(arch: str, file: BinaryIO, region: Region, bounds: range) -> Uses:
    """The traced uses in a region, without those of the compiler's own guarded helpers."""
    content = read(file, region)
    if arch != "aarch64":
        return trace(isa.load(arch), content, region, bounds)
    from wheelset.formats.decoders import aarch64

    found = {
        address: sets
        for address, sets in trace(isa.load(arch), content, region, bounds).items()
        if sets != ("FEAT_LSE",) or not aarch64.is_outline_atomic(content, address - region.address)
    }
    if not found:
        return found
    # MSVC puts a function's tables and constants after it, and only that function shows which.
    file.seek(start := max(region.offset - _TABLE_REACH, 0))
    before = file.read(region.offset - start)
    data = {at - len(before) + region.address for at in aarch64.data_offsets(before + content)}
    if region.address in data and not region.entry:
        still = trace(isa.load(arch), content, region, bounds, data_first=True)
        found = {address: sets for address, sets in found.items() if address in still}
    is_entry = region.address if region.entry else None
    return {at: sets for at, sets in found.items() if at not in data or at == is_entry}


def scan(
    path: Path, arch: str, bounds: range, batch: Iterable[tuple[int, int, int, bool]]
) -> list[Hit]:
    sweep, hits = isa.load(arch).sweep, []
    with path.open("rb", buffering=1 << 16) as file:
        for fields in batch:
            file.seek(fields[1])
            if swept := sweep(file.read(fields[2])):
                region, (counts, clean) = Region(*fields), swept
                if not clean:
                    traced = uses(arch, file, region, bounds)
                    counts = Counter(name for sets in traced.values() for name in sets)
                if counts:
                    hits.append(Hit(region, counts))
    return hits
