"""Lower confidence bounds, sound in the far tails, for a mean of values between 0 and 1.

A small sample rarely shows the few bad rows that its population has, so its variance misleads
just when its mean does. The cure is to add one row at 0 and weigh all rows at random (Gaffke's
bound), here summarised by the beta distribution with the same mean and variance. For values that
are only ever 0 or 1 that is Clopper and Pearson's bound; for many rows it is the normal one.
Upper bounds are lower bounds on 1 - mean.

Levels are normal deviates z, related to the beta's quantiles by Paulson's cube-root formula,
which has a closed form in both directions.
"""

from typing import NamedTuple

import numpy as np

from scoresweep.statistics.arrays import Floats

# The spread is moved toward the largest possible one as if by this many rows.
CAUTION_ROWS = 0.5


class LowerBound(NamedTuple):
    """A Beta(a, b) distribution, held as a / b, 1 / 9a and 1 / 9b."""

    odds: Floats
    noise_a: Floats
    noise_b: Floats

    def at(self, z: Floats) -> Floats:
        """The bound that the true mean falls below as rarely as a standard normal exceeds z."""
        centre_a, centre_b = 1 - self.noise_a, 1 - self.noise_b
        excess = np.maximum(centre_a * centre_a - z * z * self.noise_a, 0.0)
        spread = np.sqrt(self.noise_a * centre_b * centre_b + self.noise_b * excess)
        root = excess / (centre_a * centre_b + z * spread + 1e-300)
        odds = self.odds * root * root * root
        return odds / (1 + odds)

    def deviate(self, bound: Floats) -> Floats:
        """The z at which `at` gives this bound: the evidence that the mean lies above it."""
        root = np.cbrt(bound / (1 - bound) / self.odds)
        z = (1 - self.noise_a - (1 - self.noise_b) * root) / np.sqrt(
            self.noise_a + self.noise_b * root * root
        )
        impossible = np.where(bound < 0, np.inf, -np.inf) + self.odds
        return np.where((bound < 0) | (bound >= 1), impossible, z)


def lower_bound(mean: Floats, row_variance: Floats, rows: Floats) -> LowerBound:
    """Bounds for a sample of so many rows; `row_variance` has `rows` as its divisor.

    >>> round(float(lower_bound(1.0, 0.0, 59.0).at(1.645)), 3)
    0.951
    """
    mean = np.maximum(mean, 1e-30)
    padded = mean * rows / (rows + 1)
    # The share of the largest variance that values with this mean can have.
    dispersion = (row_variance / mean + mean / (rows + 1)) / (1 - padded)
    dispersion = dispersion + np.maximum(1 - dispersion, 0.0) * CAUTION_ROWS / (rows + CAUTION_ROWS)
    size = np.maximum((rows + 2) / dispersion - 1, 1.0)
    a, b = padded * size, (1 - padded) * size
    # Below a = 1/9 the cube-root formula turns over; every bound is 0 there.
    return LowerBound(a / b, np.minimum(1 / (9 * a), 1.0), 1 / (9 * b))
