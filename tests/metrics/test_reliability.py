"""The `calibration` verb and its command."""

import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import scoresweep as ss
from scoresweep_cli.main import run


def table(data, **options):
    return ss.calibration(data, label="y", score="s", **options)


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    s = random.beta(1, 2, 100_000)
    columns = {"y": random.random(len(s)) < s, "s": s, "g": np.arange(len(s)) % 2}
    return pl.DataFrame(columns | {"k": random.integers(1, 4, len(s))})


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_bins_match_scikit_learn(frame, strategy):
    from sklearn.calibration import calibration_curve

    result = table(frame, by="g", overall=False, bins=8, strategy=strategy)
    for (g,), own in frame.group_by("g"):
        observed, predicted = calibration_curve(own["y"], own["s"], n_bins=8, strategy=strategy)
        bins = result.filter(g=g)
        np.testing.assert_allclose(bins["observed_rate"], observed, rtol=1e-12)
        np.testing.assert_allclose(bins["mean_score"], predicted, rtol=1e-12)
        gap = np.average(abs(observed - predicted), weights=bins["n"])
        np.testing.assert_allclose(bins["ece"], gap, rtol=1e-9)
        for lower, upper, n in bins.select("lower_edge", "upper_edge", "n").rows():
            assert own["s"].is_between(lower, upper, closed="left").sum() == n


def test_intervals_are_wilsons(frame):
    from statsmodels.stats.proportion import proportion_confint

    bins = table(frame[:200], confidence=0.9)
    expected = proportion_confint(bins["positives"].to_numpy(), bins["n"].to_numpy(), 0.1, "wilson")
    np.testing.assert_allclose(bins.select("^observed_rate_..$").to_numpy().T, expected, atol=1e-12)
    assert "observed_rate_lo" not in table(frame[:200], confidence=None)


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64, pl.Decimal(3, 2)])
@pytest.mark.parametrize("lower", [False, True])
def test_a_score_on_an_edge_lies_in_the_bin_above(dtype, lower):
    s = pl.Series([f"{(100 - k if lower else k) / 100}" for k in range(101)]).cast(dtype)
    bins = table({"y": [1] * 101, "s": s}, bins=100, lower_is_positive=lower)
    assert bins["n"].to_list() == [1] * 99 + [2]


def test_tied_scores_stay_in_one_quantile_bin():
    bins = table({"y": [1, 1, 1, 0, 0], "s": [0.2] * 5}, bins=5, strategy="quantile")
    assert bins.select("n", "positives", "ece").rows() == [(5, 3, pytest.approx(0.4))]


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_counts_equal_repeated_rows(frame, strategy):
    repeated = frame[np.repeat(np.arange(len(frame)), frame["k"])]
    counted = table(frame, by="g", count="k", strategy=strategy)
    assert_frame_equal(counted, table(repeated, by="g", strategy=strategy), rel_tol=1e-12)


def test_weights_move_rates_but_not_row_counts(frame):
    weighted, counted = table(frame, weight="k"), table(frame, count="k")
    assert_frame_equal(weighted.select("n", "positives"), table(frame).select("n", "positives"))
    rates = "mean_score", "observed_rate", "ece"
    assert_frame_equal(weighted.select(rates), counted.select(rates), rel_tol=1e-12)
    assert_frame_equal(table(frame.with_columns(pl.col("k") * 1e-6), weight="k"), weighted)


@pytest.mark.parametrize(
    "options", [{"cluster": "person"}, {"weight": "w"}, {"negative_rate": 0.1}]
)
def test_intervals_hold_their_level(options):
    random, people = np.random.default_rng(1), 60_000
    y = random.random(people) < 0.15
    data = pl.DataFrame({"y": y, "s": 0.15, "person": np.arange(people)}).with_columns(
        study=pl.col("person") // 60, w=random.lognormal(0, 0.7, people)
    )
    if "cluster" in options:
        data = data[np.repeat(np.arange(people), random.integers(1, 9, people))]
    if "negative_rate" in options:
        data = data.filter(y | (random.random(people) < 0.1))
    bins = table(data, by="study", overall=False, **options)
    held = pl.lit(0.15).is_between("observed_rate_lo", "observed_rate_hi").mean()
    assert 0.93 < bins.select(held).item() < 0.995


def test_small_and_empty_cohorts_keep_one_row():
    data = {"y": [1, 0, 1, 1, 0, 1], "s": [0.9, 0.1, 0.9, 0.8, 0.3, None], "g": list("aaabbc")}
    options = {"by": "g", "overall": False, "missing": "drop"}
    assert table(data, **options).select("n", "dropped", "bin", "note").row(-1) == (
        0,
        1,
        None,
        "no rows",
    )
    withheld = table(data, min_size=3, **options)
    assert withheld.select("g", "n", "positives", "bin").rows() == [
        ("a", 1, 0, 2), ("a", 2, 2, 10), ("b", 2, None, None), ("c", 0, None, None)
    ]  # fmt: skip
    assert withheld["note"][2] == "withheld: fewer than 3 rows"


@pytest.mark.parametrize(
    "options", [{"bins": 0}, {"bins": 2.5}, {"strategy": "width"}, {"interval": "bootstrap"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(ss.InputError, match=next(iter(options))):
        table("absent.parquet", **options)


def test_command(tmp_path, capfd):
    path = tmp_path / "scores.csv"
    path.write_text("y,s,logit\n0,0,-9\n1,0.92,2\n1,0.92,2\n0,1,9\n")
    command = ["calibration", str(path), "--label", "y", "--score"]
    assert run([*command, "s", "--bins", "5", "--format", "json"]) == 0
    assert [(row["bin"], row["n"]) for row in json.loads(capfd.readouterr().out)] == [
        (1, 1),
        (5, 3),
    ]
    assert run([*command, "logit"]) == 2
    assert "not probabilities" in capfd.readouterr().err
