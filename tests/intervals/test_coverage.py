"""Quick, seeded versions of benchmarks/simulations/interval_coverage.py."""

import numpy as np
import pytest

from simulations.resampled_cohorts import DESIGNS, coverage, simulate, strict_misses, true_values

METRICS = ["roc_auc", "average_precision", "ks", "recall", "precision", "mcc"]


@pytest.fixture(scope="module")
def truth():
    return true_values(0.9, METRICS, positives=50_000)


@pytest.fixture(scope="module", params=DESIGNS)
def design(request):
    return simulate(np.random.default_rng(0), request.param, [10] * 400, 0.9), DESIGNS[
        request.param
    ]


@pytest.mark.parametrize("interval", ["auto", "bootstrap"])
def test_intervals_hold_their_level_on_ten_positives(design, truth, interval):
    frame, options = design
    assert min(coverage(frame, truth, interval=interval, replicates=200, **options).values()) > 0.91


def test_strict_bounds_hold_at_a_corrected_level(design, truth):
    frame, options = design
    misses = strict_misses(frame, truth, 1 - 0.05 / 200, replicates=200, **options)
    assert sum(misses.values()) <= 1 / 400


def test_strict_bounds_close_in_on_many_rows(truth):
    frame = simulate(np.random.default_rng(0), "plain", [5000] * 3, 0.9)
    wrong = {name: value - 0.05 for name, value in truth.items()}
    assert min(strict_misses(frame, wrong, 0.99).values()) == 1
