"""Exact, fast, per-cohort evaluation of binary classifier scores."""

from importlib import import_module
from typing import TYPE_CHECKING

from scoresweep.errors import InputError

if TYPE_CHECKING:
    from scoresweep.decisions.policy import load_policy
    from scoresweep.page.figures import plot
    from scoresweep.verbs.choose import choose
    from scoresweep.verbs.curve import curve
    from scoresweep.verbs.evaluate import evaluate
    from scoresweep.verbs.report import report

__version__ = "0.1.0"
__all__ = ["InputError", "choose", "curve", "evaluate", "load_policy", "plot", "report"]

_VERBS = (
    *("evaluate", "curve", "choose", "compare", "audit", "slices"),
    *("calibration", "drift", "report", "run", "history", "init"),
)
_HOMES = {verb: f"verbs.{verb}" for verb in _VERBS} | {
    "curve_batches": "verbs.curve",
    "load_policy": "decisions.policy",
    "plot": "page.figures",
    "register_metric": "metrics.registry",
    "Counts": "metrics.registry",
    "Metric": "metrics.registry",
}


def __getattr__(name: str) -> object:
    # Importing polars and numba takes most of a second, which `--help` should not pay.
    if name not in _HOMES:
        raise AttributeError(f"module 'scoresweep' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"scoresweep.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
