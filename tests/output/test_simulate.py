import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from scoresweep.simulate import WEAK_COUNTRY, WEAK_SLICE, fraud_scores


@pytest.fixture(scope="module")
def payments():
    return fraud_scores()


def auc(rows, model="champion"):
    return roc_auc_score(rows["is_fraud"], rows[model])


def test_the_seed_decides_the_data():
    assert fraud_scores(500).equals(fraud_scores(500))
    assert not fraud_scores(500).equals(fraud_scores(500, seed=1))


def test_fraud_is_rare_and_the_scores_are_calibrated(payments):
    assert 0.01 < payments["is_fraud"].mean() < 0.02
    for model in ("champion", "challenger"):
        likely = payments.filter(pl.col(model) > 0.1)
        assert likely[model].mean() == pytest.approx(likely["is_fraud"].mean(), abs=0.03)


def test_what_was_planted_can_be_found(payments):
    assert auc(payments, "challenger") > auc(payments) + 0.01
    assert auc(payments.filter(country=WEAK_COUNTRY)) < auc(payments) - 0.04
    assert auc(payments.filter(**WEAK_SLICE)) < auc(payments) - 0.12
    assert 0 < payments.group_by("country").agg(pl.sum("is_fraud"))["is_fraud"].min() < 20
