"""Counting the rows that have common scores, and copying out the others.

A tally is one word: how many rows in its lower half, and how many positives in its upper half.
"""

from scoresweep.kernels.bits import WORD, take_lowest
from scoresweep.kernels.compiling import Array, U, inline, kernel
from scoresweep.kernels.keys import key_of
from scoresweep.kernels.locating import TILE
from scoresweep.kernels.prefetching import prefetch

HALF = 32
CLAIM = U(1 << HALF - 1)  # more rows than a tally may hold
COMMONEST = 4
_ENTRIES_AHEAD = 32
_MIX = U(0x9E37_79B9_7F4A_7C15)

Others = tuple[Array, Array, Array, Array]  # room for scores, labels, cohorts and counts


@inline
def _tally_of(label: int, unit: int) -> int:
    return U(label) << U(HALF) | U(unit)


@inline
def _copy(column: Array | None, row: int, room: Array, at: int) -> None:
    if column is not None:
        room[at] = column[row]


@inline
def _weighed(tally: int, count: Array | None, row: int) -> int:
    return tally if count is None else tally * U(count[row])


@kernel
def count_commonest(
    scores: Array, labels: Array, common: Array, tallies: Array, others: Others
) -> int:
    """Tally the rows of each `common` score in vector registers, and return how many are left."""
    a, b, c, d, left = common[0], common[1], common[2], common[3], U(0)
    for start in range(0, len(scores), WORD):
        of_a = of_b = of_c = of_d = rest = U(0)
        for line in range(0, WORD, 8):
            prefetch(scores, U(start + line + TILE))
        for i in range(min(WORD, len(scores) - start)):
            score, one = scores[U(start + i)], _tally_of(labels[U(start + i)], 1)
            of_a, of_b = of_a + one * U(score == a), of_b + one * U(score == b)
            of_c, of_d = of_c + one * U(score == c), of_d + one * U(score == d)
            rest |= U((score != a) & (score != b) & (score != c) & (score != d)) << U(i)
        for at, tally in enumerate((of_a, of_b, of_c, of_d)):
            tallies[at] += tally
        while rest:
            bit, rest = take_lowest(rest)
            others[0][left], others[1][left] = scores[U(start) + bit], labels[U(start) + bit]
            left += U(1)
    return left


@inline
def _home(key: int) -> int:
    return (key ^ (key >> U(32))) * _MIX >> U(40)


@kernel
def count_in_entries(
    scores: Array,
    labels: Array,
    cohorts: Array | None,
    count: Array | None,
    unit: int,
    scratch: Array,
    table: Array,
    others: Others,
) -> int:
    """Tally rows in 2**k entries of a key and a tally, and return how many rows are left.

    A row has one entry to try, which the first to come keeps: its key's home, plus the number of
    its cohort. Each row counts for `unit`, so with `CLAIM` it takes an entry and is not counted.
    """
    mask, left = U(len(table) // 2 - 1), U(0)
    keys, places, pending = scratch[0], scratch[1], scratch[2]
    for start in range(0, len(scores), TILE):
        tile, tile_labels = scores[start : start + TILE], labels[start:]
        for i in range(len(tile)):
            keys[i] = key_of(tile[i])
            cohort = U(0 if cohorts is None else cohorts[U(start + i)])
            places[i] = U(2) * ((_home(keys[i]) + cohort) & mask)
        missed = U(0)
        for i in range(len(tile)):
            prefetch(tile, U(i + 2 * TILE))
            prefetch(table, places[U(i + _ENTRIES_AHEAD) % U(TILE)])
            at = places[i]
            is_own = U(table[at] == keys[i])
            tally = _weighed(_tally_of(tile_labels[i], unit), count, U(start + i))
            table[at + U(1)] += tally & (U(0) - is_own)
            pending[missed] = i
            missed += U(1) - is_own
        for i in pending[:missed]:
            at = places[i]
            if table[at + U(1)] == 0 or table[at] == keys[i]:
                table[at] = keys[i]
                table[at + U(1)] += _weighed(_tally_of(tile_labels[i], unit), count, U(start) + i)
            else:
                others[0][left], others[1][left] = tile[i], tile_labels[i]
                _copy(cohorts, U(start) + i, others[2], left)
                _copy(count, U(start) + i, others[3], left)
                left += U(1)
    return left


@kernel
def list_entries(table: Array, keys: Array, cohorts: Array, tallies: Array) -> int:
    """Copy out the entries that have counted a row, and return how many there are."""
    mask, used = U(len(table) // 2 - 1), U(0)
    for entry in range(mask + U(1)):
        key, tally = table[U(2) * entry], table[U(2) * entry + U(1)] & ~CLAIM
        keys[used], cohorts[used], tallies[used] = key, (entry - _home(key)) & mask, tally
        used += U(tally != 0)
    return used
