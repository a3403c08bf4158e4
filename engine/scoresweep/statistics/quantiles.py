"""Two-sided critical values. Importing scipy for them would double the start-up time."""

import functools
from statistics import NormalDist

import numpy as np

from scoresweep.statistics.arrays import Floats

TABULATED_DEGREES = 4096


def normal_quantile(confidence: Floats) -> Floats:
    """The z for which a standard normal lies within ±z with this probability.

    >>> round(float(normal_quantile(np.float64(0.95))), 4)
    1.96
    """
    if np.ndim(confidence) == 0:
        return _one_normal_quantile(float(confidence))
    if confidence.size and (confidence == confidence[0]).all():
        return _one_normal_quantile(float(confidence[0]))
    from scipy.special import ndtri

    return -ndtri((1 - confidence) / 2)


def t_quantile(confidence: Floats, degrees: Floats) -> Floats:
    """The same for Student's t. Degrees of freedom are rounded down, to no less than 1.

    >>> round(float(t_quantile(np.float64(0.95), np.float64(4))), 4)
    2.7764
    """
    # An effective size of 4.999999999 is five equal weights.
    whole = np.fmax(np.floor(degrees + 1e-6), 1.0)
    if np.ndim(confidence):
        return _hill(confidence, whole)
    tabulated = np.minimum(whole, TABULATED_DEGREES)
    t = _t_table(float(confidence))[tabulated.astype(np.intp) - 1]
    # Past the table, the excess over the normal quantile falls as 1 / degrees.
    z = normal_quantile(confidence)
    return z + (t - z) * (tabulated / whole)


@functools.lru_cache(maxsize=64)
def _one_normal_quantile(confidence: float) -> Floats:
    tail = (1 - confidence) / 2
    z = -NormalDist().inv_cdf(tail) if 0 < tail < 1 else np.inf if tail == 0 else np.nan
    return np.array(z)[()]


@functools.lru_cache(maxsize=16)
def _t_table(confidence: float) -> Floats:
    with np.errstate(all="ignore"):
        return _hill(np.array(confidence), np.arange(1.0, TABULATED_DEGREES + 1))


def _hill(confidence: Floats, n: Floats) -> Floats:
    """Hill's expansions (CACM Algorithm 396); one and two degrees have closed forms."""
    alpha = 1 - confidence
    a = 1 / (n - 0.5)
    b = 48 / a**2
    c = ((20700 * a / b - 98) * a - 16) * a + 96.36
    d = ((94.5 / (b + c) - 3) / b + 1) * np.sqrt(a * np.pi / 2) * n
    y = (d * alpha) ** (2 / n)

    lead = 1 / (((n + 6) / (n * y) - 0.089 * d - 0.822) * (n + 2) * 3) + 0.5 / (n + 4)
    far_tail = (lead * y - 1) * (n + 1) / (n + 2) + 1 / y

    x = -normal_quantile(confidence)
    c = c + np.where(n < 5, 0.3 * (n - 4.5) * (x + 0.6), 0)
    c = (((0.05 * d * x - 5) * x - 7) * x - 2) * x + b + c
    shifted = (((((0.4 * x**2 + 6.3) * x**2 + 36) * x**2 + 94.5) / c - x**2 - 3) / b + 1) * x
    near_normal = np.expm1(a * shifted**2)

    t = np.sqrt(n * np.where(y > 0.05 + a, near_normal, far_tail))
    t = np.where(n == 2, np.sqrt(2 / (alpha * (2 - alpha)) - 2), t)
    return np.where(n == 1, 1 / np.tan(alpha * np.pi / 2), t)
