"""What a metric may need from the engine beyond the confusion counts.

A need is a frozen dataclass, so that metrics with equal needs share the work. It yields columns
with one value for each cohort, named with a leading underscore, for the metric to read.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import polars as pl

from scoresweep.columns.scale import Scale
from scoresweep.executors.dataset import Dataset
from scoresweep.executors.rows import Channels
from scoresweep.executors.steps import Steps
from scoresweep.kernels.compiling import Array
from scoresweep.kernels.sums import TOLERANCE
from scoresweep.options import Grouping

Columns = dict[str, Array | pl.Series]


class Reducer(ABC):
    """Works on the steps of the curve. All reducers of a job share one sweep."""

    # Without it, a run of negatives may arrive as one step, which is much faster.
    every_score: bool = False

    @abstractmethod
    def reduce(self, steps: Steps) -> Any:
        """Something small about one block. It may run on any thread or machine."""

    @abstractmethod
    def finish(
        self, parts: Iterable[Any], totals: Array, channels: Channels, scale: Scale
    ) -> Columns:
        """Combine the blocks' results, which come in order."""

    def shortcut(
        self, dataset: Dataset, grouping: Grouping, score: str
    ) -> tuple[Array, Columns] | None:
        """The totals and the columns, where they can be had for less than a share in the sweep."""
        return None


class Pass(ABC):
    """Goes over the dataset by itself."""

    @abstractmethod
    def run(self, dataset: Dataset, grouping: Grouping, score: str) -> Columns: ...


Need = Reducer | Pass


def tolerance(channels: Channels) -> float:
    """The relative difference below which two figures are tied."""
    return TOLERANCE if channels.size > 1 else 0.0
