"""How cohorts are named, in the terminal as in the report."""

from scoresweep.output.cohort_names import name_cohorts

__all__ = ["name_cohorts"]
