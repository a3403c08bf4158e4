"""What `cluster` does to a union of cohorts, whose own clusters are never formed.

The union is taken to be as clustered as the other cohorts are on average, or as its whole stratum
is, whichever is more: the first misses clusters that span cohorts, the second a rest that is
unlike its cohort.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from scoresweep.auditing.crossed_aucs import CrossedAucs
from scoresweep.auditing.pairing import Pairing
from scoresweep.executors.dataset import Dataset
from scoresweep.kernels.compiling import Array
from scoresweep.measuring.clusters import with_clusters
from scoresweep.measuring.evidence import gather_evidence
from scoresweep.measuring.shares import sides_of
from scoresweep.measuring.thresholds import Thresholds
from scoresweep.metrics.count_intervals import cell_sum
from scoresweep.metrics.ranking import AUC_EVIDENCE
from scoresweep.metrics.registry import Asked, ask
from scoresweep.options import Grouping


def pooled_inflation(
    dataset: Dataset,
    pairing: Pairing,
    score: str,
    asked: Sequence[Asked],
    at: Thresholds | None,
    own: pl.DataFrame,
) -> list[pl.Series]:
    """The columns that `with_clusters` adds for shares, for everyone else."""
    shares = [each for each in asked if sides_of(each)]
    if not shares:
        return []
    strata = gather_evidence(dataset, pairing.strata_columns, score, shares, at)
    strata = with_clusters(strata, dataset, pairing.strata_columns, score, shares, at)
    shape, columns = (len(pairing.stratum), -1), {}

    def both(name: str) -> tuple[Array, Array]:
        whole = strata[name].to_numpy().reshape(pairing.strata, -1)[pairing.stratum]
        return own[name].to_numpy().reshape(shape), whole

    for each in shares:
        mass = cell_sum(own, sum(sides_of(each) or (), ())).reshape(shape)
        for name in (f"_inflation_{each.name}", f"_worst_inflation_{each.name}"):
            columns[name] = _pooled(pairing, *both(name), mass)
        cohorts, whole = both(name := f"_clusters_{each.name}")
        columns[name] = np.fmin(pairing.sum_of_others(np.nan_to_num(cohorts)), whole)
    return [pl.Series(name, values.ravel()) for name, values in columns.items()]


def clustered_aucs(
    aucs: CrossedAucs, dataset: Dataset, pairing: Pairing, score: str
) -> CrossedAucs:
    """Each AUC with its variances raised, and its class sizes lowered, by the clusters."""
    own, sizes = _effects(dataset, pairing.grouping, score)
    whole = np.full(own.shape, np.nan)
    if not pairing.is_named:
        whole = _effects(dataset, pairing.strata_columns, score)[0][pairing.stratum]
    rest = _pooled(pairing, own, whole, sizes)

    def inflated(evidence: Array, positives: Array, negatives: Array) -> Array:
        effect = np.fmax(np.where([True, False, True, False], positives, negatives), 1).T
        return np.vstack([evidence[:1], evidence[1:3] * effect[:2], evidence[3:] / effect[2:]])

    sides = (rest, rest), (rest, own), (own, rest)
    return CrossedAucs(*(inflated(one, *pair) for one, pair in zip(aucs, sides, strict=True)))


def _effects(dataset: Dataset, grouping: Grouping, score: str) -> tuple[Array, Array]:
    """The factor by which clusters worsen each of a cohort's two variances and two class sizes.

    With it comes the size of the class behind each. Where a variance is unknown or 0, each cluster
    counts as one row.
    """
    asked = [ask("roc_auc", dataset.options)]
    plain = gather_evidence(dataset, grouping, score, asked, None)
    clustered = with_clusters(plain, dataset, grouping, score, asked, None)
    before, after = (figures.select(AUC_EVIDENCE[1:]).to_numpy() for figures in (plain, clustered))
    with np.errstate(invalid="ignore", divide="ignore"):
        variance, rows_per_cluster = after[:, :2] / before[:, :2], before[:, 2:] / after[:, 2:]
    variance = np.where(np.isfinite(variance), variance, rows_per_cluster)
    return np.hstack([variance, rows_per_cluster]), np.nan_to_num(np.tile(before[:, 2:], 2))


def _pooled(pairing: Pairing, cohorts: Array, whole: Array, mass: Array) -> Array:
    known = np.isfinite(cohorts)
    total = pairing.sum_of_others(np.where(known, cohorts, 0) * mass)
    with np.errstate(invalid="ignore"):
        return np.fmax(total / pairing.sum_of_others(known * mass), whole)
