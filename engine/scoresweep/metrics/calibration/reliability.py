"""The reliability table: what was predicted and what happened, bin by bin."""

import numpy as np
import polars as pl

from scoresweep.executors.dataset import Dataset
from scoresweep.kernels.compiling import Array
from scoresweep.metrics.calibration.bins import Binning
from scoresweep.metrics.count_intervals import share_of
from scoresweep.metrics.units import subdivided
from scoresweep.options import Grouping, Options
from scoresweep.statistics.poisson import poisson_interval
from scoresweep.statistics.proportions import wilson
from scoresweep.statistics.quantiles import normal_quantile, t_quantile


def reliability_table(
    dataset: Dataset, grouping: Grouping, score: str, binning: Binning, options: Options
) -> pl.DataFrame:
    """A row for each bin that has rows, and one with a note for a cohort that has none."""
    edges = binning.edges(dataset, grouping, score)
    binned = binning.gather(dataset, grouping, score, edges)
    rows = binned.sums[dataset.channels.rows]
    shown = rows[..., 0] + rows[..., 1] > 0
    shown[:, 0] |= ~shown.any(axis=1)
    cohort, place = np.nonzero(shown)
    (negatives, positives), counts = binned.sums[0][shown].T, rows[shown].astype(np.int64)

    if binning.strategy == "uniform":
        lower, upper = place / binning.bins, (place + 1) / binning.bins
    else:
        lower, upper = edges[cohort, place], np.minimum(edges[cohort, place + 1], 1.0)
    with np.errstate(all="ignore"):
        rate = positives / (positives + negatives)
        columns = {
            "bin": place + 1,
            "lower_edge": lower,
            "upper_edge": upper,
            "n": counts[:, 0] + counts[:, 1],
            "positives": counts[:, 1],
            "mean_score": binned.expected[shown] / (positives + negatives),
            "observed_rate": rate,
        }
        if (level := options.confidence) is not None:
            if dataset.channels.weighted:
                lo, hi = _weighted_bounds(binned.sums, shown, level)
            else:
                lo, hi = wilson(rate, columns["n"], level)
            if options.cluster is not None:
                finer, owner = subdivided(dataset, grouping, options.cluster)
                own_edges = edges[owner] if len(edges) > 1 else edges
                clusters = binning.gather(dataset, finer, score, own_edges).sums[0]
                size = _clustered_size(clusters, owner, binned.sums[0], level)[shown]
                wider = wilson(rate, size, level)
                lo, hi = np.minimum(lo, wider[0]), np.maximum(hi, wider[1])
            columns |= {"observed_rate_lo": lo, "observed_rate_hi": hi}
    table = pl.DataFrame({"cohort": cohort, **columns, "ece": binned.ece()[cohort]})
    has_rows = pl.col("n") > 0
    return table.with_columns(
        pl.when(has_rows).then(pl.exclude("cohort", "n", "positives")),
        note=pl.when(~has_rows).then(pl.lit("no rows")),
    )


def _weighted_bounds(sums: Array, shown: Array, level: float) -> tuple[Array, Array]:
    """A row that a bin happens to lack may be as heavy as the others of its class in the cohort."""
    mass, square = sums[0], sums[1]
    by_class = square.sum(axis=1) / mass.sum(axis=1)
    typical = np.where(np.isnan(by_class), by_class[:, ::-1], by_class)[np.nonzero(shown)[0]]
    negatives, positives = (
        (own, *poisson_interval(own, squares, np.fmax(unseen, squares / own), level))
        for own, squares, unseen in zip(mass[shown].T, square[shown].T, typical.T, strict=True)
    )
    return share_of(positives, negatives)[1:]


def _clustered_size(clusters: Array, owner: Array, whole: Array, level: float) -> Array:
    """How many independent rows would tell as much about each bin's rate as its clusters do."""
    cluster, place = np.nonzero(clusters[..., 0] + clusters[..., 1])
    negatives, positives = clusters[cluster, place].T
    total, mass = whole.sum(axis=2), negatives + positives
    rate, slot = whole[..., 1] / total, owner[cluster] * whole.shape[1] + place

    def summed(values: Array | None) -> Array:
        return np.bincount(slot, values, total.size).reshape(total.shape)

    count, kish = summed(None), total * total / summed(mass * mass)
    spread = summed((positives - rate.ravel()[slot] * mass) ** 2) * count / (count - 1)
    # Korn and Graubard's allowance for a variance that comes from few clusters.
    caution = (normal_quantile(np.asarray(level)) / t_quantile(np.asarray(level), count - 1)) ** 2
    size = rate * (1 - rate) * total * total / spread * caution
    # It is never less than if the rows of a cluster all agreed.
    return np.where(np.isnan(size) | (count < 2), kish, np.clip(size, kish, 1e300))
