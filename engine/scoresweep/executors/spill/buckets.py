"""Sweeping rows a bucket at a time: a run of whole cohorts and score ranges that fits in memory."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scoresweep.executors import threads
from scoresweep.executors.ranges import keys_of
from scoresweep.executors.rows import Rows
from scoresweep.executors.spill.scratch import ScratchFile
from scoresweep.executors.steps import Part, Steps, Sweep
from scoresweep.kernels import partition, spilling
from scoresweep.kernels.compiling import Array, U
from scoresweep.kernels.locating import TILE
from scoresweep.progress import announce
from scoresweep.resources import run_in_threads

# With this many, a bucket's size has a standard deviation of 6%.
SAMPLES_PER_BUCKET = 256
_TIES_PER_BUCKET = 16  # a tie of more than this share of a bucket gets one to itself
_MOST_PAGE_ROWS = 50_000  # not a power of two, or all pages would compete for one cache set


class Splitters(NamedTuple):
    """Bucket b ends with the rows of `cohort[b]` and `key[b]`. A last bucket has the rest."""

    cohort: Array
    key: Array
    is_tie: Array  # whether it holds nothing else, and so needs its sums only


def choose_splitters(sample: Rows, per_bucket: int) -> Splitters:
    """Put `per_bucket` rows of a random sample in each bucket, and each large tie in its own."""
    pairs = np.zeros(sample.size, [("cohort", np.int64), ("key", np.uint64)])
    pairs["cohort"], pairs["key"] = (
        0 if sample.cohort is None else sample.cohort,
        keys_of(sample.score),
    )
    pairs = pairs[np.lexsort((pairs["key"], pairs["cohort"]))]
    marks = pairs[per_bucket - 1 :: per_bucket]
    repeats = pairs.searchsorted(marks, "right") - pairs.searchsorted(marks, "left")
    ties = marks[repeats > max(per_bucket // _TIES_PER_BUCKET, 1)]
    just_above = ties[ties["key"] > 0]
    just_above["key"] -= U(1)
    # Above the first key of all lies the end of the cohort before.
    cohort_ends = ties[(ties["key"] == 0) & (ties["cohort"] > 0)]
    cohort_ends["cohort"], cohort_ends["key"] = cohort_ends["cohort"] - 1, ~U(0)
    ends = np.unique(np.concatenate([marks, just_above, cohort_ends]))
    return Splitters(ends["cohort"], ends["key"], np.append(np.isin(ends, ties), False))


class _Pages:
    """One thread's rows on disk. A page is some rows of one bucket, column after column."""

    def __init__(self, folder: str, buckets: int) -> None:
        self.file = ScratchFile(folder)
        self._offsets = [array("q") for _ in range(buckets)]
        self._sizes = [array("q") for _ in range(buckets)]

    def write(self, bucket: int, rows: Rows, start: int, size: int) -> None:
        self._offsets[bucket].append(self.file.append(_columns(rows, start, size)))
        self._sizes[bucket].append(size)

    def size(self, bucket: int) -> int:
        return sum(self._sizes[bucket])

    def expect_read(self, bucket: int, row_bytes: int) -> None:
        for offset, size in zip(self._offsets[bucket], self._sizes[bucket], strict=True):
            self.file.expect_read(offset, size * row_bytes)

    def read(self, bucket: int, room: Rows, start: int) -> None:
        for offset, size in zip(self._offsets[bucket], self._sizes[bucket], strict=True):
            self.file.read_into(offset, _columns(room, start, size))
            start += size


