"""Working out the asked-for metrics for every cohort of one grouping and score column."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from scoresweep.errors import InputError
from scoresweep.executors.dataset import Dataset
from scoresweep.executors.steps import Steps
from scoresweep.kernels.compiling import Array
from scoresweep.measuring.intervals import with_intervals
from scoresweep.measuring.notes import with_notes
from scoresweep.measuring.thresholds import Fixed, Thresholds, cell_columns
from scoresweep.metrics.needs import Columns, Pass, Reducer
from scoresweep.metrics.registry import Asked
from scoresweep.options import Grouping, Options
from scoresweep.progress import announce


def measure(
    dataset: Dataset,
    grouping: Grouping,
    score: str,
    asked: Sequence[Asked],
    at: Thresholds | None,
    options: Options,
    *,
    strict: bool = False,
) -> pl.DataFrame:
    """A row for each cohort and threshold, with the evidence, the metrics, intervals and `note`.

    With `strict`, the evidence also serves `strict_bounds` for every metric.
    """
    figures = with_values(gather_evidence(dataset, grouping, score, asked, at), asked)
    return with_notes(with_intervals(figures, asked, options), asked)


def require_threshold(asked: Sequence[Asked], at: Thresholds | None) -> None:
    for each in asked:
        if each.at_threshold and at is None:
            raise InputError(f"The metric {each.name!r} needs a threshold: pass `at` or `policy`.")


def gather_evidence(
    dataset: Dataset, grouping: Grouping, score: str, asked: Sequence[Asked], at: Thresholds | None
) -> pl.DataFrame:
    """`cohort`, `n`, `positives`, the confusion counts and every column that the metrics need.

    Without a threshold the counts are those of flagging every row, so the class totals read alike.
    """
    announce(f"Evaluating {score}" + (f" by {', '.join(grouping)}" if grouping else ""))
    needs = list(dict.fromkeys(need for each in asked for need in each.needs()))
    totals, columns = _sweep(dataset, grouping, score, [n for n in needs if isinstance(n, Reducer)])
    for need in needs:
        if isinstance(need, Pass):
            columns |= need.run(dataset, grouping, score)
    if dataset.options.missing == "drop":
        columns["dropped"] = dataset.dropped(grouping, score)

    if at is not None:
        counts = at.confusion(dataset, grouping, score)
    elif totals is None:
        everything = Fixed.of("inf" if dataset.options.lower_is_positive else "-inf")
        counts = everything.confusion(dataset, grouping, score).drop("threshold")
    else:
        cells = cell_columns(totals, np.zeros(totals.shape), dataset.channels)
        counts = pl.DataFrame({"cohort": np.arange(totals.shape[1]), **cells})
    suffix = "_rows" if dataset.channels.weighted else ""
    positives = counts[f"tp{suffix}"] + counts[f"fn{suffix}"]
    n = positives + counts[f"fp{suffix}"] + counts[f"tn{suffix}"]
    per_cohort = pl.DataFrame(columns)
    if columns and len(per_cohort) != len(counts):
        per_cohort = per_cohort[counts["cohort"]]
    return counts.hstack([n.alias("n"), positives.alias("positives"), *per_cohort.get_columns()])


def with_values(evidence: pl.DataFrame, asked: Sequence[Asked]) -> pl.DataFrame:
    """Add a column for each metric."""
    return evidence.with_columns(each.expression() for each in asked)


def _sweep(
    dataset: Dataset, grouping: Grouping, score: str, reducers: Sequence[Reducer]
) -> tuple[Array | None, Columns]:
    if not reducers:
        return None, {}
    every_score = any(reducer.every_score for reducer in reducers)
    reduce = partial(_reduce_all, reducers)
    totals, parts = dataset.sweep(grouping, score, reduce, every_score=every_score)
    # A lone reducer takes each block's result as it comes, so that they never pile up.
    streams = zip(*parts, strict=True) if len(reducers) > 1 else [(part[0] for part in parts)]
    columns: Columns = {}
    for reducer, own in zip(reducers, streams, strict=True):
        columns |= reducer.finish(own, totals, dataset.channels, dataset.scales[score])
    return totals, columns


def _reduce_all(reducers: Sequence[Reducer], steps: Steps) -> list[Any]:
    return [reducer.reduce(steps) for reducer in reducers]
