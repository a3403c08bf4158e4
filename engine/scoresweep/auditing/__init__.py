"""Comparing each cohort with a reference."""
