"""The metrics: one record and one small function each. Importing a family registers it."""

from scoresweep.metrics import ranking, rates
from scoresweep.metrics.registry import Counts, Metric, Reason, register

__all__ = ["Counts", "Metric", "Reason", "ranking", "rates", "register"]
