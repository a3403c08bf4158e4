"""CPU time of each statistic, for one cohort and for 500,000 small ones."""

import time
import timeit

import numpy as np
from simulated_cohorts import binormal, print_table

from scoresweep.statistics import auc, auc_verdicts, proportions
from scoresweep.statistics.fisher import fisher_exact
from scoresweep.statistics.multiplicity import holm

COHORTS = 500_000


def calls(count):
    rng = np.random.default_rng(0)
    one = [np.resize(column, count) for column in binormal(rng, 5000, 10, 50, 0.8)]
    other = [np.roll(column, 1) - 0.001 * (place == 0) for place, column in enumerate(one)]
    paired = (one[0], other[0], *one[1:])
    sizes = rng.integers(1, 41, count).astype(float)
    hits = rng.binomial(sizes.astype(int), 0.8).astype(float)
    rest = (0.8 * 20 * COHORTS - hits, 20 * COHORTS - sizes)
    return {
        auc.auc_interval: (*one, 0.95),
        proportions.wilson: (hits / sizes, sizes, 0.95),
        proportions.clopper_pearson: (hits / sizes, sizes, 0.95),
        proportions.binomial_p_above: (hits / sizes, sizes, 0.8),
        fisher_exact: (hits, sizes, *rest),
        proportions.mcnemar: (hits, sizes - hits),
        auc_verdicts.auc_bounds_strict: (*one, 0.95),
        auc_verdicts.auc_difference_p: (*one, *other),
        auc_verdicts.paired_auc_interval: (*paired, 0.95),
        auc_verdicts.paired_auc_p: paired,
        holm: (rng.random(count),),
    }


def seconds(function, arguments, number):
    timer = timeit.Timer(lambda: function(*arguments), timer=time.process_time)
    return min(timer.repeat(3, number)) / number


if __name__ == "__main__":
    single, many = calls(1), calls(COHORTS)
    print_table(
        ["Function", "1 cohort", f"{COHORTS:,} cohorts"],
        [
            [
                f"`{function.__name__}`",
                f"{seconds(function, single[function], 200) * 1e6:.0f} µs",
                f"{seconds(function, many[function], 1) * 1e3:.0f} ms",
            ]
            for function in single
        ],
    )
