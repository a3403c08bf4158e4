"""The text of a first job, with columns guessed from a sample of the data."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from scoresweep.columns.labels import class_of
from scoresweep.errors import InputError, listing

MOST_COHORTS, MOST_GROUPINGS, MOST_SCORES = 50, 3, 5
_LABEL_WORDS = re.compile(r"label|target|outcome|truth|actual|fraud|churn|default|^y(_true)?$|^is_")
_SCORE_WORDS = re.compile(r"score|prob|pred|risk|logit|model|^p(_|$)|^y_hat$")
_PLAIN_CLASSES = ({"0", "1"}, {"-1", "1"}, {"no", "yes"})
_TEMPLATE = """\
# Run this with `scoresweep run FILE`. Paths are relative to this file.
format_version = 1

# {{run_id}} stands for the run's id, as in "scores/day={{run_id}}/*.parquet", and ${{NAME}} for an
# environment variable. The id is today's date less `lag`, unless --run-id gives one.
{settings}
# lag = "60d"

output = "runs"

# A gate that fails makes the exit code 1. This one asks only for better than chance: raise it.
[[gate]]
check = "roc_auc > 0.5"

# Alarm only when the data shows that a cohort is below the bound.
# [[gate]]
# check = "roc_auc >= 0.8"
# grouping = {grouping}
# on_inconclusive = "pass"

# Allow a loss of 0.02 since the run before. "baseline" compares with the first score column.
# [[gate]]
# check = "roc_auc >= -0.02"
# against = "previous"

# Each of [compare], [audit], [choose], [slices], [calibration], [curve] and [drift] adds that
# command's result, and takes its options.
# [drift]
# reference_data = "reference.parquet"
"""


def guess_columns(sample: pl.DataFrame, given: Mapping[str, Any]) -> dict[str, Any]:
    """`label`, `score` and `by`, where they are not given."""
    plain = [c for c in sample if not (c.dtype.is_nested() or c.dtype in (pl.Object, pl.Binary))]
    classes = {
        c.name: {class_of(value) for value in c.drop_nulls().unique()} - {"", "nan"}
        for c in plain
        if c.n_unique() <= MOST_COHORTS
    }
    label = given.get("label") or _guess_label(classes, sample.columns, "positive" in given)
    used = {label, *(value for value in given.values() if isinstance(value, str))}
    fractions = {
        c.name: own for c in plain if c.name not in used and (own := _numbers(c)) is not None
    }
    score = given.get("score") or _guess_scores(fractions, sample.columns)
    used |= {*score} if not isinstance(score, str) else {score}
    cohorts = [
        [name]
        for name, values in classes.items()
        if name not in used and name not in fractions and 2 <= len(values) <= len(sample) / 2
    ]
    return {"label": label, "score": score, "by": given.get("by") or cohorts[:MOST_GROUPINGS]}


def starter_text(settings: Mapping[str, Any], grouping: Sequence[str]) -> str:
    lines = [
        f"{key} = {_toml(value)}" for key, value in settings.items() if value not in ([], None)
    ]
    lines += [] if "at" in settings else ["# at = 0.5  # adds precision, recall and the like"]
    return _TEMPLATE.format(
        settings="\n".join(lines), grouping=_toml(",".join(grouping) or "country")
    )


def _guess_label(classes: Mapping[str, set[str]], names: list[str], any_pair: bool) -> str:
    binary = [
        name
        for name, values in classes.items()
        if values and (len(values) <= 2 if any_pair else any(values <= p for p in _PLAIN_CLASSES))
    ]
    named = [name for name in binary if _LABEL_WORDS.search(name.lower())]
    if len(named or binary) != 1:
        raise InputError(
            f"Cannot tell which of {listing(named or binary or names)} holds the outcomes. Name it "
            "with `label`, and its positive value with `positive` unless that is 1, true or yes."
        )
    return (named or binary)[0]


def _numbers(column: pl.Series) -> pl.Series | None:
    """The values of a column that could hold scores: fractions, or numbers under a telling name."""
    if column.dtype == pl.String:
        column = column.str.strip_chars().str.replace(",", ".", literal=True)
    elif not column.dtype.is_numeric():
        return None
    values = column.cast(pl.Float64, strict=False).drop_nulls().drop_nans()
    could_be = _SCORE_WORDS.search(column.name.lower()) or (values != values.floor()).any()
    return (
        values if could_be and 2 * len(values) > column.count() and values.n_unique() > 2 else None
    )


def _guess_scores(numbers: Mapping[str, pl.Series], names: list[str]) -> list[str]:
    named = [name for name in numbers if _SCORE_WORDS.search(name.lower())]
    shares = [name for name, values in numbers.items() if values.is_between(0, 1).all()]
    if not (named or shares):
        raise InputError(
            f"Cannot tell which of {listing(names)} holds scores. Name it with `score`."
        )
    return (named or shares)[:MOST_SCORES]


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_toml(k)} = {_toml(v)}" for k, v in value.items()) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, bool | int | float):
        return str(value).lower()
    return json.dumps(str(value), ensure_ascii=False).replace("\x7f", "\\u007f")
