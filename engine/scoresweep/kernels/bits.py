"""Visiting the rows that pass a test, 64 at a time and with no branch on any one of them."""

from typing import Any

from numba.cpython.unsafe.numbers import trailing_zeros

from scoresweep.kernels.compiling import U, inline

WORD = 64
ALL_BITS = U(2**WORD - 1)
_trailing_zeros: Any = trailing_zeros


@inline
def take_lowest(bits: int) -> tuple[int, int]:
    """The place of the lowest bit that is set, and the other bits."""
    return _trailing_zeros(bits), bits & (bits - U(1))
