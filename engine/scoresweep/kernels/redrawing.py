"""The Poisson bootstrap on steps that are already in order.

A draw is a pure function of an entry's key and a replicate's salt, so it does not matter which
thread makes it, or how often. Every inner loop runs over replicates, and is vectorised.
"""

import math
from typing import Any

import numpy as np

from scoresweep.kernels.compiling import Array, U, inline, kernel

NORMAL_BITS = 14
_EXACT_BELOW = 16.001  # a larger rate is drawn from the normal curve, corrected for skew
_LAST_SHARE = 1 - 2.0**-24
U32: Any = np.uint32

FUSED = ("fp", "tp", "_auc", "_average_precision", "_ks", "_max_f1")
NEGATIVES, POSITIVES, AUC, PRECISION, KS, F1, FP, TP = range(8)
STATES = 8

Scratch = tuple[Array, Array, Array, Array]  # salts, normal quantiles, random bits, counts


@inline
def _mix(bits: int) -> int:
    bits = U32(U32(bits ^ U32(bits >> U32(16))) * U32(0x21F0AAAD))
    bits = U32(U32(bits ^ U32(bits >> U32(15))) * U32(0x735A2D97))
    return U32(bits ^ U32(bits >> U32(15)))


@inline
def _draw(key: int, rate: float, scratch: Scratch) -> None:
    """Fill the counts with one Poisson number for each replicate."""
    salts, normals, bits, counts = scratch
    mixed = _mix(key)
    for r in range(len(salts)):
        bits[r] = _mix(U32(mixed ^ salts[r]))
    if rate > _EXACT_BELOW:
        deviation = math.sqrt(rate)
        for r in range(len(salts)):
            z = normals[bits[r] >> U32(32 - NORMAL_BITS)]
            counts[r] = max(np.floor(rate + deviation * z + (z * z + 2) / 6), 0.0)
        return
    for r in range(len(salts)):
        counts[r] = 0.0
    chance = below = math.exp(-rate)
    count = 0
    while below < _LAST_SHARE:
        # Six edges of the distribution at a time, which saves passes over the replicates.
        a, chance, below = _next_edge(chance, below, rate / (count + 1))
        b, chance, below = _next_edge(chance, below, rate / (count + 2))
        c, chance, below = _next_edge(chance, below, rate / (count + 3))
        d, chance, below = _next_edge(chance, below, rate / (count + 4))
        e, chance, below = _next_edge(chance, below, rate / (count + 5))
        f, chance, below = _next_edge(chance, below, rate / (count + 6))
        count += 6
        for r in range(len(salts)):
            u = bits[r]
            passed = U32(u > a) + U32(u > b) + U32(u > c) + U32(u > d) + U32(u > e) + U32(u > f)
            counts[r] += np.int32(passed)


@inline
def _next_edge(chance: float, below: float, factor: float) -> tuple[int, float, float]:
    return U32(min(below, 1.0) * 0xFFFFFFFF), chance * factor, below + chance * factor


@inline
def _draw_step(entries: Any, step: int, guard: Array, scratch: Scratch, sums: Array) -> None:
    """Fill sums[channel, label, replicate]. `guard` holds the rate of each role of entry."""
    counts = scratch[3]
    for channel in range(len(sums)):
        for label in range(2):
            row = sums[channel, label]
            for r in range(len(row)):
                row[r] = 0.0
    for entry in range(entries.first_entry[step], entries.first_entry[step + 1]):
        role = entries.role[entry]
        rate = guard[role - 1] if role else entries.rate[entry]
        if rate == 0:
            continue
        _draw(entries.key[entry], rate, scratch)
        for channel in range(len(sums)):
            row, value = sums[channel, entries.label[entry]], entries.values[channel, entry]
            for r in range(len(row)):
                row[r] += value * counts[r]


@kernel
def redraw_counts(keys: Array, rates: Array, scratch: Scratch, out: Array) -> None:
    """Fill out[entry, replicate] with how often the entry is drawn."""
    counts = scratch[3]
    for entry in range(len(keys)):
        _draw(keys[entry], rates[entry], scratch)
        for r in range(len(counts)):
            out[entry, r] = counts[r]


