"""Figures spelled for a reader who is no specialist."""

import math
from collections.abc import Callable, Mapping
from typing import Any

UNDEFINED = "\N{EN DASH}"


def decimal(value: float | None) -> str:
    """Three decimals, or as many as it takes to tell a figure from 0 and from 1.

    >>> [decimal(x) for x in (0.91234, 0.000021, 0.99999, 1)]
    ['0.912', '0.000021', '0.999990', '1.000']
    """
    return UNDEFINED if value is None else f"{value:,.{_decimals(value)}f}"


def percent(share: float | None) -> str:
    """The same digits, as a percentage.

    >>> [percent(x) for x in (0.4321, 0.000123, 0.99987)]
    ['43.2%', '0.012%', '99.987%']
    """
    return UNDEFINED if share is None else f"{share:.{_decimals(share) - 2}%}"


def _decimals(value: float) -> int:
    gap = min(abs(value), 1 - value if 0.999 < value < 1 else 1)
    return min(max(3, 1 - math.floor(math.log10(gap) + 1e-9)), 12) if gap > 0 else 3


def interval(row: Mapping[str, Any], name: str, spell: Callable[[Any], str] = decimal) -> str:
    """Such as "0.912 to 0.931", or nothing where the figure has no interval."""
    low, high = row.get(f"{name}_lo"), row.get(f"{name}_hi")
    return "" if low is None or high is None else f"{spell(low)} to {spell(high)}"


def estimate(row: Mapping[str, Any], name: str) -> str:
    """Such as "0.921 (0.912 to 0.931)"."""
    bounds = interval(row, name)
    return decimal(row[name]) + (f" ({bounds})" if bounds else "")
