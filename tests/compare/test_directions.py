"""A marker of which less is worse, beside a risk score, acts as its negation would."""

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import scoresweep as ss
from pages import payload

MODELS = {"label": "y", "score": ["risk", "marker"]}
MIXED = MODELS | {"lower_is_positive_for": "marker"}


@pytest.fixture(scope="module")
def visits():
    random, patient = np.random.default_rng(0), np.arange(600) // 2
    y = patient % 4 == 0
    risk, marker = random.normal(y, 1), random.normal(80 - 20 * y, 10).round()
    return pl.DataFrame({"patient": patient, "y": y, "risk": risk, "marker": marker})


@pytest.mark.parametrize("options", [{}, {"per": "patient"}, {"cluster": "patient"}])
def test_compare_equals_that_of_the_negated_marker(visits, options):
    negated = visits.with_columns(-pl.col("marker"))
    assert_frame_equal(
        ss.compare(visits, **MIXED, **options, at={"risk": 0.5, "marker": 70}).drop("threshold"),
        ss.compare(negated, **MODELS, **options, at={"risk": 0.5, "marker": -70}).drop("threshold"),
    )


@pytest.mark.parametrize("options", [{}, {"per": "patient"}, {"at": [0, 1, 60, 70, 80]}])
def test_a_policy_keeps_each_models_direction(visits, options, tmp_path):
    path = tmp_path / "policy.json"
    chosen = ss.choose(visits, **MIXED, **options, save=path).filter(rank=1)
    alone = ss.choose(visits, label="y", score="marker", lower_is_positive=True, **options)
    applied = ss.evaluate(visits, label="y", policy=path)
    names = "score_column", "threshold", "tp", "fp"
    assert chosen.select(names).row(0) == alone.select(names).row(0) == applied.select(names).row(0)
    if "per" not in options:
        flagged = duckdb.from_arrow(visits.to_arrow()).filter(ss.load_policy(path).sql())
        assert len(flagged) == chosen["tp"][0] + chosen["fp"][0]


def test_the_report_gives_each_model_its_own_command(visits, tmp_path):
    page = ss.report(visits, **MIXED, output=tmp_path / "report.html").read_text("utf-8")
    flags = [model["flag"] for model in payload(page)["models"]]
    assert flags == ["--score risk", "--score marker --lower-is-positive"]
    assert "and for marker at most." in page and "worse than chance" not in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lower_is_positive_for": "markr"}, "not in `score`"),
        ({"lower_is_positive": True}, "not both"),
        ({"metrics": "net_benefit", "at": 0.1}, "different directions"),
    ],
)
def test_refusals(visits, options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.evaluate(visits, **MIXED | options)
