"""Lower confidence bounds, sound in the far tails, for the mean of values that have a floor.

A small sample rarely shows the few bad rows that its population has, so its variance misleads
just when its mean does. The cure is to add one row at the floor and weigh all rows at random
(Gaffke's bound), here summarised by a beta distribution. For values that are only ever 0 or 1
that is Clopper and Pearson's bound; for many rows it is the normal one.

Levels are normal deviates z, related to the beta's quantiles by Paulson's cube-root formula,
which has a closed form in both directions. `row_variance` has `rows` as its divisor.
"""

from typing import NamedTuple

import numpy as np

from scoresweep.statistics.arrays import Floats

# A fitted spread is moved toward the largest possible one as if by this many rows.
CAUTION_ROWS = 0.5
TINY = 1e-30


class LowerBound(NamedTuple):
    """floor + span * Beta(a, b), with the shape held as a / b, 1 / 9a and 1 / 9b."""

    odds: Floats
    noise_a: Floats
    noise_b: Floats
    floor: Floats | float
    span: Floats | float

    def at(self, z: Floats) -> Floats:
        """The bound that the true mean falls below as rarely as a standard normal exceeds z."""
        centre_a, centre_b = 1 - self.noise_a, 1 - self.noise_b
        excess = np.maximum(centre_a * centre_a - z * z * self.noise_a, 0.0)
        spread = np.sqrt(self.noise_a * centre_b * centre_b + self.noise_b * excess)
        root = excess / (centre_a * centre_b + z * spread + TINY)
        odds = self.odds * root * root * root
        return self.floor + self.span * odds / (1 + odds)

    def deviate(self, bound: Floats) -> Floats:
        """The z at which `at` gives this bound: the evidence that the mean lies above it."""
        share = (bound - self.floor) / self.span
        root = np.cbrt(share / (1 - share) / self.odds)
        z = (1 - self.noise_a - (1 - self.noise_b) * root) / np.sqrt(
            self.noise_a + self.noise_b * root * root
        )
        impossible = np.where(share < 0, np.inf, -np.inf) + self.odds
        return np.where((share < 0) | (share >= 1), impossible, z)


def worst_case_bound(mean: Floats, row_variance: Floats, rows: Floats) -> LowerBound:
    """Bounds for values of 0 or more, whatever their shape.

    Of all samples with this mean and variance, the one most skewed toward 0 has only two values,
    0 and a top. Its bound is Clopper and Pearson's, scaled by the top.

    >>> round(float(worst_case_bound(1.0, 0.0, 59.0).at(1.645)), 3)
    0.951
    """
    mean = np.maximum(mean, TINY)
    headroom = row_variance / mean
    top = mean + headroom
    return _beta(rows * mean / top, rows * headroom / top + 1, 0.0, top)


def lower_bound(
    mean: Floats,
    row_variance: Floats,
    rows: Floats,
    floor: Floats | float = 0.0,
    ceiling: Floats | float = 1.0,
) -> LowerBound:
    """Tighter bounds, from the beta on [floor, ceiling] with the padded sample's two moments.

    >>> round(float(lower_bound(0.2, 0.04, 50.0, -1.0, 1.0).at(1.645)), 2)
    0.11
    """
    span = ceiling - floor
    share = np.maximum((mean - floor) / span, TINY)
    padded = share * rows / (rows + 1)
    # The part of the largest variance that values with this mean can have.
    dispersion = (row_variance / span**2 / share + share / (rows + 1)) / (1 - padded)
    dispersion = dispersion + np.maximum(1 - dispersion, 0.0) * CAUTION_ROWS / (rows + CAUTION_ROWS)
    size = np.maximum((rows + 2) / dispersion - 1, 1.0)
    return _beta(padded * size, (1 - padded) * size, floor, span)


def _beta(a: Floats, b: Floats, floor: Floats | float, span: Floats | float) -> LowerBound:
    # Below a = 1/9 the cube-root formula turns over; every bound is the floor there.
    return LowerBound(a / b, np.minimum(1 / (9 * a), 1.0), 1 / (9 * b), floor, span)
