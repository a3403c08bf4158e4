"""All models' decisions on one data set, and their order."""

from functools import cached_property

import polars as pl

from scoresweep.decisions.deciding import decide
from scoresweep.decisions.folds import choose_by_fold, held_out
from scoresweep.decisions.plan import Plan
from scoresweep.decisions.policy import Policy
from scoresweep.decisions.ranking import rank_models
from scoresweep.decisions.recording import record_policy
from scoresweep.executors.dataset import Dataset
from scoresweep.options import OVERALL, Grouping


class Contest:
    """Models are judged on the held-out folds if there are any, and otherwise on all rows."""

    def __init__(self, dataset: Dataset, plan: Plan) -> None:
        self.dataset, self.plan = dataset, plan
        self.by_fold = choose_by_fold(dataset, plan) if plan.fold is not None else {}
        self.held_out = {s: held_out(dataset, plan, rules) for s, rules in self.by_fold.items()}
        self.decisions = {score: decide(dataset, score, plan) for score in dataset.options.score}
        self.rules = {score: decision.rules for score, decision in self.decisions.items()}
        self._ranks: dict[Grouping, dict[str, pl.Series]] = {}

    def ranks(self, grouping: Grouping) -> dict[str, pl.Series]:
        """Each model's rank in each cohort; or its one rank, if one threshold serves them all."""
        within = grouping if self.plan.own else OVERALL
        if within not in self._ranks:
            objective, judged = self.plan.goal.objective, self.held_out or self.rules
            self._ranks[within] = rank_models(self.dataset, within, objective, self.rules, judged)
        return self._ranks[within]

    @cached_property
    def order(self) -> list[str]:
        """The models, best first. One that serves more cohorts beats one that serves fewer."""
        if len(self.rules) == 1:
            return list(self.rules)
        ranks = self.ranks(OVERALL)
        return sorted(self.rules, key=lambda s: (-len(self.rules[s].table), ranks[s][0] or 0))

    @property
    def unserved(self) -> int:
        """How many cohorts, counting all rows as one, get no threshold from the best model."""
        return self.dataset.cohort_count(self.plan.own) - len(self.rules[self.order[0]].table)

    def policy(self) -> Policy | None:
        """The policy of the models that have any feasible threshold, if there are any."""
        feasible = {
            score: self.rules[score] for score in self.order if len(self.rules[score].table)
        }
        return record_policy(self.dataset, self.plan, feasible) if feasible else None
