"""Adding `NAME_lo` and `NAME_hi` to measured figures."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from scoresweep.kernels.compiling import Array
from scoresweep.metrics.registry import Asked
from scoresweep.options import Options
from scoresweep.statistics.proportions import wilson


def with_intervals(figures: pl.DataFrame, asked: Sequence[Asked], options: Options) -> pl.DataFrame:
    """Add an interval for each metric that has one."""
    if options.confidence is None:
        return figures
    columns = []
    for each in asked:
        if each.metric.interval is not None:
            bounds = each.metric.interval(figures, each, options.confidence)
        elif each.metric.proportion is not None:
            share = figures[each.name].to_numpy()
            bounds = wilson(share, effective_size(figures, each), options.confidence)
        else:
            continue
        for end, bound in zip(("lo", "hi"), bounds, strict=True):
            columns.append(pl.Series(f"{each.name}_{end}", bound, nan_to_null=True))
    return figures.hstack(columns)


def effective_size(figures: pl.DataFrame, asked: Asked) -> Array:
    """How many unweighted rows would tell as much about a proportion."""
    assert asked.metric.proportion is not None

    def sums(suffix: str) -> list[Array]:
        sides = asked.metric.proportion or ()
        return [sum(figures[c + suffix].to_numpy().astype(float) for c in side) for side in sides]  # type: ignore[misc]

    hits, misses = sums("")
    if "tp_square" not in figures:
        return hits + misses
    hit_squares, miss_squares = sums("_square")
    with np.errstate(invalid="ignore", divide="ignore"):
        total = hits + misses
        kish = total * (total / (hit_squares + miss_squares))
        by_variance = total * total / (hit_squares * misses / hits + miss_squares * hits / misses)
    return np.where((hits > 0) & (misses > 0), by_variance, kish)
