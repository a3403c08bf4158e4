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
                columns[place] = np.broadcast_to(array, shape).reshape(-1)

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
        shaped = tuple(output.reshape(shape) for output in outputs)
        return shaped if isinstance(result, tuple) else shaped[0]

    return apply
