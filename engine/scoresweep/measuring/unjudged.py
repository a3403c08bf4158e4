"""How a table of gates marks those that could judge no row, for whoever shows it."""

import polars as pl

NOTHING_JUDGED = "the gate could judge nothing"
is_unjudged = pl.col("note").str.ends_with(NOTHING_JUDGED)
