"""The calling convention that the statistics share."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Interval = tuple[Floats, Floats]
Result = TypeVar("Result")

# A formula's temporaries stay in the CPU cache at this length.
BLOCK = 8192


def elementwise(formula: Callable[..., Result]) -> Callable[..., Result]:
    """Let a formula over float64 values take anything that broadcasts, without warnings.

    The formula returns an array or a tuple of arrays. It is handed blocks of the long arguments,
    and numpy scalars for those of one element, on which arithmetic is ten times quicker.
    Text arguments pass through.

    >>> elementwise(lambda a, b: a / b)([1, 0], 0).tolist()
    [inf, nan]
    """
    return _wrap(formula, merge_repeats=False)


def once_per_distinct(formula: Callable[..., Result]) -> Callable[..., Result]:
    """As `elementwise`, for a costly formula over counts, which repeat among small cohorts.

    >>> once_per_distinct(np.add)([1, 2] * BLOCK, 1)[-3:].tolist()
    [3.0, 2.0, 3.0]
    """
    return _wrap(formula, merge_repeats=True)


def _wrap(formula: Callable[..., Any], merge_repeats: bool) -> Callable[..., Any]:
    @functools.wraps(formula)
    def apply(*args: Any, **keywords: Any) -> Any:
        values = [*args, *keywords.values()]
        numbers = {
            place: np.asarray(value, dtype=np.float64)
            for place, value in enumerate(values)
            if not isinstance(value, str)
        }
        shape = np.broadcast(*numbers.values()).shape
        size = math.prod(shape)
        columns = {}
        for place, array in numbers.items():
            if array.size == 1:
                values[place] = array.flat[0]
            else:
                full = array if array.shape == shape else np.broadcast_to(array, shape)
                columns[place] = full.reshape(-1)

        source: Any = slice(None)
        if merge_repeats and size > BLOCK:
            kept, source = _distinct(list(columns.values()))
            columns = {place: column[kept] for place, column in columns.items()}
            size = kept.size

        outputs: list[Floats] = []
        with np.errstate(all="ignore"):
            for start in range(0, max(size, 1), BLOCK):
                block = slice(start, start + BLOCK)
                for place, column in columns.items():
                    values[place] = column[block]
                named = dict(zip(keywords, values[len(args) :], strict=True))
                result = formula(*values[: len(args)], **named)
                parts = result if isinstance(result, tuple) else (result,)
                outputs = outputs or [np.empty(size) for _ in parts]
                for output, part in zip(outputs, parts, strict=True):
                    output[block] = part
        shaped = tuple(output[source].reshape(shape) for output in outputs)
        return shaped if isinstance(result, tuple) else shaped[0]

    return apply


def _distinct(columns: list[Floats]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The rows to compute, and for each row its place among them.

    One hashing pass replaces a sort. A row that collides with a different one stands for itself.
    """
    bits = [column.view(np.uint64) for column in columns]
    rows = np.arange(columns[0].size)
    mixed = np.zeros(rows.size, np.uint64)
    for column in bits:
        mixed ^= mixed >> 32
        mixed ^= column
        mixed *= np.uint64(0x9E3779B97F4A7C15)
    slot_bits = rows.size.bit_length()
    slots = (mixed >> (64 - slot_bits)).view(np.int64)
    holder = np.empty(1 << slot_bits, np.intp)
    holder[slots] = rows
    twin = holder[slots]
    same = np.logical_and.reduce([column[twin] == column for column in bits])
    twin = np.where(same, twin, rows)
    kept = twin == rows
    return np.flatnonzero(kept), (np.cumsum(kept) - 1)[twin]
