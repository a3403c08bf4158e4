"""One model's thresholds, chosen on one data set."""

from typing import NamedTuple

import polars as pl

from scoresweep.decisions.explaining import Binding, find_binding, shortfall
from scoresweep.decisions.plan import Plan
from scoresweep.decisions.problem import Problem
from scoresweep.decisions.rules import Rules
from scoresweep.decisions.search import Search
from scoresweep.executors.dataset import Dataset
from scoresweep.progress import announce


class Decision(NamedTuple):
    rules: Rules  # none for a cohort in which nothing is feasible
    shortfall: pl.Series | None = None  # for each cohort of the rules' grouping, if any has none
    binding: Binding | None = None


def decide(dataset: Dataset, score: str, plan: Plan, *, explain: bool = True) -> Decision:
    """Search for the thresholds and, with `explain`, for what held them back."""
    announce(f"Choosing a threshold for {score}")
    problem, objective = Problem(dataset, score, plan), plan.goal.objective
    may_bind = explain and plan.shared and plan.goal.constraints
    searches = [problem.search(objective), *([Search(objective)] if may_bind else [])]
    chosen, *unconstrained = (found["position"] for found in problem.solve(searches))
    rules = problem.rules(chosen)
    if explain and chosen.has_nulls():
        return Decision(rules, shortfall=shortfall(problem))
    if may_bind:
        return Decision(rules, binding=find_binding(problem, chosen[0], unconstrained[0][0]))
    return Decision(rules)
