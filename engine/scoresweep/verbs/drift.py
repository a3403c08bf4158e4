"""Have the scores moved since the reference?"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, Unpack

import polars as pl

from scoresweep.decisions.checks import Check, parse_check
from scoresweep.drifting.figures import FIGURES, FLAG_RATE_CHANGE, drift_bounds, measure_drift
from scoresweep.drifting.sources import Reference, load_both, without_labels
from scoresweep.errors import InputError, suggestion
from scoresweep.executors.dataset import Dataset
from scoresweep.gating.verdicts import (
    FAIL,
    INCONCLUSIVE,
    PASS,
    OnInconclusive,
    Trial,
    check_on_inconclusive,
    judge,
)
from scoresweep.measuring.intervals import ends
from scoresweep.measuring.results import for_each_cohort, require_groupings, withhold
from scoresweep.measuring.thresholds import Thresholds
from scoresweep.options import Grouping, Keywords, Options, read_options
from scoresweep.statistics.arrays import Interval
from scoresweep.statistics.multiplicity import holm
from scoresweep.verbs.evaluate import read_thresholds

DEFAULT_BINS, MOST_BINS = 10, 1000
_ORDER = (
    *("n", "reference_n", "dropped", "ks", "p", "p_adjusted", "psi", "threshold", "flag_rate"),
    *("reference_flag_rate", FLAG_RATE_CHANGE, "verdict", "failed", "note"),
)


@dataclass(frozen=True)
class Drift:
    """The options of `drift`, checked."""

    options: Options
    reference: Reference
    bins: int
    at: Thresholds | None

    def load(self, data: Any) -> Dataset:
        return load_both(data, self.reference, self.options, self.at.columns if self.at else ())

    def require_figure(self, name: str) -> None:
        if name not in FIGURES:
            raise InputError(f"`drift` has no figure {name!r}. {suggestion(name, FIGURES)}")
        if name == FLAG_RATE_CHANGE and self.at is None:
            raise InputError(f"{name!r} needs a threshold: pass `at` or `policy`.")


def drift(
    data: Any,
    *,
    reference_data: Any = None,
    reference_where: str | None = None,
    reference_table: str | None = None,
    reference_query: str | None = None,
    reference_version: int | None = None,
    bins: int = DEFAULT_BINS,
    at: Any = None,
    policy: Any = None,
    gate: str | Sequence[str] | None = None,
    on_inconclusive: OnInconclusive = "estimate",
    **keywords: Unpack[Keywords],
) -> pl.DataFrame:
    """How far the scores have moved: one row for each cohort, score column and threshold in `at`.

    `ks` is the exact two-sample Kolmogorov-Smirnov distance, and `psi` the population stability
    index over `bins` quantile bins of the cohort's reference scores. No label is read. Each check
    in `gate`, such as "psi <= 0.2", is judged on every row, which adds `verdict` and `failed`.

    >>> drift({"s": [1, 1, 1, 1]}, reference_data={"s": [1, 1, 2, 2]}, score="s")["ks"].item()
    0.5
    """
    options, thresholds = read_options(keywords), read_thresholds(at, policy)
    options = thresholds.adopt(options, keywords) if thresholds else options
    reference = Reference(
        reference_data, reference_where, reference_table, reference_query, reference_version
    )
    plan = plan_drift(options, reference, bins, thresholds)
    check_on_inconclusive(on_inconclusive)
    checks = [
        parse_check(text, "gate") for text in ([gate] if isinstance(gate, str) else gate or ())
    ]
    for check in checks:
        plan.require_figure(check.name)
    with plan.load(data) as dataset:
        figures = {key: measure(dataset, plan, *key) for key in parts_of(plan)}
        if checks:
            figures = _with_verdicts(figures, checks, on_inconclusive, plan.options)
        return drift_table(dataset, plan, figures)


def plan_drift(options: Options, reference: Reference, bins: int, at: Thresholds | None) -> Drift:
    """Check the options of `drift`, before any data is read."""
    if all(part is None for part in reference):
        raise InputError(
            "Name the scores to compare with in `reference_data`, or pick them from the same "
            "source with `reference_where`."
        )
    if not (isinstance(bins, Integral) and 2 <= int(bins) <= MOST_BINS):
        raise InputError(f"`bins` is a whole number from 2 to {MOST_BINS:,}, not {bins!r}.")
    require_groupings(options)
    return Drift(without_labels(options), reference, int(bins), at)


def parts_of(plan: Drift) -> list[tuple[Grouping, str]]:
    return [(g, score) for g in plan.options.groupings for score in plan.options.score]


def measure(dataset: Dataset, plan: Drift, grouping: Grouping, score: str) -> pl.DataFrame:
    """`measure_drift`, less the figures of a cohort that is too small in either source."""
    figures = measure_drift(dataset, grouping, score, plan.bins, plan.at)
    sizes = pl.col("n", "reference_n")
    smaller = pl.min_horizontal(sizes.replace(0, None)).fill_null(0)
    keep = ["n", "reference_n", "threshold"]
    return withhold(figures.with_columns(_least=smaller), plan.options, size="_least", keep=keep)


def drift_table(
    dataset: Dataset, plan: Drift, figures: dict[tuple[Grouping, str], pl.DataFrame]
) -> pl.DataFrame:
    """The result of `drift`, from what `measure` gives for each of `parts_of`."""
    level = plan.options.confidence

    def work(grouping: Grouping, score: str) -> pl.DataFrame:
        own = figures[grouping, score].with_columns(p_adjusted="p")
        columns = [own["cohort"]]
        for name in filter(own.__contains__, _ORDER):
            columns.append(own[name])
            if level is not None and name in FIGURES:
                columns += ends(name, drift_bounds(own, name, level))
        return pl.DataFrame(columns)

    table = for_each_cohort(dataset, plan.options, work)
    # The rows of one cohort at several thresholds share one test.
    width = len(table) // sum(dataset.cohort_count(grouping) for grouping, _ in figures)
    adjusted = holm(table["p"].to_numpy()[::width]).repeat(width)
    return table.with_columns(pl.Series("p_adjusted", adjusted, nan_to_null=True))


def drift_trial(check: Check, on_inconclusive: str, rows: pl.DataFrame) -> Trial:
    """A check of one of the figures, on rows from `measure` that have `score_column`."""
    rows = rows.with_columns(checked=check.name)
    return Trial(check, on_inconclusive, rows, partial(_bounds, check.name))


def _bounds(name: str, rows: pl.DataFrame, level: float) -> Interval:
    return drift_bounds(rows, name, level)


def _with_verdicts(
    figures: dict[tuple[Grouping, str], pl.DataFrame],
    checks: Sequence[Check],
    on_inconclusive: str,
    options: Options,
) -> dict[tuple[Grouping, str], pl.DataFrame]:
    """Give each row the worst verdict of any check."""
    rows = pl.concat(own.with_columns(score_column=pl.lit(key[1])) for key, own in figures.items())
    judged = judge([drift_trial(check, on_inconclusive, rows) for check in checks], options)
    worst_first = pl.Enum([FAIL, INCONCLUSIVE, PASS])
    places = [each["verdict"].cast(worst_first).to_physical() for each in judged]
    rows = rows.with_columns(
        verdict=pl.lit(worst_first.categories).gather(pl.min_horizontal(map(pl.lit, places))),
        failed=pl.any_horizontal(pl.lit(each["failed"]) for each in judged),
        note=judged[0]["note"],
    )
    judged_figures = {}
    for key, own in figures.items():
        judged_figures[key], rows = rows.head(len(own)), rows.slice(len(own))
    return judged_figures
