"""Metrics, intervals and notes for each cohort of a dataset: what every verb starts from."""
