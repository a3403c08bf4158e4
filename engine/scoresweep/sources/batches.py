"""A lazy frame over batches that Python code supplies."""

from collections.abc import Callable, Iterator

import polars as pl
from polars.io.plugins import register_io_source


def scan_batches(batches: Callable[[], Iterator[pl.DataFrame]], schema: pl.Schema) -> pl.LazyFrame:
    """Each query on the result calls `batches` anew, and takes only as many as it needs."""

    def scan(
        columns: list[str] | None, keep: pl.Expr | None, most: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        for batch in batches():
            if most is not None:
                batch, most = batch.head(most), most - batch.height
            if keep is not None:
                batch = batch.filter(keep)
            yield batch if columns is None else batch[columns]
            if most is not None and most <= 0:
                return

    return register_io_source(scan, schema=schema)
