"""DeLong's variance where it must know the rows: for two models at once, and for clusters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scoresweep.executors.dataset import Dataset
from scoresweep.executors.rows import join_rows
from scoresweep.kernels.compiling import Array
from scoresweep.kernels.placements import add_squared_gaps, write_residuals
from scoresweep.metrics.needs import Columns
from scoresweep.metrics.summary import Summary
from scoresweep.metrics.units import subdivided
from scoresweep.options import Grouping
from scoresweep.resampling.units import masses_of
from scoresweep.resources import run_in_threads


class Placements(NamedTuple):
    """To first order, an AUC is off by the sum over its rows of mass times residual."""

    score: str
    totals: Array  # [channel, cohort, label]
    summary: Columns
    step_of_row: Array
    residuals: Array  # [step, label]


class Spread(NamedTuple):
    """The last four of `AUC_EVIDENCE`."""

    var_pos: Array
    var_neg: Array
    positives: Array
    negatives: Array


def place(dataset: Dataset, grouping: Grouping, score: str) -> Placements:
    steps, step_of_row = dataset.rank(grouping, score)
    reducer, scale = Summary(), dataset.scales[score]
    summary = reducer.finish([reducer.reduce(steps)], steps.totals, steps.channels, scale)
    residuals = np.empty(steps.sums.shape[1:])
    write_residuals(steps.sums[0], steps.offsets, steps.totals[0], summary["_auc"], residuals)
    return Placements(score, steps.totals, summary, step_of_row, residuals)


def paired_spread(
    dataset: Dataset, grouping: Grouping, one: Placements, other: Placements
) -> Spread:
    """The spread of the difference between two AUCs on the same rows, taken as independent rows."""
    chunks = dataset.rows(grouping, one.score)
    starts = np.cumsum([0, *(rows.size for rows in chunks)])
    size = 4 * dataset.cohort_count(grouping)
    lanes = min(dataset.threads, len(chunks), 1 + int(starts[-1]) // max(size, 1 << 16))

    def add(lane: int) -> Array:
        cells = np.zeros(size + 16)
        for rows, start in zip(chunks[lane::lanes], starts[lane::lanes], strict=False):
            sides = one.step_of_row[start:], one.residuals, other.step_of_row[start:]
            payload = rows.label, rows.cohort, rows.weight, rows.repeats
            add_squared_gaps(*payload, *sides, other.residuals, cells)
        return cells[:size]

    squares = np.sum(run_in_threads(add, range(lanes), lanes), axis=0).reshape(-1, 2, 2).sum(axis=2)
    variance = squares * unbiasing(one.totals[dataset.channels.rows])
    sizes = (np.asarray(one.summary[f"_effective_{name}"]) for name in ("positives", "negatives"))
    return Spread(variance[:, 1], variance[:, 0], *sizes)


def clustered_spread(
    dataset: Dataset, grouping: Grouping, models: Sequence[Placements], independent: Spread
) -> Spread:
    """Obuchowski's variance of one AUC, or of the gap between two, but never below `independent`.

    The sizes become effective numbers of clusters.
    """
    crossed, owner = subdivided(dataset, grouping, str(dataset.options.cluster))
    rows, cohorts = join_rows(dataset.rows(crossed, models[0].score)), len(independent.var_pos)
    assert rows.cohort is not None
    slot, mass = 2 * rows.cohort.astype(np.int64) + rows.label, masses_of(rows)
    residual, *other = (model.residuals[model.step_of_row, rows.label] for model in models)
    residual = residual - other[0] if other else residual
    errors, masses = (
        np.bincount(slot, each, 2 * len(owner)).reshape(-1, 2).T for each in (mass * residual, mass)
    )

    def total(per_cluster: Array) -> Array:
        return np.bincount(owner, per_cluster, cohorts)

    with np.errstate(invalid="ignore", divide="ignore"):
        own = [total(errors[k] ** 2) * unbiasing(total(masses[k] > 0)) for k in (1, 0)]
        shared = total(errors[0] * errors[1]) * unbiasing(total(masses.sum(axis=0) > 0))
        variance = np.maximum(own[0] + own[1] + 2 * shared, independent[0] + independent[1])
        own = [np.maximum(own[k], independent[k]) for k in (0, 1)]
        scale = np.where(variance > 0, variance / (own[0] + own[1]), 1.0)
        sizes = [total(masses[k]) ** 2 / total(masses[k] ** 2) for k in (1, 0)]
    return Spread(own[0] * scale, own[1] * scale, *sizes)


def unbiasing(size: Array) -> Array:
    """Bessel's factor; NaN for fewer than two."""
    return size / np.where(size > 1, size - 1, np.nan)
