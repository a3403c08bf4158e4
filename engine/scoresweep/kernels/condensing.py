"""Counting equal rows in a hash table, for scores that take few distinct values."""

from scoresweep.kernels.compiling import Array, U, kernel
from scoresweep.kernels.keys import key_of
from scoresweep.kernels.locating import TILE
from scoresweep.kernels.prefetching import prefetch

MOST_PROBES = 32
_MIX = U(0x9E37_79B9_7F4A_7C15)
# An entry is four words, which share a cache line: a key, a tag (its cohort plus one, or 0 while
# the entry is free), and the counts of its negatives and positives.
KEY, TAG, COUNTS, ENTRY = 0, 1, 2, 4


@kernel
def _probe(key: int, tag: int, at: int, table: Array) -> int:
    """The entry that holds the key or now takes it, or one past the end if none is near."""
    for _ in range(MOST_PROBES):
        if table[at + U(TAG)] == 0:
            table[at + U(KEY)], table[at + U(TAG)] = key, tag
        if table[at + U(KEY)] == key and table[at + U(TAG)] == tag:
            return at
        at = (at + U(ENTRY)) & U(len(table) - 1)
    return U(len(table))


@kernel
def count_equal_rows(
    scores: Array,
    labels: Array,
    cohorts: Array | None,
    count: Array | None,
    scratch: Array,
    table: Array,
) -> int:
    """Add rows to a table of 2**k entries until it is too full, and say how many were added."""
    mask = U(len(table) - ENTRY)
    keys, starts = scratch[0], scratch[1]
    for start in range(0, len(scores), TILE):
        tile, tile_labels = scores[start : start + TILE], labels[start:]
        for i in range(len(tile)):
            keys[i] = key_of(tile[i])
            mixed = keys[i] + (U(0) if cohorts is None else U(cohorts[U(start + i)]) * _MIX)
            starts[i] = ((mixed ^ (mixed >> U(32))) * _MIX >> U(42)) & mask
        for i in range(len(tile)):
            key, at = keys[i], starts[i]
            prefetch(tile, U(i + 2 * TILE))
            tag = U(1 if cohorts is None else cohorts[U(start + i)] + 1)
            if table[at + U(KEY)] != key or table[at + U(TAG)] != tag:
                at = _probe(key, tag, at, table)
                if at > mask:
                    return start + i
            rows = 1 if count is None else count[U(start + i)]
            table[at + U(COUNTS) + U(tile_labels[i])] += U(rows)
    return len(scores)


@kernel
def set_aside_two(
    scores: Array,
    labels: Array,
    common: Array,
    counts: Array,
    words: Array,
    is_other: Array,
    other_scores: Array,
    other_labels: Array,
) -> int:
    """Count the rows of two common scores in `counts[score, label]`, and copy out the others.

    `is_other` is scratch for a tile, and `words` the same bytes read eight at a time.
    """
    first, second, others = common[0], common[1], U(0)
    for start in range(0, len(scores), TILE):
        tile, tile_labels = scores[start : start + TILE], labels[start:]
        firsts = first_positives = seconds = second_positives = 0
        for i in range(len(tile)):
            is_first, is_positive = tile[i] == first, tile_labels[i] != 0
            is_second = (tile[i] == second) & ~is_first
            firsts, first_positives = firsts + is_first, first_positives + (is_first & is_positive)
            seconds += is_second
            second_positives += is_second & is_positive
            is_other[i] = ~(is_first | is_second)
        counts[0, 0] += firsts - first_positives
        counts[0, 1] += first_positives
        counts[1, 0] += seconds - second_positives
        counts[1, 1] += second_positives
        for word in range((len(tile) + 7) // 8 if firsts + seconds < len(tile) else 0):
            if words[word]:
                for i in range(8 * word, min(8 * word + 8, len(tile))):
                    other_scores[others], other_labels[others] = tile[U(i)], tile_labels[U(i)]
                    others += U(is_other[U(i)])
    return others
