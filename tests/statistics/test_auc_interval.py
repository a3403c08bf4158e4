import csv
import json

import auc_coverage
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.stats import norm
from simulated_cohorts import delong

from scoresweep.statistics.auc import auc_interval, delong_interval

pytestmark = pytest.mark.filterwarnings("error")


def test_delong_matches_proc(reference):
    case = json.loads((reference / "expected.json").read_text())[0]
    with (reference / case["file"]).open() as file:
        rows = list(csv.DictReader(file))
    positive = np.array([row[case["label"]] == case["positive"] for row in rows])
    overall = [expected for expected in case["expected"] if expected["cohort"] is None]
    assert len(overall) == 3
    for expected in overall:
        scores = np.array([[float(row[expected["score"]]) for row in rows]])
        found = delong(scores[:, positive], scores[:, ~positive])
        interval = delong_interval(found.auc, found.var_pos + found.var_neg, 0.95)
        assert_allclose(np.ravel(interval), [expected["delong_lo"], expected["delong_hi"]])


@pytest.mark.parametrize("auc", [0.0, 0.3, 0.9, 1.0])
def test_a_class_of_one_row_gets_newcombes_interval(auc):
    def excess(a):
        variance = a * (1 - a) * (1 + 19.5 * ((1 - a) / (2 - a) + a / (1 + a))) / 40
        return abs(auc - a) - norm.isf(0.025) * np.sqrt(variance)

    lo = brentq(excess, 0, auc - 1e-9) if auc > 0 else 0
    hi = brentq(excess, auc + 1e-9, 1) if auc < 1 else 1
    assert_allclose(auc_interval(auc, np.nan, 0.001, 1, 40, 0.95), [lo, hi], atol=1e-4)


@pytest.mark.parametrize("auc", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("size", [2, 3.7, 300, 4e9])
def test_no_variance_still_gives_width(auc, size):
    lo, hi = auc_interval(auc, 0.0, 0.0, size, size, 0.95)
    assert 0 <= lo <= auc <= hi <= 1
    assert lo < hi


def test_rounding_in_the_effective_size_changes_nothing():
    lo, hi = auc_interval(0.8, 0.02, 0.001, [5 - 1e-14, 5, 5 + 1e-14], 50, 0.95)
    assert_allclose([lo, hi], [[lo[1]] * 3, [hi[1]] * 3], rtol=1e-12)


@pytest.mark.parametrize("weight_sigma", [0, 1])
@pytest.mark.parametrize("positives", [5, 20, 50])
def test_coverage(positives, weight_sigma):
    ours, plain, _ = auc_coverage.cells(np.random.default_rng(1), 1000, positives, weight_sigma)
    assert ours.min() >= 0.90
    assert ours.mean() >= 0.94
    assert plain.min() < 0.90


def test_little_wider_than_delong_at_300_positives():
    _, _, width = auc_coverage.cells(np.random.default_rng(1), 100, 300)
    assert width.max() <= 1.05
