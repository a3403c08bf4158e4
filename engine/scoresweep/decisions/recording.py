"""From chosen thresholds to a policy that can be stored."""

from collections.abc import Mapping

import polars as pl

from scoresweep.decisions.plan import Plan
from scoresweep.decisions.policy import Policy, spelled_bin
from scoresweep.decisions.policy_file import CohortColumn, Document, Entities, Model, Rule, Summary
from scoresweep.decisions.rules import Rules, class_totals, rows_of
from scoresweep.executors.dataset import Dataset


def record_policy(dataset: Dataset, plan: Plan, rules: Mapping[str, Rules]) -> Policy:
    """The policy of these models' rules, which come with the best first."""
    options, goal = dataset.options, plan.goal
    counts = class_totals(dataset, (), next(iter(rules)))
    entities = Entities(per=options.per, reduce=options.reduce, order_by=options.order_by)  # type: ignore[arg-type]
    prices = (options.costs or {}).items()
    document = Document(
        objective=goal.spelled,
        subject_to=tuple(str(each.check) for each in goal.constraints),
        guarantee=goal.guarantee and float(goal.guarantee),
        costs={cell: p if isinstance(p, str) else float(p) for cell, p in prices} or None,
        shared_by=plan.shared,
        data=Summary(
            origin=dataset.table.origin,
            label=options.label,
            where=options.where,
            missing=options.missing,
            rows=rows_of(counts)[0],
            positives=rows_of(counts, ("tp", "fn"))[0],
        ),
        lower_is_positive=bool(options.lower_is_positive),
        lower_is_positive_for=options.lower_is_positive_for,
        entities=entities if options.per else None,
        cohort_columns=tuple(_cohort_column(dataset, name) for name in plan.own),
        models=tuple(_model(score, own) for score, own in rules.items()),
    )
    return Policy(document, dict(rules))


def _cohort_column(dataset: Dataset, name: str) -> CohortColumn:
    if name not in dataset.options.bin:
        return CohortColumn(name=name, type=_type_name(dataset.cohorts((name,)).dtypes[0]))
    (rule, dtype), asked = dataset.table.binned[name], spelled_bin(dataset.options.bin[name])
    return CohortColumn(
        name=name, type=_type_name(dtype), bin=rule, bin_as_asked=None if asked == rule else asked
    )


def _type_name(dtype: pl.DataType) -> str:
    return "String" if isinstance(dtype, pl.Enum) else type(dtype).__name__


def _model(score: str, rules: Rules) -> Model:
    rows = [Rule(cohort=row[:-1], threshold=row[-1]) for row in rules.table.iter_rows()]
    return Model(score=score, type=rules.score_type, thresholds=rows)
