"""Figures spelled for a reader who is no specialist."""

from collections.abc import Callable, Mapping
from typing import Any

UNDEFINED = "\N{EN DASH}"


def decimal(value: float | None) -> str:
    """Three decimals, which never pass for an exact 0 or 1.

    >>> [decimal(x) for x in (0.91234, 0.00002, 0.99999, 1)]
    ['0.912', '2.0e-05', '>0.999', '1.000']
    """
    if value is None:
        return UNDEFINED
    if 0 < abs(value) < 0.0005:
        return f"{value:.1e}"
    return ">0.999" if 0.9995 <= value < 1 else f"{value:,.3f}"


def percent(share: float | None) -> str:
    """A share, with two telling digits however small it is.

    >>> [percent(x) for x in (0.4321, 0.000123, 0.99999)]
    ['43.2%', '0.012%', '>99.9%']
    """
    if share is None:
        return UNDEFINED
    if 0 < share < 0.01:
        return f"{float(f'{share * 100:.2g}'):.12f}".rstrip("0").rstrip(".") + "%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def interval(row: Mapping[str, Any], name: str, spell: Callable[[Any], str] = decimal) -> str:
    """Such as "0.912 to 0.931", or nothing where the figure has no interval."""
    low, high = row.get(f"{name}_lo"), row.get(f"{name}_hi")
    return "" if low is None or high is None else f"{spell(low)} to {spell(high)}"


def estimate(row: Mapping[str, Any], name: str) -> str:
    """Such as "0.921 (0.912 to 0.931)"."""
    bounds = interval(row, name)
    return decimal(row[name]) + (f" ({bounds})" if bounds else "")
