"""Placing each cohort's rows among a pool of rows, at a cost that the cohorts do not multiply.

A pool is summed over places. Each stratum has rising pivots, the keys of its positives, and a
place on each pivot, between any two and beyond either end. A row's placement is the mass of the
other class above it, with ties halved.
"""

import numpy as np

from scoresweep.kernels.compiling import Array, U, inline, kernel
from scoresweep.kernels.keys import key_of
from scoresweep.kernels.locating import bisect
from scoresweep.kernels.sums import add_row

# The columns of a place, for each label: a row's placement in the pool, the squared weight there,
# the squared weight further down, and that times the placement, with half of the place's own.
PLACEMENT, SQUARE, SQUARE_BELOW, PLACED_BELOW = range(4)
# The sums of a segment, for each label. Over the cohort's rows: the squared weight, that times the
# placement in the reference and times its square, and the same two for the placement in the cohort.
OWN_SQUARE, OUTER_1, OUTER_2, INNER_1, INNER_2 = range(5)
# Over the same rows: the mass times either placement.
OUTER_MASS, INNER_MASS = 5, 6
# Over the pool's rows: the squared weight times the placement in the cohort, times its square, and
# times both placements.
POOL_1, POOL_2, POOL_BOTH = 7, 8, 9
WIDTH = 10


@inline
def _place(pivots: Array, key: int, at: int, end: int, stratum: int) -> int:
    return U(2) * U(at) + U(U(at) < U(end) and pivots[U(at)] == key) + U(stratum)


@kernel
def add_to_places(
    scores: Array,
    labels: Array,
    cohorts: Array,
    weight: Array | None,
    count: Array | None,
    amount: Array | None,
    strata: Array,
    in_pool: Array,
    pivots: Array,
    starts: Array,
    cells: Array,
) -> None:
    """Add each row of a cohort in the pool to the slot (place, label)."""
    for i in range(len(scores)):
        if in_pool[cohorts[i]]:
            stratum, key = strata[cohorts[i]], key_of(scores[i])
            end = starts[stratum + 1]
            place = _place(pivots, key, bisect(pivots, key, starts[stratum], end), end, stratum)
            add_row(cells, U(2) * place + U(labels[i]), i, weight, count, amount)


@inline
def _advance(pivots: Array, key: int, at: int, end: int) -> int:
    """As `bisect`, for a key that is likely to lie just ahead."""
    stride = 1
    while at + stride <= end and pivots[U(at + stride - 1)] < key:
        at, stride = at + stride, 4 * stride
    return np.int64(bisect(pivots, key, at, min(at + stride - 1, end)))  # type: ignore[return-value]


@kernel
def sum_placements(
    keys: Array,
    mass: Array,
    square: Array,
    offsets: Array,
    above: Array,
    strata: Array,
    pivots: Array,
    starts: Array,
    places: Array,
    overlap: float,
    out: Array,
) -> None:
    """Write the sums of each segment, whose steps are single scores.

    `overlap` is 1 where the reference is the pool without the cohort, and 0 where it is all of it.
    The pool's rows are never visited: each step raises the placement of all those below it.
    """
    for segment in range(len(offsets) - 1):
        stratum = strata[segment]
        at, end = starts[stratum], starts[stratum + 1]
        seen = (above[segment, 0], above[segment, 1])
        for step in range(offsets[segment], offsets[segment + 1]):
            at = _advance(pivots, keys[step], at, end)
            place = _place(pivots, keys[step], at, end, stratum)
            for label in range(2):
                sums, pool = out[segment, label], places[place, label]
                before, rise = seen[1 - label], mass[step, 1 - label]
                inner = before + 0.5 * rise
                if mass[step, label] > 0:
                    own, outer = square[step, label], pool[PLACEMENT] - overlap * inner
                    sums[OWN_SQUARE] += own
                    sums[OUTER_1] += own * outer
                    sums[OUTER_2] += own * outer * outer
                    sums[INNER_1] += own * inner
                    sums[INNER_2] += own * inner * inner
                    sums[OUTER_MASS] += mass[step, label] * outer
                    sums[INNER_MASS] += mass[step, label] * inner
                if rise > 0:
                    below, tied = pool[SQUARE_BELOW], 0.5 * pool[SQUARE]
                    sums[POOL_1] += rise * (below + tied)
                    sums[POOL_2] += rise * (2 * inner * below + (inner + before) * tied)
                    sums[POOL_BOTH] += rise * pool[PLACED_BELOW]
            seen = (seen[0] + mass[step, 0], seen[1] + mass[step, 1])
