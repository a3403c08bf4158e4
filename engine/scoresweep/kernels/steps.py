"""Turning a segment's unsorted keys into the steps of its curve.

Only the pivots are sorted, as bare keys. Every row is then looked up among them and added to the
step it falls on, so no payload is ever sorted. With all keys as pivots there is a step for every
distinct score. With only the positives as pivots, each run of negatives between them is a single
step, which changes no ranking metric and spares sorting the common class.
"""

from scoresweep.kernels.compiling import Array, U, inline, kernel
from scoresweep.kernels.keys import LAST_KEY
from scoresweep.kernels.locating import TILE, Grid, bisect, bucket_of, index_pivots
from scoresweep.kernels.prefetching import prefetch
from scoresweep.kernels.sorting import sort_distinct
from scoresweep.kernels.sums import add_row, cell_count, channel_count, settled, two_sum

MOST_BUCKETS_PER_PIVOT = 16


@inline
def _among_next_two(key: int, pivots: Array, at: int) -> int:
    return at + U(pivots[at] < key) + U(pivots[at + U(1)] < key)


@inline
def _place(key: int, pivots: Array, at: int) -> int:
    """Place 2i lies just before pivot i, and place 2i + 1 on it."""
    return U(2) * at + U(pivots[at] == key)


@inline
def _find_places(keys: Array, pivots: Array, grid: Grid, table: Array, tiles: Array) -> None:
    """Write the place of each key to `tiles[0]`."""
    places, buckets, pending = tiles[0], tiles[1], tiles[2]
    for i in range(len(keys)):
        buckets[i] = bucket_of(keys[i], grid)
    # Most keys fall in a bucket without a pivot, which settles their place.
    unsettled = U(0)
    for i in range(len(keys)):
        bucket = U(buckets[i])
        before = table[bucket]
        prefetch(keys, U(i + TILE))
        places[i], pending[unsettled] = 2 * before, i
        unsettled += U(before != table[bucket + U(1)])
    for j in range(unsettled):
        i = U(pending[j])
        key = keys[i]
        at = _among_next_two(key, pivots, U(places[i]) >> U(1))
        if pivots[at] < key:
            at = bisect(pivots, key, at, table[U(buckets[i]) + U(1)])
        places[i] = _place(key, pivots, at)


@kernel
def find_steps(
    keys: Array,
    weight: Array | None,
    count: Array | None,
    amount: Array | None,
    bounds: Array,
    every_score: bool,
    scratch: tuple[Array, Array, Array, Array, Array, Array],
    offsets: Array,
    step_keys: Array,
    sums: Array,
    step_of: Array | None,
) -> None:
    """Write the steps of the segments whose slots lie between `bounds`, highest score first."""
    pivots, spare, table, stack, tiles, cells = scratch
    places = tiles[0]
    step = offsets[0] = 0
    grid = (U(0), U(0), U(0), U(0), U(0))
    for segment in range(len(offsets) - 1):
        first, end = bounds[2 * segment], bounds[2 * segment + 2]
        chosen = keys[first if every_score else bounds[2 * segment + 1] : end]
        n = sort_distinct(chosen, pivots, spare, table, stack)
        pivots[n] = pivots[n + 1] = LAST_KEY
        if n > 2:
            buckets = min(max((end - first) // 2, 3 * n), MOST_BUCKETS_PER_PIVOT * n)
            grid = index_pivots(pivots, n, buckets, table)

        for cell in range(U(4 * n + 4) * cell_count(weight, amount)):
            cells[cell] = 0
        for label in range(2):
            stop = bounds[2 * segment + label + 1]
            for start in range(bounds[2 * segment + label], stop, TILE):
                tile = keys[start : min(start + TILE, stop)]
                if n > 2:
                    _find_places(tile, pivots, grid, table, tiles)
                else:  # as in most tiny cohorts, where a table would cost more than it saves
                    for i in range(len(tile)):
                        places[i] = _place(tile[i], pivots, _among_next_two(tile[i], pivots, U(0)))
                for i in range(len(tile)):
                    add_row(cells, 2 * places[i] + label, U(start + i), weight, count, amount)
                    if step_of is not None:
                        step_of[U(start + i)] = places[i]

        for place in range(int(every_score), 2 * n + 2, 1 + int(every_score)):
            step_keys[U(step)] = pivots[U(place >> 1)]
            for channel in range(channel_count(weight, amount)):
                for label in range(2):
                    value = settled(cells, 2 * place + label, channel, weight, amount)
                    sums[channel, U(step), label] = value
            if step_of is not None:
                table[U(place)] = step
            step += sums[0, U(step), 0] + sums[0, U(step), 1] > 0
        if step_of is not None:
            for i in range(first, end):
                step_of[U(i)] = table[U(step_of[U(i)])]
        offsets[segment + 1] = step


@kernel
def accumulate(
    sums: Array, offsets: Array, above: Array, below: Array, flagged: Array, passed: Array
) -> None:
    """For one channel of one class: its sum at or above each step, and its sum below.

    Both are summed outward from their own end. A difference from the total could be negative.
    """
    for segment in range(len(offsets) - 1):
        first, end = offsets[segment], offsets[segment + 1]
        down, down_error, up, up_error = above[segment], 0.0, below[segment], 0.0
        for i in range(end - first):
            high, low = U(first + i), U(end - 1 - i)
            down, down_error = two_sum(down, down_error, sums[high])
            flagged[high] = down + down_error
            passed[low] = up + up_error
            up, up_error = two_sum(up, up_error, sums[low])
