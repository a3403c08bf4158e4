"""Intervals for one ROC AUC.

`var_pos` and `var_neg` are the two classes' terms of DeLong's variance, NaN for a class of one
row. `positives` and `negatives` are effective (Kish) sizes, so they may be fractional.
"""

import numpy as np

from scoresweep.statistics.arrays import Floats, Interval, elementwise
from scoresweep.statistics.proportions import wilson_lower
from scoresweep.statistics.quantiles import normal_quantile, t_quantile

# The size of the smaller class at which DeLong's variance and the model's weigh the same.
MODEL_ROWS = 30
# Past this size the model is dropped faster: it can be several times too cautious when one class
# is both rare and tightly scored.
FADE_ROWS = 100


@elementwise
def delong_interval(auc: Floats, variance: Floats, confidence: Floats) -> Interval:
    """The textbook interval, auc ± z * se, clipped to [0, 1] as pROC does.

    >>> np.round(delong_interval(0.9, 0.01, 0.95), 3).tolist()
    [0.704, 1.0]
    """
    half = normal_quantile(confidence) * np.sqrt(variance)
    return np.maximum(auc - half, 0.0), np.minimum(auc + half, 1.0)


@elementwise
def auc_interval(
    auc: Floats,
    var_pos: Floats,
    var_neg: Floats,
    positives: Floats,
    negatives: Floats,
    confidence: Floats,
) -> Interval:
    """An interval that holds its level on small cohorts and never has zero width.

    It is the hull of a t interval for logit(AUC) on DeLong's variance, and of Newcombe's score
    interval, whose model variance is scaled toward DeLong's as the smaller class grows. Where
    DeLong's variance is zero or undefined, the score interval stands alone. Neither side is
    shorter than a few unseen rows would make it.

    >>> np.round(auc_interval(1.0, 0.0, 0.0, 3, 3, 0.95), 3).tolist()
    [0.501, 1.0]
    """
    variance = var_pos + var_neg
    smaller = np.minimum(positives, negatives)
    spread = auc * (1 - auc)

    z_squared = normal_quantile(confidence) ** 2
    pairs = positives * negatives
    base, slope = 1 / pairs, ((positives + negatives) / 2 - 1) / pairs
    observed = variance / (spread * (base + slope * _newcombe_shape(spread)))
    fade = smaller / FADE_ROWS
    model_weight = 1 / (1 + smaller / MODEL_ROWS + fade * fade * fade)
    scale = np.where(observed < np.inf, model_weight + (1 - model_weight) * observed, 1.0)
    # However small the variance, rows may be missing: allow as much as a perfect sample gets.
    kept = 1 / (1 + z_squared * (base + slope / 2))
    base, slope = base * scale * z_squared, slope * scale * z_squared
    score_lo = np.minimum(_newcombe_lower(auc, base, slope), auc * kept)
    score_hi = 1 - np.minimum(_newcombe_lower(1 - auc, base, slope), (1 - auc) * kept)

    odds_factor = np.exp(t_quantile(confidence, smaller - 1) * np.sqrt(variance) / spread)
    logit_lo = auc / (auc + (1 - auc) * odds_factor)
    logit_hi = auc / (auc + (1 - auc) / odds_factor)
    return np.fmin(score_lo, logit_lo), np.fmax(score_hi, logit_hi)


def _newcombe_shape(spread: Floats) -> Floats:
    """(1 - A) / (2 - A) + A / (1 + A), written in terms of A * (1 - A)."""
    return 2 - 3 / (2 + spread)


def _newcombe_lower(auc: Floats, base: Floats, slope: Floats) -> Floats:
    """The A below auc with (auc - A)^2 = A (1 - A) (base + slope * shape(A)).

    With the shape held fixed this is Wilson's equation, and the shape only moves between 1/2 and
    2/3, so three rounds settle it.
    """
    bound = auc
    for _ in range(3):
        bound = wilson_lower(auc, base + slope * _newcombe_shape(bound * (1 - bound)))
    return bound
