"""From gaps to the rows of an audit, and from the tests of all rows to verdicts."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from scoresweep.auditing.gaps import Estimate, Gap, badness
from scoresweep.auditing.tolerances import Tolerance
from scoresweep.kernels.compiling import Array
from scoresweep.measuring.notes import appended, with_notes
from scoresweep.measuring.shares import sides_of
from scoresweep.statistics.mover import mover_difference, mover_ratio
from scoresweep.statistics.multiplicity import holm

WORSE, BETTER, WITHIN, INCONCLUSIVE = "worse", "better", "within tolerance", "inconclusive"
FIGURES = ("value", "reference_value", "difference", "ratio")


def describe_gaps(
    gaps: Mapping[str, Gap], tolerances: Mapping[str, Tolerance], judged: Array, confidence: float
) -> pl.DataFrame:
    """Each metric's figures in turn, with what `conclude` needs. Only `judged` rows are tested.

    Metrics such as `recall` and `fnr` make the same test, which is counted once.
    """
    tests: dict[object, Array] = {}
    parts = []
    for name, gap in gaps.items():
        test = frozenset(sides_of(gap.asked) or [name.replace("subgroup_auc", "roc_auc")])
        is_repeat = test in tests
        if not is_repeat:
            tests[test] = np.where(judged, gap.p(), np.nan)
        columns = _figures(gap, tolerances[name], confidence)
        parts.append(columns | {"_p": tests[test], "_repeat": np.full(len(judged), is_repeat)})
    stacked = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    notes = pl.concat([_notes(gap) for gap in gaps.values()])
    figures = pl.DataFrame(stacked, nan_to_null=True).hstack([notes])
    no_ratio = (pl.col("reference_value") == 0) & pl.col("value").is_not_null()
    if (stacked["reference_value"] == 0).any():
        return figures.with_columns(appended("ratio: the reference's value is 0", no_ratio))
    return figures


def conclude(table: pl.DataFrame, confidence: float) -> pl.DataFrame:
    """Correct for every test in the table at once, and give the verdicts."""
    p, is_repeat = table["_p"].to_numpy(), table["_repeat"].to_numpy()
    adjusted = holm(np.where(is_repeat, np.nan, p))
    if is_repeat.any():
        order = np.flatnonzero(adjusted < 1)
        order = order[np.argsort(p[order])]
        twins = np.append(adjusted[order], 1.0)[np.searchsorted(p[order], p)]
        adjusted = np.where(is_repeat & ~np.isnan(p), twins, adjusted)
    flagged = (adjusted <= 1 - confidence) & table["_exceeds"].to_numpy()
    cleared = table["_cleared"].to_numpy() & ~np.isnan(p)
    choice = np.select([flagged & table["_is_worse"].to_numpy(), flagged, cleared], [0, 1, 2], 3)
    verdict = pl.Series("verdict", [WORSE, BETTER, WITHIN, INCONCLUSIVE]).gather(choice)
    concluded = [
        pl.Series("p_adjusted", adjusted, nan_to_null=True),
        verdict.set(table["_is_reference"], None),
        pl.Series("flagged", flagged),
    ]
    kept = table.get_columns()[: table.get_column_index("_exceeds")]
    return pl.DataFrame([*kept, *concluded, table["note"]])


def _figures(gap: Gap, tolerance: Tolerance, confidence: float) -> dict[str, Array]:
    own, other = gap.estimates(confidence)
    difference: Estimate = (own[0] - other[0], *mover_difference(*own, *other))
    with np.errstate(invalid="ignore", divide="ignore"):
        ratio: Estimate = (own[0] / other[0], *mover_ratio(*own, *other))
    size, lo, hi = ratio if tolerance.is_ratio else difference
    # Strict bounds are wider and dearer, so only the rows that could pass get them.
    cleared = tolerance.covers(lo, hi)
    if len(hopeful := np.flatnonzero(cleared)):
        bounds = gap.take(hopeful).strict_bounds(confidence, of_ratio=tolerance.is_ratio)
        cleared[hopeful] = tolerance.covers(*bounds)
    has_ratio = (other[0] > 0) & (gap.asked.metric.limits[0] >= 0)
    shown_ratio = tuple(np.where(has_ratio, part, np.nan) for part in ratio)
    columns = {
        name + end: values
        for name, estimate in zip(FIGURES, (own, other, difference, shown_ratio), strict=True)
        for end, values in zip(("", "_lo", "_hi"), estimate, strict=True)
    }
    return columns | {
        "_exceeds": ~tolerance.covers(size, size) & ~np.isnan(size),
        "_cleared": cleared,
        "_is_worse": badness(gap.asked, own[0]) > badness(gap.asked, other[0]),
    }


def _notes(gap: Gap) -> pl.Series:
    """Why a side is undefined, and any remark on the cohort's value."""
    name = gap.asked.name
    if not (gap.asked.metric.remarks or gap.own[name].has_nulls() or gap.other[name].has_nulls()):
        return pl.Series("note", dtype=pl.String).extend_constant(None, len(gap.own))
    own, other = (
        with_notes(side.drop("note", strict=False), [gap.asked])["note"].str.replace_all(
            f"{name}: ", "", literal=True
        )
        for side in (gap.own, gap.other)
    )
    other = ("the reference: " + other).set(gap.other[name].is_not_null(), None)
    return own.to_frame().select(appended(pl.lit(other), pl.lit(other.is_not_null()))).to_series()
