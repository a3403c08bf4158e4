"""Picking the best of the candidate thresholds."""

import numpy as np

from scoresweep.kernels.compiling import Array, U, kernel
from scoresweep.kernels.locating import bisect


@kernel
def find_leaders(values: Array, offsets: Array, tolerance: float, out: Array) -> int:
    """List the values that could still win once segments are joined, and return their number.

    The winner is the first value within `tolerance` of the highest. So a leader is that near its
    segment's highest, and above all before it. NaN marks a value that is out of the running.
    """
    found = 0
    for segment in range(len(offsets) - 1):
        first, end, best = offsets[segment], offsets[segment + 1], -np.inf
        for i in range(first, end):
            if values[U(i)] > best:
                best = values[U(i)]
        floor = best if best == np.inf else best - tolerance * abs(max(best, -1e308))
        record = np.nan
        for i in range(first, end):
            if values[U(i)] >= floor and values[U(i)] != record:
                floor = record = values[U(i)]
                out[found] = i
                found += 1
    return found


@kernel
def strike_barred(
    keys: Array,
    offsets: Array,
    cohorts: Array,
    barrier_offsets: Array,
    firsts: Array,
    lasts: Array,
    values: Array,
) -> None:
    """Set to NaN the values whose keys lie in a barrier. Both ends rise within a cohort."""
    for segment in range(len(offsets) - 1):
        first, end = offsets[segment], offsets[segment + 1]
        if first == end:
            continue
        cohort = U(cohorts[segment])
        stop = U(barrier_offsets[cohort + U(1)])
        at = bisect(lasts, keys[U(first)], barrier_offsets[cohort], stop)
        for i in range(first, end):
            while at < stop and lasts[at] < keys[U(i)]:
                at += U(1)
            if at < stop and firsts[at] <= keys[U(i)]:
                values[U(i)] = np.nan


@kernel
def absorb_runs(
    sums: Array, has_positives: Array, offsets: Array, joined: Array, below: Array
) -> None:
    """For one channel, add each step without positives to the next with, or else to `below`."""
    step = U(0)
    for segment in range(len(offsets) - 1):
        run = 0.0
        for i in range(U(offsets[segment]), U(offsets[segment + 1])):
            run += sums[i, 0]
            joined[step, 0], joined[step, 1] = run, sums[i, 1]
            step += U(has_positives[i])
            run = 0.0 if has_positives[i] else run
        below[segment, 0] += run
