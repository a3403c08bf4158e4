"""Small inputs whose numbers evaluation tools get wrong."""

import json
import math
from decimal import Decimal
from itertools import permutations

import numpy as np
import polars as pl
import pytest
from pytest import approx

import scoresweep as ss

INF = math.inf


def evaluate(y, s, **options):
    extra = {name: options.pop(name) for name in ("w", "c") if name in options}
    options |= {"weight": "w"} if "w" in extra else {"count": "c"} if extra else {}
    return ss.evaluate({"y": y, "s": s, **extra}, label="y", score="s", **options).row(
        0, named=True
    )


def alike(row):
    return {k: approx(v, rel=1e-12) if isinstance(v, float) else v for k, v in row.items()}


def thresholds(y, s):
    return ss.curve({"y": y, "s": s}, label="y", score="s")["threshold"]


def test_ties_in_any_row_order():
    for rows in permutations([(1, 0.8), (0, 0.8), (1, 0.4), (0, 0.1)]):
        y, s = map(list, zip(*rows, strict=True))
        row = evaluate(y, s)
        assert (row["roc_auc"], row["average_precision"]) == (5 / 8, approx(7 / 12))
        assert thresholds(y, s).to_list() == [0.8, 0.4, 0.1]


@pytest.mark.parametrize(
    ("y", "s", "auc", "distinct"),
    [
        ([1, 0, 0], [0.3] * 3, 1 / 2, 1),
        ([1, 0], [-0.0, 0.0], 1 / 2, 1),
        ([1, 0, 1, 0], [INF, INF, 0.0, -INF], 5 / 8, 3),
        ([1, 0], [math.nextafter(0.5, 1), 0.5], 1, 2),
        ([1, 0], [2**53 + 1, 2**53], 1, 2),
        ([1, 0], pl.Series([2**63 + 1, 2**63], dtype=pl.UInt64), 1, 2),
        ([1, 0], [Decimal("0.1" + "0" * 30 + "1"), Decimal("0.1")], 1, 2),
        ([1, 0, 1, 0], [40, 25, 30, -3], 1, 4),
        ([1, 1, 0, 0], [0.1, 0.2, 0.8, 0.9], 0, 4),
    ],
)
def test_scores_are_ranked_as_they_are(y, s, auc, distinct):
    s = pl.Series(s)
    assert evaluate(y, s)["roc_auc"] == auc
    found = thresholds(y, s)
    assert (len(found), found.dtype, found[0]) == (distinct, s.dtype, s.max())


def test_average_precision_of_one_tie_is_the_prevalence():
    assert evaluate([1, 0, 0], [0.3] * 3)["average_precision"] == approx(1 / 3)


@pytest.mark.parametrize("dtype", [pl.Float16, pl.Float32])
def test_a_typed_threshold_is_rounded_like_the_scores(dtype):
    assert evaluate([1, 0], pl.Series([0.7, 0.1], dtype=dtype), at=0.7)["tp"] == 1


@pytest.mark.parametrize(
    ("at", "flagged"), [(4.5, 1), (4, 2), ("1e30", 0), (-INF, 3), (INF, 0), ("1e-999999999", 3)]
)
def test_any_threshold_cuts_integer_scores(at, flagged):
    row = evaluate([1, 1, 1], [5, 4, 3], at=at)
    assert (row["tp"], row["fn"]) == (flagged, 3 - flagged)


def test_large_integer_thresholds_lose_nothing():
    row = evaluate([1, 0], [2**53 + 1, 2**53], at=str(2**53 + 1))
    assert (row["threshold"], row["tp"], row["fp"]) == (2**53 + 1, 1, 0)


def test_mixed_score_types_share_float64_unless_that_loses_something():
    data = {"y": [1, 0], "a": [0.5, 0.25], "b": [3, 2], "c": [2**53 + 1, 0]}
    assert ss.curve(data, label="y", score=["a", "b"])["threshold"].to_list() == [0.5, 0.25, 3, 2]
    for verb in (ss.curve, ss.evaluate):
        with pytest.raises(ss.InputError, match="cannot hold 9007199254740993"):
            verb(data, label="y", score=["a", "c"])


def test_several_thresholds_come_back_in_the_order_given():
    data = {"y": [1, 0, 1, 0], "s": [4, 3, 2, 1]}
    result = ss.evaluate(data, label="y", score="s", at=[2, 9, 4, 0, 3])
    expected = [(2, 2, 1), (9, 0, 0), (4, 1, 0), (0, 2, 2), (3, 1, 1)]
    assert result.select("threshold", "tp", "fp").rows() == expected


