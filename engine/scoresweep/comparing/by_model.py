"""A typed threshold for each model, since their scores need not share a scale."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from scoresweep.errors import InputError, counted, listing, suggestion
from scoresweep.executors.dataset import Dataset
from scoresweep.measuring.thresholds import Cuts, Fixed, Thresholds
from scoresweep.options import Grouping


@dataclass(frozen=True, eq=False)
class ByModel(Thresholds):
    """One threshold for each score column, the same in every cohort."""

    own: Mapping[str, Fixed]

    @classmethod
    def of(cls, at: Any, scores: Sequence[str]) -> "ByModel":
        """From thresholds by name, a list in the order of `scores`, or one threshold for all."""
        if not isinstance(at, Mapping):
            listed = list(at) if isinstance(at, Iterable) and not isinstance(at, str) else [at]
            if len(listed) not in (1, len(scores)):
                raise InputError(
                    f"`at` has {counted(len(listed), 'threshold')} for {len(scores)} score "
                    "columns. Give one for all, or one for each."
                )
            at = dict(zip(scores, listed * len(scores), strict=False))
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
