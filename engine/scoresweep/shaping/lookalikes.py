"""Cohorts that are probably one, typed in several ways."""

import polars as pl

from scoresweep.errors import counted, listing
from scoresweep.progress import log

_MOST_TYPED_VALUES = 10_000  # beyond this a column holds identifiers, where case often counts


def warn_of_lookalikes(cohorts: pl.Series) -> None:
    """Name the values that differ only in letter case, spaces, a full stop or Unicode form.

    They are not merged, since grades `A` and `a` may be meant.
    """
    if cohorts.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return
    values = cohorts.alias("value").drop_nulls().unique(maintain_order=True).cast(pl.String)
    if len(values) > _MOST_TYPED_VALUES:
        return
    folded = values.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"[\s\p{C}]|\.$", "")
    is_alike = folded.is_duplicated()
    if is_alike.any():
        example = values.filter(folded == folded.filter(is_alike)[0]).to_list()
        log.warning(
            f"Column {cohorts.name!r} has {counted(int(is_alike.sum()), 'value')} that look like "
            f"another, such as {listing(example)}. Each is a cohort of its own: spell them alike "
            "if they mean the same."
        )
