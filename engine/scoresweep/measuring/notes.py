"""The `note` column: why a figure is null, and what else a reader should know about it."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from scoresweep.kernels.compiling import Array
from scoresweep.metrics.registry import Asked, Reason

_FALLBACK = Reason("undefined for these counts", lambda c: pl.lit(True))


def with_notes(figures: pl.DataFrame, asked: Sequence[Asked]) -> pl.DataFrame:
    """Add `note`, such as "roc_auc, ks: no positives; precision: no row is flagged"."""
    choices: list[tuple[str, tuple[Reason, ...]]] = []
    picks: list[pl.Expr] = []
    for each in asked:
        has_nulls = figures.get_column(each.name).has_nulls()
        if not (has_nulls or each.metric.remarks):
            continue
        is_null = pl.nth(figures.get_column_index(each.name)).is_null()
        candidates = [((remark,), ~is_null) for remark in each.metric.remarks]
        if has_nulls:
            candidates.append(((*each.metric.undefined_when, _FALLBACK), is_null))  # type: ignore[arg-type]
        for reasons, condition in candidates:
            applying = [
                pl.when(condition & reason.applies(each.counts())).then(pl.lit(index, pl.UInt8))
                for index, reason in enumerate(reasons)
            ]
            picks.append(pl.coalesce(applying).alias(str(len(picks))))
            choices.append((each.name, reasons))
    if not picks:
        return figures.with_columns(note=pl.lit(None, pl.String))

    def wording(picked: tuple[int | None, ...]) -> str | None:
        names: dict[str, list[str]] = {}
        for (name, reasons), index in zip(choices, picked, strict=True):
            if index is not None:
                names.setdefault(reasons[index].text, []).append(name)
        return "; ".join(f"{', '.join(who)}: {why}" for why, who in names.items()) or None

    # Millions of cohorts share a handful of notes, so each is worded once.
    picked = figures.select(picks)
    kinds = picked.unique()
    worded = kinds.hstack([pl.Series("note", list(map(wording, kinds.rows())), pl.String)])
    noted = picked.join(worded, on=picked.columns, nulls_equal=True, maintain_order="left")
    return figures.hstack([noted["note"]])


def appended(text: str | pl.Expr, where: pl.Expr | bool = True) -> pl.Expr:
    """`note`, with `text` added to the rows for which `where` holds."""
    addition = pl.lit(text) if isinstance(text, str) else text
    longer = pl.concat_str(pl.col("note"), addition, separator="; ", ignore_nulls=True)
    return pl.when(where).then(longer).otherwise(pl.col("note")).alias("note")


def with_undefined_replicates(
    figures: pl.DataFrame, undefined: Mapping[str, Array], replicates: int
) -> pl.DataFrame:
    """Say in `note` how many replicates were left out, given their share for each metric."""
    lost = {
        name: np.where(figures[name].is_null(), 0, np.rint(share * replicates)).astype(np.int64)
        for name, share in undefined.items()
    }
    most = pl.Series(np.max(list(lost.values()), axis=0))
    if not most.max():
        return figures
    names = (pl.when(pl.Series(count > 0)).then(pl.lit(name)) for name, count in lost.items())
    several = pl.Series(np.count_nonzero(list(lost.values()), axis=0) > 1)
    text = pl.format(
        "{}: undefined in {}{} of {} bootstrap replicates, which are left out",
        pl.concat_str(names, separator=", ", ignore_nulls=True),
        pl.when(several).then(pl.lit("up to ")).otherwise(pl.lit("")),
        pl.lit(most),
        pl.lit(replicates),
    )
    return figures.with_columns(appended(text, pl.lit(most > 0)))
