"""Finds each score's label by its key, and accounts for the rows that find none."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from scoresweep.errors import InputError, counted, listing
from scoresweep.options import Options
from scoresweep.progress import log
from scoresweep.shaping.keys import comparable, is_text, respelled

MATCH = "<label row>"


@dataclass
class _Tally:
    matched: int = 0
    unmatched: int = 0
    keyless: int = 0
    unused: int = 0
    example: str | None = None  # a key that found no label
    could_respell: bool = False  # whether some key that is left over has a plainer spelling


def match_labels(
    scores: pl.DataFrame | pl.LazyFrame,
    outcomes: pl.DataFrame,
    keys: list[str],
    origin: str,
    options: Options,
) -> tuple[pl.LazyFrame, Mapping[str, int]]:
    """The scores beside their outcomes, whose row is in `MATCH`, and the counts of both.

    Text is compared as spelled, unless more labels find a score once it is `respelled`.
    """
    types = scores.collect_schema()
    own, late = {}, {}
    for key, name in zip(keys, options.on, strict=True):
        own[key], late[key] = comparable(key, name, types[key], outcomes.schema[key])
    if len(repeated := _repeated(outcomes, late)):
        raise InputError(
            f"The `on` key {listing(options.on)} repeats in {counted(len(repeated), 'row')} of "
            f"`labels` ({origin}), such as {listing(repeated.select(keys).row(0))}, which would "
            "multiply the scores. Keep one row per key, or add a column to `on`."
        )
    texts = [key for key in keys if is_text(types[key]) and is_text(outcomes.schema[key])]
    joined = _join(scores, outcomes, own, late)
    tally = _count(joined, outcomes, keys, texts)

    plain = {key: respelled(pl.col(key)) for key in texts}
    is_worth_trying = tally.unmatched and tally.unused and tally.could_respell
    if is_worth_trying and _repeated(outcomes, late | plain).is_empty():
        rejoined = _join(scores, outcomes, own | plain, late | plain)
        if (recount := _count(rejoined, outcomes, keys, [])).unused < tally.unused:
            log.info("Keys are matched without their outer spaces and leading zeros.")
            joined, tally = rejoined, recount

    _require_labels(tally, outcomes.select(keys), origin, options)
    fate = "taken as negative" if options.unlabelled == "negative" else "left out"
    log.info(
        f"{counted(tally.matched, 'score')} matched a label and {tally.unmatched:,} did not"
        + (f" ({fate})" if tally.unmatched else "")
        + f"; {counted(tally.unused, 'label')} matched no score."
    )
    facts = {"matched": tally.matched, "unmatched": tally.unmatched, "unused_labels": tally.unused}
    return joined, facts


def _repeated(outcomes: pl.DataFrame, keys: Mapping[str, pl.Expr]) -> pl.DataFrame:
    compared = outcomes.select(**keys)
    if compared.n_unique() == len(compared):
        return outcomes.clear()
    has_key = compared.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
    return outcomes.filter(compared.is_duplicated() & has_key)


def _join(
    scores: pl.DataFrame | pl.LazyFrame,
    outcomes: pl.DataFrame,
    own: Mapping[str, pl.Expr],
    late: Mapping[str, pl.Expr],
) -> pl.LazyFrame:
    on = {key: f"{key} compared" for key in own}
    labels = outcomes.with_columns(late[key].alias(on[key]) for key in on).drop(list(on))
    joined = (
        scores.lazy()
        .with_columns(own[key].alias(on[key]) for key in on)
        .join(
            labels.with_row_index(MATCH).lazy(),
            on=list(on.values()),
            how="left",
            maintain_order="left",
        )
    )
    return joined.collect().lazy() if isinstance(scores, pl.DataFrame) else joined


def _count(
    joined: pl.LazyFrame, outcomes: pl.DataFrame, keys: list[str], texts: list[str]
) -> _Tally:
    """One pass over the keys."""
    tally, is_used = _Tally(), np.zeros(len(outcomes), dtype=bool)
    for batch in joined.select(MATCH, *keys).collect_batches():
        found = batch[MATCH].drop_nulls()
        is_used[found.to_numpy()] = True
        tally.matched += len(found)
        if len(found) < len(batch):
            left = batch.select(keys).filter(batch[MATCH].is_null())
            tally.unmatched += len(left)
            tally.keyless += len(left) - len(left.drop_nulls())
            tally.example = tally.example or listing(left.row(0))
            tally.could_respell = tally.could_respell or _could_respell(left, texts)
    tally.unused = len(outcomes) - int(is_used.sum())
    tally.could_respell = tally.could_respell or _could_respell(outcomes.filter(~is_used), texts)
    return tally


def _could_respell(rows: pl.DataFrame, texts: list[str]) -> bool:
    columns = (pl.col(key).cast(pl.String) for key in texts)
    return any(rows.select((respelled(text) != text).any()).item() for text in columns)


def _require_labels(tally: _Tally, label_keys: pl.DataFrame, origin: str, options: Options) -> None:
    """Unmatched scores are an error unless an option says what they are."""
    key = listing(options.on)
    if tally.unmatched and not tally.matched and len(label_keys):
        raise InputError(
            f"No score found a label in {origin}: the `on` key {key} looks like {tally.example} in "
            f"the scores and like {listing(label_keys.row(0))} in `labels`. Check that both hold "
            "the same keys."
        )
    if tally.keyless and options.missing != "drop":
        raise InputError(
            f"The `on` key {key} is missing in {counted(tally.keyless, 'row')} of the scores, so "
            "no label can be found. Fill it in, or leave those rows out with --missing drop."
        )
    if tally.unmatched and options.missing != "drop" and options.unlabelled != "negative":
        raise InputError(
            f"{tally.unmatched:,} of {counted(tally.matched + tally.unmatched, 'score')} found no "
            f"label in {origin}, such as {key} = {tally.example}. Leave them out with --missing "
            "drop or, if the labels list only the positives, use --unlabelled negative."
        )
