"""Fisher's exact test for many two-by-two tables at once."""

import numpy as np

from scoresweep.statistics.arrays import Floats, once_per_distinct

# Tables whose probabilities differ by less than this share are equally likely, as in R.
TIE = 1e-7
TERMS_PER_BATCH = 65536


@once_per_distinct
def fisher_exact(
    hits: Floats,
    size: Floats,
    other_hits: Floats,
    other_size: Floats,
    alternative: str = "two-sided",
) -> Floats:
    """The p-value for hits / size against other_hits / other_size.

    `alternative` is "two-sided" (all tables no likelier than this one), "less" or "greater".
    Fractional counts, such as effective ones, are rounded. The sum is exact at any size, and its
    cost grows with the square root of the smallest margin.

    >>> fisher_exact(3, 4, 1, 4).round(4).item()
    0.4857
    """
    if alternative not in ("two-sided", "less", "greater"):
        raise ValueError(f"Unknown alternative {alternative!r}.")
    cells = np.broadcast_arrays(hits, size - hits, other_hits, other_size - other_hits)
    tables = np.rint(np.array(cells).reshape(4, -1))
    valid = (tables >= 0).all(axis=0) & (size > 0) & (other_size > 0)
    valid &= np.isfinite(tables).all(axis=0)
    p = np.full(valid.size, np.nan)
    p[valid] = _p_values(tables[:, valid], alternative)
    return p


def _p_values(tables: Floats, alternative: str) -> Floats:
    """Sum outward from the likeliest table by ratios of neighbours, which needs no factorials."""
    a, b, c, d = tables
    total = tables.sum(axis=0)
    shift = a - np.floor((a + b + 1) * (a + c + 1) / (total + 2))
    a, b, c, d = a - shift, b + shift, c + shift, d - shift
    deviation = np.sqrt((a + b) * (c + d) * (a + c) * (b + d) / np.maximum(total, 1) ** 3)

    # Terms past the first limit add under 1e-12 of the sum; past the second they underflow.
    reach = np.minimum(1.2 * np.abs(shift) + 8 * deviation + 8, 40 * deviation + 200)
    reach = np.minimum(reach, np.maximum(np.minimum(b, c), np.minimum(a, d)))
    widths = np.ceil(1.5 ** np.ceil(np.log(np.maximum(reach, 1)) / np.log(1.5)))

    p = np.empty(a.size)
    for width in np.unique(widths):
        alike = np.flatnonzero(widths == width)
        batch = max(1, int(TERMS_PER_BATCH // width))
        for start in range(0, alike.size, batch):
            rows = alike[start : start + batch]
            p[rows] = _tail(a[rows], b[rows], c[rows], d[rows], shift[rows], width, alternative)
    return np.minimum(p, 1.0)


def _tail(
    a: Floats, b: Floats, c: Floats, d: Floats, shift: Floats, width: float, alternative: str
) -> Floats:
    """The p-value of the table `shift` steps from the likeliest one, (a, b, c, d)."""
    step = np.arange(width)[:, None]
    up = np.cumprod((b - step) * (c - step) / ((a + 1 + step) * (d + 1 + step)), axis=0)
    down = np.cumprod((a - step) * (d - step) / ((b + 1 + step) * (c + 1 + step)), axis=0)
    mass = np.concatenate([down[::-1], np.ones((1, a.size)), up])
    offset = np.arange(-width, width + 1)[:, None]
    if alternative == "less":
        extreme = offset <= shift
    elif alternative == "greater":
        extreme = offset >= shift
    else:
        place = np.clip(shift + width, 0, 2 * width).astype(np.intp)
        observed = mass[place, np.arange(a.size)] * (np.abs(shift) <= width)
        extreme = mass <= observed * (1 + TIE)
    # Adding zero turns the negative zeros beyond the possible tables into plain ones.
    return (mass * extreme).sum(axis=0) / mass.sum(axis=0) + 0.0
