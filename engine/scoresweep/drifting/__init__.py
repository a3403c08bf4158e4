"""Comparing the scores of two data sets, without labels."""
