"""The metrics: one record and one small function each. Importing a family registers it."""

from scoresweep.metrics import (  # noqa: F401
    agreement,
    calibration,
    points,
    ranking,
    rates,
    units,
    utility,
)
from scoresweep.metrics.registry import Counts, Metric, Reason, register, register_metric

__all__ = ["Counts", "Metric", "Reason", "register", "register_metric"]
