"""Quick, seeded versions of benchmarks/simulations/metric_coverage.py."""

import pytest

from simulations.metric_coverage import DESIGNS, coverage


@pytest.mark.parametrize("design", DESIGNS)
def test_intervals_hold_their_level_with_about_ten_positives(design):
    held = coverage((200, -4.0, 1.5), design, studies=500, truth_rows=400_000)
    assert {name: share for name, share in held.items() if share < 0.92} == {}


def test_intervals_are_not_needlessly_wide_with_many_positives():
    held = coverage((1000, -0.5, 1.5), "plain", studies=400, confidence=0.8, truth_rows=400_000)
    # The allowance for one unseen unit still shows with a hundred of them.
    assert 0.8 < held.pop("gauc") < 0.96
    assert {name: share for name, share in held.items() if not 0.73 < share < 0.9} == {}


def test_a_corrected_level_holds_too():
    held = coverage((200, -4.0, 1.5), "plain", studies=2000, confidence=0.999, truth_rows=400_000)
    assert {name: share for name, share in held.items() if share < 0.995} == {}
