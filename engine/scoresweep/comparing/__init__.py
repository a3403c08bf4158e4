"""Paired tests of two models on the same rows."""