def test_a_threshold_above_every_score():
    row = evaluate([1, 0], [0.6, 0.4], at=0.9)
    assert (row["tp"], row["recall"], row["f1"]) == (0, 0, 0)
    assert row["precision"] is row["precision_lo"] is row["mcc"] is None
    assert "precision, mcc: no row is flagged" in row["note"]


@pytest.mark.parametrize("weights", [{}, {"w": [0.1] * 4}])
def test_the_highest_of_tied_thresholds_wins(weights):
    row = evaluate([1, 0, 0, 1], [4, 3, 2, 1], **weights)
    assert (row["max_f1"], row["max_f1_threshold"]) == (approx(2 / 3), 4)


def test_counts_past_float32_and_pairs_past_int64():
    big = 1_000_000_000
    row = evaluate([1, 1, 0, 0], [2, 1, 2, 1], c=[3 * big + 1, big, big, 3 * big + 1], at=2)
    assert (row["tp"], row["fn"], row["n"]) == (3 * big + 1, big, 8 * big + 2)
    assert (row["roc_auc"], row["mcc"]) == (approx(0.75), approx(0.5))
    assert row["roc_auc_se"] == approx(math.sqrt(2 * (3 / 16) / 4 / (4 * big)))


def test_perfect_separation_of_six_rows_is_not_certainty():
    row = evaluate([1, 1, 1, 0, 0, 0], [6, 5, 4, 3, 2, 1])
    assert (row["roc_auc"], row["roc_auc_se"]) == (1, 0)
    assert row["roc_auc_lo"] < 0.7


def test_counts_equal_repeated_rows():
    y, s, counts = [1, 0, 1, 0, 0], [0.9, 0.8, 0.4, 0.4, 0.1], [2, 3, 4, 0, 5]
    repeated = evaluate(np.repeat(y, counts), np.repeat(s, counts), at=0.4)
    assert evaluate(y, s, c=counts, at=0.4) == alike(repeated)


def test_scaling_the_weights_leaves_rates_and_intervals_alone():
    y, s, w = [1, 0, 1, 0, 0, 1], [0.9, 0.8, 0.4, 0.4, 0.1, 0.2], np.array([2, 3, 4, 1, 5, 0.5])
    plain, scaled = (evaluate(y, s, w=w * factor, at=0.4) for factor in (1, 1e20))
    for cell in ("tp", "fp", "fn", "tn"):
        assert scaled.pop(cell) == approx(plain.pop(cell) * 1e20)
    assert scaled == alike(plain)
    assert (plain["n"], plain["positives"]) == (6, 3)


def test_only_what_is_asked_for_is_given():
    row = evaluate([1, 0], [2, 1], metrics=["roc_auc"], confidence=None)
    assert list(row) == ["grouping", "score_column", "n", "positives", "roc_auc", "note"]
    with pytest.raises(ss.InputError, match="needs a threshold"):
        evaluate([1, 0], [2, 1], metrics=["recall"])
    with pytest.raises(ss.InputError, match="Did you mean 'roc_auc'"):
        evaluate([1, 0], [2, 1], metrics=["rocauc"])


def test_published_values(reference):
    columns = {"delong_lo": "roc_auc_lo", "delong_hi": "roc_auc_hi"}
    compared = 0
    for case in json.loads((reference / "expected.json").read_text()):
        path = reference / case["file"]
        options = {name: case[name] for name in ("label", "positive", "by", "count")}
        result = ss.evaluate(
            path, score=case["scores"], at=case["at"], interval="delong", **options
        )
        curves = ss.curve(path, score=case["scores"], overall=True, **options)
        for expected in case["expected"]:
            cohort = pl.col("grouping") == "overall"
            if expected["cohort"] is not None:
                cohort = pl.col(case["by"]) == str(expected["cohort"])
            mine = cohort & (pl.col("score_column") == expected["score"])
            row = result.row(by_predicate=mine, named=True)
            row["distinct_scores"] = len(curves.filter(mine))
            for name, value in expected.items():
                if columns.get(name, name) in row:
                    compared += 1
                    assert row[columns.get(name, name)] == approx(value, abs=1e-9), (name, expected)
    assert compared > 500


def test_propublica_false_positive_rates(reference):
    options = {"label": "two_year_recid", "score": "decile_score", "by": "race", "at": 5}
    fpr = dict(ss.evaluate(reference / "compas.csv", **options).select("race", "fpr").rows())
    assert (round(fpr["African-American"], 4), round(fpr["Caucasian"], 4)) == (0.4485, 0.2345)
