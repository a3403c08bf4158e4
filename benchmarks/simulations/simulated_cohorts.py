"""Simulated cohorts, and DeLong's method in plain numpy, independent of the engine's kernels.

Scores are matrices with one row per simulated cohort.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri


class Summary(NamedTuple):
    """The arguments that the AUC statistics take, in their order."""

    auc: np.ndarray
    var_pos: np.ndarray
    var_neg: np.ndarray
    positives: np.ndarray
    negatives: np.ndarray


def share_below(scores, others, weights):
    """The weighted share of each row's `others` that lie below each score; ties count half."""
    rows, width = others.shape
    row = np.arange(rows)[:, None]
    order = np.argsort(others, axis=1)
    running = np.zeros((rows, width + 1))
    np.cumsum(np.take_along_axis(weights, order, axis=1), axis=1, out=running[:, 1:])
    # Moving the rows apart lets one search serve them all.
    ladder = (np.take_along_axis(others, order, axis=1) + 128.0 * row).ravel()
    moved = scores + 128.0 * row
    below, through = (np.searchsorted(ladder, moved, side) + row for side in ("left", "right"))
    return (running.ravel()[below] + running.ravel()[through]) / (2 * running[:, -1:])


def mean_and_variance(placements, weights):
    """One class's mean placement and its term of DeLong's variance."""
    shares = weights / weights.sum(axis=1, keepdims=True)
    mean = (shares * placements).sum(axis=1)
    rows = placements.shape[1]
    squares = ((shares * (placements - mean[:, None])) ** 2).sum(axis=1)
    return mean, squares * (rows / (rows - 1) if rows > 1 else np.nan)


def kish(weights):
    return weights.sum(axis=1) ** 2 / (weights**2).sum(axis=1)


def delong(pos, neg, pos_weights=None, neg_weights=None):
    """The AUC of each cohort, with its variance terms and effective sizes."""
    pos_weights = np.ones_like(pos) if pos_weights is None else pos_weights
    neg_weights = np.ones_like(neg) if neg_weights is None else neg_weights
    auc, var_pos = mean_and_variance(share_below(pos, neg, neg_weights), pos_weights)
    _, var_neg = mean_and_variance(share_below(neg, pos, pos_weights), neg_weights)
    return Summary(np.clip(auc, 0, 1), var_pos, var_neg, kish(pos_weights), kish(neg_weights))


def paired_delong(pos, neg, base_pos, base_neg):
    """Both AUCs, the variance terms of their difference, and the class sizes."""
    pos_ones, neg_ones = np.ones_like(pos), np.ones_like(neg)
    placed, base_placed = share_below(pos, neg, neg_ones), share_below(base_pos, base_neg, neg_ones)
    neg_gaps = share_below(neg, pos, pos_ones) - share_below(base_neg, base_pos, pos_ones)
    _, var_pos = mean_and_variance(placed - base_placed, pos_ones)
    _, var_neg = mean_and_variance(neg_gaps, neg_ones)
    sizes = kish(pos_ones), kish(neg_ones)
    return placed.mean(axis=1), base_placed.mean(axis=1), var_pos, var_neg, *sizes


def as_positives(noise, auc, spread):
    """Turn standard normal noise into scores with this true AUC against standard normal ones."""
    return ndtri(auc) * np.hypot(1, spread) + spread * noise


def binormal(rng, cohorts, positives, negatives, auc, spread=1.0, weight_sigma=0.0):
    """Summaries of normal cohorts, with log-normal sampling weights if `weight_sigma` is set."""
    pos = as_positives(rng.standard_normal((cohorts, positives)), auc, spread)
    neg = rng.standard_normal((cohorts, negatives))
    if not weight_sigma:
        return delong(pos, neg)
    return delong(pos, neg, *(rng.lognormal(0, weight_sigma, side.shape) for side in (pos, neg)))


def blind_spot(rng, cohorts, positives, negatives, auc):
    """Summaries for a model that ranks most positives perfectly and the others at random."""
    pos = rng.standard_normal((cohorts, positives))
    pos += 20 * (rng.random(pos.shape) < 2 * auc - 1)
    return delong(pos, rng.standard_normal((cohorts, negatives)))


def yes_or_no(rng, cohorts, positives, negatives, auc):
    """Summaries for scores of 0 or 1, with a false positive rate of 1%."""
    pos = rng.random((cohorts, positives)) < 2 * auc - 0.99
    return delong(1.0 * pos, 1.0 * (rng.random((cohorts, negatives)) < 0.01))


def paired_binormal(rng, cohorts, positives, negatives, aucs, spreads, correlation):
    """Paired summaries of a challenger and a baseline, in that order in `aucs` and `spreads`."""

    def correlated(rows):
        one, other = rng.standard_normal((2, cohorts, rows))
        return one, correlation * one + np.sqrt(1 - correlation**2) * other

    (pos, base_pos), (neg, base_neg) = correlated(positives), correlated(negatives)
    pos = as_positives(pos, aucs[0], spreads[0])
    return paired_delong(pos, neg, as_positives(base_pos, aucs[1], spreads[1]), base_neg)


def any_of(alarms, family=200):
    """The chance that a family of independent cohorts like these raises any alarm."""
    return 1 - (1 - np.mean(alarms)) ** family


def print_table(header, rows):
    """Print Markdown, with numbers as percentages."""
    for row in [header, ["---"] * len(header), *rows]:
        cells = (cell if isinstance(cell, str) else f"{cell:.1%}" for cell in row)
        print(f"| {' | '.join(cells)} |")
    print()
