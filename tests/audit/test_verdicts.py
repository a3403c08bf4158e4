import numpy as np
import polars as pl
import pytest
from fairlearn import metrics as fairlearn
from polars.testing import assert_frame_equal
from scipy.stats import fisher_exact
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import confint_proportions_2indep

import scoresweep as ss
from scoresweep.simulate import fraud_scores
from simulations.audit_verdicts import SETTINGS, false_alarm_rate, false_clearance_rate

COLUMNS = {"label": "y", "score": "s", "by": "g"}
COMPAS = {"label": "two_year_recid", "score": "decile_score", "at": 5}


def recalls(*cohorts, metrics="recall", **options):
    """Each cohort is its hits and misses. The first is the reference."""
    rows = [(g, 1, s, n) for g, own in enumerate(cohorts) for s, n in zip((1, 0), own, strict=True)]
    data = pl.DataFrame(rows, ["g", "y", "s", "k"], orient="row")
    options = {"reference": {"g": 0}, **options}
    return ss.audit(data, **COLUMNS, count="k", at=1, metrics=metrics, **options)


def test_compas_has_the_published_gaps(reference):
    table = ss.audit(reference / "compas.csv", **COMPAS, by="race", reference={"race": "Caucasian"})
    rows = table.filter(pl.col("metric").is_in(["fnr", "fpr"]), race="African-American")
    assert rows.select(
        pl.col("value", "reference_value").round(4), "verdict", "flagged"
    ).rows() == [
        (0.2799, 0.4772, "better", True),
        (0.4485, 0.2345, "worse", True),
    ]
    assert set(table.filter(race="Native American")["verdict"]) == {"inconclusive"}


@pytest.mark.parametrize("by", [["race"], ["sex", "age_cat"]])
def test_summaries_equal_fairlearns(reference, by):
    data = pl.read_csv(reference / "compas.csv")
    summary = ss.audit(data, **COMPAS, by=by, summary=True)
    arrays = data["two_year_recid"].to_numpy(), (data["decile_score"] >= 5).to_numpy()
    for name, value in summary.head(6).select("metric", "value").rows():
        theirs = getattr(fairlearn, name)(*arrays, sensitive_features=data[by].to_pandas())
        assert value == pytest.approx(theirs, rel=1e-12)
    worst = summary.filter(metric="worst_fpr")["worst_cohort"].item()
    assert worst == ("African-American" if by == ["race"] else "Female / Less than 25")


def test_summaries_stay_inside_strata(reference):
    options = {**COMPAS, "by": "race", "summary": True}
    both = ss.audit(reference / "compas.csv", within="sex", **options)
    for sex in ("Female", "Male"):
        alone = ss.audit(reference / "compas.csv", where=f"sex = '{sex}'", **options)
        assert_frame_equal(both.filter(sex=sex).drop("grouping", "sex"), alone.drop("grouping"))


def test_undefined_is_never_zero():
    data = {"g": list("AABB"), "y": [1, 0, 0, 0], "s": [0.9, 0.1, 0.2, 0.1]}
    options = {**COLUMNS, "at": 0.5, "reference": {"g": "A"}}
    table = ss.audit(data, **options).filter(g="B")
    shown = ["difference", "ratio", "verdict", "note"]
    assert table.filter(metric="fpr")[shown].row(0) == (
        0,
        None,
        "inconclusive",
        "ratio: the reference's value is 0",
    )
    assert table.filter(metric="recall")[shown].row(0) == (
        None,
        None,
        "inconclusive",
        "no positives",
    )
    summary = dict(ss.audit(data, summary=True, **options).select("metric", "value").rows())
    assert summary["equalized_odds_difference"] is None
    assert summary["equalized_odds_ratio"] is None
    assert summary["demographic_parity_difference"] == 0.5


def test_the_four_verdicts():
    cohorts = (7000, 3000), (400, 600), (950, 50), (6500, 3500), (3, 1), (0, 2), (5600, 4400)
    table = recalls(*cohorts)
    assert table["verdict"].to_list() == [
        *(None, "worse", "better", "within tolerance"),
        *("inconclusive", "inconclusive", "inconclusive"),
    ]
    assert table["flagged"].to_list() == [False, True, True, *[False] * 4]
    assert table["p_adjusted"][3] < 1e-9  # real, and too small to matter


@pytest.mark.parametrize(
    ("tolerance", "verdict"),
    [
        ({"recall": 0.95}, "worse"),
        (1 / 0.95, "worse"),
        ("recall=difference:0.02", "worse"),
        ({"recall": "difference:0.1"}, "within tolerance"),
        (0, "worse"),
    ],
)
def test_tolerances(tolerance, verdict):
    assert recalls((7000, 3000), (6500, 3500), tolerance=tolerance)["verdict"][1] == verdict


