"""Figures read off one place on the curve. Each kernel writes `out[segment]` for every segment.

A cohort's figure is the largest of its segments' figures, or for the area their sum. Rates are
compared as quotients, which round just as a typed bound does: one that is met exactly counts.
"""

from scoresweep.kernels.compiling import Array, U, inline, kernel
from scoresweep.kernels.sums import add_row, two_sum

RECALL_AT_FPR, RECALL_AT_PRECISION, PRECISION_AT_RECALL, SPECIFICITY_AT_RECALL = range(4)

Running = tuple[float, float, float, float]  # fp and tp, each with its rounding error


@inline
def _start(above: Array, segment: int) -> Running:
    return above[segment, 0], 0.0, above[segment, 1], 0.0


@inline
def _advance(running: Running, mass: Array, step: int) -> tuple[Running, float, float]:
    """The running sums with one more step flagged, and their fp and tp."""
    fp, fp_error = two_sum(running[0], running[1], mass[U(step), 0])
    tp, tp_error = two_sum(running[2], running[3], mass[U(step), 1])
    return (fp, fp_error, tp, tp_error), fp + fp_error, tp + tp_error


@kernel
def best_within_bound(
    mass: Array,
    offsets: Array,
    above: Array,
    totals: Array,
    kind: int,
    bound: float,
    tolerance: float,
    out: Array,
) -> None:
    """The best value of one rate among the steps at which another meets a bound, or else 0."""
    most, least = bound * (1 + tolerance), bound * (1 - tolerance)
    for segment in range(len(offsets) - 1):
        negatives, positives = totals[segment, 0], totals[segment, 1]
        running, best = _start(above, segment), 0.0
        for step in range(offsets[segment], offsets[segment + 1]):
            running, fp, tp = _advance(running, mass, step)
            if kind == RECALL_AT_FPR:
                if fp / negatives > most:
                    break
                best = tp / positives
            elif kind == RECALL_AT_PRECISION:
                best = tp / positives if tp / (tp + fp) >= least else best
            elif tp / positives >= least:
                if kind == SPECIFICITY_AT_RECALL:
                    best = max((negatives - fp) / negatives, 0.0)
                    break
                best = max(best, tp / (tp + fp))
        out[segment] = min(best, 1.0) if positives > 0 and negatives > 0 else 0.0


@kernel
def equal_error(mass: Array, offsets: Array, above: Array, totals: Array, out: Array) -> None:
    """The largest min(fpr, fnr) along the joined-up curve, which is where the two cross."""
    for segment in range(len(offsets) - 1):
        negatives, positives = totals[segment, 0], totals[segment, 1]
        running, best = _start(above, segment), 0.0
        fpr, fnr = running[0] / negatives, (positives - running[2]) / positives
        for step in range(offsets[segment], offsets[segment + 1]):
            if not fpr < fnr:
                break
            running, fp, tp = _advance(running, mass, step)
            next_fpr, next_fnr = fp / negatives, (positives - tp) / positives
            gap, overshoot = fnr - fpr, next_fpr - next_fnr
            best = next_fpr if overshoot <= 0 else fpr + (next_fpr - fpr) * gap / (gap + overshoot)
            fpr, fnr = next_fpr, next_fnr
        out[segment] = best


@kernel
def partial_area(
    mass: Array, offsets: Array, above: Array, totals: Array, most_fpr: float, out: Array
) -> None:
    """The area under tp against fp, up to an fpr; the step that passes it is cut there."""
    for segment in range(len(offsets) - 1):
        cut, running, area = most_fpr * totals[segment, 0], _start(above, segment), 0.0
        fp, tp = running[0], running[2]
        for step in range(offsets[segment], offsets[segment + 1]):
            if fp >= cut:
                break
            negative, positive = mass[U(step), 0], mass[U(step), 1]
            if negative > 0:
                width = min(negative, cut - fp)
                area += width * (tp + 0.5 * positive * (width / negative))
            running, fp, tp = _advance(running, mass, step)
        out[segment] = area


TOP_FP, TOP_TP, TOP_TIE, TOP_POSITIVE_TIE = range(4)


@kernel
def fill_budget(
    mass: Array,
    rows: Array,
    offsets: Array,
    above: Array,
    totals: Array,
    top: float,
    is_share: bool,
    tolerance: float,
    out: Array,
) -> None:
    """fp and tp of the most steps that fit a budget, and whether a tie kept rows out of it."""
    most = top * (1 + tolerance)
    for segment in range(len(offsets) - 1):
        unit = totals[segment, 0] + totals[segment, 1] if is_share else 1.0
        running, found = _start(above, segment), out[segment]
        fp, tp = running[0], running[2]
        found[TOP_FP] = found[TOP_TP] = found[TOP_TIE] = found[TOP_POSITIVE_TIE] = 0.0
        if (fp + tp) / unit > most:
            continue
        for step in range(offsets[segment], offsets[segment + 1]):
            running, next_fp, next_tp = _advance(running, mass, step)
            if (next_fp + next_tp) / unit > most:
                one_row = (mass[step, 0] + mass[step, 1]) / (rows[step, 0] + rows[step, 1])
                tied = (fp + tp + one_row) / unit <= most
                found[TOP_TIE], found[TOP_POSITIVE_TIE] = tied, tied and mass[step, 1] > 0
                break
            fp, tp = next_fp, next_tp
        found[TOP_FP], found[TOP_TP] = fp, tp


@kernel
def set_aside(
    scores: Array,
    labels: Array,
    cohorts: Array | None,
    weight: Array | None,
    count: Array | None,
    amount: Array | None,
    cuts: Array,
    kept: Array,
    cells: Array,
) -> None:
    """Mark the rows that reach their cohort's cut, and add the others to (cohort, label)."""
    if cohorts is None and weight is None and count is None and amount is None:
        cut, rows, positives = cuts[0], 0, 0
        for i in range(len(scores)):
            low = scores[i] < cut
            kept[i], rows, positives = not low, rows + low, positives + (labels[i] & low)
        cells[0], cells[1] = cells[0] + rows - positives, cells[1] + positives
        return
    for i in range(len(scores)):
        cohort = U(0 if cohorts is None else cohorts[i])
        kept[i] = scores[i] >= cuts[cohort]
        if not kept[i]:
            add_row(cells, U(2) * cohort + U(labels[i]), i, weight, count, amount)
