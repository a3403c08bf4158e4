"""The confusion counts at given thresholds."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import polars as pl

from scoresweep.columns.scale import read_threshold, shared_type
from scoresweep.errors import InputError
from scoresweep.executors.confusion import Cuts, confusion_at
from scoresweep.executors.dataset import Dataset
from scoresweep.executors.ranges import keys_of
from scoresweep.options import Grouping, Options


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
