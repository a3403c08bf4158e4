"""How often `compare` declares a winner between equal models, and how often it finds a real one."""

import numpy as np
from resampled_cohorts import DESIGNS, comparison, declares_a_winner, simulate
from simulated_cohorts import print_table

METRICS = ["roc_auc", "recall", "precision", "average_precision", "recall@fpr=0.05"]
HEADER = [f"`{name}`" for name in METRICS]


def false_alarms(rng, design, metric, runs, cohorts=200):
    """The share of runs over many cohorts of 2 to 20 positives that declare any winner."""
    options = {"replicates": 200, **DESIGNS[design]}
    frames = (
        simulate(rng, design, rng.integers(2, 21, cohorts), rng.choice([0.75, 0.95]))
        for _ in range(runs)
    )
    return np.mean([declares_a_winner(comparison(f, metric, **options)) for f in frames])


def winners(frame, metric):
    """The share of cohorts with a winner when each is tested alone, and by the textbook p."""
    found = comparison(frame, metric, replicates=200)
    return ((found["difference_lo"] > 0) | (found["difference_hi"] < 0)).mean(), (
        found["p"] < 0.05
    ).mean()


if __name__ == "__main__":
    rng = np.random.default_rng(2)
    print("Equal models, 200 cohorts: runs with any winner")
    rows = [[d, *(false_alarms(rng, d, metric, 50) for metric in METRICS)] for d in DESIGNS]
    print_table(["Design", *HEADER], rows)

    print("One cohort: intervals that leave out 0 (textbook p below 0.05)")
    rows = []
    for gain, positives in [(0, 20), (0, 100), (0, 500), (0.05, 100), (0.05, 500)]:
        frame = simulate(rng, "plain", [positives] * 300, 0.85, gain=gain)
        cells = ("{:.0%} ({:.0%})".format(*winners(frame, metric)) for metric in METRICS)
        rows.append([f"{gain:g}", str(positives), *cells])
    print_table(["Gain in AUC", "Positives", *HEADER], rows)
