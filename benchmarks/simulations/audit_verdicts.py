"""How often an audit of equal cohorts flags one, and how often it clears a cohort that is worse.

Run it as `python benchmarks/simulations/audit_verdicts.py [RUNS]`.
"""

import sys

import numpy as np
import polars as pl

import scoresweep as ss

SETTINGS = {
    "rates": {"at": 0.1},
    "AUC and calibration": {},
    "rates, negatives sampled": {"at": 0.1, "negative_rate": 0.1},
    "rates, weights": {"at": 0.1, "weight": "w"},
    "AUC and calibration, weights": {"weight": "w"},
    "rates, clusters of 3 copies": {"at": 0.1, "cluster": "id"},
    "AUC, clusters of 3 copies": {"cluster": "id"},
}


def equal_cohorts(random, separation, cohorts=200):
    """Cohorts of one population, with 2 to 20 expected positives among ten times as many rows."""
    cohort = np.repeat(np.arange(cohorts), 10 * random.integers(2, 21, cohorts))
    labels = random.random(len(cohort)) < 0.1
    signal = separation * labels + random.standard_normal(len(cohort))
    scores = 1 / (1 + 9 * np.exp(separation**2 / 2 - separation * signal))
    weights = random.lognormal(0, 0.7, len(cohort))
    return pl.DataFrame({"g": cohort, "y": labels, "s": scores, "w": weights}).with_row_index("id")


def false_alarm_rate(runs, separation, seed=0, **options):
    """The share of audits that flag anything, with no tolerance to help."""
    random, alarms = np.random.default_rng(seed), 0
    for _ in range(runs):
        data = equal_cohorts(random, separation)
        data = pl.concat([data] * 3) if "cluster" in options else data
        table = ss.audit(data, label="y", score="s", by="g", tolerance=0, **options)
        alarms += table["flagged"].any()
    return alarms / runs


def false_clearance_rate(positives, cohorts=2000, seed=0):
    """The share of cohorts called within tolerance whose recall is just under 4/5 of another's."""
    hits = np.append(np.random.default_rng(seed).binomial(positives, 0.719, cohorts), 900_000)
    misses = np.append(positives - hits[:-1], 100_000)
    cohort = np.tile(np.arange(cohorts + 1), 2)
    flags = np.repeat([1, 0], cohorts + 1)
    data = {"g": cohort, "y": np.ones_like(flags), "s": flags, "n": np.append(hits, misses)}
    options = {"by": "g", "count": "n", "at": 1, "metrics": "recall", "reference": {"g": cohorts}}
    verdicts = ss.audit(data, label="y", score="s", **options)["verdict"]
    return (verdicts == "within tolerance").mean()


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    for name, options in SETTINGS.items():
        rates = (false_alarm_rate(runs, separation, **options) for separation in (1.0, 2.5))
        print(
            f"{name}: false alarms at AUC 0.76 and 0.96:", *(f"{r:.1%}" for r in rates), flush=True
        )
    for positives in (5, 20, 100, 1000):
        print(f"{positives} positives: wrongly cleared {false_clearance_rate(positives):.1%}")
