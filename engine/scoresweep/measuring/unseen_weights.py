"""Keeping a few rows that happen to be light from passing for precise ones.

Bounds judge the weight of an unseen row by the rows seen. Where a cohort has few rows in a cell of
the confusion table, all cohorts together tell more: how heavy that cell's rows are next to the
average row of their cohort.
"""

import numpy as np
import polars as pl

from scoresweep.kernels.compiling import Array
from scoresweep.metrics.count_intervals import NEGATIVE_CELLS, POSITIVE_CELLS, cell_sum
from scoresweep.metrics.registry import CELLS

USUAL_WEIGHTS = tuple(f"_usual_weight_{cell}" for cell in CELLS)
_CLASSES = {"positive": POSITIVE_CELLS, "negative": NEGATIVE_CELLS}
_SAY = 4  # the word of all cohorts counts as so many rows
_ROUNDING = 1 + 1e-9


def with_usual_weights(figures: pl.DataFrame, cohorts: int) -> pl.DataFrame:
    """Add each cell's typical weight over all cohorts, as a multiple of a cohort's mean weight.

    It is 0 where no cohort has uneven weights in the cell, as under `negative_rate`.
    """
    if "tp_square" not in figures:
        return figures

    def pooled(per_row: Array) -> Array:
        return np.tile(np.nansum(per_row.reshape(cohorts, -1), axis=0), cohorts)

    columns = {}
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = _mean_weight(figures)
        for cell, name in zip(CELLS, USUAL_WEIGHTS, strict=True):
            mass, square, rows = (cell_sum(figures, [cell], s) for s in ("", "_square", "_rows"))
            is_uneven = pooled(square * rows > _ROUNDING * mass * mass) > 0
            columns[name] = np.where(is_uneven, pooled(square / mean**2) / pooled(mass / mean), 0)
    return figures.with_columns(**columns)


def with_likely_squares(figures: pl.DataFrame) -> pl.DataFrame:
    """The figures, with their sums of squared weights raised toward what is usual."""
    if USUAL_WEIGHTS[0] not in figures:
        return figures
    raised: dict[str, Array] = {}
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = _mean_weight(figures)
        for cell, name in zip(CELLS, USUAL_WEIGHTS, strict=True):
            mass, square = cell_sum(figures, [cell]), cell_sum(figures, [cell], "_square")
            usual = mean * figures[name].to_numpy()
            typical = (square + _SAY * usual**2) / (mass + _SAY * usual)
            raised[f"{cell}_square"] = np.fmax(square, mass * typical)
        for label, cells in _CLASSES.items():
            squares = sum(raised[f"{cell}_square"] for cell in cells)
            factor = np.fmax(squares / cell_sum(figures, cells, "_square"), 1)
            names = (f"_{label}_score_{power}" for power in ("square", "first", "second"))
            raised |= {name: figures[name].to_numpy() * factor for name in names if name in figures}
    return figures.with_columns(**raised)


def _mean_weight(figures: pl.DataFrame) -> Array:
    return cell_sum(figures, CELLS) / cell_sum(figures, CELLS, "_rows")
