"""The steps of a sweep as rows of a table, on which metric expressions can run."""

import numpy as np
import polars as pl

from scoresweep.executors.steps import Steps
from scoresweep.kernels.compiling import Array


def curve_rows(steps: Steps, suffixes: tuple[str, ...] = ("", "_amount")) -> pl.DataFrame:
    """`tp`, `fp`, `fn` and `tn` at each step, for those of the channels `suffixes` that exist."""
    channels = steps.channels
    columns: dict[str, Array] = {}
    for suffix, channel in channels.by_suffix.items():
        if suffix in suffixes:
            cells = steps.confusion(channel, channels.type_of(suffix))
            columns |= {cell + suffix: counts for cell, counts in cells.items()}
    return pl.DataFrame(columns)


def cohort_of_steps(steps: Steps) -> pl.Series:
    return pl.Series("cohort", steps.per_step(steps.cohort.astype(np.uint32)))
