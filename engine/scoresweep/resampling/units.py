"""What a replicate redraws: groups of rows that the metrics cannot tell apart.

Units are a frame with `cohort`, `label`, a place in the order of each model (`place_0`, ...) and
the sums of the channels (`sum_0`, ...). `cluster` or `amount` may tell more of them apart. They
depend only on the values of the rows, so neither row order nor `count` can change a draw.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

from scoresweep.executors.budget import require_memory
from scoresweep.executors.confusion import Cuts
from scoresweep.executors.dataset import Dataset
from scoresweep.executors.ranges import keys_of
from scoresweep.executors.rows import Channels, Rows, join_rows
from scoresweep.executors.steps import Steps
from scoresweep.kernels.compiling import Array
from scoresweep.options import Grouping

FLAGGED, PASSED = 0, 1
_BYTES_PER_STEP = 200


class Cutting(Protocol):
    """What redrawing needs of thresholds: the columns they depend on, and where they cut."""

    @property
    def columns(self) -> tuple[str, ...]: ...

    def cuts(self, dataset: Dataset, grouping: Grouping, score: str) -> Cuts: ...


class Placing(NamedTuple):
    """Where one model puts each row: a number that grows as the score falls, and what is there."""

    place: Array
    mark: Array | None = None  # the key of the step, or the score


def units_of_cells(evidence: pl.DataFrame, channels: Channels) -> pl.DataFrame:
    """The four cells of each row of evidence, which stands in for the cohort."""
    rows = len(evidence)
    sums = {
        f"sum_{channel}": evidence.select(cell + suffix for cell in ("fp", "tp", "tn", "fn"))
        .to_numpy(order="c")
        .astype(np.float64)
        .ravel()
        for suffix, channel in channels.by_suffix.items()
    }
    places = {
        "cohort": np.arange(rows).repeat(4),
        "label": np.tile(np.array([0, 1, 0, 1], np.uint8), rows),
        "place_0": np.tile([FLAGGED, FLAGGED, PASSED, PASSED], rows),
    }
    return pl.DataFrame(places | sums).filter(pl.col("sum_0") > 0)


def units_of_sweep(
    dataset: Dataset, grouping: Grouping, score: str, every_score: bool
) -> pl.DataFrame:
    """Either class of each step. Only the steps are held in memory, not the rows."""
    totals, parts = dataset.sweep(grouping, score, _bare_steps, every_score=every_score)
    steps = dataset.row_count if every_score else 2 * totals[dataset.channels.rows, :, 1].sum()
    require_memory(dataset, _BYTES_PER_STEP * min(steps, dataset.row_count), "The bootstrap")
    cohorts, keys, sums = zip(*parts, strict=True)
    cohort, whole = np.concatenate(cohorts), np.concatenate(sums, axis=1)
    step, label = np.nonzero(whole[0])
    columns = {
        "cohort": cohort[step],
        "label": label.astype(np.uint8),
        "place_0": _places(cohort, whole, every_score)[step],
        "mark_0": np.concatenate(keys)[step],
    }
    return _merged(columns, whole[:, step, label])


def units_of_rows(
    dataset: Dataset, grouping: Grouping, score: str, placings: Sequence[Placing], by_amount: bool
) -> pl.DataFrame:
    """Rows, grouped by their places under all the models, and by cluster."""
    rows = join_rows(dataset.rows(grouping, score))
    columns = {"cohort": cohorts_of(rows), "label": rows.label}
    for model, (place, mark) in enumerate(placings):
        columns[f"place_{model}"] = place
        if mark is not None:
            columns[f"mark_{model}"] = mark
    if dataset.options.cluster is not None:
        columns["cluster"] = np.concatenate(dataset.ids(grouping, score, dataset.options.cluster))
    elif by_amount and rows.amount is not None:
        columns["amount"] = rows.amount
    mass = masses_of(rows)
    sums = [mass]
    if rows.weight is not None:
        sums += [mass * rows.weight, masses_of(rows._replace(weight=None))]
    return _merged(columns, sums + ([] if rows.amount is None else [mass * rows.amount]))


def placed_on_steps(dataset: Dataset, grouping: Grouping, score: str, every_score: bool) -> Placing:
    steps, step_of_row = dataset.rank(grouping, score, every_score=every_score)
    places = _places(steps.per_step(steps.cohort), steps.sums, every_score)
    return Placing(places[step_of_row], steps.key[step_of_row])


def placed_by_score(dataset: Dataset, grouping: Grouping, score: str) -> Placing:
    scores = np.concatenate([rows.score for rows in dataset.rows(grouping, score)])
    return Placing(keys_of(scores), scores)


def placed_at_thresholds(
    dataset: Dataset, grouping: Grouping, score: str, at: Cutting | None
) -> list[Placing]:
    """For each threshold, whether a row is `FLAGGED` or `PASSED`. Without any, all are flagged."""
    # With `per`, the rows themselves depend on the grouping.
    finer = tuple(dict.fromkeys(grouping + (at.columns if at else ())))
    rows = join_rows(dataset.rows(finer, score))
    if at is None:
        return [Placing(np.full(rows.size, FLAGGED, np.uint8))]
    cuts = at.cuts(dataset, finer, score)
    keys = keys_of(rows.score)
    own = 0 if len(cuts.keys) == 1 else cohorts_of(rows)
    active = np.broadcast_to(cuts.active, cuts.keys.shape)
    return [
        Placing(((keys > cuts.keys[own, cut]) | ~active[own, cut]).view(np.uint8))
        for cut in range(cuts.keys.shape[1])
    ]


def cohorts_of(rows: Rows) -> Array:
    return np.zeros(rows.size, np.int64) if rows.cohort is None else rows.cohort.astype(np.int64)


def masses_of(rows: Rows) -> Array:
    """Each row's count times its weight."""
    mass = np.ones(rows.size) if rows.repeats is None else rows.repeats.astype(np.float64)
    return mass if rows.weight is None else mass * rows.weight


def _bare_steps(steps: Steps) -> tuple[Array, Array, Array]:
    return steps.per_step(steps.cohort), steps.key, steps.sums


def _places(cohort: Array, sums: Array, every_score: bool) -> Array:
    """Number the steps. A run of negatives is one, wherever the sweep happened to split it."""
    if every_score:
        return np.arange(len(cohort))
    has_positive = sums[0, :, 1] > 0
    starts = has_positive.copy()
    starts[1:] |= has_positive[:-1] | (cohort[1:] != cohort[:-1])
    return np.cumsum(starts)


def _merged(columns: dict[str, Array], sums: Sequence[Array] | Array) -> pl.DataFrame:
    frame = pl.DataFrame(columns | {f"sum_{channel}": own for channel, own in enumerate(sums)})
    identity = [name for name in columns if not name.startswith("mark")]
    marks = [pl.col(name).first() for name in columns if name not in identity]
    merged = frame.lazy().group_by(identity).agg(*marks, pl.col("^sum_.*$").sum())
    return merged.sort(identity).collect(engine="in-memory")