class Buckets:
    """The rows of one grouping and score column on disk, and the sums around each segment."""

    def __init__(
        self, like: Rows, cohorts: int, splitters: Splitters, folder: str, lanes: int
    ) -> None:
        self._like, self._splitters, self._cohorts = like, splitters, cohorts
        self._count = len(splitters.is_tie)
        self._pages = [_Pages(folder, self._count) for _ in range(lanes)]
        self._cohort_bounds = [0, *splitters.cohort.tolist(), cohorts - 1]

    def close(self) -> None:
        for pages in self._pages:
            pages.file.close()

    def fill(self, lanes: Sequence[Iterable[Rows]], rows_held: int) -> None:
        """Deal out all rows in one pass, with about `rows_held` of them in memory."""
        channels, cohorts = self._like.channels, np.arange(self._cohorts + 1)
        first_buckets = self._splitters.cohort.searchsorted(cohorts).astype(np.uint32)
        page_rows = min(rows_held // (len(lanes) * self._count) | 1, _MOST_PAGE_ROWS)
        cells, *others = run_in_threads(
            lambda at: self._deal(lanes[at], self._pages[at], first_buckets, page_rows),
            range(len(lanes)),
            len(lanes),
        )
        while others:
            cells += others.pop()
        own = channels.settle(cells).reshape(channels.size, -1, 2)
        above, below = np.empty((2, *own.shape))
        self.totals = np.empty((channels.size, self._cohorts, 2))
        first_segments = (first_buckets + cohorts).astype(np.uint32)
        partition.surround(own, first_segments, above, below, self.totals)
        # Only a bucket's first cohort has rows above it, and only its last has rows below.
        bounds, buckets = np.array(self._cohort_bounds), np.arange(self._count)
        firsts, lasts = bounds[:-1] + buckets, bounds[1:] + buckets
        self._above, self._below = above[:, firsts], below[:, lasts]
        self._tied = own[:, lasts], above[:, lasts]

    def _deal(
        self, chunks: Iterable[Rows], pages: _Pages, first_buckets: Array, page_rows: int
    ) -> Array:
        """Write one thread's share, and return the cells of its slots."""
        channels, is_tie = self._like.channels, self._splitters.is_tie
        stride = (1 << int(np.diff(first_buckets).max()).bit_length()) >> 1
        search = first_buckets, np.pad(self._splitters.key, (0, stride)), stride
        scratch = np.empty((3, TILE), np.uint64)
        room, filled = self._room(self._count * page_rows), threads._zeros(self._count, np.int64)
        sizes, cells = threads._zeros(2 * (self._cohorts + self._count - 1), np.int64), None
        if any(column is not None for column in self._like.payload):
            cells = threads._zeros(len(sizes) * channels.cells, channels.cell_type)

        def flush(bucket: int) -> None:
            if not is_tie[bucket]:
                pages.write(bucket, room, bucket * page_rows, int(filled[bucket]))
            filled[bucket] = 0

        for rows in chunks:
            slots, row = np.empty(rows.size, np.uint32), 0
            spilling.find_bucket_slots(*rows[:3], *search, scratch, slots)
            partition.count_slots(slots, *rows.payload, sizes, cells)
            while row < rows.size:
                row, full = spilling.fill_pages(*rows, *room, slots, row, page_rows, filled)
                if full >= 0:
                    flush(full)
        for bucket in np.flatnonzero(filled).tolist():
            flush(bucket)
        return sizes if cells is None else cells

    def sweep(self, reduce: Callable[[Steps], Part], every_score: bool, cores: int) -> Sweep[Part]:
        def parts() -> Iterator[Part]:
            sizes = [sum(p.size(bucket) for p in self._pages) for bucket in range(self._count)]
            room = self._room(max(sizes))
            for bucket in range(self._count):
                announce("Sweeping rows from disk", bucket / self._count)
                if self._splitters.is_tie[bucket]:
                    yield reduce(self._tie(bucket))
                else:
                    yield from self._sweep_bucket(bucket, room, reduce, every_score, cores)

        return Sweep(self.totals, parts())

    def _sweep_bucket(
        self,
        bucket: int,
        room: Rows,
        reduce: Callable[[Steps], Part],
        every_score: bool,
        cores: int,
    ) -> Iterator[Part]:
        first, last = self._cohort_bounds[bucket : bucket + 2]
        above, below = np.zeros((2, len(self.totals), last - first + 1, 2))
        above[:, 0], below[:, -1] = self._above[:, bucket], self._below[:, bucket]

        def renumbered(steps: Steps) -> Part:
            cohort = steps.cohort + first
            return reduce(replace(steps, cohort=cohort, totals=self.totals.take(cohort, axis=1)))

        return threads.sweep(
            self._read(bucket, room, cores),
            last - first + 1,
            renumbered,
            every_score=every_score,
            threads=cores,
            outside=threads.Outside(above, below),
        ).parts

    def _read(self, bucket: int, room: Rows, cores: int) -> list[Rows]:
        """The bucket's rows in even chunks, with its cohorts numbered from 0."""
        first, last = self._cohort_bounds[bucket : bucket + 2]
        starts = np.cumsum([0, *(pages.size(bucket) for pages in self._pages)]).tolist()

        def read(lane: int) -> None:
            self._pages[lane].read(bucket, room, starts[lane])
            if room.cohort is not None and 0 < first < last:
                room.cohort[starts[lane] : starts[lane + 1]] -= first
            if bucket + 1 < self._count:
                row_bytes = sum(column.itemsize for column in _columns(room, 0, 0))
                self._pages[lane].expect_read(bucket + 1, row_bytes)

        run_in_threads(read, range(len(self._pages)), cores)
        rows = room if first < last else room._replace(cohort=None)
        cuts = [starts[-1] * piece // cores for piece in range(cores + 1)]
        return [rows.take(slice(cuts[piece], cuts[piece + 1])) for piece in range(cores)]

    def _tie(self, bucket: int) -> Steps:
        own, above = (sums[:, [bucket]].copy() for sums in self._tied)
        cohort, key = self._splitters.cohort[[bucket]], self._splitters.key[[bucket]]
        around = above, self._below[:, [bucket]].copy(), self.totals.take(cohort, axis=1)
        return Steps(self._like.channels, cohort, np.arange(2), key, own, *around)

    def _room(self, rows: int) -> Rows:
        return Rows(*(None if c is None else np.empty(rows, c.dtype) for c in self._like))  # type: ignore[arg-type]


def _columns(rows: Rows, start: int, size: int) -> list[Array]:
    return [column[start : start + size] for column in rows if column is not None]
