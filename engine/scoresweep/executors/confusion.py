"""Counting the rows on either side of given cuts."""

from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from scoresweep.errors import InputError
from scoresweep.executors.dataset import Dataset
from scoresweep.executors.rows import Channels, Rows
from scoresweep.kernels.compiling import Array
from scoresweep.kernels.confusion import count_bands
from scoresweep.options import Grouping

MOST_CELLS = 50_000_000  # cohorts times thresholds


class Cuts(NamedTuple):
    """Thresholds as keys, indexed [cohort, threshold], or with one row that serves all cohorts.

    A row is flagged when its cut is active and its key is not above the cut's.
    """

    keys: Array
    active: Array
    shown: pl.Series  # the thresholds in the user's units, flattened


def confusion_at(dataset: Dataset, grouping: Grouping, score: str, cuts: Cuts) -> pl.DataFrame:
    """Count the rows on either side of each cut, in one pass and without sorting them."""
    cohorts, width, channels = dataset.cohort_count(grouping), cuts.keys.shape[1], dataset.channels
    if width > 1 and cohorts * width > MOST_CELLS:
        raise InputError(
            f"{cohorts:,} cohorts at {width:,} thresholds pass the limit of {MOST_CELLS:,} result "
            "rows. Ask for fewer, or use `curve`, which gives every threshold."
        )
    order = np.argsort(cuts.keys, axis=1)
    add = partial(_add_to_bands, np.take_along_axis(cuts.keys, order, 1))
    size = cohorts * (width + 1) * 2 * channels.cells
    bands = channels.settle(dataset.tally(grouping, score, add, size, channels.cell_type))
    bands = bands.reshape(channels.size, cohorts, width + 1, 2)
    # Entry j of either sum is for a cut that flags the first j bands.
    flagged, passed = np.zeros_like(bands), np.cumsum(bands[:, :, ::-1], axis=2)[:, :, ::-1]
    np.cumsum(bands[:, :, :-1], axis=2, out=flagged[:, :, 1:])
    reach = np.where(cuts.active, np.argsort(order, axis=1) + 1, 0)
    pick = slice(None), np.arange(cohorts)[:, None], reach
    shape = channels.size, -1, 2
    cells = cell_columns(flagged[pick].reshape(shape), passed[pick].reshape(shape), channels)
    shown = cuts.shown.gather(np.arange(cohorts * width) % len(cuts.shown))
    return pl.DataFrame({"cohort": np.arange(cohorts).repeat(width), "threshold": shown, **cells})


def with_all_flagged(
    dataset: Dataset, grouping: Grouping, score: str, totals: Array | None
) -> pl.DataFrame:
    """`cohort` and the counts of flagging every row, from a sweep's `totals` if there are any."""
    if totals is None:
        last = np.full((1, 1), np.iinfo(np.uint64).max, np.uint64)
        everything = Cuts(last, np.ones((1, 1), bool), pl.Series([None]))
        return confusion_at(dataset, grouping, score, everything).drop("threshold")
    cells = cell_columns(totals, np.zeros(totals.shape), dataset.channels)
    return pl.DataFrame({"cohort": np.arange(totals.shape[1]), **cells})


def cell_columns(flagged: Array, passed: Array, channels: Channels) -> dict[str, Array]:
    """`tp`, `fp`, `fn` and `tn` from sums indexed [channel, row, label].

    They are integers, unless there are weights. Further channels give `tp_square`, `tp_rows`,
    `tp_amount` and so on.
    """
    sides = {
        "tp": flagged[..., 1],
        "fp": flagged[..., 0],
        "fn": passed[..., 1],
        "tn": passed[..., 0],
    }
    return {
        cell + suffix: sums[channel].astype(channels.type_of(suffix))
        for suffix, channel in channels.by_suffix.items()
        for cell, sums in sides.items()
    }


def _add_to_bands(limits: Array, rows: Rows, cells: Array) -> None:
    count_bands(*rows, limits, cells)
