"""How often a search finds a slice where none is weak, and how often it puts a weak one first.

Run it as `python benchmarks/simulations/slice_findings.py [RUNS]`.
"""

import sys

import numpy as np
import polars as pl

import scoresweep as ss

AMONG = ["a", "b", "c", "d", "x"]
PLANTED = '"a" = 3 AND "b" = 1'
SETTINGS = {
    "1,000 rows": {"rows": 1000},
    "20,000 rows": {},
    "20,000 rows, AUC 0.96": {"separation": 2.5},
    "20,000 rows, a column that predicts the label": {"risk": 1.0},
    "20,000 rows, recall and fpr": {"metrics": "recall,fpr", "at": 1},
    "20,000 rows, weights": {"weight": "w"},
    "20,000 rows, clusters of 3 copies": {"cluster": "id"},
}


def predictions(random, rows, separation, planted=None, risk=0.0):
    """A tenth positives. In `PLANTED`, a twenty-fifth of the rows, the separation is `planted`."""
    columns = {
        name: random.integers(n, size=rows) for name, n in zip("abcd", (5, 5, 2, 30), strict=True)
    }
    prior = risk * (columns["b"] - 2)
    labels = random.random(rows) < 1 / (1 + 9 * np.exp(-prior))
    if planted is not None:
        separation = np.where((columns["a"] == 3) & (columns["b"] == 1), planted, separation)
    scores = separation * labels + random.standard_normal(rows) + prior / 1.5
    others = {"x": random.lognormal(size=rows), "w": random.lognormal(0, 0.7, rows)}
    return pl.DataFrame({"y": labels, "s": scores, **columns, **others}).with_row_index("id")


def searches(runs, rows=20_000, separation=1.5, planted=None, risk=0.0, seed=0, **options):
    """The slices that each run found."""
    random, found = np.random.default_rng(seed), []
    for _ in range(runs):
        data = predictions(random, rows, separation, planted, risk)
        data = pl.concat([data] * 3) if "cluster" in options else data
        found.append(
            ss.slices(data, label="y", score="s", among=AMONG, **options)["slice"].to_list()
        )
    return found


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    for name, options in SETTINGS.items():
        print(
            f"{name}: false findings {np.mean([*map(bool, searches(runs, **options))]):.1%}",
            flush=True,
        )
    for planted, auc in ((0.0, 0.5), (0.5, 0.64), (0.75, 0.7)):
        found = searches(runs, planted=planted)
        first, alone = (np.mean([own[:end] == [PLANTED] for own in found]) for end in (1, None))
        print(f"AUC {auc} against 0.86: first in {first:.1%}, and alone in {alone:.1%}", flush=True)
