"""Intervals and tests for rates.

A rate is a `share` of `size` trials. Under sampling weights, `size` is the effective (Kish) size.
Results are NaN where the size is 0.
"""

import numpy as np

from scoresweep.statistics.arrays import Floats, Interval, elementwise, once_per_distinct
from scoresweep.statistics.quantiles import normal_quantile


def wilson_lower(share: Floats, k: Floats) -> Floats:
    """The smaller root p of (share - p)^2 = k p (1 - p), in a form that does not cancel."""
    half = k / 2
    return share * share / (share + half + np.sqrt(half * half + k * share * (1 - share)))


@elementwise
def wilson(share: Floats, size: Floats, confidence: Floats) -> Interval:
    """Wilson's score interval.

    >>> np.round(wilson(0.8, 10, 0.95), 4).tolist()
    [0.4902, 0.9433]
    """
    share = _defined(share, size)
    k = normal_quantile(confidence) ** 2 / size
    half = k / 2
    # The roots multiply to share^2 / (1 + k), which gives the lower one without cancellation.
    upper = share + half + np.sqrt(half * half + k * share * (1 - share))
    return share * share / upper, np.where(share == 1, 1.0, np.minimum(upper / (1 + k), 1.0))


@once_per_distinct
def clopper_pearson(share: Floats, size: Floats, confidence: Floats) -> Interval:
    """The exact interval: each end is wrong with probability at most (1 - confidence) / 2.

    >>> np.round(clopper_pearson(0.8, 10, 0.95), 4).tolist()
    [0.4439, 0.9748]
    """
    from scipy.special import betainccinv, betaincinv

    hits, misses = _counts(share, size)
    tail = (1 - confidence) / 2
    return (
        np.where(hits == 0, 0.0, betaincinv(hits, misses + 1, tail)),
        np.where(misses == 0, 1.0, betainccinv(hits + 1, misses, tail)),
    )


@once_per_distinct
def binomial_p_above(share: Floats, size: Floats, bound: Floats) -> Floats:
    """The exact p-value for "the rate is above `bound`": the chance of so many hits or more.

    >>> binomial_p_above(1.0, 59, 0.95).round(4).item()
    0.0485
    """
    from scipy.special import betainc

    hits, misses = _counts(share, size)
    return np.where(hits == 0, 1.0, betainc(hits, misses + 1, np.clip(bound, 0, 1)))


@once_per_distinct
def mcnemar(gained: Floats, lost: Floats) -> tuple[Floats, Floats, Floats]:
    """McNemar's test: the textbook z, its two-sided p, and the exact two-sided p.

    `gained` rows count only for the challenger and `lost` rows only for the baseline.
    Models that never disagree give z 0 and p 1.

    >>> np.round(mcnemar(8, 1), 4).tolist()
    [2.3333, 0.0196, 0.0391]
    """
    from scipy.special import betainc, ndtr

    z = np.where(gained == lost, 0.0, (gained - lost) / np.sqrt(gained + lost))
    tail = betainc(np.maximum(gained, lost), np.minimum(gained, lost) + 1, 0.5)
    return z, 2 * ndtr(-np.abs(z)), np.where(gained == lost, 1.0, np.minimum(2 * tail, 1.0))


@elementwise
def paired_difference_interval(
    gained: Floats, lost: Floats, size: Floats, confidence: Floats
) -> Interval:
    """Bonett and Price's interval for (gained - lost) / size, two rates on the same rows.

    >>> np.round(paired_difference_interval(8, 1, 40, 0.95), 3).tolist()
    [0.02, 0.313]
    """
    difference = (gained - lost) / np.where(size > 0, size, np.nan)
    centre = difference * size / (size + 2)
    variance = ((gained + lost + 2) / (size + 2) - centre**2) / (size + 2)
    half = normal_quantile(confidence) * np.sqrt(variance)
    return np.clip(centre - half, -1, difference), np.clip(centre + half, difference, 1)


def _defined(share: Floats, size: Floats) -> Floats:
    """The share, or NaN without trials. Weighted sums can pass 0 or 1 by a rounding error."""
    return np.where(size > 0, np.minimum(np.maximum(share, 0.0), 1.0), np.nan)[()]


def _counts(share: Floats, size: Floats) -> tuple[Floats, Floats]:
    share = _defined(share, size)
    return share * size, (1 - share) * size
