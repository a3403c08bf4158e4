"""Searching for the parts of the data on which a model fails."""
