"""How often 95% intervals and strict bounds hold the truth, with weights and clusters too."""

import numpy as np
from resampled_cohorts import DESIGNS, coverage, simulate, strict_misses, true_values
from simulated_cohorts import print_table

METRICS = ["roc_auc", "average_precision", "ks", "max_f1", "recall@fpr=0.05"]
METRICS += ["recall", "precision", "f1", "mcc"]
AUCS, POSITIVES, COHORTS = (0.75, 0.95), (5, 20, 100), 1000


def table(figure, worst):
    """A row for each design and size, with the worse of the figures for the two AUCs."""
    rng, rows = np.random.default_rng(1), []
    truths = {auc: true_values(auc, METRICS) for auc in AUCS}
    for design, options in DESIGNS.items():
        for positives in POSITIVES:
            found = [
                figure(simulate(rng, design, [positives] * COHORTS, auc), truths[auc], **options)
                for auc in AUCS
            ]
            rows.append([design, str(positives), *(worst(f[m] for f in found) for m in found[0])])
    print_table(["Design", "Positives", *(f"`{name}`" for name in found[0])], rows)


if __name__ == "__main__":
    print("Coverage of the default intervals")
    table(coverage, min)
    print("Coverage of the bootstrap")
    table(lambda *given, **options: coverage(*given, interval="bootstrap", **options), min)
    print("Misses of the strict bounds at a level of 99.5%")
    table(lambda *given, **options: strict_misses(*given, 0.995, **options), max)
