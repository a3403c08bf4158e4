"""A quick look at every cell of every grouping, to pick the few that are worth a full test."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from scoresweep.auditing.gaps import badness, floats
from scoresweep.columns.cohorts import Cohorts
from scoresweep.executors.rows import read_only
from scoresweep.kernels import slicing
from scoresweep.kernels.compiling import Array
from scoresweep.measuring.measure import gather_evidence, with_values
from scoresweep.measuring.shares import cell_sum, sides_of
from scoresweep.measuring.strict import AUC_SCALES, strict_bounds
from scoresweep.measuring.thresholds import Thresholds
from scoresweep.metrics.registry import CELLS, Asked
from scoresweep.options import Grouping
from scoresweep.resampling.units import masses_of
from scoresweep.resources import run_in_threads
from scoresweep.slicing.subset import Subset
from scoresweep.statistics.auc_verdicts import auc_difference_interval
from scoresweep.statistics.quantiles import normal_quantile

_MOST_DIRECT_CELLS = 1 << 16  # beyond this, only the cells that occur are numbered
_ROWS_PER_THREAD = 1 << 15


class Screened(NamedTuple):
    """How many cells of a grouping have rows, and those that look the weakest."""

    occupied: int
    strength: Array  # about the normal deviate of each one's shortfall
    cells: Array  # [cell, column]: its cohort in each column


def screen(
    rows: Subset,
    groupings: list[Grouping],
    asked: Asked,
    at: Thresholds | None,
    level: float,
    keep: int,
) -> list[Screened]:
    """Clusters are ignored here. Strength is judged by bounds at the confidence `level`."""
    is_auc = asked.name in AUC_SCALES
    judge = _by_auc(rows, level) if is_auc else _by_measuring(rows, asked, at, level)

    def best_of(grouping: Grouping) -> Screened:
        sizes, strength, numbered = judge(grouping)
        hopeful = np.flatnonzero(strength > 0)
        best = hopeful[np.argsort(-strength[hopeful], kind="stable")[:keep]]
        return Screened(
            np.count_nonzero(sizes), strength[best], _cells(rows, grouping, numbered, best)
        )

    # Other metrics go through the engine, which has its own threads.
    threads = rows.threads if is_auc and rows.all_rows.size > _ROWS_PER_THREAD else 1
    return run_in_threads(best_of, groupings, threads)


def strength_of(gap: Array, lo: Array, hi: Array, level: float) -> Array:
    """The size of a gap as a normal deviate, from its bounds on the side that faces 0."""
    with np.errstate(invalid="ignore", divide="ignore"):
        reach = np.where(gap > 0, gap - lo, hi - gap)
        return normal_quantile(np.float64(level)) * np.abs(gap) / reach  # type: ignore[no-any-return]


Judge = Callable[[Grouping], tuple[Array, Array, Cohorts | None]]


def _cells(rows: Subset, grouping: Grouping, numbered: Cohorts | None, cells: Array) -> Array:
    if numbered is None:
        shape = [len(rows.values[name]) for name in grouping]
        return np.column_stack(np.unravel_index(cells, shape))
    columns = [
        [
            rows.values[name].to_series().index_of(value)
            for value in numbered.values.get_column(name)[cells]
        ]
        for name in grouping
    ]
    return np.array(columns, np.intp).T


def _by_auc(rows: Subset, level: float) -> Judge:
    own, labels = rows.all_rows, rows.all_rows.label
    mass = None if own.weight is None and own.repeats is None else masses_of(own)
    square = None if own.weight is None else mass * own.weight

    def sums_of(left: Array, width: int, right: Array, cells: int) -> Array:
        flat = np.zeros(cells * 2 * slicing.WIDTH + 16)
        slicing.sum_cells(left, width, right, labels, mass, square, rows.seams, flat)
        sums = flat[:-16].reshape(cells, 2, slicing.WIDTH).T
        if square is None:
            sums[[slicing.FIRST, slicing.SQUARE]] = sums[[slicing.INNER, slicing.MASS]]
        return sums

    zeros = read_only(np.zeros(own.size, np.uint16))
    whole = sums_of(zeros, 0, zeros, 1)

    def judge(grouping: Grouping) -> tuple[Array, Array, Cohorts | None]:
        sizes, numbered = [len(rows.values[name]) for name in grouping], None
        if len(grouping) == 2 and sizes[0] * sizes[1] <= _MOST_DIRECT_CELLS:
            left, right = (rows.codes[name] for name in grouping)
            sums = sums_of(left, sizes[1], right, sizes[0] * sizes[1])
        elif len(grouping) == 1:
            sums = sums_of(zeros, 0, rows.codes[grouping[0]], sizes[0])
        else:
            numbered = rows.numbered(grouping)
            sums = sums_of(zeros, 0, read_only(numbered.ids[0]), len(numbered.values))
        return sums[slicing.MASS].sum(axis=0), _auc_strength(sums, whole, level), numbered

    return judge


def _auc_strength(sums: Array, whole: Array, level: float) -> Array:
    """From sums indexed [column, label, cell]. The rest is taken to vary as all rows do."""
    strength = np.zeros(sums.shape[2])
    testable = np.flatnonzero((sums[slicing.MASS] > 0).all(axis=0))
    sums = sums[..., testable]
    with np.errstate(invalid="ignore", divide="ignore"):
        (auc, *spread), (_, *usual) = _auc_evidence(sums), _auc_evidence(whole)
        own, rest = sums[slicing.MASS], whole[slicing.MASS] - sums[slicing.MASS]
        crossing = own[1] * whole[slicing.MASS, 0] - sums[slicing.OUTER, 1] + sums[slicing.OUTER, 0]
        wins = whole[slicing.INNER, 0] - crossing + sums[slicing.INNER, 0]
        rest_auc, kept = np.clip(wins / rest[0] / rest[1], 0, 1), (rest / whole[slicing.MASS])[::-1]
        rest_spread = usual[0] / kept[0], usual[1] / kept[1], usual[2] * kept[0], usual[3] * kept[1]
        bounds = auc_difference_interval(auc, *spread, rest_auc, *rest_spread, level)
    strength[testable] = np.where(auc < rest_auc, strength_of(auc - rest_auc, *bounds, level), 0)
    return strength


def _auc_evidence(sums: Array) -> tuple[Array, ...]:
    mass, square = sums[slicing.MASS], sums[slicing.SQUARE]
    pairs, mean, size = mass[0] * mass[1], sums[slicing.INNER] / mass, mass * mass / square
    spread = np.maximum(sums[slicing.SECOND] - mean * (2 * sums[slicing.FIRST] - mean * square), 0)
    variance = spread / pairs / pairs * size / (size - 1)
    return sums[slicing.INNER, 0] / pairs, variance[1], variance[0], size[1], size[0]


def _by_measuring(rows: Subset, asked: Asked, at: Thresholds | None, level: float) -> Judge:
    """Each cell against all rows, scaled up for the share of them that is its own."""
    asked = replace(asked, options=replace(asked.options, cluster=None))

    def measured(grouping: Grouping) -> pl.DataFrame:
        return with_values(gather_evidence(rows, grouping, rows.score, [asked], at), [asked])

    usual = floats(measured(())[asked.name])

    def judge(grouping: Grouping) -> tuple[Array, Array, Cohorts | None]:
        figures = measured(grouping)
        value = floats(figures[asked.name])
        mass = cell_sum(figures, sum(sides_of(asked) or (CELLS,), ()))
        if sides_of(asked) or (asked.metric.interval and not rows.channels.has_amount):
            lo, hi = strict_bounds(figures, asked, level)
        else:
            # Without a formula, a rough error: that of a share of the smaller class, near a half.
            smaller = np.minimum(figures["positives"], figures["n"] - figures["positives"])
            reach = normal_quantile(np.float64(level)) / (3 * np.sqrt(np.asarray(smaller) + 1.0))
            lo, hi = value - reach, value + reach
        with np.errstate(invalid="ignore", divide="ignore"):
            strength = strength_of(value - usual, lo - usual, hi - usual, level)
            strength /= np.sqrt(1 - mass / mass.sum())
        is_worse = badness(asked, value) > badness(asked, usual)
        return figures["n"].to_numpy(), np.where(is_worse, strength, 0), rows.numbered(grouping)

    return judge
