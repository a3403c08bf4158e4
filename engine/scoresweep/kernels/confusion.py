"""Confusion counts at given thresholds, which need no sort."""

from scoresweep.kernels.compiling import Array, U, kernel
from scoresweep.kernels.keys import key_of
from scoresweep.kernels.locating import bisect
from scoresweep.kernels.sums import add_row


@kernel
def count_bands(
    scores: Array,
    labels: Array,
    cohorts: Array | None,
    weight: Array | None,
    count: Array | None,
    amount: Array | None,
    limits: Array,
    cells: Array,
) -> None:
    """Add each row to the slot (cohort, band, label), where band j is first flagged by limit j.

    `limits` holds rising keys: one row of them for all cohorts, or a row for each.
    """
    last_row, width = U(len(limits) - 1), U(limits.shape[1])
    for i in range(len(scores)):
        cohort, key = U(0 if cohorts is None else cohorts[i]), key_of(scores[i])
        own = limits[min(cohort, last_row)]
        band = U(own[0] < key) if width == 1 else bisect(own, key, 0, width)
        slot = (cohort * (width + U(1)) + band) * U(2) + U(labels[i])
        add_row(cells, slot, i, weight, count, amount)
