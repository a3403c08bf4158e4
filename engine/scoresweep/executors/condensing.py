"""Replacing heavily tied rows by counted ones, which leaves next to nothing to sort."""

import numpy as np

from scoresweep.executors.ranges import Sample
from scoresweep.executors.rows import Rows
from scoresweep.kernels.condensing import count_equal_rows

MOST_DISTINCT = 1 << 16  # a table for more would leave the cache
ROWS_PER_DISTINCT = 32  # with fewer, filling the table costs more than it saves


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
    values, tags = np.zeros(entries, chunks[0].score.dtype), np.zeros(entries, np.uint32)
    counts = np.zeros(2 * entries, np.int64)

    def emptied() -> Rows:
        cells = np.flatnonzero(counts != 0)
        cohort = None if chunks[0].cohort is None else tags[cells >> 1] - 1
        counted = Rows(
            values[cells >> 1], (cells & 1).astype(np.uint8), cohort, None, counts[cells]
        )
        tags[cells >> 1] = counts[cells] = 0
        return counted.take(slice(None))

    condensed = []
    for rows in chunks:
        while True:
            taken = count_equal_rows(*rows[:3], rows.repeats, values, tags, counts)
            if taken == rows.size:
                break
            condensed.append(emptied())
            rows = rows.take(slice(taken, None))
    return [*condensed, emptied()]
