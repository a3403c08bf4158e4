"""Gathering the columns that metrics read, with as few passes over the data as they allow."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from scoresweep.executors.dataset import Dataset
from scoresweep.executors.steps import Steps
from scoresweep.kernels.compiling import Array
from scoresweep.measuring.thresholds import Fixed, Thresholds, cell_columns
from scoresweep.metrics.needs import Columns, Pass, Reducer
from scoresweep.metrics.registry import Asked
from scoresweep.metrics.summary import Summary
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
    needs = list(dict.fromkeys(need for each in asked for need in each.needs()))
    reducers = [need for need in needs if isinstance(need, Reducer)]
    totals, columns = _reduce(dataset, grouping, score, reducers, summarised)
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


def _reduce(
    dataset: Dataset,
    grouping: Grouping,
    score: str,
    reducers: Sequence[Reducer],
    summarised: tuple[Array, Columns] | None,
) -> tuple[Array | None, Columns]:
    """The totals and the reducers' columns. Those that have no quicker way share one sweep."""
    found, swept = [summarised] if summarised else [], []
    for reducer in reducers:
        if summarised and reducer == Summary():
            continue
        if (known := reducer.shortcut(dataset, grouping, score)) is None:
            swept.append(reducer)
        else:
            found.append(known)
    if swept:
        found.append(_sweep(dataset, grouping, score, swept))
    columns = {name: column for _, own in found for name, column in own.items()}
    return found[-1][0] if found else None, columns


def _sweep(
    dataset: Dataset, grouping: Grouping, score: str, reducers: Sequence[Reducer]
) -> tuple[Array, Columns]:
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
