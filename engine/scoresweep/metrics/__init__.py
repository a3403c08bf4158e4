"""The metrics: one record and one small function each. Importing a family registers it."""

from scoresweep.metrics import agreement, ranking, rates, utility
from scoresweep.metrics.registry import Counts, Metric, Reason, register

__all__ = ["Counts", "Metric", "Reason", "agreement", "ranking", "rates", "register", "utility"]
