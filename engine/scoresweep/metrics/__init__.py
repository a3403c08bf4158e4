"""The metrics: one record and one small function each. Importing a family registers it."""

from scoresweep.metrics import agreement, points, ranking, rates, units, utility  # noqa: F401
from scoresweep.metrics.registry import Counts, Metric, Reason, register, register_metric

__all__ = ["Counts", "Metric", "Reason", "register", "register_metric"]
