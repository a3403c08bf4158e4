"""Finding a key among sorted pivots in constant time, through a table over its leading bits."""

from scoresweep.kernels.compiling import Array, U, inline, kernel
from scoresweep.kernels.sorting import shift_for

TILE = 512  # keys that are located together, within the L1 cache
_STRIDE = 16
PADDING = _STRIDE + 2  # entries that a table needs beyond its buckets

Grid = tuple[int, int, int, int, int]


@inline
def bucket_of(key: int, grid: Grid) -> int:
    """A table index that never falls as the key grows."""
    low, gap_low, gap_high, high, shift = grid
    before_gap = min(max(key, low), gap_low) - low
    after_gap = min(max(key, gap_high), high) - gap_high
    return (before_gap + after_gap) >> shift


@kernel
def index_pivots(pivots: Array, n: int, buckets: int, table: Array) -> Grid:
    """Fill `table[b]` with the number of pivots before bucket b, and return the grid.

    The widest gap between pivots gets no buckets. Scores of both signs have a vast one around
    zero, which would otherwise squeeze them all into a few buckets at either end.
    """
    low, high = pivots[0], pivots[U(max(n - 1, 0))]
    gap_low = gap_high = low
    for i in range(1, n):
        if pivots[U(i)] - U(1) - pivots[U(i - 1)] > gap_high - gap_low:
            gap_low, gap_high = pivots[U(i - 1)], pivots[U(i)] - U(1)
    span = (gap_low - low) + (high - gap_high)
    grid = low, gap_low, gap_high, high, shift_for(span, buckets)
    # Each pivot writes a fixed stride, mostly past its own buckets: quicker than stopping short.
    bucket = U(0)
    for i in range(n + 1):
        last = bucket_of(pivots[U(i)], grid) if i < n else (span >> grid[4]) + U(1)
        while True:
            for ahead in range(_STRIDE):
                table[bucket + U(ahead)] = i
            bucket += U(_STRIDE)
            if bucket > last:
                break
        bucket = last + U(1)
    return grid


@inline
def bisect(pivots: Array, key: int, first: int, last: int) -> int:
    """The first index in first..last whose pivot is not below the key, or else `last`."""
    first, size = U(first), U(last) - U(first)
    while size > U(1):
        half = size >> U(1)
        first += half * U(pivots[first + half - U(1)] < key)
        size -= half
    return first + U(size > U(0) and pivots[first] < key)


@inline
def bisect_many(pivots: Array, keys: Array, out: Array) -> None:
    """Count the pivots below each key, of 2**k - 1 pivots. The searches advance in step."""
    for i in range(len(keys)):
        out[i] = 0
    levels = shift_for(U(len(pivots)), 1)
    for level in range(levels):
        shift = levels - U(1) - U(level)
        middle = (U(1) << shift) - U(1)
        for i in range(len(keys)):
            out[i] += U(pivots[out[i] + middle] < keys[i]) << shift
