"""Corrections for testing many cohorts at once."""

import numpy as np
from numpy.typing import ArrayLike

from scoresweep.statistics.arrays import Floats


def holm(p: ArrayLike) -> Floats:
    """Holm's adjusted p-values. A NaN is not a test: it stays NaN and is not counted.

    >>> holm([0.01, np.nan, 0.04, 0.03]).tolist()
    [0.03, nan, 0.06, 0.06]
    """
    values = np.asarray(p, dtype=np.float64)
    flat = values.reshape(-1)
    untested = np.isnan(flat)
    tests = flat.size - np.count_nonzero(untested)
    adjusted = np.where(untested, np.nan, 1.0)
    # The first p-value from 2 / tests up is adjusted to 1, and so are all after it, unless most
    # lie before it. Usually, then, only a few need sorting.
    candidates = np.flatnonzero(flat * tests < 2)
    if 2 * candidates.size > tests:
        candidates = np.flatnonzero(~untested)
    order = candidates[np.argsort(flat[candidates])]
    stepped = flat[order] * (tests - np.arange(order.size))
    adjusted[order] = np.minimum(np.maximum.accumulate(stepped), 1.0)
    return adjusted.reshape(values.shape)
