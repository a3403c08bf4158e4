"""Arguments that several verbs read alike."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from scoresweep.errors import InputError
from scoresweep.measuring.clusters import rests_on_units
from scoresweep.measuring.thresholds import Fixed, Thresholds
from scoresweep.metrics.registry import Asked
from scoresweep.options import Options, read_options
from scoresweep.progress import log
from scoresweep.resampling.replicates import reads_amounts


def read_with_thresholds(
    keywords: Mapping[str, Any], at: Any, policy: Any
) -> tuple[Options, Thresholds | None]:
    """The options as the thresholds in `at` or `policy` need them, and those thresholds."""
    options, thresholds = read_options(keywords), read_thresholds(at, policy)
    return thresholds.adopt(options, keywords) if thresholds else options, thresholds


def read_thresholds(at: Any, policy: Any) -> Thresholds | None:
    """The thresholds that `at` or `policy` gives, if either does."""
    if policy is None:
        return None if at is None else Fixed.of(at)
    if at is not None:
        raise InputError("Pass `at` or `policy`, not both: a policy holds its own thresholds.")
    from scoresweep.decisions.policy import load_policy

    return load_policy(policy)


def warn_of_unread(asked: Sequence[Asked], options: Options) -> None:
    """Say so when an input to some metric was given, but that metric was not asked for."""
    readers: dict[str, tuple[str, Callable[[Asked], bool]]] = {
        "costs": ("cost", lambda each: each.name == "cost"),
        "amount": ("amount_recall", reads_amounts),
        "unit": ("gauc", rests_on_units),
    }
    for option, (metric, reads) in readers.items():
        if getattr(options, option) is not None and not any(map(reads, asked)):
            log.warning("No metric reads `%s`. To use it, add %s to `metrics`.", option, metric)
