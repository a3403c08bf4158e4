"""Join keys that two tables store in different types or spellings."""

import polars as pl

from scoresweep.errors import InputError
from scoresweep.sources.spelling import EXACT_IN_FLOAT, iso_time_parser


def comparable(key: str, name: str, *dtypes: pl.DataType) -> list[pl.Expr]:
    """The key of each table in one type. A value that this type cannot hold matches nothing."""
    values = pl.col(key)
    if dtypes[0] == dtypes[1] and not dtypes[0].is_float():
        return [values, values]
    typed = [dtype for dtype in dtypes if not is_text(dtype) and dtype != pl.Null]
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


def respelled(text: pl.Expr) -> pl.Expr:
    """A text key as a spreadsheet saves it, without outer spaces or a number's leading zeros."""
    number = _whole(text, pl.String(), pl.Int128())
    return pl.coalesce(number.cast(pl.String), text.cast(pl.String).str.strip_chars())


def is_text(dtype: pl.DataType) -> bool:
    return dtype in (pl.String, pl.Categorical, pl.Enum)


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
