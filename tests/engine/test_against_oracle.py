"""Property tests: every count and figure equals the brute-force exact answer."""

import math
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scoresweep as ss
from oracle import exact_confusion, exact_curve, exact_summary

VALUES = {
    pl.Float64(): st.floats(allow_nan=False) | st.sampled_from([0.0, -0.0, math.inf, -math.inf]),
    pl.Float32(): st.floats(allow_nan=False, width=32),
    pl.Float16(): st.floats(allow_nan=False, width=16),
    pl.Int64(): st.integers(-(2**63), 2**63 - 1) | st.sampled_from([-(2**63), 2**63 - 1]),
    pl.UInt64(): st.integers(0, 2**64 - 1) | st.sampled_from([0, 2**64 - 1]),
    pl.Int8(): st.integers(-128, 127),
    pl.Int128(): st.integers(-(2**100), 2**100),
    pl.Boolean(): st.booleans(),
    pl.Decimal(9, 3): st.decimals(-999, 999, places=3),
    pl.Decimal(38, 25): st.integers(-(10**27), 10**27).map(lambda units: Decimal(f"{units}e-25")),
}
PAYLOADS = [(), ("weight",), ("count",), ("weight", "count")]


@st.composite
def jobs(draw):
    dtype = draw(st.sampled_from(list(VALUES)))
    pool = draw(st.lists(VALUES[dtype], min_size=1, max_size=40))
    size = draw(st.integers(1, 70))

    def column(values):
        return draw(st.lists(values, min_size=size, max_size=size))

    frame = pl.DataFrame(
        {
            "y": column(st.integers(0, 1)),
            "s": pl.Series(column(st.sampled_from(pool)), dtype=dtype),
            "g": pl.Series(column(st.sampled_from(["a", "a", "b", None])), dtype=pl.String),
            "weight": [1.0, *column(st.sampled_from([0, 0.1, 1.0, 3.7, 1e-9, 1e9]))[1:]],
            "count": [1, *column(st.sampled_from([0, 1, 2, 4_000_000_000]))[1:]],
        }
    )
    cut = draw(st.integers(0, size))
    options = {name: name for name in draw(st.sampled_from(PAYLOADS))}
    options |= {"lower_is_positive": draw(st.booleans()), "threads": draw(st.integers(1, 3))}
    return pl.concat([frame[:cut], frame[cut:]]), options


def turned(score, options):
    if not options["lower_is_positive"]:
        return score
    return score.copy_negate() if isinstance(score, Decimal) else -score


def columns_of(frame, row, options):
    """Labels, scores (higher is positive), weights and counts of a result row's cohort."""
    if row["grouping"] == "g":
        frame = frame.filter(pl.col("g").eq_missing(row["g"]))
    sizes = [frame[n].to_list() if n in options else [1] * len(frame) for n in ("weight", "count")]
    return frame["y"].to_list(), [turned(s, options) for s in frame["s"]], *sizes


def assert_counts(found, expected, options):
    if "weight" in options:
        assert found == pytest.approx([float(count) for count in expected], rel=1e-12, abs=0)
    else:
        assert list(found) == list(expected)
        assert all(isinstance(count, int) for count in found)


@given(jobs(), st.data())
def test_evaluate(job, data):
    frame, options = job
    at = data.draw(st.sampled_from(frame["s"].to_list()))
    result = ss.evaluate(frame, label="y", score="s", by="g", at=at, **options)
    for row in result.iter_rows(named=True):
        labels, scores, weights, counts = columns_of(frame, row, options)
        assert row["n"] == sum(c for w, c in zip(weights, counts, strict=True) if w)
        masses = np.multiply(weights, counts).tolist()
        expected = exact_confusion(labels, scores, turned(at, options), masses)
        assert_counts([row[cell] for cell in ("tp", "fp", "fn", "tn")], expected, options)
        summary = exact_summary(labels, scores, weights, counts)
        if summary is None:
            assert row["roc_auc"] is row["max_f1"] is row["max_f1_threshold"] is None
            assert "no " in row["note"]
            continue
        best = summary.pop("max_f1_threshold")
        if not {"weight", "count"} & set(options):
            assert turned(row["max_f1_threshold"], options) == best
        for name, value in summary.items():
            expected = None if value is None else pytest.approx(float(value), rel=1e-11, abs=1e-15)
            assert row[name] == expected, name


@given(jobs())
def test_curve(job):
    frame, options = job
    result = ss.curve(frame, label="y", score="s", by="g", overall=True, **options)
    assert result["threshold"].dtype == frame["s"].dtype
    for curve in result.partition_by("grouping", "g"):
        labels, scores, weights, counts = columns_of(frame, curve.row(0, named=True), options)
        expected = exact_curve(labels, scores, np.multiply(weights, counts).tolist())
        found = curve.select("threshold", "tp", "fp", "fn", "tn").rows()
        for (threshold, *cells), (right, *right_cells) in zip(found, expected, strict=True):
            assert turned(threshold, options) == right
            assert_counts(cells, right_cells, options)


@pytest.mark.parametrize("prevalence", [0.1, 0.5, 0.95])
@pytest.mark.parametrize("lowest", [-(2**63), -1, 0])
@pytest.mark.parametrize("span", [40, 2**63 - 1, 2**63])
def test_a_label_shares_a_word_with_its_score_only_where_both_fit(span, lowest, prevalence):
    random, highest = np.random.default_rng(1), min(lowest + span, 2**63 - 1)
    inner = random.integers(lowest, highest, 60).tolist()
    scores = [lowest, highest, lowest + 1, highest - 1, *inner] * 2
    labels = (random.random(len(scores)) < prevalence).astype(int).tolist()
    data, ones = {"y": labels, "s": scores}, [1] * len(scores)
    curve = ss.curve(data, label="y", score="s").select("threshold", "tp", "fp", "fn", "tn")
    assert curve.rows() == [tuple(row) for row in exact_curve(labels, scores, ones)]
    found = ss.evaluate(data, label="y", score="s").row(0, named=True)
    summary = exact_summary(labels, scores, ones, ones)
    assert found["max_f1_threshold"] == summary.pop("max_f1_threshold")
    assert {name: found[name] for name in summary} == pytest.approx(summary, rel=1e-12)
