"""A subset in the order of its scores. Every grouping shares that, so no AUC needs a sort."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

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
    """In place of its score, a row has the number of its step, which is all that an AUC reads."""

    def _take_in(self, dataset: Dataset, columns: list[Sequence[Any]]) -> None:
        steps, step_of_row = dataset.rank((), self.score)
        self.scales = {self.score: Scale(self.score, pl.Int64())}
        self.step_count = len(steps.key)
        ties = np.flatnonzero(np.logical_and(*steps.sums[0].T)).astype(np.uint32)
        self._tie_bounds = np.column_stack([ties, ties + 1]).ravel()
        del steps

        # Rows go to a few piles of steps, and then within each pile, in cache, to their own step.
        shift = max(self.step_count.bit_length() - _PILE_BITS, 0)
        piles = _Piles(read_only(step_of_row), shift, self.step_count)
        within = _Piles(piles.dealt([piles.steps]), 0, self.step_count)
        self._hold(
            lambda chunks: within.dealt([piles.dealt(chunks)]), [[piles.steps], *columns[1:]]
        )

    def seams(self) -> Array:
        """As `kernels.slicing` takes them."""
        ties = np.searchsorted(self.all_rows.score, self._tie_bounds)
        return np.concatenate([[0], ties, [self.all_rows.size]])

    def rows(self, grouping: Grouping, score: str) -> list[Rows]:
        chunks = super().rows(grouping, score)
        return [rows._replace(score=read_only(_as_scores(rows.score))) for rows in chunks]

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
        rows, channels, width = self._grouped(grouping), self.channels, self.step_count
        cells = np.zeros(4 * width * channels.cells, channels.cell_type)
        # Pieces end where steps do, so that no two threads add to one cell.
        cuts = np.unique(np.searchsorted(rows.score, rows.score[::ROWS_PER_CHUNK])).tolist()
        pieces = [rows.take(slice(*ends)) for ends in pairwise([*cuts, rows.size])]
        run_in_threads(lambda piece: sum_steps(*piece, width, cells), pieces, self.threads)

        sums = channels.settle(cells).reshape(channels.size, -1, 2)
        # Only a last axis is summed pairwise, and so without drift.
        totals = sums.reshape(channels.size, 2, width, 2).swapaxes(2, 3).copy().sum(axis=3)
        used = np.flatnonzero(np.logical_or(*sums[0].T))
        own = keys_of(_as_scores(used % width)), sums.take(used, axis=1)
        offsets, nothing = np.searchsorted(used, [0, width, 2 * width]), np.zeros_like(totals)
        steps = Steps(channels, np.arange(2), offsets, *own, nothing, nothing, totals)
        return Sweep(totals, iter([reduce(steps)]))


class _Piles:
    """A stable counting sort by all but the lowest `shift` bits of each row's step."""

    def __init__(self, steps: Array, shift: int, step_count: int) -> None:
        self.steps, self._shift = steps, shift
        sizes = np.zeros((step_count >> shift) + 1, np.int64)
        count_piles(steps, shift, sizes)
        self._starts = np.cumsum(sizes) - sizes

    def dealt(self, chunks: Sequence[Array]) -> Array:
        out, cursors, row = np.empty(len(self.steps), chunks[0].dtype), self._starts.copy(), 0
        for chunk in chunks:
            column = as_bits(read_only(chunk))
            deal_to_piles(self.steps[row:], self._shift, cursors, column, as_bits(out))
            row += len(chunk)
        return read_only(out)


def _as_scores(steps: Array) -> Array:
    return -steps.astype(np.int64)