def test_tests_are_fishers_with_holms_correction_and_intervals_newcombes():
    first, *others = (70, 30), (10, 15), (12, 14), (30, 2), (9, 4)
    table = recalls(first, *others, metrics="recall,fnr").filter(pl.col("g") > 0)
    expected = multipletests([fisher_exact([own, first])[1] for own in others], method="holm")[1]
    np.testing.assert_allclose(table["p_adjusted"], np.repeat(expected, 2))
    bounds = confint_proportions_2indep(10, 25, 70, 100, method="newcomb")
    np.testing.assert_allclose(table.select("difference_lo", "difference_hi").row(0), bounds)


def test_without_a_threshold_ranking_and_calibration_are_audited():
    doubled = pl.when(country="DE").then(pl.col("champion") / 2).otherwise("champion")
    data = fraud_scores().with_columns(doubled.alias("halved"), logit=pl.col("champion").log())
    table = ss.audit(data, label="is_fraud", score=["halved", "logit"], by="country")
    assert set(table.filter(score_column="logit")["metric"]) == {"roc_auc"}
    worse = table.filter(verdict="worse", score_column="halved").select("country", "metric").rows()
    assert {("BR", "roc_auc"), ("DE", "observed_expected")} <= set(worse)
    assert set(table.filter(country="IS")["verdict"]) == {"inconclusive"}


def test_any_metric_against_a_named_reference():
    options = {"label": "is_fraud", "score": "champion", "by": "country", "replicates": 100}
    table = ss.audit(fraud_scores(60_000), reference="US", metrics="ks", **options)
    assert table.filter(country="BR")["verdict"].item() == "worse"
    assert table.filter(country="IS")["verdict"].item() == "inconclusive"


def test_copies_of_a_row_in_one_cluster_add_no_certainty():
    data = fraud_scores(30_000)
    options = {"label": "is_fraud", "score": "champion", "by": "channel", "at": 0.1}
    options["metrics"] = "roc_auc,bpsn_auc,recall"
    once = ss.audit(data, **options)
    copied = ss.audit(pl.concat([data] * 4), cluster="transaction_id", **options)
    for name in ("value", "reference_value"):
        widths = (table[f"{name}_hi"] - table[f"{name}_lo"] for table in (copied, once))
        np.testing.assert_allclose(*widths, rtol=0.05)


def test_cohort_columns_never_take_a_results_name():
    data = {"verdict": [1, 1, None, None], "^v.*$": [1, 1, 1, 1], "y": [1, 0] * 2, "s": [1, 0] * 2}
    options = {"by": "verdict", "within": "^v.*$", "at": 1, "reference": {"verdict": None}}
    table = ss.audit(data, label="y", score="s", confidence=None, **options)
    assert table.columns[:3] == ["grouping", "^v.*$", "by_verdict"]
    assert "value_lo" not in table
    assert table["verdict"].to_list() == ["inconclusive"] * 5 + [None] * 5
    assert ss.audit(data, label="y", score="s", summary=True, **options)["value"][0] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": None}, "name their column with `by`"),
        ({"within": "g"}, "that `within` does not"),
        ({"reference": {"g": "alpah"}}, "Did you mean 'alpha'"),
        ({"reference": {"h": "alpha"}}, "the cohorts are made of 'g'"),
        ({"metrics": "recall"}, "needs a threshold"),
        ({"metrics": "tp", "at": 1}, "different sizes"),
        ({"metrics": "average_precision"}, "in `reference`"),
        ({"metrics": "equalized_odds"}, "summary=True"),
        ({"metrics": "brier"}, "not probabilities"),
        ({"tolerance": {"fpr": 0.9}}, "the audited metrics are"),
        ({"tolerance": {"fpr": 0.05}, "at": 1}, "'difference:0.05'"),
        ({"tolerance": {"roc_auc": "wide"}}, "cannot be 'wide'"),
        ({"tolerance": "0,9", "at": 1}, "decimals take a point"),
        ({"tolerance": "fpr=0,9", "at": 1}, "decimals take a point"),
        ({"tolerance": "fpr=5%", "at": 1}, "'difference:5%'"),
    ],
)
def test_refusals(options, message):
    data = {"g": ["alpha", "beta"], "y": [1, 0], "s": [5, 0]}
    with pytest.raises(ss.InputError, match=message):
        ss.audit(data, **COLUMNS | options)


@pytest.mark.parametrize("setting", ["rates", "AUC and calibration"])
def test_200_equal_cohorts_rarely_raise_an_alarm(setting):
    assert false_alarm_rate(40, 2.5, **SETTINGS[setting]) <= 0.05


def test_positives_that_happen_to_be_light_raise_no_alarm():
    options = {"weight": "w", "at": 0.1, "metrics": "precision,observed_expected"}
    assert false_alarm_rate(15, 1.0, **options) == 0


@pytest.mark.parametrize("positives", [5, 20, 1000])
def test_a_worse_cohort_is_rarely_cleared(positives):
    assert false_clearance_rate(positives) <= 0.03
