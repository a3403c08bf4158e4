"""The paired bootstrap: both models are measured on each redrawing of the rows."""

from dataclasses import dataclass

import numpy as np

from scoresweep.comparing.paired_test import PairedTest
from scoresweep.resampling.bounds import Tails
from scoresweep.statistics.arrays import Floats, Interval


@dataclass(frozen=True)
class PairedBootstrap(PairedTest):
    name = "bootstrap"
    difference: Floats
    tails: Tails

    def textbook(self) -> tuple[Floats, Floats]:
        from scipy.special import ndtr

        error = np.where(self.tails.error > 0, self.tails.error, np.nan)
        z = np.where(self.difference == 0, 0.0, self.difference / error)
        return z, 2 * ndtr(-np.abs(z))

    def bounds_at(self, z: Floats) -> Interval:
        return self.tails.at(z)
