"""Putting a column in the order of its rows' steps, and taking rows out of it."""

from scoresweep.kernels.compiling import Array, U, kernel
from scoresweep.kernels.prefetching import ROWS_AHEAD, prefetch
from scoresweep.kernels.scattering import claim


@kernel
def count_piles(steps: Array, shift: int, sizes: Array) -> None:
    """A pile holds the rows whose steps differ only in their lowest `shift` bits."""
    for i in range(len(steps)):
        sizes[U(steps[i]) >> U(shift)] += 1


@kernel
def deal_to_piles(steps: Array, shift: int, cursors: Array, column: Array, out: Array) -> None:
    """One pass of a counting sort. `cursors` has the next position in each pile."""
    for i in range(len(column)):
        position = claim(cursors, U(steps[i]) >> U(shift))
        prefetch(steps, U(i + ROWS_AHEAD))
        prefetch(out, position + U(16))
        out[position] = column[i]


@kernel
def leave_out(column: Array, is_gone: Array, out: Array) -> None:
    """Copy the other rows. `out` needs room for one more."""
    kept = U(0)
    for i in range(len(column)):
        out[kept] = column[i]
        kept += U(not is_gone[i])
