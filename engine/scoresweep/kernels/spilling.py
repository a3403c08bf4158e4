"""Dealing rows into buckets that each fit in memory.

Splitters are (cohort, key) pairs in rising order, and bucket b ends with splitter b. The part of
a cohort in one bucket is a segment. Since neither number ever falls, it is number cohort + bucket.
"""

from scoresweep.kernels.compiling import Array, U, inline, kernel
from scoresweep.kernels.keys import key_of
from scoresweep.kernels.locating import TILE


@kernel
def find_bucket_slots(
    scores: Array,
    labels: Array,
    cohorts: Array | None,
    first_buckets: Array,
    splitters: Array,
    levels: int,
    scratch: Array,
    slots: Array,
) -> None:
    """Write the slot of each row. The searches of a tile advance in step, so none branches.

    `splitters` holds the keys, and is padded by 2**levels entries. No cohort has as many.
    """
    keys, found, last = scratch[0], scratch[1], scratch[2]
    for start in range(0, len(scores), TILE):
        tile = scores[start : start + TILE]
        for i in range(len(tile)):
            keys[i] = key_of(tile[i])
        for i in range(len(tile)):
            cohort = U(0 if cohorts is None else cohorts[U(start + i)])
            found[i], last[i] = first_buckets[cohort], first_buckets[cohort + U(1)]
        for level in range(levels - 1, -1, -1):
            for i in range(len(tile)):
                # A shift, since a product would be compiled to a branch and take six times as long.
                probe = found[i] + (U(1) << U(level))
                is_past = (probe <= last[i]) & (splitters[probe - U(1)] < keys[i])
                found[i] += U(is_past) << U(level)
        for i in range(len(tile)):
            row = U(start + i)
            slots[row] = U(2) * (found[i] + U(0 if cohorts is None else cohorts[row])) + labels[row]


@inline
def _copy(source: Array | None, row: int, target: Array | None, place: int) -> None:
    if source is not None and target is not None:
        target[place] = source[row]


@kernel
def fill_pages(
    scores: Array,
    labels: Array,
    cohorts: Array | None,
    weight: Array | None,
    count: Array | None,
    amount: Array | None,
    page_scores: Array,
    page_labels: Array,
    page_cohorts: Array | None,
    page_weight: Array | None,
    page_count: Array | None,
    page_amount: Array | None,
    slots: Array,
    start: int,
    page_rows: int,
    filled: Array,
) -> tuple[int, int]:
    """Append the rows from `start` on to their buckets' pages, until one of these is full.

    Returns the row to go on from, and the full bucket or else -1.
    """
    for signed in range(start, len(scores)):
        i = U(signed)
        bucket = U(slots[i] >> 1) - U(0 if cohorts is None else cohorts[i])
        used = filled[bucket]
        place = bucket * U(page_rows) + U(used)
        page_scores[place], page_labels[place] = scores[i], labels[i]
        _copy(cohorts, i, page_cohorts, place)
        _copy(weight, i, page_weight, place)
        _copy(count, i, page_count, place)
        _copy(amount, i, page_amount, place)
        filled[bucket] = used + 1
        if used + 1 == page_rows:
            return signed + 1, int(slots[i] >> 1) - int(0 if cohorts is None else cohorts[i])
    return len(scores), -1
