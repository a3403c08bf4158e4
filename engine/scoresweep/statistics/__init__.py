"""Intervals and tests over arrays: one element per cohort, NaN where a figure is undefined."""
