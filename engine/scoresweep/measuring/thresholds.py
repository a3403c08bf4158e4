"""The confusion counts at given thresholds."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from scoresweep.columns.scale import read_threshold, shared_type
from scoresweep.errors import InputError
from scoresweep.executors.dataset import Dataset
from scoresweep.executors.ranges import keys_of
from scoresweep.executors.rows import Channels, Rows
from scoresweep.kernels.compiling import Array
from scoresweep.kernels.confusion import count_bands
from scoresweep.options import Grouping, Options

MOST_CELLS = 50_000_000  # cohorts times thresholds


class Cuts(NamedTuple):
    """Thresholds as keys, indexed [cohort, threshold], or with one row that serves all cohorts.

    A row is flagged when its cut is active and its key is not above the cut's.
    """

    keys: Array
    active: Array
    shown: pl.Series  # the thresholds in the user's units, flattened


class Thresholds(ABC):
    """Says where to cut each cohort's scores."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns on which the thresholds depend, to be loaded with the data."""
        return ()

    def adopt(self, options: Options, keywords: Collection[str] = ()) -> Options:
        """The options under which these thresholds hold, given the `keywords` that were passed."""
        return options

    @abstractmethod
    def cuts(self, dataset: Dataset, grouping: Grouping, score: str) -> Cuts: ...

    def confusion(self, dataset: Dataset, grouping: Grouping, score: str) -> pl.DataFrame:
        """A row for each cohort and threshold: `cohort`, `threshold` and `cell_columns`."""
        return confusion_at(dataset, grouping, score, self.cuts(dataset, grouping, score))


@dataclass(frozen=True)
class Fixed(Thresholds):
    """The same typed thresholds for every cohort and score column."""

    values: tuple[Decimal, ...]

    @classmethod
    def of(cls, at: object) -> "Fixed":
        listed = at if isinstance(at, Iterable) and not isinstance(at, str) else [at]
        values = tuple(dict.fromkeys(map(read_threshold, listed)))
        if not values:
            raise InputError("`at` needs at least one threshold.")
        return cls(values)

    def cuts(self, dataset: Dataset, grouping: Grouping, score: str) -> Cuts:
        edges = [dataset.scales[score].least_flagged(value) for value in self.values]
        keys = [0 if edge is None else keys_of(edge)[0] for edge in edges]
        active = [edge is not None for edge in edges]
        return Cuts(np.array([keys], np.uint64), np.array([active]), self._shown(dataset))

    def _shown(self, dataset: Dataset) -> pl.Series:
        """In the scores' own type where that is exact and holds them, and otherwise as floats."""
        dtype = shared_type(dataset.scales.values())
        if (dtype.is_integer() or dtype.is_decimal()) and all(abs(v) < 1e39 for v in self.values):
            texts = [f"{v:f}" if v != int(v) else str(int(v)) for v in self.values]
            exact = pl.Series(texts).cast(dtype, strict=False)
            if tuple(exact) == self.values:
                return exact
        return pl.Series([float(value) for value in self.values])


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
