"""Measured figures in a form that outlives the data, and matching them with another run's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from scoresweep.columns.request import key_alias
from scoresweep.decisions.rules import as_text
from scoresweep.executors.dataset import Dataset
from scoresweep.measuring.results import grouping_name
from scoresweep.options import Grouping, Options

# The options that `strict_bounds` reads besides the figures.
_NOISE_OPTIONS = ("negative_rate", "cluster", "replicates", "interval")
Measured = Mapping[tuple[Grouping, str], pl.DataFrame]


@dataclass(frozen=True)
class EarlierRun:
    """What a gate needs of a stored run."""

    run_id: str
    evidence: pl.DataFrame
    noise: Mapping[str, Any]

    def part(self, grouping: Grouping, score: str) -> pl.DataFrame | None:
        rows = self.evidence.filter(grouping=grouping_name(grouping), score_column=score)
        has_keys = all(key_alias(name) in rows for name in grouping)
        return rows if len(rows) and has_keys else None


def noise_options(options: Options) -> dict[str, Any]:
    return {name: getattr(options, name) for name in _NOISE_OPTIONS}


def keyed(figures: pl.DataFrame, dataset: Dataset, grouping: Grouping, score: str) -> pl.DataFrame:
    """The figures with `grouping`, `score_column`, and the cohort's values under their aliases."""
    values = dataset.cohorts(grouping)[figures["cohort"]].get_columns() if grouping else []
    keys = [
        (column.cast(pl.String) if column.dtype == pl.Enum else column).alias(
            key_alias(column.name)
        )
        for column in values
    ]
    return figures.hstack(keys).with_columns(
        grouping=pl.lit(grouping_name(grouping)), score_column=pl.lit(score)
    )


def matching_rows(rows: pl.DataFrame, others: pl.DataFrame, columns: list[str]) -> pl.Series:
    """For each of `rows`, the first of `others` that has its values in `columns`, or null."""

    def keys(frame: pl.DataFrame) -> pl.DataFrame:
        own = [
            frame[n] if rows.schema[n] == others.schema[n] else as_text(frame[n]) for n in columns
        ]
        return pl.DataFrame([pl.zeros(len(frame), pl.UInt8, eager=True).alias("any"), *own])

    on = ["any", *columns]
    known = keys(others).with_row_index("row").unique(on, keep="first")
    return keys(rows).join(known, on, "left", nulls_equal=True, maintain_order="left")["row"]
