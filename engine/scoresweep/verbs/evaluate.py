"""How good is each model, overall and per cohort?"""

from collections.abc import Callable, Sequence
from typing import Any, Unpack

import polars as pl

from scoresweep.columns.labels import is_multiclass
from scoresweep.columns.scale import as_shared_type, shared_type
from scoresweep.errors import InputError
from scoresweep.executors.dataset import Dataset
from scoresweep.executors.loading import load
from scoresweep.measuring.averages import SUPPORT, class_averages
from scoresweep.measuring.clusters import rests_on_units
from scoresweep.measuring.measure import measure, require_threshold
from scoresweep.measuring.results import for_each_cohort, require_groupings, withhold
from scoresweep.measuring.thresholds import Fixed, Thresholds
from scoresweep.metrics.registry import CELLS, Asked, ask_all
from scoresweep.options import Grouping, Keywords, Names, Options, read_options
from scoresweep.progress import log
from scoresweep.resampling.replicates import reads_amounts

RANKING_DEFAULTS = ("prevalence", "roc_auc", "roc_auc_se", "average_precision", "ks", "max_f1")
THRESHOLD_DEFAULTS = (
    *("accuracy", "precision", "recall", "specificity"),
    *("fpr", "fnr", "npv", "f1", "mcc"),
)


def evaluate(
    data: Any,
    *,
    metrics: Names | None = None,
    at: Any = None,
    policy: Any = None,
    **keywords: Unpack[Keywords],
) -> pl.DataFrame:
    """Metrics with intervals: one row for each cohort, score column and threshold in `at`.

    A row is flagged when its score is at least the threshold, and tied scores move together.
    An undefined figure is null, with the reason in `note`.

    >>> data = {"y": [1, 0, 1, 0], "s": [0.8, 0.8, 0.4, 0.1]}
    >>> evaluate(data, label="y", score="s", at=0.5).select("roc_auc", "recall").row(0)
    (0.625, 0.5)
    """
    options = read_options(keywords)
    thresholds = read_thresholds(at, policy)
    options = thresholds.adopt(options, keywords) if thresholds else options
    asked = ask_to_evaluate(metrics, thresholds, options)
    require_groupings(options)
    warn_of_unread(asked, options)
    with load(data, options, thresholds.columns if thresholds else ()) as dataset:
        return evaluate_dataset(dataset, asked, thresholds, options)


def read_thresholds(at: Any, policy: Any) -> Thresholds | None:
    """The thresholds that `at` or `policy` gives, if either does."""
    if policy is None:
        return None if at is None else Fixed.of(at)
    if at is not None:
        raise InputError("Pass `at` or `policy`, not both: a policy holds its own thresholds.")
    from scoresweep.decisions.policy import load_policy

    return load_policy(policy)


def ask_to_evaluate(metrics: Names | None, at: Thresholds | None, options: Options) -> list[Asked]:
    """The metrics to report, each followed by its companions."""
    if metrics is None:
        metrics = RANKING_DEFAULTS + (THRESHOLD_DEFAULTS if at else ())
    names = [n for each in ask_all(metrics, options) for n in (each.name, *each.metric.companions)]
    asked = ask_all(names, options)
    require_threshold(asked, at)
    return asked


def warn_of_unread(asked: Sequence[Asked], options: Options) -> None:
    """Say so when an input to some metric was given, but that metric was not asked for."""
    readers: dict[str, tuple[str, Callable[[Asked], bool]]] = {
        "costs": ("cost", lambda each: each.name == "cost"),
        "amount": ("amount_recall", reads_amounts),
        "unit": ("gauc", rests_on_units),
    }
    for option, (metric, reads) in readers.items():
        if getattr(options, option) is not None and not any(map(reads, asked)):
            log.warning("No metric reads `%s`. To use it, add %s to `metrics`.", option, metric)


def evaluate_dataset(
    dataset: Dataset, asked: Sequence[Asked], at: Thresholds | None, options: Options
) -> pl.DataFrame:
    """`evaluate` on data that is already loaded."""

    averaging = is_multiclass(options) and len(options.score) > 1

    def work(grouping: Grouping, score: str) -> pl.DataFrame:
        figures = measure(dataset, grouping, score, asked, at, options)
        shown = presented(figures, dataset, score, asked)
        if averaging:
            return shown.hstack([(figures["tp"] + figures["fn"]).alias(SUPPORT)])
        return withhold(shown, options, keep=["threshold"])

    def with_averages(classes: pl.DataFrame) -> pl.DataFrame:
        both = pl.concat([classes.drop(SUPPORT), class_averages(classes, asked)], how="diagonal")
        return withhold(both, options, keep=["score_column", "threshold"])

    return for_each_cohort(dataset, options, work, None, with_averages if averaging else None)


def presented(
    figures: pl.DataFrame, dataset: Dataset, score: str, asked: Sequence[Asked]
) -> pl.DataFrame:
    """Of what `measure` gives, `cohort` and the columns that `evaluate` shows, in their order."""
    overall = [each.name for each in asked if not each.at_threshold]
    at_threshold = [each.name for each in asked if each.at_threshold]
    cells = ("threshold", *CELLS) if "threshold" in figures else ()
    names = ["cohort", "n", "positives", "dropped"]
    for name in (*overall, *cells, *at_threshold):
        error = [f"{name}_se"] if f"{name}_se" in overall else []
        names += [name, *error, f"{name}_lo", f"{name}_hi"]
    columns = {column.name: column for column in figures.get_columns()}
    if "max_f1_threshold" in columns:
        columns["max_f1_threshold"] = as_shared_type(
            columns["max_f1_threshold"], dataset.scales[score], shared_type(dataset.scales.values())
        )
    return pl.DataFrame([columns[n] for n in dict.fromkeys([*names, "note"]) if n in columns])
