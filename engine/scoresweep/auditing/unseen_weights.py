"""Keeping a few rows that happen to be light from passing for precise ones.

Bounds judge the weight of an unseen row by the rows seen. Where a side has few rows of a class, the
other side tells more: how heavy that class is next to the other class.
"""

import numpy as np
import polars as pl

from scoresweep.kernels.compiling import Array
from scoresweep.metrics.count_intervals import cell_sum

_CLASSES = {"positive": ("tp", "fn"), "negative": ("fp", "tn")}
_SAY = 4  # the other side's word counts as so many rows


def with_likely_weights(own: pl.DataFrame, other: pl.DataFrame) -> pl.DataFrame:
    """`own`, with the squared weights of its rarer class raised toward what `other` suggests."""
    if "tp_square" not in own or "tp_square" not in other:
        return own
    raised = []
    for (name, cells), rest in zip(_CLASSES.items(), reversed(_CLASSES.values()), strict=True):
        rows = cell_sum(own, cells, "_rows")
        is_few = (rows <= cell_sum(own, rest, "_rows")) & (rows <= cell_sum(other, cells, "_rows"))
        with np.errstate(invalid="ignore", divide="ignore"):
            likely = _typical(own, rest) * _typical(other, cells) / _typical(other, rest)
            square, mass = cell_sum(own, cells, "_square"), cell_sum(own, cells)
            factor = (square + _SAY * likely**2) / (mass + _SAY * likely) * mass / square
        factor = np.where(is_few & (factor > 1), factor, 1.0)
        squares = [f"{cell}_square" for cell in cells]
        squares += [f"_{name}_score_{power}" for power in ("square", "first", "second")]
        raised += [own[column] * factor for column in squares if column in own]
    return own.with_columns(raised)


def _typical(figures: pl.DataFrame, cells: tuple[str, ...]) -> Array:
    return cell_sum(figures, cells, "_square") / cell_sum(figures, cells)
