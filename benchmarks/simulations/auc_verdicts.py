"""False alarms and power of the AUC verdicts, Bonferroni-corrected over 200 cohorts.

Name the parts to run (unpaired, paired, power), or none for all.
"""

import sys
from itertools import product

import numpy as np
from simulated_cohorts import any_of, binormal, blind_spot, paired_binormal, print_table, yes_or_no

from scoresweep.statistics.auc import delong_interval
from scoresweep.statistics.auc_verdicts import (
    auc_bounds_strict,
    auc_difference_p,
    paired_auc_p,
    paired_delong,
)

ALPHA = 0.05 / 200
GATE_CONFIDENCE = 1 - 2 * ALPHA
BATCH = 2000

SHAPES = {
    "narrow": lambda *cell: binormal(*cell, spread=0.5),
    "equal": binormal,
    "wide": lambda *cell: binormal(*cell, spread=2),
    "weighted": lambda *cell: binormal(*cell, weight_sigma=1),
    "blind spot": blind_spot,
    "yes or no": yes_or_no,
}
# The spreads of the two models, and the correlation of their scores.
PAIRS = [
    ((1, 1), -0.5),
    ((1, 1), 0.9),
    ((0.5, 2), 0),
    ((0.5, 2), 0.9),
    ((0.5, 2), 1),
    ((1, 1.3), 1),
]


def negatives_for(positives):
    return max(50, 10 * positives)


def plain_bounds(summary, confidence):
    return delong_interval(summary.auc, summary.var_pos + summary.var_neg, confidence)


def unpaired_alarms(rng, cohorts, positives, auc, shape):
    """Per-cohort false alarm rates: both gates, DeLong's two, against the rest and a peer."""
    rests = shape(rng, 20, 2000, 20_000, auc)
    rest = [np.resize(column, BATCH) for column in rests]
    rates = []
    for _ in range(cohorts // BATCH):
        summary = shape(rng, BATCH, positives, negatives_for(positives), auc)
        peer = [np.roll(column, 1) for column in summary]
        lo, hi = auc_bounds_strict(*summary, GATE_CONFIDENCE)
        plain_lo, plain_hi = plain_bounds(summary, GATE_CONFIDENCE)
        p_values = [auc_difference_p(*summary, *other) for other in (rest, peer)]
        alarms = [hi < auc, lo > auc, (plain_hi < auc), (plain_lo > auc)]
        rates.append(np.mean([*alarms, *(p < ALPHA for p in p_values)], axis=1))
    return np.mean(rates, axis=0)


def paired_alarms(rng, cohorts, positives, auc, spreads, correlation):
    """Per-cohort false winner rates: ours and DeLong's corrected, then both alone at 5%."""
    rates = []
    for _ in range(cohorts // BATCH):
        sizes = positives, negatives_for(positives)
        pair = paired_binormal(rng, BATCH, *sizes, (auc, auc), spreads, correlation)
        p, (_, plain_p) = paired_auc_p(*pair), paired_delong(*pair[:2], pair[2] + pair[3])
        rates.append(np.mean([p < ALPHA, plain_p < ALPHA, p < 0.05, plain_p < 0.05], axis=1))
    return np.mean(rates, axis=0)


def unpaired(rng):
    aucs = (0.6, 0.75, 0.9, 0.99)
    rows = []
    for sizes in [(1, 2, 3, 5), (7, 10, 14, 20), (30, 50)]:
        rates = [
            np.mean([unpaired_alarms(rng, 20_000, m, auc, shape) for m in sizes], axis=0)
            for auc, shape in product(aucs, SHAPES.values())
        ]
        rows.append([f"{sizes[0]} to {sizes[-1]}", *map(any_of, np.max(rates, axis=0))])
    gates = ["Gate `>=`", "Gate `<=`", "DeLong `>=`", "DeLong `<=`"]
    print_table(["Positives", *gates, "Against the rest", "Against a peer"], rows)


def paired(rng):
    aucs = (0.6, 0.8, 0.95)
    rows = []
    designs = {(2, 3, 5): 12_000, (10, 14, 20): 12_000, (50,): 36_000, (120,): 180_000}
    for sizes, cohorts in designs.items():
        rates = [
            np.mean([paired_alarms(rng, cohorts, m, auc, *pair) for m in sizes], axis=0)
            for auc, pair in product(aucs, PAIRS)
        ]
        ours, plain, *alone = np.max(rates, axis=0)
        rows.append([", ".join(map(str, sizes)), any_of(ours), any_of(plain), *alone])
    print_table(["Positives", "Of 200", "DeLong, of 200", "Alone", "DeLong, alone"], rows)


def power(rng):
    rows = []
    rest = [np.resize(column, BATCH) for column in binormal(rng, 20, 2000, 20_000, 0.9)]
    for m, auc in [(5, 0.5), (10, 0.5), (20, 0.6), (50, 0.75), (100, 0.8), (300, 0.85)]:
        summary = binormal(rng, BATCH, m, negatives_for(m), auc)
        pair = paired_binormal(rng, BATCH, m, negatives_for(m), (auc, 0.9), (1, 1), 0.5)
        caught = [
            auc_bounds_strict(*summary, GATE_CONFIDENCE)[1] < 0.9,
            plain_bounds(summary, GATE_CONFIDENCE)[1] < 0.9,
            auc_difference_p(*summary, *rest) < ALPHA,
            paired_auc_p(*pair) < ALPHA,
            paired_delong(*pair[:2], pair[2] + pair[3])[1] < ALPHA,
            paired_auc_p(*pair) < 0.05,
        ]
        rows.append([str(m), str(auc), *np.mean(caught, axis=1)])
    header = ["Gate", "DeLong gate", "Against the rest", "Paired", "Paired DeLong", "Paired, alone"]
    print_table(["Positives", "True AUC", *header], rows)

    rows = []
    for m in (100, 300, 3000):
        summary = binormal(rng, 200, m, negatives_for(m), 0.9)
        (lo, hi), (plain_lo, plain_hi) = (
            auc_bounds_strict(*summary, 0.95),
            plain_bounds(summary, 0.95),
        )
        rows.append([str(m), f"{np.mean(hi - lo) / np.mean(plain_hi - plain_lo):.2f}"])
    print_table(["Positives", "Strict width ÷ DeLong's"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (unpaired, paired, power)}
    for name in sys.argv[1:] or parts:
        parts[name](np.random.default_rng(0))
