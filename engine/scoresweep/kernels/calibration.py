"""Sums over rows whose scores are probabilities. None needs the rows in order.

Every sum takes a pair of cells, as in `sums`.
"""

import math

import numpy as np

from scoresweep.kernels.compiling import Array, U, inline, kernel
from scoresweep.kernels.locating import bisect
from scoresweep.kernels.sums import TOLERANCE, add_row, add_to, two_sum

# Plain addition is exact enough over so few rows.
_RUN = 256


@kernel
def count_beyond(p: Array, least: float, most: float) -> int:
    beyond = 0
    for i in range(len(p)):
        beyond += (p[i] < least) | (p[i] > most)
    return beyond


@kernel
def write_squared_errors(p: Array, labels: Array, out: Array) -> None:
    for i in range(len(p)):
        error = np.float64(p[i]) - labels[i]
        out[i] = error * error


@kernel
def write_inverse_likelihoods(p: Array, labels: Array, least: float, out: Array) -> None:
    """1 / the chance given to each row's label, which is clipped to `least` from either end."""
    for i in range(len(p)):
        chance = np.float64(p[i]) if labels[i] else 1 - np.float64(p[i])
        out[i] = 1 / min(max(chance, least), 1 - least)


@kernel
def write_odds(p: Array, least: float, out: Array) -> None:
    for i in range(len(p)):
        clipped = min(max(np.float64(p[i]), least), 1 - least)
        out[i] = clipped / (1 - clipped)


@inline
def _sizes(i: int, weight: Array | None, count: Array | None) -> tuple[float, float]:
    """A row's mass and its squared weight."""
    rows = 1.0 if count is None else float(count[i])
    one = 1.0 if weight is None else weight[i]
    return rows * one, rows * one * one


MEAN_SUMS = 5


@inline
def _add_mean(cells: Array, slot: int, sums: tuple[float, ...]) -> None:
    for at in range(MEAN_SUMS):
        add_to(cells, U(2) * (U(slot) * U(MEAN_SUMS) + U(at)), sums[at])


@kernel
def add_means(
    values: Array, slots: Array | None, weight: Array | None, count: Array | None, cells: Array
) -> None:
    """Add to each row's slot w, w x, w², w² x and w² x², each times its count."""
    if slots is not None:
        for i in range(len(values)):
            x, (mass, square) = np.float64(values[i]), _sizes(i, weight, count)
            _add_mean(cells, slots[i], (mass, mass * x, square, square * x, square * x * x))
        return
    for start in range(0, len(values), _RUN):
        masses = total = squares = first = second = 0.0
        for i in range(U(start), U(min(start + _RUN, len(values)))):
            x, (mass, square) = np.float64(values[i]), _sizes(i, weight, count)
            masses, total, squares = masses + mass, total + mass * x, squares + square
            first, second = first + square * x, second + square * x * x
        _add_mean(cells, 0, (masses, total, squares, first, second))


# The sums of a logistic fit. The information and the spread of the rows' gradients are symmetric
# matrices, held as their three distinct entries.
LOSS, MISPLACED, GRADIENT, INFORMATION, SPREAD, FIT_SUMS = 0, 1, 2, 4, 7, 10


@kernel
def write_margins(
    logits: Array, labels: Array, cohorts: Array | None, lines: Array, margins: Array, tails: Array
) -> None:
    """Each row's log odds of its own label under its cohort's line, and minus their size."""
    for i in range(len(logits)):
        cohort = U(0 if cohorts is None else cohorts[i])
        fitted = lines[cohort, 0] + lines[cohort, 1] * logits[i]
        margins[i], tails[i] = fitted if labels[i] else -fitted, -math.fabs(fitted)


@inline
def _fit_terms(
    x: float, label: int, margin: float, odds: float, softplus: float, mass: float, square: float
) -> tuple[float, ...]:
    likelier = 1 / (1 + odds)
    miss = odds * likelier if margin > 0 else likelier
    pull, curve = mass * (miss if label else -miss), mass * odds * likelier * likelier
    spread, loss = square * miss * miss, mass * (softplus - min(margin, 0.0))
    misplaced, curve_x, spread_x = 0.0 if margin > 0 else 1.0, curve * x, spread * x
    return (
        loss, misplaced, pull, pull * x,
        curve, curve_x, curve_x * x,
        spread, spread_x, spread_x * x,
    )  # fmt: skip


@kernel
def add_fit(
    logits: Array,
    labels: Array,
    cohorts: Array | None,
    weight: Array | None,
    count: Array | None,
    parts: Array,
    cells: Array,
) -> None:
    """`parts` holds each row's margin m, exp(-|m|) and log(1 + exp(-|m|))."""
    for i in range(len(logits)):
        mass, square = _sizes(i, weight, count)
        terms = _fit_terms(
            logits[i], labels[i], parts[0, i], parts[1, i], parts[2, i], mass, square
        )
        first = U(2 * FIT_SUMS) * U(0 if cohorts is None else cohorts[i])
        for at in range(FIT_SUMS):
            add_to(cells, first + U(2 * at), terms[at])


@kernel
def add_to_bins(
    p: Array,
    labels: Array,
    cohorts: Array | None,
    weight: Array | None,
    count: Array | None,
    edges: Array,
    equal_width: bool,
    label_cells: Array,
    score_cells: Array,
) -> None:
    """Add each row to the slot (cohort, bin, label), and its probability to (cohort, bin).

    `edges` holds the floats just below the bins' lower edges, and then one above 1: in one row for
    all cohorts, or a row for each.
    """
    last_row, bins = U(len(edges) - 1), edges.shape[1] - 1
    for i in range(len(p)):
        cohort, x = U(0 if cohorts is None else cohorts[i]), np.float64(p[i])
        own = edges[min(cohort, last_row)]
        if equal_width:
            near = U(min(max(int(x * bins + 0.5), 1), bins))
            at = near - U(x <= own[near])
        else:
            at = bisect(own, x, 1, bins) - U(1)
        slot = cohort * U(bins) + at
        add_row(label_cells, U(2) * slot + U(labels[i]), i, weight, count, None)
        add_to(score_cells, U(2) * slot, _sizes(i, weight, count)[0] * x)


@kernel
def find_quantile_bins(
    mass: Array, offsets: Array, below: Array, totals: Array, bins: int, found: Array
) -> int:
    """Write (segment, bin, step) for the lowest step of each bin, and return how many there are.

    Tied rows go together to the bin in which their middle lies.
    """
    written = 0
    for segment in range(len(offsets) - 1):
        scale = bins * (1 + TOLERANCE) / (totals[segment, 0] + totals[segment, 1])
        lower, error, last = below[segment, 0] + below[segment, 1], 0.0, -1
        for step in range(offsets[segment + 1] - 1, offsets[segment] - 1, -1):
            own = mass[U(step), 0] + mass[U(step), 1]
            place = min(int((lower + error + 0.5 * own) * scale), bins - 1)
            if place > last:
                found[0, written], found[1, written], found[2, written] = segment, place, step
                written, last = written + 1, place
            lower, error = two_sum(lower, error, own)
    return written
