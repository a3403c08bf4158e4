"""Replacing heavily tied rows by counted ones, which leaves next to nothing to sort."""

from collections.abc import Callable
from functools import partial

import numpy as np

from scoresweep.executors.ranges import Sample
from scoresweep.executors.rows import Rows, join_rows
from scoresweep.kernels.compiling import Array
from scoresweep.kernels.condensing import COUNTS, ENTRY, KEY, TAG, count_equal_rows, set_aside_two
from scoresweep.kernels.keys import scores_of
from scoresweep.kernels.locating import TILE

MOST_DISTINCT = 1 << 16  # a table for more would leave the cache
ROWS_PER_DISTINCT = 32  # with fewer, filling the table costs more than it saves
MOSTLY = 0.95  # hard predictions, or scores that are nearly all zero


Condenser = Callable[[list[Rows]], list[Rows]]


def choose_condenser(sample: Sample) -> Condenser | None:
    """A way to count equal rows, if the sample has enough of them to make that worthwhile."""
    rows = sample.rows
    if rows.channels.size > 1:
        return None
    pairs = sample.keys if rows.cohort is None else sample.keys * np.uint64(1_000_003) + rows.cohort
    values, sizes = np.unique(pairs, return_counts=True)
    if rows.cohort is None and rows.repeats is None:
        commonest = np.argsort(sizes)[[-1, -min(2, len(sizes))]]
        if sizes[list(set(commonest))].sum() >= MOSTLY * rows.size:
            common = scores_of(values[commonest], rows.score.dtype != np.int64)
            return partial(count_two_scores, common.astype(rows.score.dtype))
    once, twice = np.count_nonzero(sizes == 1), np.count_nonzero(sizes == 2)
    # Chao's estimate of the values that the sample missed.
    distinct = len(sizes) + min(once * once / (2 * twice + 1e-9), once / sample.share)
    few = distinct <= min(MOST_DISTINCT, rows.size / sample.share / ROWS_PER_DISTINCT)
    if not (few or once * ROWS_PER_DISTINCT <= rows.size):
        return None
    room = int(min(16 * distinct + 2048, 4 * MOST_DISTINCT - 1))
    return partial(count_in_table, 1 << room.bit_length())


def count_two_scores(common: Array, chunks: list[Rows]) -> list[Rows]:
    """The same rows with counts, where nearly all have one of the two `common` scores."""
    counts, flags = np.zeros((2, 2), np.int64), np.zeros(TILE, np.uint8)
    room = max(rows.size for rows in chunks)
    scores, labels = np.empty(room, common.dtype), np.empty(room, np.uint8)
    parts = []
    for rows in chunks:
        words = flags.view(np.uint64)
        others = set_aside_two(*rows[:2], common, counts, words, flags, scores, labels)
        ones = np.ones(others, np.int64)
        parts.append(Rows(scores[:others].copy(), labels[:others].copy(), repeats=ones))
    which, label = np.nonzero(counts)
    counted = Rows(common[which], label.astype(np.uint8), repeats=counts[which, label])
    return [join_rows([*parts, counted])]


def count_in_table(entries: int, chunks: list[Rows]) -> list[Rows]:
    """The same rows with counts. A table that fills up is emptied and used again."""
    table, scratch = np.zeros((entries, ENTRY), np.uint64), np.empty((2, TILE), np.uint64)

    def emptied() -> Rows:
        used = table[np.flatnonzero(table[:, TAG] != 0)]
        at, label = np.nonzero(used[:, COUNTS:])
        scores = scores_of(used[at, KEY], chunks[0].score.dtype != np.int64)
        cohort = None if chunks[0].cohort is None else used[at, TAG].astype(np.uint32) - 1
        repeats = used[at, COUNTS + label].astype(np.int64)
        return Rows(scores, label.astype(np.uint8), cohort, None, repeats).take(slice(None))

    condensed = []
    for rows in chunks:
        while True:
            taken = count_equal_rows(*rows[:3], rows.repeats, scratch, table.ravel())
            if taken == rows.size:
                break
            condensed.append(emptied())
            table[:] = 0
            rows = rows.take(slice(taken, None))
    return [*condensed, emptied()]
