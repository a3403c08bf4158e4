"""Macro and support-weighted averages over the classes of a multiclass model."""

from collections.abc import Sequence

import polars as pl

from scoresweep.metrics.registry import CELLS, Asked

SUPPORT = "_support"


def class_averages(classes: pl.DataFrame, asked: Sequence[Asked]) -> pl.DataFrame:
    """Two rows for each cohort and threshold, from a row for each class with its `SUPPORT`.

    As in scikit-learn, a class without rows has no say in the weighted average. The macro
    average needs every class.
    """
    names = [
        each.name
        for each in asked
        if each.metric.higher_is_better is not None and each.name not in CELLS
    ]
    keys = [name for name in ("cohort", "threshold") if name in classes]
    averages = []
    for title, weight in (
        ("macro average", pl.col(SUPPORT) * 0 + 1),
        ("weighted average", pl.col(SUPPORT)),
    ):
        means = []
        for name in names:
            term = pl.when(weight > 0).then(pl.col(name) * weight).otherwise(0.0)
            mean = (term.sum() / weight.sum()).fill_nan(None)
            means.append(pl.when(term.null_count() == 0).then(mean).alias(name))
        average = classes.group_by(keys, maintain_order=True).agg(pl.max("n"), *means)
        undefined = pl.any_horizontal(False, *(pl.col(name).is_null() for name in names))
        note = pl.when(undefined).then(pl.lit("undefined for a class"))
        averages.append(average.with_columns(score_column=pl.lit(title), note=note))
    return pl.concat(averages)
