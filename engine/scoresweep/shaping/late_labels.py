"""Labels that arrive after the scores, in a table of their own."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from scoresweep.columns.request import UNLABELLED
from scoresweep.errors import InputError, counted, listing
from scoresweep.options import Options
from scoresweep.progress import log
from scoresweep.sources import column_names, is_database, names, open_table
from scoresweep.sources.spelling import EXACT_IN_FLOAT, iso_time_parser
from scoresweep.sources.table import Column, Request, Table
from scoresweep.sources.where import read_predicate

_MATCH = "<label row>"


def open_joined(data: Any, request: Request, options: Options) -> Table:
    """Like `open_table`, with "label" taken from `options.labels` by the keys `options.on`.

    The labels are held in memory, and the scores stay lazy if their source is. With
    `unlabelled="negative"`, the Boolean column "unlabelled" marks the scores that found no label.

    >>> options = Options(labels={"id": [2]}, on=("id",), unlabelled="negative")
    >>> request = {"score": Column("s", "number", "score")}
    >>> open_joined({"id": [1, 2], "s": [0.1, 0.9]}, request, options).rows.rows()
    [(0.1, False, True), (0.9, True, False)]
    """
    if not options.on:
        raise InputError(
            "`labels` needs `on`, the key column that both tables have, as in --on id."
        )
    lists_positives = options.label is None and options.unlabelled == "negative"
    wanted = {
        alias: column
        for alias, column in request.items()
        if alias != "label" or not lists_positives
    }
    own_options, label_options = _options_of_each(data, options)
    late = _late_columns(data, wanted, own_options, label_options)
    own = {alias: column for alias, column in wanted.items() if alias not in late}
    keys = {
        f"<key {position}>": Column(name, "text", "on") for position, name in enumerate(options.on)
    }

    labels = _open_labels({**late, **keys}, label_options)
    scores = open_table(data, {**own, **keys}, own_options)
    with labels.reading():
        outcomes = labels.rows.lazy().collect()
    own_types = scores.rows.collect_schema()
    own_keys, late_keys = zip(
        *(_comparable(key, keys[key].name, own_types[key], outcomes.schema[key]) for key in keys),
        strict=True,
    )
    matched_keys = [f"{key} matched" for key in keys]
    outcomes = outcomes.with_columns(**dict(zip(matched_keys, late_keys, strict=True)))
    _require_unique(
        outcomes.drop_nulls(matched_keys), matched_keys, list(keys), labels.origin, options
    )

    joined = (
        scores.rows.lazy()
        .with_columns(**dict(zip(matched_keys, own_keys, strict=True)))
        .join(
            outcomes.drop(keys).with_row_index(_MATCH).lazy(),
            on=matched_keys,
            how="left",
            maintain_order="left",
        )
    )
    is_eager = isinstance(scores.rows, pl.DataFrame)
    with scores.reading():
        joined = joined.collect().lazy() if is_eager else joined
        facts = _count_matches(joined, list(keys), outcomes, labels.origin, options)

    columns = {alias: pl.col(alias) for alias in wanted}
    has_key = pl.all_horizontal(pl.col(list(keys)).is_not_null())
    if lists_positives:
        columns["label"] = pl.when(has_key).then(pl.col(_MATCH).is_not_null())
    if options.unlabelled == "negative":
        columns[UNLABELLED] = pl.col(_MATCH).is_null() & has_key
    rows = joined.select(**columns)

    return replace(
        scores,
        rows=rows.collect() if is_eager else rows,
        files=scores.files + labels.files,
        facts={**scores.facts, **facts},
    )


def _options_of_each(data: Any, options: Options) -> tuple[Options, Options]:
    """What says how to open the scores does not describe the labels."""
    for_labels = replace(options, where=None, input_format=None, version=None)
    if options.separator in (",", ";", "|", "\t", "\\t", "tab"):  # these are found without help
        for_labels = replace(for_labels, separator=None)
    if not _has_tables(options.labels):
        return options, replace(for_labels, table=None, query=None)
    if _has_tables(data):
        raise InputError(
            "The scores and `labels` are both in a database, and `table` can name only one of "
            "them. Join them there, with `query`."
        )
    return replace(options, table=None, query=None), for_labels


def _has_tables(data: Any) -> bool:
    return is_database(data) or (isinstance(data, str) and data.startswith("iceberg://"))


def _late_columns(
    data: Any, wanted: Request, options: Options, label_options: Options
) -> dict[str, Column]:
    """The label, and the other columns that only the labels have."""
    predicate = read_predicate(options.where)
    tested = list(predicate.names.values()) if predicate else []
    others = [column.name for alias, column in wanted.items() if alias != "label"] + tested
    known = column_names(options.labels, label_options)
    only_late = [name for name in others if names.find(name, known)]
    if only_late:
        known = column_names(data, options)
        only_late = [
            name
            for name in only_late
            if not (names.find(name, known) or names.find(name, known, loose=True))
        ]
    for name in set(tested) & set(only_late):
        raise InputError(
            f"`where` picks among the scores, and only `labels` has the column {name!r}. Filter "
            "the labels beforehand, or use that column with `by`."
        )
    return {
        alias: column
        for alias, column in wanted.items()
        if alias == "label" or column.name in only_late
    }


def _open_labels(request: Request, options: Options) -> Table:
    try:
        return open_table(options.labels, request, options)
    except InputError as error:
        raise InputError(f"In `labels`: {error}") from None


def _comparable(key: str, name: str, *dtypes: pl.DataType) -> list[pl.Expr]:
    """The key of each table in one type. A value that this type cannot hold matches nothing."""
    values = pl.col(key)
    if dtypes[0] == dtypes[1] and not dtypes[0].is_float():
        return [values, values]
    typed = [
        dtype for dtype in dtypes if dtype not in (pl.String, pl.Categorical, pl.Enum, pl.Null)
    ]
    if not typed:
        return [values.cast(pl.String)] * 2
    if all(dtype.is_numeric() for dtype in typed):
        if not any(
            dtype.is_integer() or (isinstance(dtype, pl.Decimal) and not dtype.scale)
            for dtype in typed
        ):
            plain = (values if dtype in typed else values.cast(pl.String) for dtype in dtypes)
            return [side.cast(pl.Float64, strict=False).fill_nan(None) for side in plain]
        is_wide = any(dtype in (pl.UInt64, pl.Int128, pl.UInt128, pl.Decimal) for dtype in typed)
        return [_whole(values, dtype, pl.Int128() if is_wide else pl.Int64()) for dtype in dtypes]
    if all(dtype in (pl.Date, pl.Datetime) for dtype in typed):
        return [_time(values, dtype) for dtype in dtypes]
    raise InputError(
        f"The `on` column {name!r} is {dtypes[0]} in the scores and {dtypes[1]} in `labels`. Save "
        "both with one type."
    )


def _whole(values: pl.Expr, dtype: pl.DataType, whole: pl.DataType) -> pl.Expr:
    if dtype.is_integer():
        return values.cast(whole)
    if dtype.is_numeric():
        is_exact = values == values.floor()
        if dtype.is_float():  # a larger float stands for several keys
            is_exact &= values.abs() < (EXACT_IN_FLOAT if dtype == pl.Float64 else 2**24)
        return pl.when(is_exact).then(values.cast(whole, strict=False))
    # pandas writes 7 as 7.0 in a column that has a gap.
    return values.cast(pl.String).str.strip_chars().str.strip_suffix(".0").cast(whole, strict=False)


def _time(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype not in (pl.Date, pl.Datetime):
        parser = iso_time_parser()
        return values.cast(pl.String).map_batches(parser.read, parser.dtype, is_elementwise=True)
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        values = values.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    return values.cast(pl.Datetime("us"))


def _require_unique(
    outcomes: pl.DataFrame, matched_keys: list[str], keys: list[str], origin: str, options: Options
) -> None:
    if outcomes.select(matched_keys).n_unique() < len(outcomes):
        repeated = outcomes.filter(outcomes.select(matched_keys).is_duplicated())
        raise InputError(
            f"The `on` key {listing(options.on)} repeats in {counted(len(repeated), 'row')} of "
            f"`labels` ({origin}), such as {listing(repeated.select(keys).row(0))}, which would "
            "multiply the scores. Keep one row per key, or add a column to `on`."
        )


def _count_matches(
    joined: pl.LazyFrame, keys: list[str], outcomes: pl.DataFrame, origin: str, options: Options
) -> Mapping[str, int]:
    """One pass over the keys. Unmatched scores are an error unless an option says what they are."""
    is_used = np.zeros(len(outcomes), dtype=bool)
    matched = unmatched = keyless = 0
    example = None
    for batch in joined.select(_MATCH, *keys).collect_batches():
        found = batch[_MATCH].drop_nulls()
        is_used[found.to_numpy()] = True
        matched += len(found)
        unmatched += len(batch) - len(found)
        keyless += len(batch) - len(batch.drop_nulls(keys))
        if example is None and len(found) < len(batch):
            example = listing(batch.filter(pl.col(_MATCH).is_null()).select(keys).row(0))

    key = listing(options.on)
    if unmatched and not matched and len(outcomes):
        raise InputError(
            f"No score found a label in {origin}: the `on` key {key} looks like {example} in the "
            f"scores and like {listing(outcomes.select(keys).row(0))} in `labels`. Check that "
            "both hold the same keys."
        )
    if keyless and options.missing != "drop":
        raise InputError(
            f"The `on` key {key} is missing in {counted(keyless, 'row')} of the scores, so no "
            "label can be found. Fill it in, or leave those rows out with --missing drop."
        )
    if unmatched and options.missing != "drop" and options.unlabelled != "negative":
        raise InputError(
            f"{unmatched:,} of {counted(matched + unmatched, 'score')} found no label in {origin}, "
            f"such as {key} = {example}. Leave them out with --missing drop or, if the labels "
            "list only the positives, use --unlabelled negative."
        )
    unused = len(outcomes) - int(is_used.sum())
    fate = "taken as negative" if options.unlabelled == "negative" else "left out"
    log.info(
        f"{counted(matched, 'score')} matched a label and {unmatched:,} did not"
        + (f" ({fate})" if unmatched else "")
        + f"; {counted(unused, 'label')} matched no score."
    )
    return {"matched": matched, "unmatched": unmatched, "unused_labels": unused}
