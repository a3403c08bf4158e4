"""Counting equal rows in a hash table, for scores that take few distinct values."""

from scoresweep.kernels.compiling import Array, U, kernel
from scoresweep.kernels.keys import key_of

MOST_PROBES = 32
_MIX = U(0x9E37_79B9_7F4A_7C15)


@kernel
def count_equal_rows(
    scores: Array,
    labels: Array,
    cohorts: Array | None,
    count: Array | None,
    values: Array,
    tags: Array,
    counts: Array,
) -> int:
    """Add rows to `counts[2 * entry + label]` until the table is too full, and say how many.

    An entry holds a score and a tag: its cohort plus one, or 0 while it is free. The number of
    entries is a power of two.
    """
    mask = U(len(tags) - 1)
    for i in range(len(scores)):
        score, tag = scores[i], U(1 if cohorts is None else cohorts[i] + 1)
        mixed = key_of(score) + tag * _MIX
        entry = ((mixed ^ (mixed >> U(32))) * _MIX >> U(44)) & mask
        probes = 0
        while not ((values[entry] == score) & (tags[entry] == tag)):
            if tags[entry] == 0:
                values[entry], tags[entry] = score, tag
            elif probes == MOST_PROBES:
                return i
            else:
                entry, probes = (entry + U(1)) & mask, probes + 1
        counts[U(2) * entry + U(labels[i])] += 1 if count is None else count[i]
    return len(scores)
