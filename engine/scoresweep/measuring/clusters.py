"""Evidence for `cluster`: the rows of one entity rise and fall together, so they tell less."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from scoresweep.executors.dataset import Dataset
from scoresweep.kernels.compiling import Array
from scoresweep.measuring.evidence import gather_evidence
from scoresweep.measuring.placements import Spread, clustered_spread, place
from scoresweep.measuring.shares import inflation_columns, sides_of
from scoresweep.measuring.thresholds import Thresholds
from scoresweep.metrics.ranking import AUC_EVIDENCE
from scoresweep.metrics.registry import Asked
from scoresweep.metrics.units import Units, check_unit, subdivided
from scoresweep.options import Grouping, Options


def with_clusters(
    evidence: pl.DataFrame,
    dataset: Dataset,
    grouping: Grouping,
    score: str,
    asked: Sequence[Asked],
    at: Thresholds | None,
) -> pl.DataFrame:
    """Replace DeLong's variance by the clustered one, and add each share's inflation."""
    columns: dict[str, Array] = {}
    cohort = evidence["cohort"].to_numpy()
    width = len(evidence) // dataset.cohort_count(grouping)
    if any(rests_on_auc(each) for each in asked):
        model = place(dataset, grouping, score)
        independent = Spread(*(np.asarray(model.summary[name]) for name in AUC_EVIDENCE[1:]))
        spread = clustered_spread(dataset, grouping, [model], independent)
        columns |= {name: own[cohort] for name, own in zip(AUC_EVIDENCE[1:], spread, strict=True)}
    if shares := [each for each in asked if sides_of(each)]:
        crossed, owner = subdivided(dataset, grouping, str(dataset.options.cluster))
        by_cluster = gather_evidence(dataset, crossed, score, [], at)
        row = (owner.astype(np.int64)[:, None] * width + np.arange(width)).ravel()
        for each in shares:
            columns |= inflation_columns(by_cluster, row, evidence, each)
    return evidence.with_columns(pl.Series(name, own) for name, own in columns.items())


def rests_on_auc(asked: Asked) -> bool:
    """Whether the metric reads the AUC or its variance, and nothing else of the sweep."""
    read = {name for name in asked.expression().meta.root_names() if name.startswith("_")}
    return bool(read) and read <= set(AUC_EVIDENCE)


def rests_on_units(asked: Asked) -> bool:
    """Whether the metric is a mean over units, whose own interval treats them as clusters."""
    return any(isinstance(need, Units) for need in asked.needs())


def require_testable(asked: Sequence[Asked]) -> None:
    """Refuse clusters that a mean over units would ignore, even where no interval is shown."""
    for each in filter(rests_on_units, asked):
        with_level = replace(each.options, confidence=Options.confidence)
        check_unit(replace(each.counts(), options=with_level))


def formula_holds(asked: Asked) -> bool:
    """Whether the metric has an interval of its own that allows for the clusters, if any."""
    if asked.metric.interval is None:
        return False
    return asked.options.cluster is None or rests_on_auc(asked) or rests_on_units(asked)
