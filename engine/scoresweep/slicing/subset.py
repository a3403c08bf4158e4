"""Some rows of one score column, in the order of their scores, as a dataset of their own."""

from copy import copy
from functools import reduce
from typing import Self

import numpy as np
import polars as pl

from scoresweep.columns.cohorts import Cohorts, cross
from scoresweep.executors.budget import require_memory
from scoresweep.executors.dataset import Dataset
from scoresweep.executors.rows import ROWS_PER_CHUNK, Rows, join_rows, read_only
from scoresweep.kernels.compiling import Array
from scoresweep.kernels.slicing import order_by_step
from scoresweep.options import Grouping
from scoresweep.resources import run_in_threads
from scoresweep.slicing.plan import SUBJECT

INSIDE = "<inside the slice>"


class Subset(Dataset):
    """Every grouping shares this one order, so none needs a sort of its own."""

    _crossed: tuple[Grouping, Cohorts] | None

    def __init__(self, dataset: Dataset, score: str, columns: Grouping) -> None:
        self.options, self.table, self.scales = dataset.options, dataset.table, dataset.scales
        self.row_count, self.channels = dataset.row_count, dataset.channels
        self.threads, self.score = dataset.threads, score
        # The rows are copied to be put in order, and again to set a finding's aside.
        row_bytes = 9 + 8 * (dataset.channels.size > 1) + 2 * len(columns)
        require_memory(dataset, 2 * row_bytes * dataset.row_count, SUBJECT)
        steps, step_of_row = dataset.rank((), score)
        sizes = np.bincount(step_of_row, minlength=len(steps.key))
        ends, order = np.cumsum(sizes), np.empty(len(step_of_row), np.uint32)
        order_by_step(step_of_row, ends - sizes, order)
        is_tie = (steps.sums[0] > 0).all(axis=1)
        ties = np.column_stack([ends - sizes, ends])[is_tie].ravel()
        self.seams = np.concatenate([[0], ties, [len(order)]])  # as `kernels.slicing` takes them
        self.values = {name: dataset.cohorts((name,)) for name in columns}
        self.all_rows = join_rows(dataset.rows((), score))
        self.codes = {name: dataset.ids((), score, name) for name in columns}
        self._take(order)

    def without(self, rows: Array) -> Self:
        """The rows that a mask leaves."""
        view, kept = copy(self), np.flatnonzero(~rows)
        view.seams = np.searchsorted(kept, self.seams)
        view._take(kept)
        return view

    def split(self, inside: Array) -> Self:
        """The same rows with the column `INSIDE`, whose cohort 1 is the mask and 0 the rest."""
        view = copy(self)
        view.values = self.values | {INSIDE: pl.DataFrame({INSIDE: [False, True]})}
        view.codes = self.codes | {INSIDE: read_only(inside.astype(np.uint16))}
        view._crossed = None
        return view

    def numbered(self, grouping: Grouping) -> Cohorts:
        latest = self._crossed
        if latest is None or latest[0] != grouping:
            columns = (Cohorts(self.values[name], [self.codes[name]]) for name in grouping)
            latest = self._crossed = grouping, reduce(lambda a, b: cross(a, b, 1), columns)
        return latest[1]

    def cohorts(self, grouping: Grouping) -> pl.DataFrame:
        return self.numbered(grouping).values if grouping else pl.DataFrame(height=1)

    def rows(self, grouping: Grouping, score: str) -> list[Rows]:
        whole = self.all_rows._replace(cohort=self.numbered(grouping).ids[0] if grouping else None)
        starts = range(0, whole.size, ROWS_PER_CHUNK)
        return [whole.take(slice(start, start + ROWS_PER_CHUNK)) for start in starts]

    def dropped(self, grouping: Grouping, score: str) -> Array:
        return np.zeros(self.cohort_count(grouping), np.int64)

    def on_shared_rows(self) -> Dataset:
        return self

    def _take(self, rows: Array) -> None:
        arrays, rows = [*self.all_rows, *self.codes.values()], rows.astype(np.intp, copy=False)
        taken = run_in_threads(
            lambda array: None if array is None else read_only(array.take(rows)),
            arrays,
            self.threads if len(rows) > ROWS_PER_CHUNK else 1,
        )
        fields = len(Rows._fields)
        self.all_rows = Rows(*taken[:fields])  # type: ignore[arg-type]
        self.codes = dict(zip(self.codes, taken[fields:], strict=True))  # type: ignore[arg-type]
        self._crossed = None
