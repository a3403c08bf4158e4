"""Sweeping rows that are in memory, on threads. Other executors bring their rows here in parts."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from scoresweep.executors.condensing import MOST_DISTINCT, choose_condenser
from scoresweep.executors.lanes import lanes_of
from scoresweep.executors.layout import ROWS_PER_BLOCK, Layout, Outside
from scoresweep.executors.ranges import draw_sample, plan_ranges
from scoresweep.executors.rows import Rows, read_only
from scoresweep.executors.steps import Part, Ranking, Steps, Sweep
from scoresweep.kernels.coding import look_up
from scoresweep.resources import in_threads, run_in_threads


def sweep(
    chunks: Sequence[Rows],
    cohorts: int,
    reduce: Callable[[Steps], Part],
    *,
    every_score: bool,
    threads: int,
    outside: Outside | None = None,
) -> Sweep[Part]:
    """Find the steps of every cohort's curve, and call `reduce` on each block of them."""
    sample = draw_sample(chunks)
    if sample is not None and (condense := choose_condenser(sample)):
        counted = run_in_threads(condense, lanes_of(chunks, MOST_DISTINCT, threads), threads)
        chunks = [rows for lane in counted for rows in lane]
        sample = draw_sample(chunks)
    plan = plan_ranges(sample, cohorts, every_score)
    layout = Layout(chunks, plan, every_score, threads, outside)

    def parts() -> Iterator[Part]:
        waves = layout.waves()
        buffers = layout.buffers(max(layout.rows_in(wave) for wave in waves))
        for wave in waves:
            layout.scatter(wave, buffers)
            yield from in_threads(
                lambda block, wave=wave: reduce(layout.steps(block, wave, buffers)),  # type: ignore[misc]
                layout.blocks(wave),
                layout.threads,
            )

    return Sweep(layout.totals, parts())


def rank(chunks: Sequence[Rows], cohorts: int, *, every_score: bool, threads: int) -> Ranking:
    """All steps at once, with the step of each row: what paired and clustered methods need."""
    plan = plan_ranges(draw_sample(chunks), cohorts, every_score)
    layout = Layout(chunks, plan, every_score, threads, None)
    whole = slice(0, len(layout.cohort))
    rows = layout.rows_in(whole)
    buffers, blocks = layout.buffers(rows), layout.blocks(whole)
    positions, step_of = np.empty(rows, np.uint32), np.empty(rows, np.uint32)
    layout.scatter(whole, buffers, positions)
    found = run_in_threads(
        lambda block: layout.steps(block, whole, buffers, step_of), blocks, layout.threads
    )
    offsets, before = np.zeros(whole.stop + 1, np.int64), 0
    for block, part in zip(blocks, found, strict=True):
        step_of[layout.bounds[2 * block.start] : layout.bounds[2 * block.stop]] += before
        offsets[block.start : block.stop + 1] = part.offsets + before
        before += len(part.key)
    nothing = np.zeros_like(layout.totals)
    joined = Steps(
        layout.channels,
        np.arange(cohorts),
        offsets[layout.plan.first_segments],
        np.concatenate([part.key for part in found]),
        np.concatenate([part.sums for part in found], axis=1),
        nothing,
        nothing,
        layout.totals,
    )

    def to_steps(start: int) -> None:
        own = positions[start : start + ROWS_PER_BLOCK]
        look_up(read_only(own), 0, step_of, own)

    run_in_threads(to_steps, range(0, rows, ROWS_PER_BLOCK), layout.threads)
    return Ranking(joined, positions)
