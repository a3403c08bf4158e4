"""How often each end of the intervals of `drift` misses the true figure. The aim is 2.5% at most.

Run it with `python benchmarks/simulations/drift_bounds.py [SAMPLES]`.
"""

import sys
from itertools import product

import numpy as np
import polars as pl
from scipy.special import ndtr

import scoresweep as ss

GRID = np.linspace(-6, 6, 4801)


def misses(size, reference_size, shift, step, samples, confidence=0.95, seed=0):
    """By figure, the shares of samples whose interval lies above and below the truth.

    Scores are normal, rounded down to multiples of `step` if it is given, and flagged from 1 up.
    """
    random = np.random.default_rng(seed)

    def draw(rows, mean):
        scores = random.standard_normal((samples, rows)) + mean
        return np.floor(scores / step) * step if step else scores

    def frame(scores):
        return {"s": scores.ravel(), "g": np.arange(samples).repeat(scores.shape[1])}

    new, old = draw(size, shift), draw(reference_size, 0)
    options = {"score": "s", "by": "g", "overall": False, "at": 1, "confidence": confidence}
    table = ss.drift(frame(new), reference_data=frame(old), **options)
    edges = np.arange(-8, 8, step) if step else GRID
    truths = {
        "ks": np.abs(ndtr(edges) - ndtr(edges - shift)).max(),
        "flag_rate_change": ndtr(shift - 1) - ndtr(-1),
    }
    if not shift:
        truths["psi"] = 0.0
    elif not step:  # of the populations, in the bins that each sample of the reference gave
        places = np.ceil(np.arange(1, 10) * reference_size / 10 - 1e-9).astype(int)
        cuts = np.pad(np.sort(old)[:, -places[::-1]], ((0, 0), (1, 1)), constant_values=(-40, 40))
        p, q = (np.maximum(np.diff(ndtr(cuts - mean)), 1e-300) for mean in (shift, 0))
        truths["psi"] = pl.Series(((p - q) * np.log(p / q)).sum(axis=1))
    return {
        name: ((table[f"{name}_lo"] > truth + 1e-12).mean(), (table[f"{name}_hi"] < truth).mean())
        for name, truth in truths.items()
    }


def main(samples=2000):
    sizes = [(3, 3), (10, 10), (5, 1000), (1000, 5), (30, 30), (100, 30), (200, 1000), (1000, 1000)]
    for confidence in (0.95, 0.999):
        worst = {}
        for (size, other), shift, step in product(sizes, (0, 0.3, 1), (None, 0.25, 1)):
            for name, ends in misses(size, other, shift, step, samples, confidence).items():
                for end, share in zip(("lo", "hi"), ends, strict=True):
                    found = share, f"n {size}, reference {other}, shift {shift}, step {step}"
                    worst[name, end] = max(worst.get((name, end), found), found)
        for (name, end), (share, case) in worst.items():
            print(f"{confidence}: {name}_{end} misses at worst {share:.2%} ({case})")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
