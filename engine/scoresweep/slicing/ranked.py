"""A subset in the order of its scores. Every grouping shares that, so no AUC needs a sort."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
import polars as pl

from scoresweep.columns.scale import Scale
from scoresweep.executors.dataset import Dataset
from scoresweep.executors.ranges import keys_of
from scoresweep.executors.rows import ROWS_PER_CHUNK, Rows, read_only
from scoresweep.executors.steps import Part, Steps, Sweep
from scoresweep.kernels.compiling import Array
from scoresweep.kernels.ordering import count_piles, deal_to_piles
from scoresweep.kernels.slicing import sum_steps
from scoresweep.options import Grouping
from scoresweep.resources import run_in_threads
from scoresweep.slicing.subset import INSIDE, Subset, as_bits

_PILE_BITS = 9  # dealing to more places at once misses the cache


class Ranked(Subset):
    """It keeps no scores, since an AUC reads only their order: step i starts at `_starts[i]`."""

    def _take_in(self, dataset: Dataset, columns: list[Sequence[Any]]) -> None:
        steps, step_of_row = dataset.rank((), self.score)
        self.scales, count = {self.score: Scale(self.score, pl.Int64())}, len(steps.key)
        self._ties = np.flatnonzero(np.logical_and(*steps.sums[0].T))
        # Rows go to a few piles of steps, and then within each pile, in cache, to their own step.
        piles = _Piles(read_only(step_of_row), max(count.bit_length() - _PILE_BITS, 0), count)
        within = _Piles(piles.dealt([piles.steps]), 0, count)
        self._starts = within.starts
        self._hold(lambda chunks: within.dealt([piles.dealt(chunks)]), [[None], *columns[1:]])

    def seams(self) -> Array:
        """As `kernels.slicing` takes them."""
        ties = self._starts[np.column_stack([self._ties, self._ties + 1])].ravel()
        return np.concatenate([[0], ties, [self.all_rows.size]])

    def without(self, rows: Array) -> Self:
        view = super().without(rows)
        bare = Rows(self.all_rows.score, self.all_rows.label, read_only(rows.view(np.uint8)))
        sides = self._cells(bare).reshape(2, -1, 2)
        view._starts = np.append(0, np.cumsum(np.add(*sides[0].T)))
        return view

    def sweep(
        self,
        grouping: Grouping,
        score: str,
        reduce: Callable[[Steps], Part],
        *,
        every_score: bool = False,
    ) -> Sweep[Part]:
        if grouping != (INSIDE,):
            return super().sweep(grouping, score, reduce, every_score=every_score)
        channels, width = self.channels, len(self._starts) - 1
        cells = self._cells(self.all_rows._replace(cohort=self.codes[INSIDE]))
        sums = channels.settle(cells).reshape(channels.size, -1, 2)
        # Only a last axis is summed pairwise, and so without drift.
        totals = sums.reshape(channels.size, 2, width, 2).swapaxes(2, 3).copy().sum(axis=3)
        used = np.flatnonzero(np.logical_or(*sums[0].T))
        own = keys_of(-used), sums.take(used, axis=1)
        offsets, nothing = np.searchsorted(used, [0, width, 2 * width]), np.zeros_like(totals)
        steps = Steps(channels, np.arange(2), offsets, *own, nothing, nothing, totals)
        return Sweep(totals, iter([reduce(steps)]))

    def _grouped(self, grouping: Grouping) -> Rows:
        scores = np.repeat(-np.arange(len(self._starts) - 1), np.diff(self._starts))
        return super()._grouped(grouping)._replace(score=scores)

    def _cells(self, rows: Rows) -> Array:
        """The sums of each of two cohorts, step and label, as `add_row` leaves them."""
        width = len(self._starts) - 1
        cells = np.zeros(4 * width * rows.channels.cells, rows.channels.cell_type)
        cuts = np.searchsorted(self._starts[:-1], range(0, rows.size, ROWS_PER_CHUNK)).tolist()
        run_in_threads(
            lambda steps: sum_steps(*rows[1:], self._starts, *steps, cells),
            list(pairwise([*cuts, width])),
            self.threads,
        )
        return cells


class _Piles:
    """A stable counting sort by all but the lowest `shift` bits of each row's step."""

    def __init__(self, steps: Array, shift: int, step_count: int) -> None:
        self.steps, self._shift = steps, shift
        sizes = np.zeros((step_count >> shift) + 1, np.int64)
        count_piles(steps, shift, sizes)
        self.starts = np.cumsum(sizes) - sizes

    def dealt(self, chunks: Sequence[Array]) -> Array:
        out, cursors, row = np.empty(len(self.steps), chunks[0].dtype), self.starts.copy(), 0
        for chunk in chunks:
            column = as_bits(read_only(chunk))
            deal_to_piles(self.steps[row:], self._shift, cursors, column, as_bits(out))
            row += len(chunk)
        return read_only(out)
