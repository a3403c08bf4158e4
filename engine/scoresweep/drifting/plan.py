"""The options of `drift`, checked before any data is read."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

from scoresweep.decisions.checks import Check, require_within_limits
from scoresweep.drifting.figures import FIGURES, FLAG_RATE_CHANGE
from scoresweep.drifting.sources import Reference, load_both, without_labels
from scoresweep.errors import InputError, suggestion
from scoresweep.executors.dataset import Dataset
from scoresweep.measuring.results import require_groupings
from scoresweep.measuring.thresholds import Thresholds
from scoresweep.options import Options

DEFAULT_BINS, MOST_BINS = 10, 1000


@dataclass(frozen=True)
class Drift:
    options: Options
    reference: Reference
    bins: int
    at: Thresholds | None

    def load(self, data: Any) -> Dataset:
        return load_both(data, self.reference, self.options, self.at.columns if self.at else ())

    def require_checkable(self, check: Check, option: str) -> None:
        """Refuse a check, typed in `option`, that these figures cannot answer."""
        name = check.name
        if name not in FIGURES:
            raise InputError(f"`drift` has no figure {name!r}. {suggestion(name, FIGURES)}")
        if name == FLAG_RATE_CHANGE and self.at is None:
            raise InputError(f"{name!r} needs a threshold: pass `at` or `policy`.")
        if name != "psi":
            require_within_limits(check, (-1, 1), option)


def plan_drift(options: Options, reference: Reference, bins: int, at: Thresholds | None) -> Drift:
    if all(part is None for part in reference):
        raise InputError(
            "Name the scores to compare with in `reference_data`, or pick them from the same "
            "source with `reference_where`."
        )
    if not (isinstance(bins, Integral) and 2 <= int(bins) <= MOST_BINS):
        raise InputError(f"`bins` is a whole number from 2 to {MOST_BINS:,}, not {bins!r}.")
    require_groupings(options)
    return Drift(without_labels(options), reference, int(bins), at)
