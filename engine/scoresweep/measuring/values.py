"""The values of metrics, from their evidence."""

from collections.abc import Hashable, Sequence

import numpy as np
import polars as pl

from scoresweep.kernels.compiling import Array
from scoresweep.metrics.registry import Asked, Reason

_FEW_ROWS = 1000  # not worth waking the threads of polars for


class Reasons:
    """Which rows each reason applies to. Metrics share most, so each is worked out only once.

    `figures` gains the columns in `beside` from the same query, as a query has a high fixed cost.
    """

    def __init__(
        self,
        figures: pl.DataFrame,
        wanted: Sequence[tuple[Asked, Reason]],
        beside: Sequence[pl.Expr] = (),
    ) -> None:
        distinct = {_identity(*pair): pair for pair in wanted}
        tests = {
            f"_reason_{at}": reason.applies(each.counts())
            for at, (each, reason) in enumerate(distinct.values())
        }
        query = figures.with_columns if len(figures) > _FEW_ROWS else figures.with_columns_seq
        self.figures = query(*beside, **tests) if beside or tests else figures
        self._rows = dict(zip(distinct, map(self.figures.drop_in_place, tests), strict=True))

    def rows(self, asked: Asked, reason: Reason, *, if_unknown: bool) -> Array:
        applies = self._rows[_identity(asked, reason)]
        return (applies.fill_null(if_unknown) if applies.has_nulls() else applies).to_numpy()


def with_values(evidence: pl.DataFrame, asked: Sequence[Asked]) -> pl.DataFrame:
    """Add what `Asked.expression` gives for each metric, in a fraction of its time."""
    values = [each.metric.compute(each.counts()).alias(each.name) for each in asked]
    wanted = [(each, reason) for each in asked for reason in each.metric.undefined_when]
    reasons = Reasons(evidence, wanted, values)
    figures = reasons.figures
    for each in asked:
        value = figures.get_column(each.name)
        undefined = (
            np.isnan(value.to_numpy()) if value.dtype.is_float() else np.zeros(len(value), bool)
        )
        for reason in each.metric.undefined_when:
            undefined = undefined | reasons.rows(each, reason, if_unknown=True)
        if undefined.any():
            value = value.set(pl.Series(undefined), None)
            figures.replace_column(figures.get_column_index(each.name), value)
    return figures


def _identity(asked: Asked, reason: Reason) -> Hashable:
    """A reason may read the metric's parameter and options. Hashing those would be slow."""
    return id(reason), asked.name.partition("=")[2], id(asked.options)
