"""How often the default 95% AUC interval, and DeLong's, cover the true AUC."""

from itertools import product

import numpy as np
from simulated_cohorts import binormal, print_table

from scoresweep.statistics.auc import auc_interval, delong_interval

AUCS = (0.6, 0.8, 0.9, 0.95)
SPREADS = (0.5, 1, 2)
NEGATIVES_PER_POSITIVE = (1, 10)


def cell(summary, truth):
    """The coverage of both intervals, and the ratio of their mean widths."""
    lo, hi = auc_interval(*summary, 0.95)
    plain_lo, plain_hi = delong_interval(summary.auc, summary.var_pos + summary.var_neg, 0.95)
    return (
        np.mean((lo <= truth) & (truth <= hi)),
        np.mean((plain_lo <= truth) & (truth <= plain_hi)),
        np.mean(hi - lo) / np.mean(plain_hi - plain_lo),
    )


def cells(rng, cohorts, positives, weight_sigma=0.0):
    """`cell`'s three figures, each for every combination of AUC, spread and imbalance."""
    return np.transpose(
        [
            cell(binormal(rng, cohorts, positives, positives * k, auc, spread, weight_sigma), auc)
            for auc, spread, k in product(AUCS, SPREADS, NEGATIVES_PER_POSITIVE)
        ]
    )


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for weight_sigma, sizes in [(0, (5, 10, 20, 50, 100, 300)), (1, (5, 20, 100, 300))]:
        print("With sampling weights" if weight_sigma else "Unweighted")
        rows = []
        for positives in sizes:
            ours, plain, width = cells(rng, 4000, positives, weight_sigma)
            widths = f"{width.mean():.2f} ({width.max():.2f})"
            rows.append([str(positives), ours.min(), ours.mean(), plain.min(), widths])
        header = ["Worst cell", "Mean", "DeLong, worst cell", "Width ÷ DeLong's (largest)"]
        print_table(["Positives", *header], rows)
