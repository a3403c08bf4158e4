"""Bounds for verdicts: they hold their error rate on tiny cohorts, at corrected levels too."""

import numpy as np
import polars as pl

from scoresweep.measuring.intervals import effective_size
from scoresweep.metrics.ranking import AUC_EVIDENCE
from scoresweep.metrics.registry import Asked
from scoresweep.statistics.arrays import Floats, Interval
from scoresweep.statistics.auc_verdicts import auc_bounds_strict
from scoresweep.statistics.proportions import clopper_pearson


def strict_bounds(figures: pl.DataFrame, asked: Asked, confidence: float | Floats) -> Interval:
    """Bounds for each row of `measure(..., strict=True)`; NaN where the data cannot tell.

    Each end is wrong at most (1 - confidence) / 2 of the time.
    """
    if asked.metric.proportion is not None:
        share = figures[asked.name].to_numpy()
        return clopper_pearson(share, effective_size(figures, asked), confidence)
    if asked.name == "roc_auc":
        return auc_bounds_strict(*(figures[c].to_numpy() for c in AUC_EVIDENCE), confidence)
    return np.full(len(figures), np.nan), np.full(len(figures), np.nan)
