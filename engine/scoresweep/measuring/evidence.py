"""The columns that metrics read: the confusion counts, and what each metric needs."""

from collections.abc import Sequence

import polars as pl

from scoresweep.executors.confusion import with_all_flagged
from scoresweep.executors.dataset import Dataset
from scoresweep.kernels.compiling import Array
from scoresweep.measuring.thresholds import Thresholds
from scoresweep.metrics.gathering import as_evidence, gather_needs
from scoresweep.metrics.needs import Columns
from scoresweep.metrics.registry import Asked
from scoresweep.options import Grouping


def gather_evidence(
    dataset: Dataset,
    grouping: Grouping,
    score: str,
    asked: Sequence[Asked],
    at: Thresholds | None,
    summarised: tuple[Array, Columns] | None = None,
) -> pl.DataFrame:
    """`cohort`, `n`, `positives`, the confusion counts and every column that the metrics need.

    Without a threshold the counts are those of flagging every row, so the class totals read alike.
    `summarised` holds the totals and the columns of `Summary`, where those are already known.
    """
    totals, columns = gather_needs(dataset, grouping, score, asked, summarised)
    if dataset.options.missing == "drop":
        columns["dropped"] = dataset.dropped(grouping, score)

    if at is None:
        counts = with_all_flagged(dataset, grouping, score, totals)
    else:
        counts = at.confusion(dataset, grouping, score)
    return as_evidence(counts, columns, dataset.channels)
