import duckdb
import polars as pl
import pytest

COLUMNS = ("--label", "y", "--score", "s")


@pytest.fixture
def scores(tmp_path):
    data = {"y": [1, 0, 1, 0, 0, 1, 0, 0], "s": [8, 7, 6, 5, 4, 3, 2, 1], "g": list("aaaabbbb")}
    pl.DataFrame(data).write_csv(tmp_path / "scores.csv")
    return "scores.csv"


def words(text):
    return " ".join(text.split())


def test_the_decision_is_said_in_words(cli, scores):
    outcome = cli("choose", scores, *COLUMNS, "--subject-to", "precision>=0.6")
    assert outcome.code == 0
    assert (
        "Flag the rows where s >= 6. On this data that flags 37.5% of the rows and finds 66.7% of "
        "the positives; 66.7% of the flagged rows are positive. It gives the highest f1 of any "
        "threshold with precision >= 0.6. These figures are optimistic"
    ) in words(outcome.out)


def test_nothing_feasible_is_exit_code_1(cli, scores, tmp_path):
    bounds = "--subject-to", "recall>=1", "--subject-to", "fpr<=0.2"
    outcome = cli("choose", scores, *COLUMNS, *bounds, "--save", "p.json", "--format", "json")
    assert outcome.code == 1
    assert (outcome.rows[0]["status"], outcome.rows[0]["threshold"]) == ("infeasible", None)
    assert "nearest: recall 0.666667" in outcome.err
    assert not (tmp_path / "p.json").exists()


def test_one_feasible_model_is_enough(cli, scores):
    outcome = cli("choose", scores, "--label", "y", "--score", "s,y", "--subject-to", "f1>=1")
    assert outcome.code == 0
    assert "Flag the rows where y >= 1." in outcome.out


def test_a_saved_policy_replaces_at(cli, scores):
    chosen = cli(
        "choose",
        scores,
        *COLUMNS,
        "--by",
        "g",
        "--per-cohort",
        "--save",
        "p.json",
        "--format",
        "json",
    )
    applied = cli("evaluate", scores, "--label", "y", "--policy", "p.json", "--format", "json")
    assert applied.rows[0]["f1"] == chosen.rows[0]["f1"] == 0.75


def test_sql_is_alone_on_standard_output(cli, scores):
    outcome = cli("choose", scores, *COLUMNS, "--by", "g", "--per-cohort", "--sql")
    flagged = duckdb.sql(f"select s from 'scores.csv' where {outcome.out}").fetchall()
    assert flagged == [(8,), (7,), (6,), (4,), (3,)]
    assert cli("choose", scores, *COLUMNS, "--sql", "--format", "csv").code == 2


def test_a_policy_cannot_replace_an_input(cli, scores):
    assert cli("choose", scores, *COLUMNS, "--save", scores).code == 2
