"""Replacing heavily tied rows by counted ones, which leaves next to nothing to sort."""

import numpy as np

from scoresweep.executors.ranges import Sample
from scoresweep.executors.rows import Rows
from scoresweep.kernels.condensing import count_equal_rows
from scoresweep.kernels.keys import scores_of
from scoresweep.kernels.locating import TILE

MOST_DISTINCT = 1 << 16  # a table for more would leave the cache
ROWS_PER_DISTINCT = 32  # with fewer, filling the table costs more than it saves
_FEW_ENTRIES = 1 << 12


def table_size(sample: Sample) -> int:
    """How many entries a table for these rows should have, or 0 if they are not worth one."""
    rows = sample.rows
    if rows.channels.size > 1:
        return 0
    pairs = sample.keys if rows.cohort is None else sample.keys * np.uint64(1_000_003) + rows.cohort
    sizes = np.unique(pairs, return_counts=True)[1]
    once, twice = np.count_nonzero(sizes == 1), np.count_nonzero(sizes == 2)
    # Chao's estimate of the values that the sample missed.
    distinct = len(sizes) + min(once * once / (2 * twice + 1e-9), once / sample.share)
    few = distinct <= min(MOST_DISTINCT, rows.size / sample.share / ROWS_PER_DISTINCT)
    if not (few or once * ROWS_PER_DISTINCT <= rows.size):
        return 0
    return 1 << int(min(16 * distinct + 1024, 4 * MOST_DISTINCT - 1)).bit_length()


def condense(chunks: list[Rows], entries: int) -> list[Rows]:
    """The same rows with counts. A table that fills up is emptied and used again."""
    keys, tags = np.zeros(entries, np.uint64), np.zeros(entries, np.uint32)
    counts = np.zeros((entries, 2, 4 if entries <= _FEW_ENTRIES else 1), np.int64)
    scratch, of_floats = np.empty((3, TILE), np.uint64), chunks[0].score.dtype != np.int64

    def emptied() -> Rows:
        used = np.flatnonzero(tags != 0)
        sizes = counts[used].sum(axis=2)
        at, label = np.nonzero(sizes)
        cohort = None if chunks[0].cohort is None else tags[used[at]] - 1
        scores = scores_of(keys[used[at]], of_floats)
        tags[used] = counts[used] = 0
        return Rows(scores, label.astype(np.uint8), cohort, None, sizes[at, label]).take(
            slice(None)
        )

    condensed = []
    for rows in chunks:
        while True:
            taken = count_equal_rows(*rows[:3], rows.repeats, scratch, keys, tags, counts.ravel())
            if taken == rows.size:
                break
            condensed.append(emptied())
            rows = rows.take(slice(taken, None))
    return [*condensed, emptied()]
