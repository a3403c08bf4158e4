import numpy as np
import polars as pl
import pytest

from simulations.resampled_cohorts import simulate

MODELS = ("compare", "models.parquet", "--label", "y", "--score", "old,new")


@pytest.fixture(autouse=True)
def models(cli):
    rng = np.random.default_rng(0)
    cohorts = {"north": (900, 0.08), "\x1b[31msouth": (300, -0.1), "tiny": (4, 0)}
    parts = [
        simulate(rng, "plain", [size], 0.8, gain=gain).select("y", old="a", new="b", g=pl.lit(name))
        for name, (size, gain) in cohorts.items()
    ]
    pl.concat(parts).write_parquet("models.parquet")


def words(text):
    return " ".join(text.split())


def test_says_who_wins_where_it_loses_and_what_is_open(cli):
    outcome = cli(*MODELS, "--by", "g")
    assert outcome.code == 0
    assert "new against old on roc_auc: new wins overall" in words(outcome.out)
    assert "new wins in 1 of 3 cohorts: g north." in words(outcome.out)
    assert "south" in words(outcome.out).split("new loses in 1 of 3 cohorts:")[1].split(".")[0]
    assert "The data cannot tell in 1 of 3 cohorts: g tiny." in words(outcome.out)
    assert "\x1b" not in outcome.out


def test_says_whether_a_margin_is_ruled_out(cli):
    said = words(cli(*MODELS, "--where", "g = 'tiny'", "--margin", 0.01).out)
    assert "the data cannot tell which is better overall" in said
    assert "A loss of 0.01 is not ruled out." in said


def test_takes_a_threshold_for_each_model_and_keeps_words_out_of_data(cli):
    outcome = cli(*MODELS, "--metrics", "recall", "--at", "new=0.3,old=0.2", "--format", "json")
    (row,) = outcome.rows
    assert (row["baseline_threshold"], row["threshold"], row["verdict"]) == (0.2, 0.3, "worse")
    assert "on recall at 0.3 against 0.2: old wins overall" in words(outcome.err)


def test_unnamed_thresholds_each_apply_to_both_models(cli):
    outcome = cli(*MODELS, "--metrics", "roc_auc,recall", "--at", "0.2,0.3", "--by", "g")
    said = words(outcome.out)
    for subject in ("roc_auc", "recall at 0.2", "recall at 0.3"):
        assert said.count(f"new against old on {subject}: ") == 1
    assert "of 3 cohorts" in said and "of 6 cohorts" not in said and "threshold" in said


def test_refuses_thresholds_that_are_only_partly_named(cli):
    outcome = cli(*MODELS, "--at", "new=0.3,0.2")
    assert outcome.code == 2
    assert "name each model once" in words(outcome.err)


def test_the_figure_of_the_winner_comes_first(cli):
    options = *MODELS, "--metrics", "recall", "--at", "new=0.3,old=0.2"
    (row,) = cli(*options, "--format", "json").rows
    figures = f"({row['baseline_value']:.4f} against {row['value']:.4f})"
    assert f"old wins overall {figures}" in words(cli(*options).out)


def test_a_policy_supplies_its_models_best_first(cli):
    cli("choose", *MODELS[1:], "--save", "policy.json")
    data = MODELS[: MODELS.index("--score")]
    rows = cli(*data, "--policy", "policy.json", "--format", "json").rows
    assert {(row["baseline"], row["score_column"]) for row in rows} == {("new", "old")}
