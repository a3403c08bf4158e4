"""AUC, DeLong's variance, average precision, KS and the best F1, in one pass over the steps."""

import numpy as np

from scoresweep.kernels.compiling import Array, U, inline, kernel
from scoresweep.kernels.sums import two_sum

# The columns of a summary. A placement is the mass of the other class above a row, ties halved;
# each class has three columns for them: total squared weight, mean, and spread about the mean.
WINS, LOSSES, PRECISION_SUM, LEAD, LAG, BEST_F1 = range(6)
NEGATIVE_PLACEMENTS, POSITIVE_PLACEMENTS = 6, 9
WIDTH = 12

Moments = tuple[float, float, float, float]


@inline
def _observe(moments: Moments, placement: float, square: float) -> Moments:
    # Measured from a placement of much weight, so that no small variance is lost to cancellation.
    origin, total, first, second = moments
    offset = placement - origin
    if square > total:
        second += offset * (offset * total - 2 * first)
        return placement, total + square, first - offset * total, second
    return origin, total + square, first + square * offset, second + square * offset * offset


@inline
def _store(moments: Moments, row: Array, at: int) -> None:
    origin, total, first, second = moments
    shift = first / total if total > 0 else 0.0
    row[at], row[at + 1], row[at + 2] = total, origin + shift, max(second - first * shift, 0.0)


@kernel
def summarize(
    mass: Array,
    square: Array | None,
    keys: Array,
    offsets: Array,
    above: Array,
    totals: Array,
    tolerance: float,
    out: Array,
    best_keys: Array,
) -> None:
    """Write one summary for each segment. Without weights there is no `square`."""
    for segment in range(len(offsets) - 1):
        negatives, positives = totals[segment, 0], totals[segment, 1]
        fp = fp_sum = above[segment, 0]
        tp = tp_sum = above[segment, 1]
        fp_error = tp_error = wins = losses = precision_sum = lead = lag = best_f1 = 0.0
        best_step = 0
        of_negatives = of_positives = (0.0, 0.0, 0.0, 0.0)
        for signed in range(offsets[segment], offsets[segment + 1]):
            step = U(signed)
            negative, positive = mass[step, 0], mass[step, 1]
            beaten_by, lost_to = tp + 0.5 * positive, fp + 0.5 * negative
            wins += negative * beaten_by
            losses += positive * lost_to
            if square is None:  # whole numbers add up without rounding
                squares, fp, tp = (negative, positive), fp + negative, tp + positive
            else:
                squares = square[step, 0], square[step, 1]
                fp_sum, fp_error = two_sum(fp_sum, fp_error, negative)
                tp_sum, tp_error = two_sum(tp_sum, tp_error, positive)
                fp, tp = fp_sum + fp_error, tp_sum + tp_error
            of_negatives = _observe(of_negatives, beaten_by, squares[0])
            of_positives = _observe(of_positives, lost_to, squares[1])
            precision_sum += positive * (tp / (tp + fp))
            gap = tp * negatives - fp * positives
            lead, lag = max(lead, gap), max(lag, -gap)
            f1 = 2 * tp / (tp + fp + positives)
            better = f1 > best_f1 * (1 + tolerance)
            best_f1, best_step = max(best_f1, f1 * better), max(best_step, signed * better)
        row = out[segment]
        row[WINS], row[LOSSES], row[PRECISION_SUM] = wins, losses, precision_sum
        row[LEAD], row[LAG], row[BEST_F1] = lead, lag, best_f1
        best_keys[segment] = keys[best_step] if best_f1 > 0 else U(0)
        _store(of_negatives, row, NEGATIVE_PLACEMENTS)
        _store(of_positives, row, POSITIVE_PLACEMENTS)


@kernel
def merge_summaries(
    cohorts: Array, parts: Array, part_keys: Array, tolerance: float, out: Array, best_keys: Array
) -> None:
    """Add segments' summaries, highest scores first, into `out[column, cohort]`."""
    for segment in range(len(cohorts)):
        cohort = U(cohorts[segment])
        part, whole = parts[segment], out[:, cohort]
        for column in (WINS, LOSSES, PRECISION_SUM):
            whole[column] += part[column]
        whole[LEAD], whole[LAG] = max(whole[LEAD], part[LEAD]), max(whole[LAG], part[LAG])
        if part[BEST_F1] > whole[BEST_F1] * (1 + tolerance):
            whole[BEST_F1], best_keys[cohort] = part[BEST_F1], part_keys[segment]
        for at in (NEGATIVE_PLACEMENTS, POSITIVE_PLACEMENTS):
            if part[at] > 0:  # Chan's update for the union of two samples
                share, offset = part[at] / (whole[at] + part[at]), part[at + 1] - whole[at + 1]
                whole[at + 2] += part[at + 2] + offset * offset * whole[at] * share
                whole[at + 1] += offset * share
                whole[at] += part[at]


FIGURES = (
    "_auc",
    "_average_precision",
    "_ks",
    "_ks_below",  # the largest fpr - recall
    "_auc_var_neg",
    "_auc_var_pos",
    "_effective_negatives",
    "_effective_positives",
)


@kernel
def conclude(whole: Array, mass: Array, rows: Array, out: Array) -> None:
    """Turn each cohort's summary into `FIGURES`. Dividing by nothing leaves NaN."""
    for cohort in range(len(mass)):
        sums, figures = whole[:, cohort], out[:, cohort]
        pairs = mass[cohort, 0] * mass[cohort, 1]
        # Over their own sum, so that rounding under weights cannot leave [0, 1].
        won = sums[WINS] / (sums[WINS] + sums[LOSSES])
        lost = sums[LOSSES] / (sums[WINS] + sums[LOSSES])
        figures[0] = won
        figures[1] = min(sums[PRECISION_SUM] / mass[cohort, 1], 1.0)
        figures[2], figures[3] = min(sums[LEAD] / pairs, 1.0), min(sums[LAG] / pairs, 1.0)
        for label in range(2):
            at = POSITIVE_PLACEMENTS if label else NEGATIVE_PLACEMENTS
            square, mean, spread = sums[at], sums[at + 1], sums[at + 2]
            offset = mean - (lost if label else won) * mass[cohort, 1 - label]
            size = rows[cohort, label]
            correction = size / (size - 1) if size > 1 else np.nan
            figures[4 + label] = (spread + square * offset * offset) / pairs / pairs * correction
            figures[6 + label] = mass[cohort, label] * (mass[cohort, label] / square)
