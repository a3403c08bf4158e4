"""Counting equal rows in a hash table, for scores that take few distinct values."""

from scoresweep.kernels.compiling import Array, U, kernel
from scoresweep.kernels.keys import key_of
from scoresweep.kernels.locating import TILE

MOST_PROBES = 32
_MIX = U(0x9E37_79B9_7F4A_7C15)


@kernel
def _probe(key: int, tag: int, entry: int, values: Array, tags: Array) -> int:
    """The entry that holds the key or now takes it, or one past the last if none is near."""
    for _ in range(MOST_PROBES):
        if tags[entry] == 0:
            values[entry], tags[entry] = key, tag
        if values[entry] == key and tags[entry] == tag:
            return entry
        entry = (entry + U(1)) & U(len(tags) - 1)
    return U(len(tags))


@kernel
def count_equal_rows(
    scores: Array,
    labels: Array,
    cohorts: Array | None,
    count: Array | None,
    scratch: Array,
    values: Array,
    tags: Array,
    counts: Array,
) -> int:
    """Add rows to the counter (entry, label, copy) until the table is too full, and say how many.

    An entry holds a key and a tag: its cohort plus one, or 0 while it is free. Equal rows take
    turns among the copies of their counter, so that none waits for the one before. The numbers of
    entries and of copies are powers of two.
    """
    mask, copies = U(len(tags) - 1), U(len(counts) // (2 * len(tags)))
    keys, entries, cells = scratch[0], scratch[1], scratch[2]
    for start in range(0, len(scores), TILE):
        tile, tile_labels = scores[start : start + TILE], labels[start:]
        for i in range(len(tile)):
            keys[i] = key_of(tile[i])
            mixed = keys[i] + (U(0) if cohorts is None else U(cohorts[U(start + i)]) * _MIX)
            entries[i] = ((mixed ^ (mixed >> U(32))) * _MIX >> U(44)) & mask
            cells[i] = (U(2) * entries[i] + U(tile_labels[i])) * copies + (U(i) & (copies - U(1)))
        for i in range(len(tile)):
            key, entry, cell = keys[i], entries[i], cells[i]
            tag = U(1 if cohorts is None else cohorts[U(start + i)] + 1)
            if values[entry] != key or tags[entry] != tag:
                entry = _probe(key, tag, entry, values, tags)
                if entry > mask:
                    return start + i
                cell += U(2) * copies * (entry - entries[i])
            counts[cell] += 1 if count is None else count[U(start + i)]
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
