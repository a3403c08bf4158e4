"""What is summed over rows, and how it is summed without drift.

A row stands for `count` rows of weight `weight`, each worth `amount`; any of the three arrays may
be None, and numba then compiles it away. The sums form channels, in this order:

    mass     sum of count * weight            always
    square   sum of count * weight ** 2       only with weights; otherwise the mass is the same
    rows     sum of count                     only with weights; likewise
    amount   sum of count * weight * amount   only with amounts

While it is being summed, each of several channels takes two cells: the value and its rounding
error. Plain addition of a million equal weights is off in the eleventh digit, and by how much
depends on the order of the rows.
"""

from scoresweep.kernels.compiling import Array, U, inline
from scoresweep.kernels.prefetching import ROWS_AHEAD, prefetch

# Weighted figures that differ by less than this share are tied.
TOLERANCE = 1e-12


@inline
def channel_count(weight: Array | None, amount: Array | None) -> int:
    return 1 + (0 if weight is None else 2) + (0 if amount is None else 1)


@inline
def cell_count(weight: Array | None, amount: Array | None) -> int:
    channels = channel_count(weight, amount)
    return U(1 if channels == 1 else 2 * channels)


@inline
def two_sum(total: float, error: float, addend: float) -> tuple[float, float]:
    """Knuth's addition that keeps what rounding lost: the true sum is total + error."""
    rounded = total + addend
    kept = rounded - total
    return rounded, error + ((total - (rounded - kept)) + (addend - kept))


@inline
def add_to(cells: Array, at: int, addend: float) -> None:
    """Add to the pair of cells at `at`."""
    cells[U(at)], cells[U(at) + U(1)] = two_sum(cells[U(at)], cells[U(at) + U(1)], addend)


@inline
def add_row(
    cells: Array, slot: int, i: int, weight: Array | None, count: Array | None, amount: Array | None
) -> None:
    """Add row `i` to every channel of a slot."""
    width = cell_count(weight, amount)
    at = U(slot) * width
    rows = 1 if count is None else count[i]
    if weight is None:
        cells[at] += rows
    else:
        prefetch(weight, U(i) + U(ROWS_AHEAD))
        add_to(cells, at, rows * weight[i])
        add_to(cells, at + U(2), rows * weight[i] * weight[i])
        cells[at + U(4)] += rows
    if amount is not None:
        add_to(cells, at + width - U(2), rows * (1.0 if weight is None else weight[i]) * amount[i])


@inline
def settled(
    cells: Array, slot: int, channel: int, weight: Array | None, amount: Array | None
) -> float:
    """The sum in one channel of a slot."""
    width = cell_count(weight, amount)
    at = U(slot) * width + U(2) * U(channel)
    return cells[at] if width == 1 else cells[at] + cells[at + U(1)]
