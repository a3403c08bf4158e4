"""The values of a result, spelled for reading."""

import math
from typing import Any

import polars as pl

from scoresweep.output.cohort_names import exact
from scoresweep.output.escape import printable

UNDEFINED = "-"
_COUNTS = ("n", "positives", "tp", "fp", "fn", "tn", "dropped")


def number(value: float | None) -> str:
    """A figure rounded for reading, which never passes for an exact 0 or 1.

    >>> [number(x) for x in (0.44847, 0.00002, 0.99999, 12345.6, None)]
    ['0.4485', '2.0e-05', '>0.9999', '12,346', '-']
    """
    if value is None:
        return UNDEFINED
    size = abs(value)
    if not math.isfinite(value) or size >= 1e15:
        return f"{value:.4g}"
    if 0 < size < 0.001:
        return f"{value:.1e}" if size < 0.0001 else f"{value:.5f}"
    if 0.99995 <= value < 1 - 1e-12:
        return ">0.9999"
    decimals = 4 if size < 10 else 2 if size < 1000 else 0
    return f"{value + 0.0:,.{decimals}f}"


def spelled(column: pl.Series) -> list[str]:
    """A column's cells. Thresholds are exact, so that they can be typed back."""
    name = column.name
    if "threshold" not in name.split("_"):
        if column.dtype.is_integer() or (column.dtype.is_float() and name in _COUNTS):
            return [_count(value) for value in column]
        if column.dtype.is_float():
            return [number(value) for value in column]
    return [UNDEFINED if text is None else printable(text) for text in exact(column)]


def with_intervals(estimates: list[str], lows: pl.Series, highs: pl.Series) -> list[str]:
    """Cells such as `0.7021 [0.6901, 0.7140]`, with the estimates under one another."""
    intervals = [
        "" if low is None and high is None else f" [{number(low)}, {number(high)}]"
        for low, high in zip(lows, highs, strict=True)
    ]
    room = max(map(len, intervals), default=0)
    return [a + b.ljust(room) for a, b in zip(estimates, intervals, strict=True)]


def _count(value: Any) -> str:
    if value is None or not float(value).is_integer():
        return number(value)
    return f"{int(value):,}"
