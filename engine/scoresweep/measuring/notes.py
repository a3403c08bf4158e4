"""The `note` column: why a figure is null, and what else a reader should know about it."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from scoresweep.kernels.compiling import Array
from scoresweep.measuring.results import with_constants
from scoresweep.measuring.values import Reasons
from scoresweep.metrics.registry import Asked

_FALLBACK = "undefined for these counts"


def with_notes(figures: pl.DataFrame, asked: Sequence[Asked]) -> pl.DataFrame:
    """Add `note`, such as "roc_auc, ks: no positives; precision: no row is flagged"."""
    gapped = [each for each in asked if figures.get_column(each.name).has_nulls()]
    wanted = [(each, remark) for each in asked for remark in each.metric.remarks]
    wanted += [(each, reason) for each in gapped for reason in each.metric.undefined_when]
    if not (wanted or gapped):
        return with_constants(figures, after=[pl.Series("note", [None], pl.String)])
    reasons, said = Reasons(figures, wanted), []
    for each in asked:
        is_null = figures.get_column(each.name).is_null().to_numpy()
        for remark in each.metric.remarks:
            rows = ~is_null & reasons.rows(each, remark, if_unknown=False)
            said.append((each.name, remark.text, rows))
        for reason in each.metric.undefined_when if is_null.any() else ():
            rows = is_null & reasons.rows(each, reason, if_unknown=False)
            said.append((each.name, reason.text, rows))
            is_null = is_null & ~rows
        said.append((each.name, _FALLBACK, is_null))
    return figures.hstack([_worded([each for each in said if each[2].any()], len(figures))])


def _worded(said: Sequence[tuple[str, str, Array]], height: int) -> pl.Series:
    """The notes, given each metric, reason and its rows. Millions of rows share a few notes."""
    kinds: list[dict[str, list[str]]] = [{}]
    kind_of = np.zeros(height, np.intp)
    for name, why, applies in said:
        rows = np.flatnonzero(applies)
        before = kind_of[rows]
        occurs = np.bincount(before) > 0
        kind_of[rows] = (len(kinds) - 1 + np.cumsum(occurs))[before]
        for kind in [kinds[at] for at in np.flatnonzero(occurs)]:
            kinds.append(kind | {why: [*kind.get(why, ()), name]})
    notes = ("; ".join(f"{', '.join(who)}: {why}" for why, who in kind.items()) for kind in kinds)
    return pl.Series("note", [note or None for note in notes], pl.String).gather(kind_of)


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