@kernel
def redraw_steps(entries: Any, guard: Array, scratch: Scratch, sums: Array, out: Array) -> None:
    """Fill out[channel, step, label] with each cohort's steps, once for each replicate."""
    first_step, replicates = entries.first_step, sums.shape[2]
    for cohort in range(len(first_step) - 1):
        first, length = first_step[cohort], first_step[cohort + 1] - first_step[cohort]
        for step in range(length):
            _draw_step(entries, first + step, guard, scratch, sums)
            at = first * replicates + step
            for channel in range(len(sums)):
                for r in range(replicates):
                    out[channel, U(at + r * length), 0] = sums[channel, 0, r]
                    out[channel, U(at + r * length), 1] = sums[channel, 1, r]


@kernel
def close_gaps(
    first_step: Array, step_keys: Array, sums: Array, keys: Array, offsets: Array, totals: Array
) -> None:
    """Drop the empty steps that `redraw_steps` left, and sum each replicate of each cohort."""
    replicates = (len(offsets) - 1) // (len(first_step) - 1)
    mass, offsets[0] = sums[0], 0
    # The mass tells which steps are empty, so it is moved last.
    for channel in range(len(sums) - 1, -1, -1):
        own, read, written, segment = sums[channel], U(0), U(0), 0
        for cohort in range(len(first_step) - 1):
            for _ in range(replicates):
                negatives = positives = 0.0
                for step in range(U(first_step[cohort]), U(first_step[cohort + 1])):
                    occupied = mass[read, 0] + mass[read, 1] > 0
                    negative, positive = own[read, 0], own[read, 1]
                    own[written, 0], own[written, 1] = negative, positive
                    keys[written] = step_keys[step]
                    negatives, positives = negatives + negative, positives + positive
                    read, written = read + U(1), written + U(occupied)
                totals[channel, segment, 0], totals[channel, segment, 1] = negatives, positives
                segment += 1
                offsets[segment] = written


@inline
def _add_to_areas(negative: Array, positive: Array, state: Array, with_precision: bool) -> None:
    fp, tp, wins, precision = state[NEGATIVES], state[POSITIVES], state[AUC], state[PRECISION]
    for r in range(len(fp)):
        wins[r] += negative[r] * (tp[r] + 0.5 * positive[r])
    for r in range(len(fp)):
        fp[r] += negative[r]
        tp[r] += positive[r]
    if with_precision:
        for r in range(len(fp)):
            precision[r] += positive[r] * tp[r] / (tp[r] + fp[r] + 1e-300)


@inline
def _raise_maxima(negative: Array, positive: Array, state: Array) -> None:
    fp, tp, ks, f1 = state[FP], state[TP], state[KS], state[F1]
    negatives, positives = state[NEGATIVES], state[POSITIVES]
    for r in range(len(fp)):
        fp[r] += negative[r]
        tp[r] += positive[r]
    for r in range(len(fp)):
        ks[r] = max(ks[r], tp[r] * negatives[r] - fp[r] * positives[r])
    for r in range(len(fp)):
        f1[r] = max(f1[r], 2 * tp[r] / (tp[r] + fp[r] + positives[r] + 1e-300))


@kernel
def redraw_summaries(
    entries: Any, guards: Array, figures: int, scratch: Scratch, sums: Array, out: Array
) -> None:
    """Work out the first `figures` of `FUSED` without storing a step.

    `out` is indexed [cohort, guard, state, replicate] and starts at zero. The maxima need the
    totals, so they take a second pass over the same draws.
    """
    first_step = entries.first_step
    for cohort in range(len(first_step) - 1):
        first, last = first_step[cohort], first_step[cohort + 1] - 1
        for second_pass in range(1 + (figures > KS)):
            for step in range(first, last + 1):
                for guard in range(len(guards)):
                    if guard == 0 or not first < step < last:
                        _draw_step(entries, step, guards[guard], scratch, sums)
                    state = out[cohort, guard]
                    if second_pass:
                        _raise_maxima(sums[0, 0], sums[0, 1], state)
                    else:
                        _add_to_areas(sums[0, 0], sums[0, 1], state, figures > PRECISION)
        for guard in range(len(guards)):
            state = out[cohort, guard]
            for r in range(state.shape[1]):
                pairs = state[NEGATIVES, r] * state[POSITIVES, r]
                state[AUC, r] = min(state[AUC, r] / pairs, 1.0)
                state[KS, r] = min(state[KS, r] / pairs, 1.0)
                state[PRECISION, r] = min(state[PRECISION, r] / state[POSITIVES, r], 1.0)
