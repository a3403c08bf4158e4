"""Sharing rows among threads that each count in cells of their own."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from scoresweep.executors.rows import Rows, deal
from scoresweep.kernels.compiling import Array
from scoresweep.resources import run_in_threads

ROWS_PER_THREAD = 1 << 16  # fewer are not worth waking a thread for


def lanes_of(chunks: Sequence[Rows], counters: int, threads: int) -> list[list[Rows]]:
    """The chunks of each thread. A lane's counters must not outweigh its rows."""
    rows = sum(chunk.size for chunk in chunks)
    return deal(chunks, max(1, min(threads, rows // max(ROWS_PER_THREAD, counters))))


def tally_lanes(
    lanes: Sequence[Iterable[Rows]], add: Callable[[Rows, Array], None], size: int, dtype: type
) -> Array:
    """Call `add(rows, cells)` on every chunk, and return the sum of the `size` cells."""

    def fill(lane: Iterable[Rows]) -> Array:
        cells = padded_zeros(size, dtype)
        for rows in lane:
            add(rows, cells)
        return cells

    cells, *others = run_in_threads(fill, lanes, len(lanes))
    for other in others:
        cells += other
    return cells


def padded_zeros(size: int, dtype: type) -> Array:
    """Cells that share no cache line with those of another thread."""
    return np.zeros(size + 32, dtype)[16:-16]
