"""Putting models in order, each at its own thresholds."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from scoresweep.decisions.figures import Figure
from scoresweep.decisions.rules import Rules
from scoresweep.decisions.search import merits
from scoresweep.executors.dataset import Dataset
from scoresweep.options import Grouping


def rank_models(
    dataset: Dataset,
    grouping: Grouping,
    objective: Figure,
    chosen: Mapping[str, Rules],
    judged: Mapping[str, Rules],
) -> dict[str, pl.Series]:
    """Each model's rank in each cohort, by the objective under the rules in `judged`.

    Tied models share the better rank, and a model without a `chosen` threshold has none.
    """
    merit = np.zeros((len(chosen), dataset.cohort_count(grouping)))
    for row, (score, rules) in zip(merit, judged.items(), strict=True):
        if len(chosen) > 1:
            values = objective.on(rules.confusion(dataset, grouping, score))
            row[:] = merits(values.to_numpy(), objective)
            row[rules.undecided(dataset, grouping).to_numpy()] = -np.inf
        row[chosen[score].undecided(dataset, grouping).to_numpy()] = np.nan
    slack = objective.tolerance(dataset.channels) * np.abs(np.nan_to_num(merit))
    return {
        score: pl.Series(1 + (merit > own + room).sum(axis=0)).set(pl.Series(np.isnan(own)), None)
        for score, own, room in zip(chosen, merit, slack, strict=True)
    }
