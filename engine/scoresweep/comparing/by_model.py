"""A typed threshold for each model, since their scores need not share a scale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from scoresweep.errors import InputError, listing, suggestion
from scoresweep.executors.confusion import Cuts
from scoresweep.executors.dataset import Dataset
from scoresweep.measuring.thresholds import Fixed, Thresholds
from scoresweep.options import Grouping


@dataclass(frozen=True, eq=False)
class ByModel(Thresholds):
    """One threshold for each score column, the same in every cohort."""

    own: Mapping[str, Fixed]

    @classmethod
    def of(cls, at: Mapping[str, Any], scores: Sequence[str]) -> "ByModel":
        """From thresholds by name, which must cover `scores`."""
        for name in at:
            if name not in scores:
                raise InputError(
                    f"`at` names {name!r}, no score column. {suggestion(str(name), scores)}"
                )
        if lacking := [name for name in scores if name not in at]:
            raise InputError(
                f"`at` has no threshold for {listing(lacking)}. Give one for each model."
            )
        return cls({name: Fixed.of([at[name]]) for name in scores})

    def cuts(self, dataset: Dataset, grouping: Grouping, score: str) -> Cuts:
        return self.own[score].cuts(dataset, grouping, score)
