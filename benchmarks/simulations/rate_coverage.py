"""The coverage of the 95% intervals for rates, summed exactly over every possible sample."""

from functools import partial
from itertools import product

import numpy as np
from scipy.stats import binom, multinomial
from simulated_cohorts import print_table

from scoresweep.statistics import proportions
from scoresweep.statistics.mover import mover_difference, mover_ratio

RATES = np.linspace(0.01, 0.99, 99)
COARSE_RATES = np.linspace(0.05, 0.95, 19)


def on_wilson(combine, share, size, other_share, other_size, confidence):
    """Two rates' intervals combined, as an audit does it."""
    one = proportions.wilson(share, size, confidence)
    return combine(
        share, *one, other_share, *proportions.wilson(other_share, other_size, confidence)
    )


difference_interval = partial(on_wilson, mover_difference)
ratio_interval = partial(on_wilson, mover_ratio)


def covered(chances, interval, truth):
    return np.sum(chances * ((interval[0] <= truth) & (truth <= interval[1])))


def one_rate(method, size):
    hits = np.arange(size + 1)
    interval = method(hits / size, size, 0.95)
    return np.array([covered(binom.pmf(hits, size, rate), interval, rate) for rate in RATES])


def two_rates(method, contrast, size, other_size):
    hits, other_hits = np.arange(size + 1)[:, None], np.arange(other_size + 1)
    interval = method(hits / size, size, other_hits / other_size, other_size, 0.95)
    return np.array(
        [
            covered(
                binom.pmf(hits, size, rate) * binom.pmf(other_hits, other_size, other),
                interval,
                contrast(rate, other),
            )
            for rate, other in product(COARSE_RATES, repeat=2)
        ]
    )


def paired_rates(size):
    samples = np.array([(a, b, size - a - b) for a in range(size + 1) for b in range(size + 1 - a)])
    interval = proportions.paired_difference_interval(samples[:, 0], samples[:, 1], size, 0.95)
    return np.array(
        [
            covered(multinomial.pmf(samples, size, [a, b, 1 - a - b]), interval, a - b)
            for a, b in product((0.01, 0.03, 0.1, 0.2, 0.3, 0.45), repeat=2)
        ]
    )


METHODS = {
    "Wilson": lambda size: one_rate(proportions.wilson, size),
    "Clopper-Pearson": lambda size: one_rate(proportions.clopper_pearson, size),
    "Difference": lambda size: two_rates(difference_interval, np.subtract, size, 100),
    "Ratio": lambda size: two_rates(ratio_interval, np.divide, size, 100),
    "Paired difference": paired_rates,
}

if __name__ == "__main__":
    sizes = (2, 5, 20, 100)
    print_table(
        ["Interval", *(f"{size} rows" for size in sizes)],
        [
            [name, *(f"{found.mean():.1%} ({found.min():.1%})" for found in map(method, sizes))]
            for name, method in METHODS.items()
        ],
    )
