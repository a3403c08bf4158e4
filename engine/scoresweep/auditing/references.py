"""The figures of each cohort's reference, lined up with the cohort's own."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from scoresweep.auditing.clustering import clustered_aucs, pooled_inflation
from scoresweep.auditing.crossed_aucs import CrossedAucs, crossed_aucs
from scoresweep.auditing.gaps import Gap
from scoresweep.auditing.pairing import Pairing
from scoresweep.auditing.plan import AuditPlan
from scoresweep.executors.dataset import Dataset
from scoresweep.kernels.compiling import Array
from scoresweep.measuring.intervals import with_intervals
from scoresweep.measuring.strict import AUC_SCALES
from scoresweep.measuring.unseen_weights import USUAL_WEIGHTS
from scoresweep.measuring.values import with_values
from scoresweep.metrics.ranking import AUC_EVIDENCE
from scoresweep.metrics.registry import CELLS, Asked
from scoresweep.options import Options
from scoresweep.statistics.weighted_mean import MeanSums


def find_gaps(
    dataset: Dataset,
    pairing: Pairing,
    score: str,
    plan: AuditPlan,
    own: pl.DataFrame,
    options: Options,
) -> dict[str, Gap]:
    """For each audited metric, the measured figures `own` against those of the references."""
    asked = plan.asked
    cohort, names = own["cohort"].to_numpy(), {each.name for each in plan.metrics}
    has_auc = any(each.name in AUC_SCALES for each in asked)
    aucs = None
    if not names.isdisjoint(CrossedAucs._fields) or (has_auc and not pairing.is_named):
        aucs = crossed_aucs(dataset, pairing, score)
        if options.cluster is not None:
            aucs = clustered_aucs(aucs, dataset, pairing, score)

    def columns(evidence: Array) -> list[pl.Series]:
        return [pl.Series(*named) for named in zip(AUC_EVIDENCE, evidence[:, cohort], strict=True)]

    if pairing.is_named:
        width = len(own) // len(pairing.stratum)
        rows = pairing.partners().gather(cohort) * width + np.arange(len(own)) % width
        other = own.select(pl.all().gather(rows))
    else:
        other = _summed(own, pairing).hstack(columns(aucs.reference) if aucs else [])
        if options.cluster is not None:
            other = other.hstack(pooled_inflation(dataset, pairing, score, asked, plan.at, own))
        other = _measured(other, asked, options)

    gaps = {name: Gap(each, own, other) for name, each in plan.metrics}
    for name in names.intersection(CrossedAucs._fields):
        # The positives of one side and the negatives of the other.
        sides = (other, own) if name == "bpsn_auc" else (own, other)
        crossed = sides[0].select("tp", "fn").hstack(sides[1].select("fp", "tn"))
        crossed = crossed.hstack(columns(getattr(aucs, name)))
        gaps[name] = gaps[name]._replace(own=_measured(crossed, [gaps[name].asked], options))
    return gaps


def _measured(evidence: pl.DataFrame, asked: Sequence[Asked], options: Options) -> pl.DataFrame:
    return with_intervals(with_values(evidence, asked), asked, options)


def _summed(own: pl.DataFrame, pairing: Pairing) -> pl.DataFrame:
    """The evidence that adds up over cohorts, for everyone else."""
    channels = ("", "_square", "_rows", "_amount")
    names = [cell + suffix for cell in CELLS for suffix in channels if cell + suffix in own]
    for first in (name for name in own.columns if name.endswith("_mass")):
        names += [first.removesuffix("mass") + field for field in MeanSums._fields]
    names += ["n", *(name for name in own.columns if name.endswith("_clipped"))]
    values = np.column_stack([own[name].to_numpy() for name in names]).astype(np.float64)
    sums = pairing.sum_of_others(values.reshape(len(pairing.stratum), -1))
    summed = pl.DataFrame(dict(zip(names, sums.reshape(values.shape).T.copy(), strict=True)))
    return summed.hstack([own[name] for name in ("threshold", *USUAL_WEIGHTS) if name in own])
