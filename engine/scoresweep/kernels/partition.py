"""Assigning rows to slots by cohort, score range and class, with ties kept together.

A segment is one score range of one cohort. It has two slots: its negatives, then its positives.
"""

from scoresweep.kernels.compiling import Array, U, kernel
from scoresweep.kernels.keys import key_of
from scoresweep.kernels.locating import TILE, Grid, bisect_many, bucket_of
from scoresweep.kernels.prefetching import prefetch
from scoresweep.kernels.sums import add_row, two_sum

QUANTILE_BITS = 12
CROWDED = 1 << QUANTILE_BITS  # marks a bucket that spans too many quantiles to stand for one

# Splitters are sample keys, and `quantiles` says how far down the sample each one lies. The grid
# and table give a key's quantile at a glance, `first_segments` where a cohort's segments begin.
Ranges = tuple[Grid, Array, Array, Array, Array]


@kernel
def find_slots(
    scores: Array,
    labels: Array,
    cohorts: Array | None,
    ranges: Ranges,
    scratch: Array,
    slots: Array,
) -> None:
    """Write the slot of each row. Short loops over a tile let the arithmetic be vectorised."""
    grid, table, splitters, quantiles, first_segments = ranges
    found, pending, keys, places = scratch[0], scratch[1], scratch[2], scratch[3]
    for start in range(0, len(scores), TILE):
        tile = scores[start : start + TILE]
        for i in range(len(tile)):
            found[i] = bucket_of(key_of(tile[i]), grid)
        seen = U(0)
        for i in range(len(tile)):
            found[i] = table[found[i]]
            seen |= found[i]
            prefetch(tile, U(i + 2 * TILE))
        if seen >= CROWDED:
            crowded = U(0)
            for i in range(len(tile)):
                pending[crowded], keys[crowded] = i, key_of(tile[i])
                crowded += found[i] >> U(QUANTILE_BITS)
            bisect_many(splitters, keys[:crowded], places)
            for i in range(crowded):
                found[pending[i]] = quantiles[places[i]]
        tile_labels, tile_slots = labels[start:], slots[start:]
        first, end = U(first_segments[0]), U(first_segments[1])
        for i in range(len(tile)):
            if cohorts is not None:
                cohort = U(cohorts[U(start + i)])
                first, end = U(first_segments[cohort]), U(first_segments[cohort + U(1)])
            segment = first + ((found[i] * (end - first)) >> U(QUANTILE_BITS))
            tile_slots[i] = U(2) * segment + U(tile_labels[i])


@kernel
def count_slots(
    slots: Array,
    weight: Array | None,
    count: Array | None,
    amount: Array | None,
    sizes: Array,
    cells: Array | None,
) -> None:
    """Add each row to the size of its slot, and to the slot's sums if rows carry a payload."""
    for i in range(len(slots)):
        sizes[slots[i]] += 1
        if cells is not None:
            add_row(cells, slots[i], i, weight, count, amount)


@kernel
def surround(own: Array, first_segments: Array, above: Array, below: Array, totals: Array) -> None:
    """From each segment's sums, find those above it, below it and in its whole cohort."""
    for channel in range(len(own)):
        for cohort in range(len(first_segments) - 1):
            first, last = int(first_segments[cohort]), int(first_segments[cohort + 1])
            for label in range(2):
                down = down_error = up = up_error = 0.0
                for i in range(last - first):
                    high, low = U(first + i), U(last - 1 - i)
                    above[channel, high, label] = down + down_error
                    below[channel, low, label] = up + up_error
                    down, down_error = two_sum(down, down_error, own[channel, high, label])
                    up, up_error = two_sum(up, up_error, own[channel, low, label])
                totals[channel, cohort, label] = down + down_error
