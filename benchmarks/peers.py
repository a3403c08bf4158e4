"""The fastest ways known to us to do the core jobs without scoresweep."""

import polars as pl


def polars_auc(label="y", score="s"):
    """The Mann-Whitney rank formula, as an aggregation."""
    positives = pl.col(label).sum().cast(pl.Float64)
    ranks = (pl.col(score).rank() * pl.col(label)).sum()
    return ((ranks - positives * (positives + 1) / 2) / (positives * (pl.len() - positives))).alias(
        "roc_auc"
    )


def polars_auc_by(frame, by):
    return frame.lazy().group_by(by).agg(polars_auc()).collect()


def auc_peers(labels, scores, weights=None):
    """AUC alone, each through its own public function."""
    import polars_ds
    import rapidstats
    import scors

    frame = pl.DataFrame({"y": labels, "s": scores})
    weighted = {
        "scors": lambda: scors.roc_auc(labels, scores, weights=weights),
        "rapidstats": lambda: rapidstats.metrics.roc_auc(labels, scores, sample_weight=weights),
    }
    if weights is not None:
        return weighted
    return weighted | {
        "polars": lambda: frame.select(polars_auc()).item(),
        "polars-ds": lambda: frame.select(polars_ds.query_roc_auc("y", "s")).item(),
    }
