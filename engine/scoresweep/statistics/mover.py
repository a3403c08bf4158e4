"""Intervals for a difference or ratio, recovered from the intervals of two independent estimates.

This is the method of variance estimates recovery (MOVER). Each side of each interval stands for
the uncertainty in that direction, so skewed intervals give a suitably skewed result.
"""

import numpy as np

from scoresweep.statistics.arrays import Floats, Interval, elementwise


@elementwise
def mover_difference(
    value: Floats, lo: Floats, hi: Floats, other: Floats, other_lo: Floats, other_hi: Floats
) -> Interval:
    """The interval for value - other.

    >>> np.round(mover_difference(10, 7, 13, 5, 1, 9), 3).tolist()
    [0.0, 10.0]
    """
    difference = value - other
    return (
        difference - np.sqrt((value - lo) ** 2 + (other_hi - other) ** 2),
        difference + np.sqrt((hi - value) ** 2 + (other - other_lo) ** 2),
    )


@elementwise
def mover_ratio(
    value: Floats, lo: Floats, hi: Floats, other: Floats, other_lo: Floats, other_hi: Floats
) -> Interval:
    """The interval for value / other, for quantities that cannot be negative.

    It holds each r for which the interval for value - r * other holds 0. The upper end is
    infinite when the other interval reaches 0.

    >>> np.round(mover_ratio(10, 7, 13, 5, 1, 9), 3).tolist()
    [1.0, 10.111]
    """
    return (
        _ratio_lower(value, lo, other, other_hi),
        1 / _ratio_lower(other, other_lo, value, hi),
    )


def _ratio_lower(value: Floats, lo: Floats, other: Floats, other_hi: Floats) -> Floats:
    lo = np.maximum(lo, 0.0)
    constant = lo * (2 * value - lo)
    product = value * other
    discriminant = np.maximum(product**2 - constant * other_hi * (2 * other - other_hi), 0.0)
    divisor = product + np.sqrt(discriminant)
    return np.where((constant == 0) & (divisor == 0), 0.0, constant / divisor)
