"""Bounds for a weighted count of independent rows."""

import numpy as np

from scoresweep.statistics.arrays import Floats, Interval, elementwise
from scoresweep.statistics.quantiles import normal_quantile


@elementwise
def poisson_interval(mass: Floats, square: Floats, unseen: Floats, confidence: Floats) -> Interval:
    """Fay and Feuer's gamma interval for a sum of weights whose squares sum to `square`.

    The upper end allows for one more row, of weight `unseen`. With unit weights these are
    Garwood's exact bounds, up to the cube-root formula for the gamma quantiles.

    >>> np.round(poisson_interval(10, 10, 1, 0.95), 1).tolist()
    [4.8, 18.4]
    """
    z = normal_quantile(confidence)
    lower = np.where(mass > 0, _gamma_quantile(mass, square, -z), 0.0)
    upper = _gamma_quantile(mass + unseen, square + unseen * unseen, z)
    return lower, np.maximum(upper, mass)


def _gamma_quantile(mean: Floats, variance: Floats, z: Floats) -> Floats:
    """Wilson and Hilferty's formula."""
    spread = np.sqrt(variance) / (3 * mean)
    root = np.maximum(1 + spread * (z - spread), 0.0)
    return mean * root * root * root
