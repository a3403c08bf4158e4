"""The reducer behind the default ranking metrics."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from scoresweep.columns.scale import Scale
from scoresweep.executors.rows import Channels
from scoresweep.executors.steps import Steps
from scoresweep.kernels import summary
from scoresweep.kernels.compiling import Array
from scoresweep.metrics.needs import Columns, Reducer, tolerance


@dataclass(frozen=True)
class Summary(Reducer):
    """AUC with the two terms of DeLong's variance, average precision, KS and the best F1."""

    def reduce(self, steps: Steps) -> tuple[Array, Array, Array]:
        segments = len(steps.cohort)
        out, best_keys = np.empty((segments, summary.WIDTH)), np.empty(segments, np.uint64)
        summary.summarize(
            steps.sums[0],
            steps.sums[steps.channels.square] if steps.channels.weighted else None,
            steps.key,
            steps.offsets,
            steps.above[0],
            steps.totals[0],
            tolerance(steps.channels),
            out,
            best_keys,
        )
        return steps.cohort, out, best_keys

    def finish(
        self,
        parts: Iterable[tuple[Array, Array, Array]],
        totals: Array,
        channels: Channels,
        scale: Scale,
    ) -> Columns:
        cohorts = totals.shape[1]
        whole, best_keys = np.zeros((summary.WIDTH, cohorts)), np.zeros(cohorts, np.uint64)
        for part in parts:
            summary.merge_summaries(*part, tolerance(channels), whole, best_keys)
        figures = np.empty((len(summary.FIGURES), cohorts))
        summary.conclude(whole, totals[0], totals[channels.rows], figures)
        return dict(zip(summary.FIGURES, figures, strict=True)) | {
            "_max_f1": whole[summary.BEST_F1],
            "_max_f1_threshold": scale.decode(best_keys, whole[summary.BEST_F1] > 0),
        }
