"""Running what metrics need, with as few passes over the data as they allow."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import polars as pl

from scoresweep.executors.dataset import Dataset
from scoresweep.executors.rows import Channels
from scoresweep.executors.steps import Steps
from scoresweep.kernels.compiling import Array
from scoresweep.metrics.needs import Columns, Pass, Reducer
from scoresweep.metrics.registry import Asked
from scoresweep.metrics.summary import Summary
from scoresweep.options import Grouping


def gather_needs(
    dataset: Dataset,
    grouping: Grouping,
    score: str,
    asked: Sequence[Asked],
    summarised: tuple[Array, Columns] | None = None,
) -> tuple[Array | None, Columns]:
    """The class totals, if a sweep gave them, and each cohort's columns for the metrics."""
    needs = list(dict.fromkeys(need for each in asked for need in each.needs()))
    reducers = [need for need in needs if isinstance(need, Reducer)]
    totals, columns = _reduce(dataset, grouping, score, reducers, summarised)
    for need in needs:
        if isinstance(need, Pass):
            columns |= need.run(dataset, grouping, score)
    return totals, columns


def as_evidence(counts: pl.DataFrame, columns: Columns, channels: Channels) -> pl.DataFrame:
    """The confusion counts, with `n`, `positives` and the columns of each row's cohort."""
    suffix = "_rows" if channels.weighted else ""
    positives = counts[f"tp{suffix}"] + counts[f"fn{suffix}"]
    n = positives + counts[f"fp{suffix}"] + counts[f"tn{suffix}"]
    per_cohort = pl.DataFrame(columns)
    if columns and len(per_cohort) != len(counts):
        per_cohort = per_cohort[counts["cohort"]]
    return counts.hstack([n.alias("n"), positives.alias("positives"), *per_cohort.get_columns()])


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
