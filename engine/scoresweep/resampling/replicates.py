"""Four ways from redrawn entries to the columns that metrics read, cheapest first.

Each gives a frame for every guard, with a row for each cohort and replicate, cohort by cohort.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np
import polars as pl

from scoresweep.executors.dataset import Dataset
from scoresweep.executors.rows import Rows
from scoresweep.executors.steps import Steps
from scoresweep.kernels import redrawing
from scoresweep.kernels.compiling import Array
from scoresweep.measuring.evidence import gather_evidence
from scoresweep.measuring.thresholds import cell_columns
from scoresweep.metrics.needs import Reducer
from scoresweep.metrics.registry import Asked
from scoresweep.options import Grouping
from scoresweep.resampling.entries import REAL, Entries

# How many redrawn steps or rows one thread holds, unless a few replicates alone are more.
_HELD, _LEAST_BATCH, _MOST_BATCH = 1 << 20, 8, 512


@dataclass(frozen=True)
class Replicator(ABC):
    dataset: Dataset
    score: str
    asked: Sequence[Asked]

    def batch(self, entries: Entries) -> int:
        """How many replicates to redraw at once."""
        return _MOST_BATCH

    @abstractmethod
    def evidence(self, entries: Entries, guards: Array, salts: Array) -> list[pl.DataFrame]: ...

    def _steps(self, entries: Entries, guard: Array, salts: Array) -> Array:
        size, steps = self.dataset.channels.size, entries.first_step[-1] - entries.first_step[0]
        out, sums = np.empty((size, steps * len(salts), 2)), np.empty((size, 2, len(salts)))
        redrawing.redraw_steps(entries, guard, _scratch(salts), sums, out)
        return out


class FromCells(Replicator):
    """For metrics of the confusion counts. Sums such as `cost` keep to the size of the cohort."""

    def evidence(self, entries: Entries, guards: Array, salts: Array) -> list[pl.DataFrame]:
        bounds = entries.first_entry[entries.first_step]
        own = slice(bounds[0], bounds[-1])
        mass = (entries.rate[own] * entries.values[0, own]) * (entries.role[own] == REAL)
        size = np.add.reduceat(mass, bounds[:-1] - bounds[0]).repeat(len(salts))
        frames = []
        for guard in guards:
            sums = self._steps(entries, guard, salts).reshape(-1, len(size), 4)
            with np.errstate(invalid="ignore", divide="ignore"):
                sums *= (size / (sums[0] @ np.ones(4)))[:, None]
            columns = {
                cell + suffix: sums[channel, :, at]
                for suffix, channel in self.dataset.channels.by_suffix.items()
                for at, cell in enumerate(("fp", "tp", "tn", "fn"))
            }
            frames.append(pl.DataFrame(columns))
        return frames


class FromSummary(Replicator):
    """For metrics that read only `redrawing.FUSED`."""

    def evidence(self, entries: Entries, guards: Array, salts: Array) -> list[pl.DataFrame]:
        read = set().union(*map(columns_read, self.asked))
        figures = max(at + 1 for at, name in enumerate(redrawing.FUSED) if name in read or at < 2)
        out = np.zeros((len(entries.first_step) - 1, len(guards), redrawing.STATES, len(salts)))
        sums = np.empty((1, 2, len(salts)))
        redrawing.redraw_summaries(entries, guards, figures, _scratch(salts), sums, out)
        nothing = np.zeros(len(out) * len(salts))
        return [
            pl.DataFrame(
                {
                    name: out[:, guard, at].ravel()
                    for at, name in enumerate(redrawing.FUSED[:figures])
                }
                | {"fn": nothing, "tn": nothing}
            )
            for guard in range(len(guards))
        ]


class FromSteps(Replicator):
    """For any reducer, which sees each replicate of each cohort as a cohort."""

    def batch(self, entries: Entries) -> int:
        return _within_memory(entries.first_step[-1] - entries.first_step[0])

    def evidence(self, entries: Entries, guards: Array, salts: Array) -> list[pl.DataFrame]:
        return [self._reduced(entries, guard, salts) for guard in guards]

    def _reduced(self, entries: Entries, guard: Array, salts: Array) -> pl.DataFrame:
        channels, segments = self.dataset.channels, (len(entries.first_step) - 1) * len(salts)
        sums = self._steps(entries, guard, salts)
        keys, offsets = np.empty(sums.shape[1], np.uint64), np.empty(segments + 1, np.int64)
        totals, nothing = np.zeros((2, channels.size, segments, 2))
        redrawing.close_gaps(entries.first_step, entries.mark, sums, keys, offsets, totals)
        kept = keys[: offsets[-1]], sums[:, : offsets[-1]]
        steps = Steps(channels, np.arange(segments), offsets, *kept, nothing, nothing, totals)
        columns: dict[str, Array | pl.Series] = {**cell_columns(totals, nothing, channels)}
        for need in dict.fromkeys(need for each in self.asked for need in each.needs()):
            assert isinstance(need, Reducer)
            scale = self.dataset.scales[self.score]
            columns |= need.finish([need.reduce(steps)], totals, channels, scale)
        return pl.DataFrame(columns)


class FromRows(Replicator):
    """For anything else: the entries become the rows of a dataset."""

    def batch(self, entries: Entries) -> int:
        first, end = entries.first_entry[entries.first_step[[0, -1]]]
        return _within_memory(end - first)

    def evidence(self, entries: Entries, guards: Array, salts: Array) -> list[pl.DataFrame]:
        cohorts = (len(entries.first_step) - 1) * len(salts)
        redrawn = (_Redrawn(self.dataset, self._rows(entries, g, salts), cohorts) for g in guards)
        return [
            gather_evidence(dataset, ("replicate",), self.score, self.asked, None)
            for dataset in redrawn
        ]

    def _rows(self, entries: Entries, guard: Array, salts: Array) -> Rows:
        channels, steps = self.dataset.channels, slice(*entries.first_step[[0, -1]])
        bounds = entries.first_entry[steps.start : steps.stop + 1]
        own = slice(bounds[0], bounds[-1])
        role, values = entries.role[own], entries.values[:, own]
        rate = np.where(role == REAL, entries.rate[own], guard[(role > 1).view(np.uint8)])
        counts = np.empty((len(rate), len(salts)))
        redrawing.redraw_counts(entries.key[own], rate * (values[0] > 0), _scratch(salts), counts)
        entry, replicate = np.nonzero(counts)
        lengths = np.diff(entries.first_entry[entries.first_step])
        cohort = np.arange(len(lengths)).repeat(lengths)[entry] * len(salts) + replicate
        rows = np.maximum(np.rint(values[channels.rows]), 1)[entry]
        return Rows(
            entries.mark[steps].repeat(np.diff(bounds))[entry],
            entries.label[own][entry],
            cohort.astype(np.uint32),
            values[0, entry] / rows if channels.weighted else None,
            (counts[entry, replicate] * rows).astype(np.int64),
            values[channels.amount, entry] / values[0, entry] if channels.has_amount else None,
        ).take(slice(None))


class _Redrawn(Dataset):
    def __init__(self, source: Dataset, rows: Rows, cohorts: int) -> None:
        self.options, self.table, self.scales = source.options, source.table, source.scales
        self.row_count, self.channels, self.threads = rows.size, source.channels, 1
        self._rows, self._cohorts = rows, cohorts

    def cohorts(self, grouping: Grouping) -> pl.DataFrame:
        return pl.DataFrame(height=self._cohorts)

    def dropped(self, grouping: Grouping, score: str) -> Array:
        return np.zeros(self._cohorts, np.int64)

    def on_shared_rows(self) -> Dataset:
        return self

    def rows(self, grouping: Grouping, score: str) -> list[Rows]:
        return [self._rows]


def columns_read(asked: Asked) -> set[str]:
    return set(asked.expression().meta.root_names())


def reads_amounts(asked: Asked) -> bool:
    return any("amount" in name for name in columns_read(asked))


def _within_memory(size: int) -> int:
    return int(np.clip(_HELD // size, _LEAST_BATCH, _MOST_BATCH))


def _scratch(salts: Array) -> redrawing.Scratch:
    return salts, _normal_quantiles(), np.empty(len(salts), np.uint32), np.empty(len(salts))


@cache
def _normal_quantiles() -> Array:
    size, normal = 1 << redrawing.NORMAL_BITS, NormalDist()
    return np.array([normal.inv_cdf((at + 0.5) / size) for at in range(size)])
