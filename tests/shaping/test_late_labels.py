import logging
import sqlite3
from contextlib import closing
from datetime import date

import polars as pl
import pytest

import scoresweep as ss
from scoresweep.errors import InputError
from scoresweep.options import read_options
from scoresweep.shaping.late_labels import open_joined
from sources.opening import ask, collect

SCORES = {"id": [1, 2, 3], "s": [0.1, 0.2, 0.3], "g": ["a", "b", "c"]}
OUTCOMES = {"id": [3, 9, 1, None, None], "y": [1, 1, 0, 1, 1], "g": [*"vwxyz"], "why": [*"pqrst"]}


def joined(scores=SCORES, labels=OUTCOMES, by=None, **keywords):
    options = read_options({"label": "y", "on": "id", "labels": labels} | keywords)
    named = {"score": "s", "label": options.label, "by": by}
    return open_joined(scores, ask(**{role: n for role, n in named.items() if n}), options)


def test_unmatched_scores_are_an_error_that_offers_both_ways_out():
    with pytest.raises(InputError, match=r"1 of 3 scores.*'id' = 2.*--missing drop.*--unlabelled"):
        joined()


@pytest.mark.parametrize("hold", [dict, pl.LazyFrame])
def test_dropping_leaves_the_label_null_and_reports_the_counts(hold, caplog):
    with caplog.at_level(logging.INFO, "scoresweep"):
        table = joined(hold(SCORES), missing="drop")
    assert isinstance(table.rows, pl.LazyFrame) == (hold is pl.LazyFrame)
    assert collect(table).rows() == [(0.1, 0), (0.2, None), (0.3, 1)]
    assert table.facts == {"matched": 2, "unmatched": 1, "unused_labels": 3}
    assert "2 scores matched a label and 1 did not" in caplog.text


def test_a_matched_row_with_an_empty_label_is_not_unlabelled():
    table = joined(labels={"id": [1, 2], "y": [1, None]}, unlabelled="negative")
    assert collect(table).rows() == [(0.1, 1, False), (0.2, None, False), (0.3, None, True)]


@pytest.mark.parametrize(("keys", "labels"), [("2\n", [False, True, False]), ("", [False] * 3)])
def test_a_list_of_keys_names_the_positives(tmp_path, keys, labels):
    (tmp_path / "chargebacks.csv").write_text("id\n" + keys)
    table = joined(labels=tmp_path / "chargebacks.csv", label=None, unlabelled="negative")
    assert collect(table)["label"].to_list() == labels


def test_a_score_without_a_key_is_never_taken_for_a_negative():
    scores = SCORES | {"id": [1, None, 3]}
    with pytest.raises(InputError, match="missing in 1 row of the scores"):
        joined(scores, unlabelled="negative")
    table = joined(scores, label=None, unlabelled="negative", missing="drop")
    assert collect(table).row(1) == (0.2, None, False)


def test_keys_that_never_match_are_an_error():
    with pytest.raises(InputError, match=r"looks like 1 in the scores and like 'T1'"):
        joined(labels={"id": ["T1"]}, label=None, unlabelled="negative")


@pytest.mark.parametrize("keys", [[1, 1, 2], ["1", "01", "2"]])
def test_a_duplicate_key_is_an_error(keys):
    with pytest.raises(InputError, match="'id' repeats in 2 rows"):
        joined(labels={"id": keys, "y": [0, 0, 1]}, missing="drop")


@pytest.mark.parametrize(
    ("own", "late"),
    [
        ([2**53, 2**53 + 1, 7], [" 007", str(2**53 + 1)]),
        (["x", "5.0", "7"], pl.Series([7, 5], dtype=pl.UInt8)),
        ([7.5, 5.0, 7.0], [7, 5]),
        (pl.Series([2**63, 5, 7], dtype=pl.UInt64), [7, 5]),
        (["007", "5", "7"], pl.Series(["7", "5"], dtype=pl.Categorical)),
        ([date(2025, 1, day) for day in (1, 2, 3)], ["2025-01-03", "2025-01-02 00:00:00"]),
    ],
)
def test_keys_of_different_types_match_by_value(own, late):
    table = joined(SCORES | {"id": own}, {"id": late, "y": [1, 0]}, missing="drop")
    assert collect(table)["label"].to_list() == [None, 0, 1]


def test_several_key_columns():
    labels = {"id": [1, 1, 2], "g": ["b", "a", "b"], "y": [0, 1, 0]}
    table = joined(labels=labels, on=["id", "g"], where="s < 0.25")
    assert collect(table)["label"].to_list() == [1, 0]


def test_other_columns_come_from_the_scores_unless_only_the_labels_have_them():
    assert collect(joined(by="g", missing="drop"))["by"].to_list() == ["a", "b", "c"]
    assert collect(joined(by="why", missing="drop"))["by"].to_list() == ["r", None, "p"]
    with pytest.raises(InputError, match="only `labels` has the column 'why'"):
        joined(where="why = 'p'")


def test_labels_in_a_database(tmp_path):
    pytest.importorskip("adbc_driver_sqlite")
    with closing(sqlite3.connect(tmp_path / "a.sqlite")) as database:
        database.executescript("CREATE TABLE t (id INT, y INT); INSERT INTO t VALUES (2, 1);")
    table = joined(labels=tmp_path / "a.sqlite", table="t", missing="drop")
    assert collect(table)["label"].to_list() == [None, 1, None]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"on": None}, "needs `on`"), ({"label": "wy"}, "In `labels`.*Did you mean")],
)
def test_usage_errors(keywords, message):
    with pytest.raises(InputError, match=message):
        joined(**keywords)


@pytest.mark.parametrize("hold", [dict, pl.LazyFrame])
@pytest.mark.parametrize(
    ("own", "late"),
    [
        (["007", "008", "100"], ["7", "100"]),
        (["7", "8", "100"], ["007", "100"]),
        (["7", "8", "100"], ["7.0", "100"]),
        (["a ", "b", "c"], [" a", "c"]),
    ],
)
def test_keys_that_a_spreadsheet_respelled_still_match(hold, own, late):
    table = joined(hold(SCORES | {"id": own}), {"id": late}, label=None, unlabelled="negative")
    assert collect(table)["label"].to_list() == [True, False, True]


@pytest.mark.parametrize("late", [["7", "9"], ["7", "07"]])
def test_keys_that_match_as_spelled_stay_apart(late):
    scores = SCORES | {"id": ["007", "7", "8"]}
    table = joined(scores, {"id": late}, label=None, unlabelled="negative")
    assert collect(table)["label"].to_list() == [False, True, False]


def test_a_cohort_of_the_labels_is_found_in_any_letter_case(tmp_path):
    (path := tmp_path / "late.csv").write_text("ID,Y,Why\n1,0,p\n2,1,q\n3,1,r\n")
    assert collect(joined(labels=path, by="why"))["by"].to_list() == ["p", "q", "r"]


def test_labels_may_have_an_encoding_of_their_own(tmp_path):
    (tmp_path / "scores.csv").write_text("id,s,city\nZoë,0.9,Köln\nb,0.1,Köln\n", "utf-8")
    (tmp_path / "labels.csv").write_text("id,y\nZoë,1\nb,0\n", "cp1252")
    late = {"labels": tmp_path / "labels.csv", "on": "id", "labels_encoding": "cp1252"}
    result = ss.evaluate(tmp_path / "scores.csv", label="y", score="s", by="city", **late)
    assert result.select("city", "roc_auc").row(1) == ("Köln", 1)
