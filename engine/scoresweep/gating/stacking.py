"""Stacking the results of different gates or runs."""

from collections.abc import Sequence

import polars as pl

from scoresweep.decisions.rules import as_text


def stack_results(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Tables whose columns may differ, as one. A column whose types do not mix becomes text."""
    types: dict[str, set[pl.DataType]] = {}
    for frame in frames:
        for name, dtype in frame.schema.items():
            types.setdefault(name, set()).update([] if dtype == pl.Null else [dtype])
    mixed = {n for n, own in types.items() if len(own) > 1 and not all(t.is_numeric() for t in own)}
    alike = (pl.DataFrame([as_text(c) if c.name in mixed else c for c in f]) for f in frames)
    return pl.concat(alike, how="diagonal_relaxed")
